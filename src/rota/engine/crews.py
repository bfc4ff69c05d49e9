"""Jobs that start together or not at all: a gang's placeholders, or a heterogeneous job's parts.

The first of a crew leads it, and stands in line for all. The parts of a heterogeneous job also end
and are requeued together.
"""

from rota.engine import lifecycle
from rota.engine.cluster import Cluster
from rota.model.job import ACTIVE, LIVE, Job, State

# A part that ends otherwise, by its own time limit or by being cancelled, leaves the rest running.
_FATAL = (State.FAILED, State.NODE_FAIL, State.PREEMPTED)


def follow(cluster: Cluster, job: Job) -> None:
    """Bring the other parts into line with one that has finished or been requeued."""
    others = [part for part in cluster.crews.get(job.leader or 0, {}).values() if part is not job]
    if job.state is State.PENDING and len(others) + 1 < job.spec.parts:
        job.detail = "it cannot run again, since one of its parts has ended"
        lifecycle.finish(cluster, job, State.CANCELLED)
    elif job.state is State.PENDING:
        for part in (part for part in others if part.state is State.RUNNING):
            lifecycle.wind_up(cluster, part, State.REQUEUED)
    elif job.state not in LIVE:
        is_split = not job.run or any(part.state is State.PENDING for part in others)
        for part in others if job.id == job.leader or is_split or job.state in _FATAL else ():
            _end_as(cluster, part, job)


def _end_as(cluster: Cluster, part: Job, job: Job) -> None:
    part.reason, part.detail, part.cancelled_by = job.reason, job.detail, job.cancelled_by
    # Only the first part runs the script, so no other can say that it succeeded.
    state = State.CANCELLED if job.state is State.COMPLETED and job.id != job.leader else job.state
    if part.run and part.state in ACTIVE:
        part.run.code = job.run.code if job.run else 0
        if part.run.outcome in (None, State.PENDING, State.REQUEUED, State.NODE_FAIL):
            lifecycle.wind_up(cluster, part, state)
    else:
        lifecycle.finish(cluster, part, state)
