"""sinfo: list queues and nodes."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from rota.controller.call import Call
from rota.engine.hosts import Host
from rota.model import hostlist
from rota.model.config import QueueConfig
from rota.slurm import scontrol_reservations
from rota.slurm.clock import short_duration
from rota.slurm.command import SLURM_VERSION, UNREACHABLE, Arguments, Command
from rota.slurm.facts import Listing
from rota.slurm.getopt import Option
from rota.slurm.node_facts import (
    all_cpus,
    booked_cpus,
    booked_memory_mb,
    features,
    flagged_state,
    free_memory_mb,
    gres,
    load,
    load_state,
    outage,
    queue_state,
    state,
)
from rota.slurm.options import hidden, refused
from rota.slurm.table import Column, Columns, Spared, constants, print_table
from rota.slurm.values import listed

# In the order of sinfo's rows.
_STATES = {
    "down": "down",
    "draining": "drng",
    "drained": "drain",
    "completing": "comp",
    "mixed": "mix",
    "allocated": "alloc",
    "idle": "idle",
    "maint": "maint",
    "reserved": "resv",
}
# Tools also filter on states that Rota's nodes never have.
_OTHER_STATES = """
    all cloud fail future no_respond perfctrs planned plnd power_down
    powered_down powering_down powering_up reboot unk unknown
"""
_FORMATS = {
    (): "%#P %.5a %.10l %.6D %.6t %N",
    ("long",): "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    ("Node",): "%#N  %.6D %.#P %6t",
    ("Node", "long"): "%#N  %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("list-reasons",): "%20E %9u %19H %N",
    ("list-reasons", "long"): "%20E %12U %19H %6t %N",
    ("summarize",): "%#P %.5a %.10l %.16F %N",
}


class Group(NamedTuple):
    """One row: nodes that are alike in every column shown."""

    listing: Listing
    queue: str
    hosts: list[Host]

    @property
    def config(self) -> QueueConfig:
        return self.listing.cluster.config.queues[self.queue]

    def node_counts(self) -> tuple[int, int, int]:
        """Allocated, idle and other."""
        busy = sum(bool(host.shares) for host in self.hosts)
        idle = sum(state(host) == "idle" and host.responds for host in self.hosts)
        return busy, idle, len(self.hosts) - busy - idle

    def cpu_counts(self) -> tuple[int, int, int]:
        busy = sum(map(booked_cpus, self.hosts))
        idle = sum(max(0, all_cpus(h) - booked_cpus(h)) for h in self.hosts if not outage(h))
        return busy, idle, max(0, sum(all_cpus(host) for host in self.hosts) - busy - idle)


def _each(letter: str, names: str, header: str, show: Callable[[Host], object]) -> Column[Group]:
    return Column(letter, names, header, lambda g: show(g.hosts[0]) if g.hosts else "n/a")


def _slashed(*counts: int) -> str:
    return "/".join(map(str, counts))


def _marked(host: Host, text: str) -> str:
    return text if host.responds else f"{text}*"


def _queue(group: Group) -> str:
    return group.queue + "*" * (group.queue == group.listing.cluster.config.default_queue)


def _drained_at(group: Group) -> str:
    drain = group.hosts[0].node.drain if group.hosts else None
    return group.listing.clock.show(drain.at if drain else None, "Unknown")


# fmt: off
_TOTALS = (
    Column[Group]("A", "NodeAI", "NODES(A/I)", lambda g: _slashed(*g.node_counts()[:2])),
    Column[Group]("C", "CPUsState", "CPUS(A/I/O/T)",
                  lambda g: _slashed(*g.cpu_counts(), sum(g.cpu_counts()))),
    Column[Group]("D", "Nodes", "NODES", lambda g: len(g.hosts)),
    Column[Group]("F", "NodeAIOT", "NODES(A/I/O/T)",
                  lambda g: _slashed(*g.node_counts(), len(g.hosts))),
    Column[Group]("N", "NodeList", "NODELIST", lambda g: hostlist.compress(h.name for h in g.hosts),
                  lambda g: [hostlist.natural_order(h.name) for h in g.hosts],
                  spared=Spared.HEADER),
)
COLUMNS = Columns[Group](
    *_TOTALS,
    Column("a", "Available", "AVAIL",
           lambda g: queue_state(g.listing.cluster, g.queue).lower().removesuffix("ive")),
    Column("L", "DefaultTime", "DEFAULTTIME",
           lambda g: short_duration(g.config.default_time or None, "n/a")),
    Column("s", "Size", "JOB_SIZE", lambda g: f"1-{g.config.max_nodes or 'infinite'}"),
    _each("b", "Features_act", "ACTIVE_FEATURES", features),
    _each("f", "Features", "AVAIL_FEATURES", features),
    Column("e", "FreeMem", "FREE_MEM",
           lambda g: free_memory_mb(g.listing, g.hosts[0]) if g.hosts else "N/A"),
    Column("O", "CPUsLoad", "CPU_LOAD",
           lambda g: load(g.listing, g.hosts[0]) if g.hosts else "N/A"),
    Column("H", "TimeStamp", "TIMESTAMP", _drained_at),
    Column("l", "Time", "TIMELIMIT",
           lambda g: short_duration(g.config.max_time or None, "infinite")),
    Column("P", "Partition", "PARTITION", _queue, spared=Spared.STAR),
    Column("R", "PartitionName", "PARTITION", lambda g: g.queue),
    _each("c", "CPUs", "CPUS", all_cpus),
    _each("E", "Reason", "REASON", lambda h: outage(h) or "none"),
    _each("G", "Gres", "GRES", gres),
    _each("m", "Memory", "MEMORY", lambda h: h.node.machine.memory_mb),
    _each("n", "NodeHost", "HOSTNAMES", lambda h: h.name),
    _each("o", "NodeAddr", "NODE_ADDR", lambda h: h.node.machine.hostname),
    _each("t", "StateCompact", "STATE", lambda h: _marked(h, _STATES[state(h)])),
    _each("T", "StateLong", "STATE", lambda h: _marked(h, state(h))),
    _each("", "StateComplete", "STATECOMPLETE", lambda h: flagged_state(h).lower()),
    _each("u", "User", "USER", lambda h: h.node.drain.user if h.node.drain else "Unknown"),
    _each("U", "UserLong", "USER", lambda h: h.node.drain.user if h.node.drain else "Unknown"),
    _each("Y", "Cores", "CORES", all_cpus),
    _each("z", "SocketCoreThread", "S:C:T", lambda h: f"1:{all_cpus(h)}:1"),
    _each("", "AllocMem", "ALLOCMEM", booked_memory_mb),
    _each("", "GresUsed", "GRES_USED", lambda h: gres(h, h.booked_gpus())),
    *constants(f"""
        B/MaxCPUsPerNode:MAX_CPUS_PER_NODE=UNLIMITED d/Disk:TMP_DISK=0
        g/Groups:GROUPS=all h/OverSubscribe:OVERSUBSCRIBE=NO
        I/PriorityJobFactor:PRIO_JOB_FACTOR=1
        M/PreemptMode:PREEMPT_MODE=OFF p/PriorityTier:PRIO_TIER=1
        r/Root:ROOT=no S/AllocNodes:ALLOCNODES=all
        v/Version:VERSION={SLURM_VERSION} V/Cluster:CLUSTER=N/A w/Weight:WEIGHT=1
        X/Sockets:SOCKETS=1 Z/Threads:THREADS=1 Comment:COMMENT=(null) Extra:EXTRA=(null)
        Port:PORT=0
    """),
)
# fmt: on


def _is_wanted(host: Host, args: Arguments) -> bool:
    own = state(host)
    words = {"all", own, _STATES[own], load_state(host), _STATES[load_state(host)]}
    words |= {"drain"} if own.startswith("drain") else set()
    words |= set() if host.responds else {"no_respond"}
    return (
        host.name in args.get("nodes", (host.name,))
        and not words.isdisjoint(map(str.lower, args.get("states", ["all"])))
        and (bool(outage(host)) or "list-reasons" not in args)
        and ("dead" if host.responds else "responding") not in args
    )


def _groups(listing: Listing, args: Arguments, keys: list[Column[Group]]) -> list[Group]:
    cluster = listing.cluster
    alike: defaultdict[object, dict[str, Group]] = defaultdict(dict)
    for queue in cluster.config.queues:
        if queue not in args.get("partition", (queue,)):
            continue
        hosts = cluster.hosts.among(cluster.queues.nodes[queue])
        hosts = [host for host in hosts if _is_wanted(host, args)]
        hosts.sort(key=lambda host: list(_STATES).index(state(host)))
        singles = [Group(listing, queue, [host]) for host in hosts]
        if not hosts and not args.keys() & {"Node", "list-reasons", "nodes"}:
            singles = [Group(listing, queue, [])]
        for single in singles:
            name = single.hosts[0].name if single.hosts else ""
            key = (*(column.show(single) for column in keys), "Node" in args and (name, queue))
            alike[key].setdefault(name, single)
    groups = []
    for by_name in alike.values():
        same = [by_name[name] for name in sorted(by_name, key=hostlist.natural_order)]
        groups.append(same[0]._replace(hosts=[host for each in same for host in each.hosts]))
    return groups


async def sinfo(call: Call, args: Arguments) -> None:
    args = args.with_environment(call)
    args.refuse_operands()
    if "reservation" in args:
        return scontrol_reservations.summarise(call, header="noheader" not in args)
    valid = [*_STATES, *_STATES.values(), *_OTHER_STATES.split()]
    if bad := [name for name in args.get("states", ()) if name.lower() not in valid]:
        choices = ",".join(dict.fromkeys(valid))
        raise args.command.error(f'Bad state string: "{bad[0]}"', f"valid states: {choices}")

    def unknown(name: str) -> None:
        call.warn(f"sinfo: error: Invalid node format specification: {name}")

    if "Format" in args:
        cells = COLUMNS.parse_long(args["Format"], unknown)
    else:
        default = next(_FORMATS[keys] for keys in reversed(_FORMATS) if args.keys() >= set(keys))
        cells = COLUMNS.parse_short(args.get("format", default), unknown)
    listing = Listing(call, call.service.cluster)
    groups = _groups(listing, args, [cell.column for cell in cells if cell.column not in _TOTALS])
    groups = await COLUMNS.sorted(groups, args.get("sort", "N" if "Node" in args else ""))
    if "long" in args and "noheader" not in args:
        call.say(listing.clock.banner())
    return await print_table(call, cells, groups, "noheader" not in args)


SINFO = Command(
    "sinfo",
    "List queues and their nodes",
    "",
    [
        Option("-p --partition=QUEUES", "only these queues", listed, "SINFO_PARTITION"),
        Option("-n --nodes=HOSTS", "only these nodes", lambda text: set(hostlist.expand(text))),
        Option("-t --states=STATES", "only nodes that are idle, mix, alloc, drain or down", listed),
        Option("-d --dead", "only nodes that do not respond"),
        Option("-r --responding", "only nodes that respond"),
        Option("-N --Node", "one row for each node"),
        Option("-R --list-reasons", "why nodes are out of service"),
        Option("-T --reservation", "list reservations instead"),
        Option("-s --summarize", "one row for each queue"),
        Option("-l --long", "more columns"),
        Option("-o --format=FORMAT", 'columns by letter: "%P %c %G"', variables="SINFO_FORMAT"),
        Option("-O --Format=FORMAT", "columns by name: NodeList:10,Gres,GresUsed"),
        Option("-S --sort=LETTERS", "sort by these columns", variables="SINFO_SORT"),
        Option("-h --noheader", "no header"),
        *hidden("-a,--all -e,--exact --federation --hide --local -M,--clusters,--cluster="),
        *hidden("--noconvert -v,--verbose"),
        *refused("-i,--iterate= --json --yaml"),
    ],
    sinfo,
    is_slurm=True,
    unreachable=f"slurm_load_partitions: {UNREACHABLE}",
)
