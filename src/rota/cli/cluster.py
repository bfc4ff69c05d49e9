"""rota up, down, restart and status."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rota.cli import backup, boot, daemons
from rota.cli.daemons import Daemon, Status
from rota.cli.home import Settings, exclusive, read_membership, read_settings, release
from rota.cli.output import JSON, print_object
from rota.cli.startup import bring_up, check_settings, wind_down
from rota.client.home import SOCKET, SYSTEM_HOME, short_hostname
from rota.client.request import ROTA
from rota.controller.call import Call
from rota.controller.configuration import STORE, store_of
from rota.model.address import split_address
from rota.model.errors import Refused
from rota.model.hostlist import natural_order
from rota.model.indexes import Indexes
from rota.model.units import counted, format_memory, parse_memory
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option
from rota.slurm.values import natural, positive
from rota.store.survey import survey

_MOST = {"nodes": 256, "cpus": 2**16, "gpus": 1024}
_FLAGS = {
    "nodes": "nodes",
    "cpus": "cpus",
    "mem": "memory_mb",
    "gpus": "gpus",
    "gpu-ids": "gpu_ids",
}
_CONTROLLER_FLAGS = {"listen": "listen", "multi-user": "multi_user", "no-jobs": "runs_no_jobs"}


def home_for(call: Call, wants_system: bool) -> Path:
    """A cluster that every user should find goes in the system's folder, unless one is named."""
    return Path(SYSTEM_HOME) if wants_system and not os.environ.get("ROTA_HOME") else call.home


def settings_from(home: Path, args: Arguments) -> Settings:
    for flag, most in _MOST.items():
        if args.get(flag, 0) > most:
            raise Refused(f"--{flag} {args[flag]} is over the limit of {most}")
    if read_membership(home) and (flags := args.keys() & {"nodes", *_CONTROLLER_FLAGS}):
        raise Refused(f"this host has joined another's cluster, so --{min(flags)} does not apply")
    settings = Settings() if "reset" in args else read_settings(home)
    if "reset" in args:
        for path in home.glob("nodes/*/gpus.json"):
            path.unlink()
    names = _FLAGS | _CONTROLLER_FLAGS
    return replace(settings, **{name: args[flag] for flag, name in names.items() if flag in args})


def _processes(home: Path) -> dict[str, Any]:
    try:
        pid, agents = Daemon(home).pid(), daemons.agents(home)
        alive = {agent.node or "": agent.pid() for agent in agents}
    except PermissionError:
        # Another user may not see the locks, but can ask.
        status = daemons.describe(home)
        pid, alive = status["pid"], {name: node["pid"] for name, node in status["nodes"].items()}
    listed = [
        {"node": name, "pid": alive[name]}
        for name in sorted(alive, key=natural_order)
        if alive[name]
    ]
    controllers = []
    with suppress(Refused):
        live, leader = survey(store_of(home))
        controllers = [{"place": s.place, "pid": s.pid, "leads": s == leader} for s in live]
        if leader and (pid or listed) and leader.place.startswith(f"{short_hostname()}:"):
            pid = leader.pid
    found = {"home": str(home), "controller": {"pid": pid} if pid else None, "agents": listed}
    return found | ({"controllers": controllers} if controllers else {})


def _summary(status: Status) -> str:
    nodes = status["nodes"].values()
    if not nodes:
        return "no nodes yet"
    cpus, memory_mb, gpus = (
        sum(node[key] for node in nodes) for key in ("cpus", "memory_mb", "gpus")
    )
    memory = format_memory(memory_mb) if memory_mb < 1024 else f"{memory_mb / 1024:.0f}G"
    sizes = counted(len(nodes), "node"), counted(cpus, "CPU"), f"{memory} of memory"
    return ", ".join([*sizes, counted(gpus, "GPU")])


def announce(call: Call, args: Arguments, home: Path, status: Status) -> None:
    if "json" in args:
        print_object(call, _processes(home))
    elif "member" in status:
        call.say(f"This host is {status['member']}, in the cluster at {status['address']}.")
    else:
        call.say(f"Rota is up in {home}: {_summary(status)}.")
    for name, node in status.get("nodes", {}).items():
        if node["fault"]:
            call.warn(f"rota: node {name} takes no work: {node['fault']}")
    for agent in daemons.agents(home):
        if str(agent.pid()) in status.get("forwarders", ()):
            call.warn(f"rota: the node {agent.node} belongs to another home, so none was added")
    if "nodes" in status and (home / STORE).exists() and store_of(home) != home / STORE:
        call.warn(f"rota: `store` is set, but {home / STORE} remains; `rota restore` can move it")
    for job_id in status.get("damaged", ()):
        call.warn(f"rota: the record of job {job_id} is damaged, and was set aside")
    if problem := status.get("kubernetes"):
        call.warn(f"rota: Kubernetes cannot be used yet: {problem}")
    if advice := boot.logout_advice():
        call.warn(f"rota: {advice}")


async def up(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    if "multi-user" in args and os.geteuid():
        raise Refused("--multi-user needs root, in order to run jobs as their submitters")
    home = home_for(call, wants_system="multi-user" in args)
    with exclusive(home):
        announce(call, args, home, bring_up(home, settings_from(home, args)))
    if "at-boot" in args:
        outcome = boot.enable(home, [*ROTA, "up"]) if args["at-boot"] else boot.disable(home)
        call.warn(f"rota: {outcome}")


async def restart(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    home = call.home
    with exclusive(home):
        check_settings(home)  # A bad file must not cost us a working controller.
        backup.refuse_to_strand_jobs(home)
        daemons.stop([Daemon(home), *daemons.agents(home)])
        announce(call, args, home, bring_up(home, read_settings(home)))


async def down(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    home, pending = call.home, 0
    was_up = os.path.lexists(home / SOCKET)
    if was_up or os.path.exists(home / STORE):
        with exclusive(home):
            if os.path.lexists(home / SOCKET):
                pending = wind_down(home, cancels="cancel" in args)
            daemons.stop(daemons.agents(home))
            daemons.stop([Daemon(home)])
            (home / SOCKET).unlink(missing_ok=True)
            release(home)
    if "json" in args:
        print_object(call, _processes(home))
    elif was_up:
        kept = f" The queue is kept: {counted(pending, 'job')} will go on at `rota up`."
        call.say(f"Rota is down.{kept if pending else ''}")
    else:
        call.say("Rota was not running.")


async def status(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    home = call.home
    try:
        processes = _processes(home)
    except OSError as error:
        raise Refused(f"cannot use the cluster in {home}: {error.strerror}") from None
    controller, agents = processes["controller"], processes["agents"]
    if "json" in args:
        print_object(call, processes)
    elif controller or agents:
        call.say(f"Cluster     {home}")
        call.say(*[f"Controller  pid {controller['pid']}"] if controller else [])
        for each in processes.get("controllers", ()):
            role = "Leader " if each["leads"] else "Standby"
            call.say(f"{role}     pid {each['pid']}, in {each['place']}")
        call.say(*(f"Agent       pid {agent['pid']}, node {agent['node']}" for agent in agents))
        with suppress(OSError, Refused):
            found = daemons.describe(home, timeout_s=5)
            absent = [
                name
                for name, node in found["nodes"].items()
                if node["has_agent"] and not node["pid"]
            ]
            call.say(*(f"Agent       none for node {name}; `rota up` starts it" for name in absent))
            call.say(*[f"Kubernetes  {found['kubernetes']}"] * bool(found["kubernetes"]))
            call.say(f"Resources   {_summary(found)}")
            call.say(f"Jobs        {found['running']} running, {found['pending']} pending")
    if not controller and not (agents and (read_membership(home) or "controllers" in processes)):
        raise Refused(f"the cluster in {home} is not running", "`rota up` starts it")


def _memory(text: str) -> int:
    if not (megabytes := parse_memory(text)):
        raise Refused("a node needs some memory")
    return megabytes


def _gpu_ids(text: str) -> tuple[int, ...]:
    indexes = Indexes.parse(text)
    if indexes.last >= _MOST["gpus"]:
        raise Refused(f"no machine has a GPU {indexes.last}")
    return tuple(indexes)


def _address(text: str) -> str:
    split_address(text)
    return text


SIZE_OPTIONS = [
    Option("--cpus=N", "CPUs on each node, instead of what the machine has", positive),
    Option("--mem=SIZE", "memory on each node", _memory),
    Option("--gpus=N", "GPUs on each node; any that the machine lacks are made up", natural),
    Option("--gpu-ids=LIST", "use only these GPUs: 0,2-3", _gpu_ids),
]

COMMANDS = [
    Command(
        "up",
        "Start the cluster, or whatever part of it is not running",
        "",
        [
            *SIZE_OPTIONS,
            Option("--nodes=N", "a test cluster of nodes n1 to nN, all on this machine", positive),
            Option("--listen=HOST:PORT", "let other hosts join, with `rota token`", _address),
            Option(
                "--multi-user", "serve every user, and run jobs as their submitters (root only)"
            ),
            Option("--no-jobs", "run only the controller on this machine"),
            Option("--reset", "forget the flags of earlier runs, and GPUs that have gone"),
            Option("--at-boot", "also start it whenever the machine boots"),
            Option("--no-at-boot", "stop doing so", sets=("at-boot", False)),
            JSON,
        ],
        up,
        "Flags are remembered. The cluster is in ROTA_HOME: by default under ~/.local/state/rota,\n"
        f"or {SYSTEM_HOME} for a multi-user one.",
    ),
    Command(
        "down",
        "Stop the cluster; waiting jobs are kept",
        "",
        [Option("--cancel", "cancel running jobs instead of refusing"), JSON],
        down,
    ),
    Command(
        "restart",
        "Restart the daemons, as after an upgrade; jobs keep running",
        "",
        [JSON],
        restart,
    ),
    Command("status", "Show the daemons and what the cluster has", "", [JSON], status),
    *backup.COMMANDS,
]
