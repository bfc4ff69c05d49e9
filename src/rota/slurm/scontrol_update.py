"""scontrol update: change a job, a node or a queue."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from rota.controller.call import Call
from rota.engine import control, nodes
from rota.engine.cluster import Cluster
from rota.model import hostlist
from rota.model.dependency import parse_dependency
from rota.model.errors import Code, Refused
from rota.model.job import Job
from rota.model.node import Drain
from rota.model.selector import Selector, split_list
from rota.model.units import parse_duration, parse_memory
from rota.slurm import scontrol_reservations, values
from rota.slurm.clock import Clock
from rota.slurm.command import SLURM_ERRORS, Arguments, Failure
from rota.slurm.node_facts import QUEUE_STATES
from rota.slurm.pairs import by_prefix, read_pairs
from rota.slurm.values import label

Fields = dict[str, Any]

_SELF_EXPLANATORY = (Code.UNKNOWN_JOB, Code.FINISHED, Code.NOT_PENDING, Code.NOT_RUNNING)


def _gpus(text: str) -> Fields:
    gpus = values.gres(text)
    return {"gpus_per_node": gpus.number, "gpu_type": gpus.type}


def _memory(field: str, text: str) -> Fields:
    others = dict.fromkeys(("memory_mb", "memory_per_cpu_mb", "memory_per_gpu_mb"))
    return others | {field: parse_memory(text)}


_REQUEST_FIELDS: dict[str, Callable[[str], Fields]] = {
    "CPUsPerTask": lambda text: {"cpus_per_task": values.positive(text)},
    "ExcNodeList": lambda text: {"excluded_nodes": tuple(hostlist.expand(text))},
    "Features": lambda text: {"constraint": label(text) or None},
    "Gres": _gpus,
    "Licenses": lambda text: {"licences": values.licences(text)},
    "MinCPUsNode": lambda text: {"min_cpus": values.positive(text)},
    "MinMemoryNode": partial(_memory, "memory_mb"),
    "MinMemoryCPU": partial(_memory, "memory_per_cpu_mb"),
    "NumCPUs": lambda text: {"tasks": values.positive(text), "cpus_per_task": None},
    "NumNodes": lambda text: dict(
        zip(("nodes", "max_nodes"), values.node_range(text), strict=True)
    ),
    "NumTasks": lambda text: {"tasks": values.positive(text)},
    "ReqNodeList": lambda text: {"required_nodes": tuple(dict.fromkeys(hostlist.expand(text)))},
    "ReservationName": lambda text: {"reservation": label(text) or None},
    "TasksPerNode": lambda text: {"tasks_per_node": values.positive(text)},
    "TresPerNode": _gpus,
}
_SPEC_FIELDS: dict[str, Callable[[str], Fields]] = {
    "Account": lambda text: {"account": label(text) or None},
    "Comment": lambda text: {"comment": label(text) or None},
    "JobName": lambda text: {"name": label(text)},
    "Name": lambda text: {"name": label(text)},
    "Nice": lambda text: {"nice": values.integer(text or "100")},
    "Partition": lambda text: {"queues": tuple(values.labels(text))},
    "QOS": lambda text: {"qos": label(text) or None},
    "Requeue": lambda text: {"requeue": bool(values.natural(text))},
    "WCKey": lambda text: {"wckey": label(text) or None},
}
JOB_KEYS = ["TimeLimit", "StartTime", "EligibleTime", "Dependency", "Priority", "ArrayTaskThrottle"]
JOB_KEYS += [*_SPEC_FIELDS, *_REQUEST_FIELDS]


Batch = Callable[[Cluster, list[Selector]], list[tuple[Selector, Refused]]]


def each(action: Callable[[Cluster, Job], object]) -> Batch:
    return lambda cluster, selectors: control.for_each(cluster, selectors, action)


async def act_on_jobs(call: Call, texts: list[str], batch: Batch, postscript: str = "") -> None:
    """Apply an action to every job that it can be, and report the others in Slurm's words."""
    selectors, failures = [], []
    for text in texts or [""]:
        try:
            selectors.append(Selector.parse(text))
        except Refused:
            failures.append((text, Refused("", code=Code.UNKNOWN_JOB)))
    shelved = await call.service.shelved_jobs({selector.job for selector in selectors})

    def act(cluster: Cluster) -> list[tuple[Selector, Refused]]:
        cluster.recall(shelved)
        return batch(cluster, selectors)

    refusals = await call.change(act)
    failures += [(str(selector), why) for selector, why in refusals]
    lines = []
    for name, refusal in failures:
        if refusal.code not in _SELF_EXPLANATORY:
            lines.append(f"scontrol: error: {refusal}")
        lines.append(f"{SLURM_ERRORS[refusal.code]} for job {name}")
    if failures and postscript:
        lines.append(postscript + SLURM_ERRORS[failures[-1][1].code])
    if failures:
        raise Failure(*lines)


async def _update_jobs(call: Call, args: Arguments, words: list[str]) -> None:
    pairs = read_pairs(words, ["JobId", *JOB_KEYS])
    if len(pairs) == 1:
        raise Failure("No changes specified")
    spec: Fields = {}
    request: Fields = {}
    extra_s = priority = throttle = dependency = None
    for key, text in pairs.items():
        try:
            if key in _SPEC_FIELDS:
                spec |= _SPEC_FIELDS[key](text)
            elif key in _REQUEST_FIELDS:
                request |= _REQUEST_FIELDS[key](text)
            elif key == "TimeLimit" and text[:1] in ("+", "-") and text != "-1":
                extra_s = parse_duration(text[1:]) * int(text[0] + "1")
            elif key == "TimeLimit":
                spec["time_limit_s"] = values.time_limit(text)
            elif key in ("StartTime", "EligibleTime"):
                spec["begin_at"] = Clock(call.environment).parse(text)
            elif key == "Dependency":
                dependency = parse_dependency(text)
            elif key == "Priority":
                priority = values.natural(text)
            elif key == "ArrayTaskThrottle":
                throttle = values.natural(text)
        except Refused as refusal:
            if refusal.code is Code.DEPENDENCY:
                line = f"{SLURM_ERRORS[refusal.code]} for job {pairs['JobId']}"
                raise Failure(f"scontrol: error: {refusal}", line) from None
            raise args.command.error(str(refusal), f"Invalid {key} value") from None
    finished = await call.service.finished_jobs(dependency) if dependency else []

    def update(cluster: Cluster, job: Job) -> None:
        changes = spec | ({"request": replace(job.spec.request, **request)} if request else {})
        limit_s = job.spec.time_limit_s
        if not job.run:
            limit_s = cluster.queues.terms(job.spec, job.spec.queues[0]).time_limit_s
        if extra_s is not None and limit_s:
            changes["time_limit_s"] = max(1, limit_s + extra_s)
        if throttle is not None and job.spec.array:
            changes["array"] = replace(job.spec.array, throttle=throttle or None)
        if "Dependency" in pairs:
            cluster.recall(finished)
        new_dependency = [dependency] if "Dependency" in pairs else []
        control.update(cluster, job, changes, priority, new_dependency)

    await act_on_jobs(call, split_list(pairs["JobId"]), each(update))


async def _update_nodes(call: Call, _args: Arguments, words: list[str]) -> None:
    pairs = read_pairs(words, ["NodeName", "State", "Reason"])
    state = by_prefix(pairs.get("State", ""), ("drain", "down", "resume", "undrain", "idle"))
    if state is None:
        raise Failure(
            f"Invalid input: State={pairs.get('State', '')}",
            "Request aborted",
            "Valid states are: DRAIN DOWN RESUME UNDRAIN IDLE",
        )
    drain = None
    if state in ("drain", "down"):
        if not pairs.get("Reason", "").strip():
            raise Failure(
                "You must specify a reason when DOWNING or DRAINING a node. Request denied"
            )
        drain = Drain(label(pairs["Reason"]), call.account.pw_name, time.time())
    names = hostlist.expand(pairs["NodeName"])
    await call.change(partial(nodes.set_drain, names=names, drain=drain))


async def _update_queue(call: Call, args: Arguments, words: list[str]) -> None:
    if any(not by_prefix(word.partition("=")[0], ("PartitionName", "State")) for word in words):
        raise args.command.error(
            "only a queue's State changes here; "
            "for the rest, edit rota.toml and run `scontrol reconfigure`"
        )
    pairs = read_pairs(words, ["PartitionName", "State"])
    state = by_prefix(pairs.get("State", ""), QUEUE_STATES)
    if state is None:
        raise Failure(
            f"Invalid input: State={pairs.get('State', '')}",
            f"Acceptable State values are {', '.join(QUEUE_STATES)}",
        )
    switches = asdict(QUEUE_STATES[state])
    await call.change(
        partial(control.set_queue_state, names=[pairs["PartitionName"]], switches=switches)
    )


_TARGETS = {
    "JobId": _update_jobs,
    "NodeName": _update_nodes,
    "PartitionName": _update_queue,
    "ReservationName": scontrol_reservations.update,
}


async def update(call: Call, args: Arguments, words: list[str]) -> None:
    if len(words) > 1 and "=" not in words[0] + words[1]:  # `update job 7 ...`
        words = [f"{words[0]}={words[1]}", *words[2:]]
    for word in words:
        if target := by_prefix(word.partition("=")[0], _TARGETS):
            try:
                return await _TARGETS[target](call, args, words)
            except Refused as refusal:
                line = f"slurm_update error: {SLURM_ERRORS[refusal.code]}"
                raise Failure(f"scontrol: error: {refusal}", line) from None
    raise Failure(
        "No valid entity in update command", f"Input line must include {' or '.join(_TARGETS)}"
    )
