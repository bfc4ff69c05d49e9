"""rota jobs, logs, wait, cancel and events."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from rota.cli.output import JSON, print_json, print_rows
from rota.controller.call import Call, decode
from rota.engine import control
from rota.engine.cluster import Cluster
from rota.engine.reasons import PRIORITY, RESOURCES
from rota.model import filenames, hostlist
from rota.model.dependency import Verdict
from rota.model.errors import Code, Refused
from rota.model.job import LIVE, Job, State
from rota.model.selector import Selector, split_list
from rota.model.units import format_duration, format_memory, parse_duration
from rota.slurm.clock import Clock
from rota.slurm.command import Arguments, Command
from rota.slurm.facts import Facts, Listing, narrow
from rota.slurm.getopt import Option, UsageError
from rota.slurm.sbatch import exit_status
from rota.wire import relay as wire

_FOLLOW_S = 0.2
_FAILED_LAUNCHES_SHOWN = 5


def selected(args: Arguments) -> list[Selector]:
    if not args.operands:
        raise UsageError("name a job")
    return [Selector.parse(text) for text in split_list(",".join(args.operands))]


def _in_order(job: Job) -> tuple[int, float]:
    return job.array_id or job.id, inf if job.task is None else job.task


async def look_up(call: Call, selectors: list[Selector]) -> list[Job]:
    """The selected jobs, however old. One that never existed is an error."""
    stored = await call.stored_jobs({selector.job for selector in selectors})
    found: dict[int, Job] = {}
    by_id: dict[int | None, list[Job]] = {}
    for job in stored:
        for job_id in {job.id, job.whole_id}:
            by_id.setdefault(job_id, []).append(job)
    for selector in selectors:
        jobs = [job for job in by_id.get(selector.job, ()) if selector.matches(job)]
        if not jobs:
            raise Refused(f"{'there is' if call.reader is None else 'you have'} no job {selector}")
        found |= {job.id: narrow(job, selectors) if job.indexes else job for job in jobs}
    return sorted(found.values(), key=_in_order)


def describe(row: Facts) -> dict[str, Any]:
    job, (cpus, memory_mb, gpus) = row.job, row.exact_resources
    gang = job.spec.gang and row.listing.cluster.gangs.by_id.get(job.spec.gang[0])
    has_exited = job.state not in LIVE and row.run is not None
    return {
        "id": job.id,
        "label": job.label,
        "array_id": job.array_id,
        "task": job.task,
        "gang": gang and gang.name,
        "placeholder": job.spec.is_placeholder,
        "name": row.name,
        "user": job.spec.user,
        "account": row.account,
        "qos": row.qos,
        "queue": row.queue,
        "priority": row.priority,
        "state": job.state,
        "reason": None if row.reason.word == "None" else row.reason.word,
        "detail": row.reason.detail,
        "nodes": [share.node for share in row.shares],
        "housekeeping_nodes": row.listing.housekeeping.get(job.id, []),
        "cpus": round(cpus, 3),
        "memory_bytes": memory_mb * 2**20,
        "gpus": gpus,
        "submit_time": job.submitted_at,
        "start_time": row.run and row.run.started_at,
        "end_time": row.ended_at,
        "start_estimate": row.start_estimate,
        "no_estimate_because": row.no_estimate_because,
        "elapsed_s": row.elapsed_s,
        "time_limit_s": row.spec.time_limit_s,
        "exit_code": row.code if has_exited and row.code >= 0 else None,
        "signal": -row.code if has_exited and row.code < 0 and not job.detail else None,
        "restarts": len(job.earlier_runs),
        "directory": row.directory,
        "output": row.stream(1) or None,
    }


def note(row: Facts) -> str:
    word, detail = row.reason
    if row.job.state is State.PENDING:
        in_line = row.reason in (PRIORITY, RESOURCES)
        if start := row.start_estimate:
            wait = f"should start in {format_duration(max(0, start - row.listing.clock.now))}"
            return (
                f"{word}: {wait}" if in_line or word == "BeginTime" else f"{word}: {detail}; {wait}"
            )
        return f"{word}: {row.no_estimate_because if in_line else detail}"
    if row.spec.is_placeholder and row.job.state is State.RUNNING:
        return "a placeholder, until a member of its gang comes"
    if held := row.listing.housekeeping.get(row.job.id):
        return f"housekeeping on {hostlist.compress(held)}"
    if row.job.state is State.FAILED and not detail:
        return f"exit code {row.code}" if row.code > 0 else f"killed by signal {-row.code}"
    return detail


def _cells(row: Facts) -> tuple[object, ...]:
    cpus, memory_mb, gpus = row.exact_resources
    used = format_duration(row.elapsed_s) if row.run else "-"
    if row.spec.time_limit_s and row.job.state in LIVE:
        used += f"/{format_duration(row.spec.time_limit_s)}"
    memory = format_memory(memory_mb) if memory_mb else "-"
    where = row.node_list or "-"
    return (
        row.job.label,
        row.name,
        row.spec.user,
        row.queue,
        row.job.state,
        used,
        round(cpus, 3),
        memory,
        gpus or "-",
        where,
        note(row),
    )


async def _print_jobs(call: Call, args: Arguments, jobs: list[Job]) -> None:
    listing = Listing(call, call.service.cluster)
    rows = (Facts(listing, job) for job in jobs)
    if "json" in args:
        await print_json(call, map(describe, rows))
    else:
        header = "ID NAME USER QUEUE STATE TIME CPUS MEMORY GPUS NODES NOTE"
        await print_rows(call, header.split(), map(_cells, rows))


async def jobs(call: Call, args: Arguments) -> None:
    if args.operands:
        return await _print_jobs(call, args, await look_up(call, selected(args)))
    if "all" in args:
        stored = await call.jobs_since(0)
        return await _print_jobs(call, args, sorted(stored, key=_in_order))
    listing = Listing(call, call.service.cluster)
    current = sorted(listing.current_jobs(), key=_in_order)
    shown = {job.id: job for job in current if job.state in LIVE or job.id in listing.housekeeping}
    # Housekeeping can outlast the time for which a finished job is kept at hand.
    if older := listing.housekeeping.keys() - shown.keys():
        shown |= {job.id: job for job in await call.stored_jobs(older) if job.id in older}
    await _print_jobs(call, args, sorted(shown.values(), key=_in_order))
    # These may have left no output file, and would otherwise vanish without a trace.
    failed = [
        job
        for job in current
        if job.state is State.FAILED and job.detail and job.spec.uid == call.uid
    ]
    if failed and "json" not in args:
        call.say("", *(f"Job {j.label}: {j.detail}" for j in failed[-_FAILED_LAUNCHES_SHOWN:]))
    return None


async def logs(call: Call, args: Arguments) -> None:
    selectors = selected(args)
    follows = "follow" in args
    if follows:
        await call.persist("follow")
    while True:
        found = await look_up(call, selectors)
        if not any(job.spec.program.stdout for job in found):
            raise Refused(f"job {found[0].label} wrote to its srun, not to a file")
        started = [j for j in found if (j.run or j.earlier_runs) and not j.spec.is_allocation]
        for job in started:
            for path in dict.fromkeys(filenames.of_job(job)[2 if "stderr" in args else 1 :]):
                kind, reason = await call.ask(wire.TAIL, path)
                if kind != wire.FILE and job.state not in LIVE:
                    raise Refused(f"cannot read {decode(path)}: {decode(reason)}", job.detail)
        if not follows or not any(job.state in LIVE for job in found):
            break
        await asyncio.sleep(_FOLLOW_S)
    if not started:
        call.warn(f"rota logs: job {found[0].label} has not run")


def _has_settled(selector: Selector, cluster: Cluster) -> bool:
    family = cluster.families.get(selector.job)
    if selector.tasks is None and family and family.active:
        return False
    return all(job.state not in LIVE or _is_doomed(job) for job in control.find(cluster, selector))


def _is_doomed(job: Job) -> bool:
    return job.state is State.PENDING and bool(
        job.dependency and job.dependency.verdict is Verdict.NEVER
    )


async def wait(call: Call, args: Arguments) -> int:
    selectors = selected(args)
    await look_up(call, selectors)
    deadline = float(call.token or time.time() + args.get("timeout", inf))
    await call.persist(deadline)
    with suppress(TimeoutError):
        async with asyncio.timeout(None if deadline == inf else deadline - time.time()):
            for selector in selectors:
                await call.service.until(selector.job, partial(_has_settled, selector))
    found = await look_up(call, selectors)
    if "json" in args:
        await _print_jobs(call, args, found)
    listing = Listing(call, call.service.cluster)
    for job in found:
        if job.state is not State.COMPLETED:
            cause = note(Facts(listing, job))
            call.warn(f"rota wait: job {job.label} is {job.state}{f' ({cause})' if cause else ''}")
    return max(
        124 if job.state in LIVE and not _is_doomed(job) else exit_status(job) for job in found
    )


async def cancel(call: Call, args: Arguments) -> int:
    service = call.service
    if "all" in args:
        live = (job for job in service.cluster.jobs.values() if job.state in LIVE)
        selectors = sorted(
            {Selector(job.array_id or job.id) for job in live if job.spec.uid == call.uid}
        )
    else:
        selectors = selected(args)
    action = partial(control.cancel, uid=call.uid)
    failures = dict(
        await call.change(partial(control.for_each, selectors=selectors, action=action))
    )
    status = 0
    for selector, refusal in failures.items():
        if refusal.code is Code.DENIED:
            call.warn(f"rota cancel: error: {refusal}")
            status = 1
            continue
        existed = refusal.code is Code.FINISHED or (
            not selector.tasks and 0 < selector.job < service.cluster.next_id
        )
        call.warn(
            f"rota cancel: job {selector} has already finished"
            if existed
            else f"rota cancel: error: there is no job {selector}"
        )
        status |= not existed
    if "json" in args:
        await print_json(call, ({"id": str(s), "cancelled": s not in failures} for s in selectors))
    return status


async def events(call: Call, args: Arguments) -> None:
    found = await look_up(call, selected(args))
    labels = {job.id: job.label for job in found}
    # An array's submission is recorded once, on the record that has the array's id.
    arrays = {job.array_id for job in found if job.array_id}
    stored = await asyncio.to_thread(call.service.history.events, [*labels, *arrays])
    history = [
        (str(e.job) if e.name == "submit" else labels[e.job], e)
        for e in stored
        if e.job in labels or e.name == "submit"
    ]
    if "json" in args:
        await print_json(
            call,
            ({"time": e.time, "name": e.name, "job": j, "detail": e.detail} for j, e in history),
        )
    else:
        show = Clock(call.environment).show
        rows = ((show(e.time), job, e.name, e.detail) for job, e in history)
        await print_rows(call, ("TIME", "JOB", "EVENT", "DETAIL"), rows)


_IDS = "An ID is a job or a whole array (7), or array tasks (7_3, 7_[1-5])."

COMMANDS = [
    Command(
        "jobs",
        "List jobs, and say why each waits or failed",
        "[ID...]",
        [Option("-a --all", "finished jobs too"), JSON],
        jobs,
        _IDS,
    ),
    Command(
        "logs",
        "Print a job's output",
        "ID",
        [
            Option("-f --follow", "keep printing until the job ends"),
            Option("--stderr", "only its errors"),
        ],
        logs,
        _IDS,
    ),
    Command(
        "wait",
        "Wait for jobs to finish",
        "ID...",
        [Option("--timeout=TIME", "give up after 30s, 5m...", parse_duration), JSON],
        wait,
        f"{_IDS}\n"
        "The exit code is the highest of the jobs', 1 for any other failure, and 124 on timeout.",
    ),
    Command(
        "cancel", "Cancel jobs", "ID...", [Option("-a --all", "all your jobs"), JSON], cancel, _IDS
    ),
    Command("events", "Show what has happened to a job", "ID", [JSON], events, _IDS),
]
