"""rota jobs, logs and cancel."""

import asyncio
from functools import partial
from typing import Any

from rota.cli.output import JSON, print_json, print_rows
from rota.cli.selection import IDS, look_up, selected
from rota.controller.call import Call, decode
from rota.controller.pacing import ordered
from rota.engine import control
from rota.engine.cluster import Cluster
from rota.engine.reasons import PRIORITY, RESOURCES
from rota.model import filenames, hostlist
from rota.model.errors import Code, Refused
from rota.model.job import LIVE, Job, State
from rota.model.selector import Selector
from rota.model.units import format_duration, format_memory
from rota.slurm.command import Arguments, Command
from rota.slurm.facts import Facts, Listing, id_order
from rota.slurm.getopt import Option, UsageError
from rota.wire import relay as wire

_FOLLOW_S = 0.2
_FAILED_LAUNCHES_SHOWN = 5


def describe(row: Facts) -> dict[str, Any]:
    job, (cpus, memory_mb, gpus) = row.job, row.exact_resources
    gang = job.spec.gang and row.listing.cluster.gangs.by_id.get(job.spec.gang[0])
    has_exited, (word, detail) = job.state not in LIVE and row.run is not None, row.reason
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
        "reason": None if word == "None" else word,
        "detail": detail,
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
    word, detail = reason = row.reason
    if row.job.state is State.PENDING:
        in_line = reason in (PRIORITY, RESOURCES)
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


async def print_jobs(call: Call, args: Arguments, jobs: list[Job]) -> None:
    listing = Listing(call, call.service.cluster)
    rows = (Facts(listing, job) for job in jobs)
    if "json" in args:
        await print_json(call, map(describe, rows))
    else:
        header = "ID NAME USER QUEUE STATE TIME CPUS MEMORY GPUS NODES NOTE"
        await print_rows(call, header.split(), map(_cells, rows))


async def jobs(call: Call, args: Arguments) -> None:
    if args.operands:
        return await print_jobs(call, args, await look_up(call, selected(args)))
    if "all" in args:
        stored = await call.jobs_since(0)
        return await print_jobs(call, args, await ordered(stored, id_order))
    listing = Listing(call, call.service.cluster)
    current, cleaning = listing.current_jobs(), listing.housekeeping
    shown = {job.id: job for job in current if job.state in LIVE or job.id in cleaning}
    # Housekeeping can outlast the time for which a finished job is kept at hand.
    if older := {job_id for job_id in cleaning if job_id not in shown}:
        shown |= {job.id: job for job in await call.stored_jobs(older) if job.id in older}
    await print_jobs(call, args, await ordered(list(shown.values()), id_order))
    # These may have left no output file, and would otherwise vanish without a trace.
    own = (job for job in current if job.detail and job.spec.uid == call.uid)
    failed = sorted((job for job in own if job.state is State.FAILED), key=id_order)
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
        if not any(job.work.stdout for job in found):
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


async def cancel(call: Call, args: Arguments) -> int:
    service = call.service
    if "all" in args and args.operands:
        raise UsageError("name jobs or give --all, but not both")
    if "all" in args:
        live = (job for job in service.cluster.jobs.values() if job.state in LIVE)
        selectors = sorted(
            {Selector(job.array_id or job.id) for job in live if job.spec.uid == call.uid}
        )
    else:
        selectors = selected(args)

    def action(cluster: Cluster, job: Job) -> None:
        if "pending" in args:
            control.require_pending(job)
        control.cancel(cluster, job, call.uid)

    failures = dict(
        await call.change(partial(control.for_each, selectors=selectors, action=action))
    )
    status = 0
    for selector, refusal in failures.items():
        if refusal.code in (Code.DENIED, Code.NOT_PENDING):
            is_error = refusal.code is Code.DENIED
            call.warn(f"rota cancel: {'error: ' * is_error}{refusal}")
            status |= is_error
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


COMMANDS = [
    Command(
        "jobs",
        "List jobs, and say why each waits or failed",
        "[ID...]",
        [Option("-a --all", "finished jobs too"), JSON],
        jobs,
        IDS,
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
        IDS,
    ),
    Command(
        "cancel",
        "Cancel jobs",
        "ID...",
        [
            Option("-a --all", "all your jobs"),
            Option("--pending", "only those that have not started"),
            JSON,
        ],
        cancel,
        IDS,
    ),
]
