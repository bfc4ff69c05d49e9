"""rota gang."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from rota.cli.output import JSON, print_json, print_object, print_rows
from rota.controller.call import Call
from rota.engine import gangs
from rota.engine.cluster import Cluster
from rota.model.config import NAME, NAME_RULE
from rota.model.errors import Refused
from rota.model.gang import Gang, GangState, Group
from rota.model.job import ACTIVE, State
from rota.model.spec import Request, Spec
from rota.model.units import format_duration, format_memory, parse_duration, parse_memory
from rota.slurm import values
from rota.slurm.command import Arguments, Command
from rota.slurm.facts import Facts, Listing
from rota.slurm.getopt import Option, UsageError
from rota.slurm.options import JOB


def _gpus(text: str) -> dict[str, Any]:
    wanted = values.gpus(text)
    return {"gpus_per_node": wanted.number, "gpu_type": wanted.type}


_SHAPE: dict[str, Callable[[str], dict[str, Any]]] = {
    "cpus": lambda text: {"cpus_per_task": values.positive(text)},
    "mem": lambda text: {"memory_mb": parse_memory(text)},
    "gpus": _gpus,
    "constraint": lambda text: {"constraint": values.label(text)},
}


def _name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise Refused(f"{text!r} is not a name", NAME_RULE)
    return text


def _group(text: str) -> list[tuple[str, int, Request]]:
    name, size, shape = [*text.split(":", 2), "", ""][:3]
    fields: dict[str, Any] = {}
    for key, _, value in (item.partition("=") for item in values.listed(shape)):
        if key.lower() not in _SHAPE:
            raise Refused(f"{key!r} is not one of {', '.join(_SHAPE)}")
        fields |= _SHAPE[key.lower()](value)
    if not size.isdecimal() or not size.strip("0"):
        raise Refused(f"{text!r} has no count of members", "write workers:4:cpus=2,mem=1G,gpus=1")
    return [(_name(name), values.positive(size), Request(**fields))]


def _find(call: Call, args: Arguments, cluster: Cluster, name: str) -> Gang:
    user = args.get("user", call.account.pw_name)
    if user != call.account.pw_name and call.reader is not None:
        call.require_admin("see another user's gangs")
    return gangs.named(cluster, user, name)


def _describe(listing: Listing, gang: Gang) -> dict[str, Any]:
    cluster = listing.cluster
    roll, leader = cluster.gangs.rolls[gang.id], cluster.jobs.get(gang.id)
    row = Facts(listing, leader) if leader and gang.state is GangState.RESERVING else None

    def group(each: Group) -> dict[str, Any]:
        shape = cluster.queues.terms(each.spec, each.spec.queues[0]).shapes[0]
        held = (job.run for job in roll.placeholders[each.name].values() if job.state in ACTIVE)
        members = roll.members[each.name].values()
        return {
            "name": each.name,
            "size": each.size,
            "cpus": shape.total.cpus,
            "memory_bytes": shape.total.memory_mb * 2**20,
            "gpus": shape.total.gpus,
            "placeholders": [node for run in held if run for node in run.nodes],
            "running": [job.id for job in members if job.state in ACTIVE],
            "pending": [job.id for job in members if job.state is State.PENDING],
        }

    return {
        "name": gang.name,
        "id": gang.id,
        "user": gang.owner.user,
        "queue": gang.owner.queues[0],
        "state": gang.state,
        "style": "hard" if gang.is_hard else "soft",
        "create_time": gang.created_at,
        "timeout_s": gang.timeout_s,
        "time_limit_s": gang.owner.time_limit_s or None,
        "reason": row and row.reason.word,
        "start_estimate": row and row.start_estimate,
        "no_estimate_because": row and row.no_estimate_because,
        "groups": list(map(group, gang.groups)),
    }


def _note(listing: Listing, gang: dict[str, Any]) -> str:
    if start := gang["start_estimate"]:
        return f"should get its room in {format_duration(max(0, start - listing.clock.now))}"
    return gang["no_estimate_because"] or ""


async def _create(call: Call, args: Arguments, name: str) -> None:
    if "group" not in args:
        raise UsageError("give at least one --group, as in --group workers:4:cpus=2,mem=1G")

    def spec(request: Request) -> Spec:
        return Spec(
            call.account.pw_name,
            call.uid,
            call.gid,
            replace(request, reservation=args.get("reservation")),
            queues=tuple(args.get("partition", ())),
            time_limit_s=args.get("time"),
            account=args.get("account"),
            qos=args.get("qos"),
            submit_host=call.caller.host,
        )

    groups = [Group(group, size, spec(request)) for group, size, request in args["group"]]
    is_hard, timeout_s = args.get("style") == "hard", args.get("timeout") or None
    await call.change(lambda c: gangs.create(c, _name(name), groups, is_hard, timeout_s, call.key))
    if "json" in args:
        return await _show(call, args, name)
    return call.say(
        f"Created the gang {name}. Join it with `sbatch --gang {name}:{groups[0].name}`."
    )


async def _show(call: Call, args: Arguments, name: str) -> None:
    service = call.service
    if _find(call, args, service.cluster, name).state is GangState.RESERVING:
        await service.forecasts.refresh()
    listing = Listing(call, service.cluster)
    gang = _describe(listing, _find(call, args, listing.cluster, name))
    events = await asyncio.to_thread(service.history.events, [-gang["id"]])
    if "json" in args:
        told = [{"time": e.time, "name": e.name, "detail": e.detail} for e in events]
        return print_object(call, gang | {"events": told})
    note = _note(listing, gang)
    call.say(
        f"The {gang['style']} gang {name} is {gang['state']}{f': {note}' if note else ''}.", ""
    )
    counts = "placeholders", "running", "pending"
    rows = (
        (
            *(group[key] for key in ("name", "size", "cpus")),
            format_memory(group["memory_bytes"] >> 20),
            group["gpus"],
            *(len(group[key]) for key in counts),
        )
        for group in gang["groups"]
    )
    await print_rows(
        call, ["GROUP", "SIZE", "CPUS", "MEMORY", "GPUS", *map(str.upper, counts)], rows
    )
    call.say("")
    lines = ((listing.clock.show(event.time), event.name, event.detail) for event in events)
    return await print_rows(call, ("TIME", "EVENT", "DETAIL"), lines)


async def _cancel(call: Call, args: Arguments, name: str) -> None:
    await call.change(lambda c: gangs.cancel(c, _find(call, args, c, name), call.uid))
    if "json" in args:
        await _show(call, args, name)


async def _list(call: Call, args: Arguments) -> None:
    listing = Listing(call, call.service.cluster)
    found = [
        _describe(listing, gang)
        for gang in listing.cluster.gangs.named.values()
        if call.reader in (None, gang.owner.uid) and args.get("user") in (None, gang.owner.user)
    ]
    if "json" in args:
        return await print_json(call, found)
    keys = "name", "user", "queue", "state", "style"
    rows = (
        (
            *(gang[key] for key in keys),
            ",".join(f"{group['name']}:{group['size']}" for group in gang["groups"]),
            _note(listing, gang),
        )
        for gang in found
    )
    return await print_rows(call, [*map(str.upper, keys), "GROUPS", "NOTE"], rows)


_VERBS: dict[str, Callable[[Call, Arguments, str], Awaitable[None]]] = {
    "create": _create,
    "show": _show,
    "cancel": _cancel,
}


async def gang(call: Call, args: Arguments) -> None:
    verb, *names = args.operands or ["list"]
    if verb == "list" and not names:
        return await _list(call, args)
    if verb not in _VERBS or len(names) != 1:
        raise UsageError(f"write list, or one of {', '.join(_VERBS)} and a gang's name")
    return await _VERBS[verb](call, args, names[0])


GANG = Command(
    "gang",
    "Hold room for all the parts of a computation, and let them arrive one by one",
    "[list | create NAME | show NAME | cancel NAME]",
    [
        Option(
            "-g --group=NAME:COUNT[:SHAPE]",
            "so many members, each of cpus=N,mem=SIZE,gpus=[TYPE:]N,constraint=FEATURES",
            _group,
            repeats=True,
        ),
        Option(
            "--style=soft|hard",
            "whether, after a timeout, its members run as ordinary jobs (soft) or fail",
            values.one_of("soft", "hard"),
        ),
        Option("--timeout=TIME", "how long to wait for room, and then for members", parse_duration),
        *(o for o in JOB if o.key in ("time", "partition", "account", "qos", "reservation")),
        Option("-u --user=NAME", "another user's gang"),
        JSON,
    ],
    gang,
    "Members join with `sbatch --gang NAME:GROUP`. Cancelling a gang ends its members.",
)
