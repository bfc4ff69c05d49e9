"""rota nodes."""

import time
from collections import defaultdict
from functools import partial
from typing import Any

from rota.cli.output import JSON, print_json, print_rows
from rota.controller.call import Call
from rota.engine import nodes
from rota.engine.hosts import NODE_STATES, Host
from rota.model import hostlist
from rota.model.node import Drain
from rota.slurm.clock import Clock
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError
from rota.slurm.values import label, listed, one_of


def _describe(host: Host) -> dict[str, Any]:
    machine, drain = host.node.machine, host.node.drain
    return {
        "name": host.name,
        "states": host.states(),
        "online": host.online,
        "reason": drain.reason if drain else host.health.fault or None,
        "drained_by": drain and drain.user,
        "drain_time": drain and drain.at,
        "cpus": machine.cpus,
        "memory_bytes": machine.memory_mb * 2**20,
        "gpus": len(machine.gpus),
        "withdrawn_gpus": {str(index): why for index, why in host.foreign_gpus().items()},
    }


async def _list(call: Call, args: Arguments, names: list[str]) -> None:
    cluster, asked = call.service.cluster, args.get("states", [])
    names = names or sorted(cluster.hosts.named, key=hostlist.natural_order)
    hosts = [nodes.host_named(cluster, name) for name in names]
    wanted = [state for state in NODE_STATES if state in asked or "all" in asked]
    if "json" in args:
        chosen = (host for host in hosts if not wanted or not set(wanted).isdisjoint(host.states()))
        return await print_json(call, map(_describe, chosen))

    rows: defaultdict[tuple[str, bool, str], list[str]] = defaultdict(list)
    show = Clock(call.environment).show
    for host in hosts:
        drain = host.node.drain
        reason = f"{drain.reason} ({drain.user}, {show(drain.at)})" if drain else host.health.fault
        for state in host.states():
            rows[state, not host.online, reason if state.startswith("drain") else ""].append(
                host.name
            )
    table: list[tuple[object, ...]] = []
    for state in wanted or [state for state in NODE_STATES if state != "allocated"]:
        keys = sorted(key for key in rows if key[0] == state)
        table += [
            (state + "*" * key[1], len(rows[key]), hostlist.compress(rows[key]), key[2])
            for key in keys
        ]
        table += [(state, 0, "-", "")] * bool(wanted and not keys)
    await print_rows(call, ("STATE", "NNODES", "NODELIST", "REASON"), table)
    call.say(
        *(f"GPU {n} on {h.name} is {why}" for h in hosts for n, why in h.foreign_gpus().items())
    )
    return None


async def manage_nodes(call: Call, args: Arguments) -> None:
    verb, hosts, *words = [*(args.operands or ["list"]), ""]
    names = hostlist.expand(hosts)
    reason = label(args.get("reason") or " ".join(words).strip())
    if verb not in ("list", "drain", "undrain", "remove"):
        raise UsageError(f"{verb!r} is not one of list, drain, undrain, remove")
    if not (names or verb == "list") or bool(reason) != (verb == "drain"):
        raise UsageError("give one host list, and after it a reason if you are draining")
    if verb == "list":
        return await _list(call, args, names)
    if verb == "remove":
        await call.change(partial(nodes.remove, names=names))
        for name in names:
            call.service.agents.dismiss(name)
        if "json" in args:
            return await print_json(call, [{"name": name, "removed": True} for name in names])
        return call.say(f"Removed {hostlist.compress(names)}.")
    drain = Drain(reason, call.account.pw_name, time.time()) if reason else None
    await call.change(partial(nodes.set_drain, names=names, drain=drain))
    return await _list(call, args, names)


def _states(text: str) -> list[str]:
    return list(map(one_of(*NODE_STATES, "all"), listed(text)))


NODES = Command(
    "nodes",
    "Show nodes by state, or drain or remove them",
    "[list [HOSTS] | drain HOSTS REASON | undrain HOSTS | remove HOSTS]",
    [
        Option("-s --states=STATE,...", "only these states, or all", _states, repeats=True),
        Option("--reason=TEXT"),
        JSON,
    ],
    manage_nodes,
    """\
The states overlap, and * marks nodes that are offline:
  avail         not excluded, drained or torpid; includes busy and offline nodes
  exclude       kept out of use by the configuration
  allocated     held by a job or by housekeeping (shown only with -s)
  housekeeping  cleaning up after a job
  torpid        silent for too long; it takes no new work until it is heard again
  draining      takes no new work, and is still allocated
  drained       takes no new work, and is idle
Removing a host revokes its key, and its jobs lose the node.""",
)
