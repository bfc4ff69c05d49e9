"""rota queue and rota reload."""

from collections import Counter
from functools import partial
from typing import Any

from rota.cli.output import JSON, print_json, print_rows
from rota.controller.call import Call
from rota.engine import admission, control
from rota.engine.cluster import Cluster
from rota.model import hostlist
from rota.model.units import format_duration
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError

_SWITCHES = {
    "enable": {"enabled": True},
    "disable": {"enabled": False},
    "start": {"started": True},
    "stop": {"started": False},
}


def _describe(cluster: Cluster, names: list[str]) -> list[dict[str, Any]]:
    running = Counter(job.run.queue for job in cluster.active_jobs() if job.run)
    pending = Counter[str]()
    for party, tasks in cluster.pending_tasks():
        pending.update(dict.fromkeys(party.queues, tasks))
    described = []
    for name in names:
        admission.check_queue_name(cluster, name)
        config, state = cluster.config.queues[name], cluster.queues.states[name]
        nodes = (host.name for host in cluster.hosts.among(cluster.queues.nodes[name]))
        described.append(
            {
                "name": name,
                "default": name == cluster.config.default_queue,
                "enabled": state.enabled,
                "started": state.started,
                "policy": config.policy,
                "queue_depth": config.queue_depth,
                "reservation_depth": config.reservation_depth,
                "max_time_s": config.max_time or None,
                "default_time_s": config.default_time or config.max_time or None,
                "nodes": sorted(nodes, key=hostlist.natural_order),
                "running": running[name],
                "pending": pending[name],
            }
        )
    return described


def _cells(queue: dict[str, Any]) -> tuple[object, ...]:
    return (
        queue["name"] + "*" * queue["default"],
        "enabled" if queue["enabled"] else "disabled",
        "started" if queue["started"] else "stopped",
        queue["policy"],
        format_duration(queue["max_time_s"]) if queue["max_time_s"] else "-",
        queue["running"],
        queue["pending"],
        hostlist.compress(queue["nodes"]) or "-",
    )


async def queue(call: Call, args: Arguments) -> None:
    verb, *names = args.operands or ["list"]
    if verb != "list" and verb not in _SWITCHES:
        raise UsageError(f"{verb!r} is not one of list, {', '.join(_SWITCHES)}")
    if verb != "list" and not names and "all" not in args:
        raise UsageError(f"name the queues to {verb}, or give --all")
    names = names or list(call.service.config.queues)
    if verb != "list":
        await call.change(partial(control.set_queue_state, names=names, switches=_SWITCHES[verb]))
    described = _describe(call.service.cluster, names)
    if "json" in args:
        await print_json(call, described)
    else:
        header = "QUEUE SUBMITTING SCHEDULING POLICY MAX_TIME RUNNING PENDING NODES"
        await print_rows(call, header.split(), map(_cells, described))


async def reload(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    call.require_admin("reload the configuration")
    await call.service.reload()
    config, known = call.service.config, call.service.cluster.hosts.named
    named = [
        *(queue.nodes or () for queue in config.queues.values()),
        *map(hostlist.expand, config.nodes),
    ]
    lacking = {name for names in named for name in names} - known.keys()
    if unknown := hostlist.compress_sorted(lacking):
        call.warn(f"rota: warning: rota.toml names {unknown}, which the cluster does not have yet")
    call.say(f"The queues are {', '.join(call.service.config.queues)}.")


COMMANDS = [
    Command(
        "queue",
        "List queues, or open and close them",
        "[list|enable|disable|start|stop] [QUEUE...]",
        [Option("-a --all", "every queue"), JSON],
        queue,
        "A disabled queue refuses new jobs. A stopped one accepts them, but starts none.\n"
        "Neither touches running jobs. The default queue is marked with *.",
    ),
    Command("reload", "Read rota.toml again; a bad file changes nothing", "", [], reload),
]
