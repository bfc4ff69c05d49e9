"""Replaying jobs through the scheduler, on one pool of processors."""

from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from rota.engine.memo import Memo
from rota.engine.scheduling.line import Ticket
from rota.engine.scheduling.scheduler import Scheduler
from rota.engine.scheduling.shape import Shape
from rota.engine.scheduling.timeline import FOREVER, Claim, Timeline
from rota.engine.scheduling.vectors import node_kind, vector
from rota.model.config import QueueConfig
from rota.model.spec import Request

_QUEUE = "pool"
_PROGRESS_EVERY = 2048


class LoggedJob(NamedTuple):
    id: str
    submitted_at: float
    run_s: float
    processors: int
    limit_s: float | None
    user: str


def replay(
    jobs: Sequence[LoggedJob],
    processors: int,
    queue: QueueConfig,
    on_progress: Callable[[int], object] = lambda count: None,
) -> list[float]:
    """When each job starts. `jobs` must be in order of submission, and none wider than the pool.

    At each moment, jobs end, then jobs arrive, and then there is one pass. The scheduler is told
    a job's limit, and learns its run time only when it ends.
    """
    timeline = Timeline()
    pool = timeline.add_node()
    timeline.resize(pool, node_kind(processors, 0, ()))
    timeline.set_usable(pool, True)
    scheduler = Scheduler(timeline, {_QUEUE: queue})
    shapes = Memo[int, Shape](
        lambda width: Shape(Request(cpus_per_task=width), timeline.kinds, 1 << pool)
    )
    starts, running = [inf] * len(jobs), [(inf, -1)]
    now, arrived = 0.0, 0
    experience = scheduler.experience if scheduler.learns else None

    def start(ticket: Ticket, *_: object) -> tuple[int]:
        number, job = ticket.job, jobs[ticket.job]
        scheduler.remove(number)
        end = now + job.limit_s if job.limit_s else FOREVER
        timeline.claim(number, Claim(end, {pool: vector(job.processors)}))
        heappush(running, (now + job.run_s, number))
        starts[number] = now
        if experience:
            experience.note_wait(now - job.submitted_at, now)
        return (number,)

    arrivals = [*(job.submitted_at for job in jobs), inf]
    while (now := min(arrivals[arrived], running[0][0])) < inf:
        while running[0][0] == now:
            timeline.release(number := heappop(running)[1])
            if experience:
                job = jobs[number]
                experience.note_run(job.user, job.limit_s, job.processors, job.run_s)
        while arrivals[arrived] == now:
            job, number = jobs[arrived], arrived
            shape, duration_s = shapes[job.processors], job.limit_s or 2 * FOREVER
            share = job.processors / processors
            shift_s = (
                experience.shift_s(job.user, job.limit_s, job.processors, share, now)
                if experience
                else 0
            )
            place = now + shift_s, number
            scheduler.add(number, [Ticket(0, place, number, 0, _QUEUE, shape, duration_s)])
            arrived += 1
            if arrived % _PROGRESS_EVERY == 0:
                on_progress(_PROGRESS_EVERY)
        scheduler.run(now, start)
    return starts
