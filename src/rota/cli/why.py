"""rota why."""

import time
from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any

from rota.cli.jobs import note
from rota.cli.output import JSON, print_object
from rota.cli.selection import look_up, selected
from rota.controller.call import Call
from rota.engine import blockers, suggestions
from rota.engine.blockers import Blockers
from rota.engine.cluster import Cluster
from rota.engine.forecast import HasTime, Reach
from rota.engine.reasons import PRIORITY, RESOURCES, THROTTLED
from rota.engine.suggestions import MARGIN_S, Variant
from rota.model import hostlist
from rota.model.job import Job, State
from rota.model.units import counted, format_duration
from rota.slurm.clock import Clock
from rota.slurm.command import Arguments, Command
from rota.slurm.facts import Facts, Listing, narrow
from rota.slurm.getopt import UsageError

_JOBS_NAMED = 8
_SUGGESTING_S = 10
_MOST_JOBS_TO_SUGGEST_BEHIND = 30_000  # No trial could plan more in its time.


async def why(call: Call, args: Arguments) -> None:
    selectors = selected(args)
    if len(selectors) > 1:
        raise UsageError("name one job")
    found = await look_up(call, selectors)
    # An array's id stands for its first task that still waits.
    job = next((job for job in found if job.state is State.PENDING), found[0])
    service = call.service
    reach = Reach(service.cluster.stand_in(job).id)
    estimates = await service.forecasts.refresh(reach) if job.state is State.PENDING else {}
    job = service.cluster.jobs.get(job.id, job)
    row = Facts(Listing(call, service.cluster), narrow(job, selectors))
    waits = job.state is State.PENDING
    obstacles = blockers.of(service.cluster, job, estimates) if waits else Blockers()
    start = row.start_estimate
    blocking = [*obstacles.holding, *obstacles.cleaning, *obstacles.ahead]
    own = [
        other
        for other in blocking
        if call.reader is None or row.listing.knows(other) or other in row.listing.housekeeping
    ]
    answer: dict[str, Any] = {
        "id": job.id,
        "state": job.state,
        "reason": row.reason.word,
        "explanation": _explain(row, obstacles) if waits else note(row),
        "start_estimate": start,
        "no_estimate_because": row.no_estimate_because,
        "nodes": row.planned_nodes,
        "blocked_by": own,
        "blocked_by_others": len(blocking) - len(own),
    }
    # A change is tried on an array's first waiting task, and a new array would have a new throttle.
    is_next = not job.indexes or job.indexes.first in (row.job.indexes or [row.job.task])
    may_suggest = (
        waits and not (job.leader or job.spec.gang) and is_next and row.reason != THROTTLED
    )
    answer["suggestions"] = await _suggest(call, job, start or inf) if may_suggest else []
    if "json" in args:
        print_object(call, answer)
    else:
        call.say(*_in_words(row.job, answer, row.listing.clock))


def _named(listing: Listing, ids: Sequence[int], prefix: str = "") -> str:
    jobs, is_private = listing.cluster.jobs, listing.call.reader is not None
    labels = [
        jobs[i].label if i in jobs else str(i) for i in ids if not is_private or listing.knows(i)
    ]
    more = f" and {len(labels) - _JOBS_NAMED} more" if len(labels) > _JOBS_NAMED else ""
    own = f"{prefix}job{'s' * (len(labels) > 1)} {', '.join(labels[:_JOBS_NAMED])}{more}"
    others = f"{counted(len(ids) - len(labels), 'job')} of other users"
    return " and ".join([own] * bool(labels) + [others] * (len(labels) < len(ids)))


def _explain(row: Facts, obstacles: Blockers) -> str:
    listing, in_line = row.listing, row.reason in (PRIORITY, RESOURCES)
    sentences = [(in_line and obstacles.cause) or row.reason.detail]
    if gang := listing.cluster.gangs.awaited_by(row.job):
        sentences.insert(0, f"it starts when its gang {gang.name} has room for all of its members")
    if obstacles.holding:
        sentences.append(f"it waits for {_named(listing, obstacles.holding, 'running ')} to end")
    for job_id in obstacles.cleaning[:_JOBS_NAMED]:
        where = hostlist.compress(listing.housekeeping.get(job_id, ()))
        after = f"job {job_id} on {where}" if where else "a job of another user"
        sentences.append(f"it waits for the housekeeping after {after}")
    if obstacles.ahead and row.job.eligible_at:
        sentences.append(f"ahead of it in line: {_named(listing, obstacles.ahead)}")
    return " ".join(f"{text[0].upper()}{text[1:]}." for text in sentences)


async def _suggest(call: Call, job: Job, start: float) -> list[dict[str, Any]]:
    if (
        not (call.is_admin or call.uid == job.spec.uid)
        or job.hold
        or len(call.service.cluster.waiting.jobs) > _MOST_JOBS_TO_SUGGEST_BEHIND
        or (job.dependency and job.eligible_at is None)
    ):
        return []
    forecasts, deadline, checked = call.service.forecasts, time.monotonic() + _SUGGESTING_S, []

    def guess(cluster: Cluster, _: HasTime) -> list[Variant]:
        return suggestions.guess(cluster, job.id, start) if _waits(cluster, job) else []

    def try_out(variant: Variant, cluster: Cluster, has_time: HasTime) -> float | None:
        return (
            suggestions.try_out(cluster, job.id, variant, has_time)
            if _waits(cluster, job)
            else None
        )

    for variant in await forecasts.on_a_copy(guess):
        if time.monotonic() < deadline:
            sooner = await forecasts.on_a_copy(partial(try_out, variant))
            if sooner is not None and sooner + MARGIN_S < start:
                checked.append({"options": list(variant.options), "start_estimate": sooner})
    return sorted(checked, key=lambda suggestion: suggestion["start_estimate"] // MARGIN_S)


def _waits(cluster: Cluster, job: Job) -> bool:
    return job.id in cluster.jobs and cluster.jobs[job.id].state is State.PENDING


def _in_words(job: Job, answer: dict[str, Any], clock: Clock) -> list[str]:
    def when(moment: float) -> str:
        wait_s = moment - time.time()
        return "now" if wait_s < 1 else f"at {clock.show(moment)} (in {format_duration(wait_s)})"

    title = f"Job {job.label} ({job.work.name}) is {answer['state']}"
    if answer["state"] is not State.PENDING:
        return [f"{title}, so it waits for nothing.", *filter(None, [answer["explanation"]])]
    lines = [f"{title}: {answer['reason']}.", answer["explanation"]]
    start, where = answer["start_estimate"], hostlist.compress(answer["nodes"])
    if start and when(start) == "now":
        lines.append(f"It is next on {where}.")
    elif start:
        lines.append(f"It should start {when(start)} on {where}, or sooner if jobs end early.")
    elif answer["no_estimate_because"][1:] in answer["explanation"]:
        lines.append("So it has no start time.")
    else:
        lines.append(f"It has no start time: {answer['no_estimate_because']}.")
    options = [" ".join(suggestion["options"]) for suggestion in answer["suggestions"]]
    if options:
        lines += ["", "If you cancel it and submit it again with one of these, it starts sooner:"]
    for text, suggestion in zip(options, answer["suggestions"], strict=True):
        lines.append(f"  {text:{max(map(len, options))}}  {when(suggestion['start_estimate'])}")
    return lines


WHY = Command(
    "why",
    "Say what a job waits for, when it will start, and what would start it sooner",
    "ID",
    [JSON],
    why,
    "Estimates suppose that every job runs to its time limit and that no other arrives.",
)
