"""What `rota top` and `rota web` ask of the controller. Users do not call this."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from heapq import nsmallest
from math import inf
from typing import Any

from rota.cli.jobs import describe, note
from rota.cli.output import JSON, print_json, print_object
from rota.cli.selection import look_up, selected
from rota.controller.call import Call, decode
from rota.controller.pacing import gathered
from rota.engine.forecast import Reach
from rota.engine.hosts import Host
from rota.model import filenames, hostlist
from rota.model.errors import Code, Refused
from rota.model.job import ACTIVE, Job, State
from rota.model.usage import percent
from rota.monitor.report import report_on
from rota.monitor.rows import MAX_SCRIPT_BYTES, JobRow, NodeRow, Submission, page_of, unknown_job
from rota.slurm import node_facts
from rota.slurm.command import Arguments, Command
from rota.slurm.facts import Facts, Listing, state_named
from rota.slurm.getopt import Option
from rota.slurm.values import natural, user_id
from rota.store.lookups import Search

_MOST_BARS, _PLANNED_PER_BAR = 100, 20
_PRIVATE = "Only its owner and administrators can see a job's script and output."


def _job(listing: Listing, job: Job) -> JobRow:
    row, meter, now = Facts(listing, job), listing.call.service.meter, listing.clock.now
    cpus, _, gpus = row.resources
    found = unknown_job(listing.cluster.config.cluster.name, job.label, job.state)
    found.update(
        {
            "user": job.spec.user,
            "name": job.work.name,
            "queue": row.queue,
            "cpus": cpus,
            "gpus": gpus,
            "submit_time": job.submitted_at,
        }
    )
    if job.state is not State.RUNNING:
        found.update({"reason": note(row) or None, "start_estimate": row.start_estimate})
    if run := job.run:
        found.update({"nodes": run.nodes, "start_time": run.started_at, "elapsed_s": row.elapsed_s})
    if run and job.state in ACTIVE:
        found["remaining_s"] = job.deadline and job.deadline - now
        if figures := meter.figures(job, now):
            found["cpu_efficiency"] = percent(figures.mean_cpus, cpus)
            found["memory_used_bytes"] = figures.memory_bytes
        if figures and gpus:
            track = meter.tracks[job.id]
            found.update(
                {"gpu_percent": track.gpu_percent(run), "gpu_means": track.usage.gpu_means}
            )
    return found


def _node(listing: Listing, host: Host) -> NodeRow:
    machine, sample = host.node.machine, listing.call.service.meter.node(host.name)
    return NodeRow(
        cluster=listing.cluster.config.cluster.name,
        name=host.name,
        state="torpid" if host.online and not host.responds else node_facts.state(host),
        reason=node_facts.outage(host) or None,
        cpus=machine.cpus,
        booked_cpus=node_facts.booked_cpus(host),
        load=sample.load if sample else None,
        memory_bytes=machine.memory_mb * 2**20,
        booked_memory_bytes=node_facts.booked_memory_mb(host) * 2**20,
        gpus=len(machine.gpus),
        booked_gpus=len(host.booked_gpus()),
    )


def _in_state(listing: Listing, state: State) -> list[Job]:
    cluster = listing.cluster
    jobs = cluster.active_jobs() if state in ACTIVE else cluster.jobs.values()
    return [job for job in listing.call.visible(jobs) if job.state is state]


async def _running(listing: Listing, _: Arguments) -> Iterator[JobRow]:
    return (_job(listing, job) for job in _in_state(listing, State.RUNNING))


async def _pending(listing: Listing, _: Arguments) -> Iterator[JobRow]:
    return (_job(listing, job) for job in _in_state(listing, State.PENDING))


async def _nodes(listing: Listing, _: Arguments) -> Iterator[NodeRow]:
    hosts = sorted(
        listing.cluster.hosts.named.values(), key=lambda h: hostlist.natural_order(h.name)
    )
    return (_node(listing, host) for host in hosts)


async def _one_job(call: Call, args: Arguments) -> tuple[Job, int]:
    """An array's id stands for a task that runs, if one does. Also how many records it names."""
    jobs = await look_up(call, selected(args))
    return next((job for job in jobs if job.state in ACTIVE), jobs[0]), len(jobs)


async def _page(listing: Listing, args: Arguments) -> object:
    call, service = listing.call, listing.call.service
    job, records = await _one_job(call, args)
    facts, row, hosts = Facts(listing, job), _job(listing, job), listing.cluster.hosts.named
    if job.run and job.state not in ACTIVE:
        report = await report_on(call, job.label, [job])
        row["cpu_efficiency"], row["gpu_percent"] = report["cpu_efficiency"], report["gpu_percent"]
        row["memory_used_bytes"] = report["memory_peak_bytes"]
    stored = await asyncio.to_thread(service.history.usage, [job.id])
    usage = track.usage if (track := service.meter.tracks.get(job.id)) else stored.get(job.id)
    history = usage.history if usage and job.run and usage.attempt == job.run.attempt else b""
    script: bytes | str = _PRIVATE if job.spec.is_batch else "It has no script."
    if facts.is_own and (digest := job.work.script):
        script = await asyncio.to_thread(service.history.blob_start, digest, MAX_SCRIPT_BYTES + 1)
    submission = Submission(
        directory=facts.directory,
        submit_arguments=job.work.submit_line if facts.is_own else None,
        interactive=not (job.spec.is_batch or job.spec.is_detached),
    )
    nodes = [_node(listing, hosts[n]) for n in row["nodes"] if n in hosts and job.state in ACTIVE]
    page = page_of(row, submission, nodes, history, script)
    return {**page, "array_id": job.array_id, "records": records}


async def _log_paths(listing: Listing, args: Arguments) -> object:
    job, _ = await _one_job(listing.call, args)
    if not Facts(listing, job).is_own:
        raise Refused(_PRIVATE, code=Code.DENIED)
    paths = filenames.of_job(job)[1:] if job.run or job.earlier_runs else ()
    return [decode(path) for path in dict.fromkeys(paths) if path]


async def _history(listing: Listing, args: Arguments) -> object:
    call, uid = listing.call, listing.call.reader
    if "user" in args:
        named = await asyncio.to_thread(user_id, args["user"])
        if named is None or uid not in (None, named):
            return {"jobs": [], "total": 0}
        uid = named
    search = Search(uid, args.get("state"), args.get("array"), args.get("before"))
    newest = call.service.history.newest_jobs
    jobs, total = await asyncio.to_thread(newest, search, args.get("offset", 0), args["limit"])
    rows = (describe(Facts(listing, job)) for job in call.visible(jobs))
    return {"jobs": await gathered(rows), "total": total}


async def _counts(listing: Listing, _: Arguments) -> object:
    """Live jobs and tasks, by state."""
    counts = Counter(dict.fromkeys((State.RUNNING, State.PENDING, State.COMPLETING), 0))
    call, cluster = listing.call, listing.cluster
    counts.update(job.state for job in call.visible(cluster.active_jobs()))
    for party, tasks in cluster.pending_tasks():
        counts[State.PENDING] += tasks * (call.reader is None or party.user == call.account.pw_name)
    return counts


async def _timeline(listing: Listing, _: Arguments) -> object:
    """The running jobs that end first, and the waiting jobs that start first."""
    waits = _in_state(listing, State.PENDING)
    # The first in line need not be the first to start, so this looks well beyond them.
    reach = Reach(most=_PLANNED_PER_BAR * _MOST_BARS)
    estimates = await listing.forecasts.refresh(reach) if waits else {}
    running = _in_state(listing, State.RUNNING)
    planned = [job for job in waits if job.id in estimates and estimates[job.id].is_known]
    chosen = [
        *nsmallest(_MOST_BARS, running, lambda job: job.deadline or inf),
        *nsmallest(_MOST_BARS, planned, lambda job: estimates[job.id].start),
    ]
    rows = (Facts(listing, job) for job in chosen)
    jobs = [describe(row) | {"planned_nodes": row.planned_nodes} for row in rows]
    return {"jobs": jobs, "total": len(running) + len(waits)}


async def _caller(listing: Listing, _: Arguments) -> object:
    call = listing.call
    return {
        "cluster": listing.cluster.config.cluster.name,
        "user": call.account.pw_name,
        "uid": call.uid,
        "gid": call.gid,
        "is_sender": call.uid == call.caller.uid,
        "sees_everyone": call.reader is None,
    }


_VIEWS: dict[str, Callable[[Listing, Arguments], Awaitable[Any]]] = {
    view.__name__[1:]: view
    for view in (
        _running,
        _pending,
        _nodes,
        _page,
        _log_paths,
        _history,
        _counts,
        _timeline,
        _caller,
    )
}


async def view(call: Call, args: Arguments) -> None:
    name = args.operands.pop(0) if args.operands else ""
    if name not in _VIEWS:
        raise Refused(f"there is no view {name!r}", "run `rota restart` if you have upgraded")
    answer = await _VIEWS[name](Listing(call, call.service.cluster), args)
    if isinstance(answer, Iterator):
        await print_json(call, answer)
    else:
        print_object(call, answer)


VIEW = Command(
    "_view",
    "",
    "",
    [
        Option("--state=STATE", parse=state_named),
        Option("--user=USER"),
        *(Option(f"--{name}=N", parse=natural) for name in ("array", "before", "offset", "limit")),
        JSON,
    ],
    view,
)
