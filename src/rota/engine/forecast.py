"""When waiting jobs will start, if every job runs to its time limit and no other arrives.

There are two ways to find out. Running the engine forward is exact under every policy, but takes
a pass for each job's end. Planning each job in turn is fast, and close.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush, merge
from itertools import chain, islice
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine import lifecycle, turn
from rota.engine.cluster import Cluster, earliest_begin
from rota.engine.headroom import Headroom
from rota.engine.memo import Memo
from rota.engine.queues import kind_of
from rota.engine.scheduling.plan import Plan
from rota.engine.scheduling.scheduler import earliest_of
from rota.engine.scheduling.timeline import FOREVER
from rota.model.config import HealthCheckConfig, HookConfig, HousekeepingConfig, Policy
from rota.model.dependency import Kind, Verdict
from rota.model.job import ACTIVE, Job, Promise, State

HasTime = Callable[[], bool]

_NEAR_TASKS = 64
_MOST_TASKS_TO_RUN_FORWARD = 500
_LONG_LINE = 2000
_MOST_BOUNDS = 200
_THE_REST = -1  # in place of an array's index
_MOST_TASKS_OF_LAST_JOB = 2000  # They are in nobody's way.


class Estimate(NamedTuple):
    start: float  # FOREVER or later if it waits for a job that has no time limit
    queue: str = ""
    nodes: tuple[int, ...] = ()
    end: float = inf
    is_bound: bool = False  # Time ran out, and all that is known is "not before `start`".
    tasks: dict[int, "Estimate"] = {}  # noqa: RUF012 - of an array, in the order of starting

    @property
    def is_known(self) -> bool:
        return self.start < FOREVER and not self.is_bound

    def of_task(self, task: int | None) -> "Estimate":
        if task is None or not self.tasks:
            return self
        last = self.tasks[next(reversed(self.tasks.keys()))]
        return self.tasks.get(task) or Estimate(last.start, is_bound=last.start < FOREVER)


Estimates = dict[int, Estimate]  # by job; for an array's record, that of its first task


class Reach(NamedTuple):
    """How far down a long line to plan. Those behind change nothing for those ahead."""

    job: int | None = None  # as far as this one
    most: int | None = None


def is_long(cluster: Cluster) -> bool:
    return len(cluster.waiting.jobs) > _LONG_LINE


def part(cluster: Cluster, has_time: HasTime, reach: Reach) -> Estimates:
    pending = _in_order(cluster)[: reach.most]
    end = next((at + 1 for at, job in enumerate(pending) if job.id == reach.job), None)
    planner = Planner(cluster, has_time)
    unplanned = planner.plan_all(pending[:end])
    planner.bound(unplanned[-1:] if end else unplanned)
    return planner.estimates


def near(cluster: Cluster) -> Estimates:
    """For the first jobs in line, at about the cost of one pass."""
    lines = (
        cluster.waiting.backlog.first_in(line, _NEAR_TASKS) for line in cluster.scheduler.lines
    )
    ids = dict.fromkeys(place[2] for place in islice(merge(*lines), _NEAR_TASKS))
    others = (job for job in _pending(cluster) if job.id not in ids)
    jobs = [*islice(chain((cluster.jobs[job_id] for job_id in ids), others), _NEAR_TASKS)]
    allowance = iter(range(_NEAR_TASKS))
    planner = Planner(cluster, lambda: next(allowance, None) is not None)
    planner.plan_all(jobs)
    return planner.estimates


def full(cluster: Cluster, has_time: HasTime) -> Estimates:
    """For every job. This uses up `cluster`, which must be a copy."""
    pending, planner = _in_order(cluster), Planner(cluster, has_time)
    planner.bound(planner.plan_all(pending))
    if sum(job.task_count for job in pending) > _MOST_TASKS_TO_RUN_FORWARD:
        return planner.estimates
    exact, is_complete = _run_forward(cluster, pending, has_time)
    if not is_complete:
        return planner.estimates | exact
    # Whatever never started was kept by jobs that never end, or has no estimate at all.
    never = {job: p._replace(start=FOREVER, tasks={}) for job, p in planner.estimates.items()}
    for estimate in exact.values():
        if estimate.tasks:
            estimate.tasks[_THE_REST] = Estimate(FOREVER)
    return never | exact


def _in_order(cluster: Cluster) -> list[Job]:
    """A job that is not ready holds no place in line, and its parents have lower ids."""
    order_of, now = cluster.waiting.order_of, cluster.now
    return sorted(
        _pending(cluster),
        key=lambda job: (0, order_of(job, now)) if job.eligible_at else (1, job.id),
    )


def _pending(cluster: Cluster) -> Iterator[Job]:
    jobs = (job for job in cluster.jobs.values() if job.state is State.PENDING and not job.hold)
    return (job for job in jobs if job.leader in (None, job.id))


def _note(estimates: Estimates, record: int, task: int | None, estimate: Estimate) -> None:
    if task is None:
        estimates[record] = estimate
    else:
        estimates.setdefault(record, estimate._replace(tasks={})).tasks[task] = estimate


class Planner:
    def __init__(self, cluster: Cluster, has_time: HasTime) -> None:
        self.cluster, self._has_time = cluster, has_time
        self.plan = Plan(cluster.hosts.timeline, cluster.now)
        self.estimates: Estimates = {}
        self._ends: dict[int, list[float]] = {}  # of an array's tasks, running or planned
        self._last_starts: dict[str, float] = {}  # in queues that keep strict order
        self._names_free_at: dict[tuple[int, str], float] = {}  # by the jobs planned so far
        self._outside_plan = Memo(self._namesakes_outside_plan)
        self._headroom = Headroom(cluster)

    def plan_all(self, jobs: list[Job]) -> list[Job]:
        """Returns the jobs for which there was no time."""
        for position, job in enumerate(jobs):
            most = _MOST_TASKS_OF_LAST_JOB if job is jobs[-1] else None
            if not self._plan(job, islice(_tasks_of(job), most)):
                return jobs[position:]
        return []

    def bound(self, jobs: Iterable[Job]) -> None:
        """The rest of the plan could only make these later."""
        known: dict[object, Estimate | None] = {}
        for job in jobs:
            if job.id in self.estimates or job.eligible_at is None:
                continue
            kind = job.id if job.leader or job.spec.gang else kind_of(job.spec)
            if kind not in known:
                known[kind] = self._bound(job, is_searched=len(known) < _MOST_BOUNDS)
            if estimate := known[kind]:
                self.estimates[job.id] = estimate

    def _bound(self, job: Job, is_searched: bool) -> Estimate | None:
        tickets, start = list(self.cluster.waiting.tickets(job)), self.cluster.now
        if tickets and is_searched:
            best = earliest_of(self.plan, tickets)
            start = best[1].start if best else inf
        return Estimate(start, is_bound=start < FOREVER) if tickets and start < inf else None

    def _plan(self, job: Job, tasks: Iterable[int | None]) -> bool:
        cluster, tickets = self.cluster, list(self.cluster.waiting.tickets(job))
        if job.promise:
            self.estimates[job.id] = self._promised(job, job.promise)
            return True
        not_before = -inf if job.eligible_at else self._ready_at(job)
        name = job.spec.uid, job.work.name
        if not_before is None:
            self._names_free_at[name] = inf
            return True
        throttle = job.spec.array.throttle if job.spec.array else None
        ends = self._ends_of(job.array_id) if job.array_id else []
        if tickets and all(ticket.line in self._last_starts for ticket in tickets):
            not_before = max(not_before, self._last_starts[tickets[0].line])
        for task in tasks:
            if not self._has_time():
                return False
            while throttle and len(ends) >= throttle:
                not_before = max(not_before, heappop(ends))
            options = (
                (placement, ticket)
                for ticket in tickets
                if (allowed_at := max(not_before, self._headroom.from_when(job, ticket.queue)))
                < inf
                and (placement := self.plan.earliest(ticket.shape, ticket.duration_s, allowed_at))
            )
            best = min(options, key=lambda option: option[0].start, default=None)
            if best is None:
                break
            placement, ticket = best
            self._headroom.take(job, ticket.queue, placement.end)
            start, end = placement.start, placement.end
            self.plan.reserve(ticket.shape, placement)
            heappush(ends, end)
            estimate = Estimate(start, ticket.queue, tuple(placement.layout), end)
            _note(self.estimates, job.id, task, estimate)
            self._names_free_at[name] = max(end, self._names_free_at.get(name, end))
            if cluster.config.queues[ticket.queue].policy is Policy.FCFS and job.eligible_at:
                self._last_starts[ticket.line] = start
            if start >= FOREVER:
                break  # So will its other tasks be, which can hardly delay anyone.
        return True

    def _promised(self, job: Job, promise: Promise) -> Estimate:
        cluster, names = self.cluster, {share.node for share in promise.shares}
        runs = (victim.run for victim in cluster.on_notice.values())
        ends = (r.preemption.due_at for r in runs if r and r.preemption and names & {*r.nodes})
        start = max([cluster.now, *ends])
        nodes = tuple(cluster.hosts.named[name].index for name in names)
        return Estimate(start, promise.queue, nodes, start + (job.spec.time_limit_s or FOREVER))

    def _ends_of(self, array_id: int) -> list[float]:
        if array_id not in self._ends:
            records = self.cluster.families[array_id].records.values()
            self._ends[array_id] = [self._end_of(job) for job in records if job.state in ACTIVE]
            heapify(self._ends[array_id])
        return self._ends[array_id]

    def _end_of(self, job: Job) -> float:
        return max(self.cluster.now, job.deadline or FOREVER)

    def _namesakes_outside_plan(self, name: tuple[int, str]) -> tuple[float, float]:
        """When the running ones end, and the id of the first that is held."""
        jobs = self.cluster.namesakes(*name)
        return (
            max((self._end_of(j) for j in jobs if j.state in ACTIVE), default=self.cluster.now),
            min((j.id for j in jobs if j.hold), default=inf),
        )

    def _ready_at(self, job: Job) -> float | None:
        """When its begin time and dependency let it start, if its parents succeed."""
        if (begin_at := earliest_begin(job)) is not None or job.dependency is None:
            return begin_at
        times = []
        for condition in job.dependency.conditions:
            parent, planned = (
                self.cluster.jobs.get(condition.job),
                self.estimates.get(condition.job),
            )
            if condition.verdict is not Verdict.WAITING:
                times.append(condition.met_at if condition.verdict is Verdict.MET else inf)
            elif condition.kind is Kind.SINGLETON:
                name = job.spec.uid, job.work.name
                running_until, first_held = self._outside_plan[name]
                free_at = max(running_until, self._names_free_at.get(name, running_until))
                times.append(inf if first_held < job.id else free_at)
            elif (
                parent is None or condition.kind is Kind.AFTER_NOT_OK or not (planned or parent.run)
            ):
                times.append(inf)
            elif condition.kind is Kind.AFTER and planned:
                times.append(planned.start + condition.delay_s)
            elif parent.id == parent.array_id:
                times.append(max(self._ends_of(parent.id), default=inf))
            else:
                times.append(planned.end if planned else self._end_of(parent))
        ready_at = (min if job.dependency.any_suffices else max)(times)
        return max(ready_at, job.spec.begin_at or 0) if ready_at < inf else None


def _tasks_of(job: Job) -> Iterable[int | None]:
    return job.indexes or [job.task]


def _run_forward(cluster: Cluster, pending: list[Job], has_time: HasTime) -> tuple[Estimates, bool]:
    records = {(job.array_id or job.id, task): job.id for job in pending for task in _tasks_of(job)}
    estimates: Estimates = {}
    # The site's own commands are taken to need no time.
    cluster.config = replace(
        cluster.config,
        prolog=HookConfig(),
        housekeeping=HousekeepingConfig(),
        health_check=HealthCheckConfig(),
    )
    for chore in list(cluster.chores.values()):
        cluster.withdraw_chore(chore)
    cluster.gangs.has_timers, cluster.gangs.timers = False, []
    endings = list(_ends(cluster, cluster.jobs.values()))
    heapify(endings)
    while records and has_time():
        turn.advance(cluster)
        changes = cluster.take_output().changes
        started = [changes.jobs[event.job] for event in changes.events if event.name == "start"]
        for ending in _ends(cluster, changes.jobs.values()):
            heappush(endings, ending)
        for job in started:
            if job.run and (record := records.pop((job.array_id or job.id, job.task), None)):
                runs = (part.run for part in cluster.crew_of(job) if part.run)
                nodes = tuple({cluster.hosts.named[n].index: 0 for run in runs for n in run.nodes})
                estimate = Estimate(cluster.now, job.run.queue, nodes, job.deadline or FOREVER)
                _note(estimates, record, job.task, estimate)
        cluster.now = min(endings[0][0] if endings else inf, turn.next_change_at(cluster))
        if cluster.now == inf:
            return estimates, True
        while endings and endings[0][0] <= cluster.now:
            _, job_id, attempt = heappop(endings)
            due = cluster.jobs.get(job_id)
            if due and due.state in ACTIVE and due.attempts - 1 == attempt:
                lifecycle.conclude(cluster, due, State.COMPLETED, 0)
    return estimates, not records


def _ends(cluster: Cluster, jobs: Iterable[Job]) -> Iterator[tuple[float, int, int]]:
    for job in jobs:
        if job.state is State.COMPLETING:
            yield cluster.now, job.id, job.attempts - 1
        elif job.state is State.RUNNING and job.deadline:
            yield max(cluster.now, job.deadline), job.id, job.attempts - 1
