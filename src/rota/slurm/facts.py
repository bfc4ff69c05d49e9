"""What can be said of a job or step. squeue, sacct, scontrol and `rota jobs` only format these."""

import grp
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache, partial
from math import ceil

from msgspec.structs import replace

from rota.controller.call import Call, decode
from rota.engine import control
from rota.engine.cluster import Cluster
from rota.engine.forecast import Estimate
from rota.engine.queues import Queues, Terms
from rota.engine.reasons import PRIORITY, RESOURCES, Reason, Reasons
from rota.engine.scheduling.shape import Demand, Shape
from rota.model import filenames, hostlist
from rota.model.errors import Refused
from rota.model.indexes import Indexes
from rota.model.job import STEP_NAMES, Job, Run, Share, State, Step
from rota.model.selector import Selector, Selectors, step_suffix
from rota.model.spec import Spec
from rota.model.units import format_memory
from rota.slurm.clock import Clock

_CACHED_SPECS = 4096

# All of Slurm's states in its own order, since tools filter on states that Rota never gives.
STATE_CODES = {
    "PENDING": "PD", "RUNNING": "R", "SUSPENDED": "S", "COMPLETED": "CD", "CANCELLED": "CA",
    "FAILED": "F", "TIMEOUT": "TO", "NODE_FAIL": "NF", "PREEMPTED": "PR", "BOOT_FAIL": "BF",
    "DEADLINE": "DL", "OUT_OF_MEMORY": "OOM", "COMPLETING": "CG", "CONFIGURING": "CF",
    "RESIZING": "RS", "RESV_DEL_HOLD": "RD", "REQUEUED": "RQ", "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH", "REVOKED": "RV", "SIGNALING": "SI", "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO", "STOPPED": "ST",
}  # fmt: skip
_STATES = {spelling: name for name, code in STATE_CODES.items() for spelling in (name, code)}


def state_named(text: str) -> str:
    if text.upper() not in _STATES:
        raise Refused(f"Invalid job state specified: {text}")
    return _STATES[text.upper()]


@lru_cache(maxsize=1024)
def group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _with_defaults(queues: Queues, spec: Spec) -> tuple[Spec, Terms]:
    """Until it starts, a job shows the defaults of its first queue."""
    terms = queues.terms(spec, spec.queues[0])
    if (terms.request, terms.time_limit_s) != (spec.request, spec.time_limit_s):
        spec = replace(spec, request=terms.request, time_limit_s=terms.time_limit_s)
    return spec, terms


class Listing:
    """What the rows of one listing share."""

    def __init__(self, call: Call, cluster: Cluster) -> None:
        self.cluster, self.environment = cluster, call.environment
        self.call = call
        self.size: Callable[[int], str] = format_memory
        self.clock = Clock(call.environment)
        cluster.now = self.clock.now  # Reasons say how long is left.
        self.reasons, self.forecasts = Reasons(cluster), call.service.forecasts
        self.with_defaults = lru_cache(_CACHED_SPECS)(partial(_with_defaults, cluster.queues))

    @cached_property
    def housekeeping(self) -> dict[int, list[str]]:
        """The nodes that are still held after each job."""
        held: dict[int, list[str]] = {}
        for chore in self.cluster.chores.values():
            if chore.held and self.call.reader in (None, chore.uid):
                held.setdefault(chore.id.job, []).extend(share.node for share in chore.held)
        return held

    def knows(self, job_id: int) -> bool:
        family = self.cluster.families.get(job_id)
        job = next(iter(family.records.values())) if family else self.cluster.jobs.get(job_id)
        return job is not None and self.call.reader in (None, job.spec.uid)

    async def recent_jobs(self, selectors: list[Selector] | None = None) -> list[Job]:
        """The current jobs, with those that have been shelved."""
        named = None if selectors is None else Selectors(selectors)
        shelved = await self.call.service.shelved_jobs(named.by_id if named else None)
        chosen = filter(named.matching, shelved) if named else shelved
        return self._recent(chosen, selectors) + self.current_jobs(selectors)

    def current_jobs(self, selectors: list[Selector] | None = None) -> list[Job]:
        """Those in memory. Arrays are copied: their tasks split off as we print."""
        cluster = self.cluster
        jobs: Iterable[Job] = cluster.jobs.values()
        if selectors is not None:
            jobs = {j.id: j for s in selectors for j in control.find(cluster, s)}.values()
        return self._recent(jobs, selectors)

    def _recent(self, jobs: Iterable[Job], selectors: list[Selector] | None) -> list[Job]:
        horizon = self.clock.now - self.cluster.config.cluster.keep_finished
        return [
            job if job.indexes is None else narrow(job, selectors)
            for job in self.call.visible(jobs)
            if job.ended_at is None or job.ended_at >= horizon
        ]


def narrow(job: Job, selectors: list[Selector] | None) -> Job:
    """A copy of an array's record with only the selected tasks."""
    chosen = [selector.tasks for selector in selectors or () if selector.matches(job)]
    if not job.indexes or not chosen or None in chosen:
        return replace(job)
    indexes = job.indexes.partition(Indexes.parse(",".join(map(str, chosen))))[0]
    if len(indexes) == 1:
        return replace(job, indexes=None, task=indexes.first)
    return replace(job, indexes=indexes)


def id_order(job: Job) -> tuple[int, int]:
    """An array's tasks by index, and then the record of those that still wait."""
    return job.array_id or job.id, 2**32 if job.task is None else job.task


def each_task(jobs: Iterable[Job]) -> Iterator[Job]:
    for job in jobs:
        if job.indexes:
            yield from (replace(job, indexes=None, task=task) for task in job.indexes)
        else:
            yield job


class Facts:
    """One row: a job in one of its runs, or a step of that run."""

    __slots__ = ("_terms", "job", "listing", "run", "spec", "step")
    spec: Spec
    _terms: Terms | None

    def __init__(
        self, listing: Listing, job: Job, run: Run | None = None, step: Step | None = None
    ) -> None:
        self.listing, self.job, self.step = listing, job, step
        self.run = run = run or job.run
        self.spec, self._terms = (job.spec, None) if run else listing.with_defaults(job.spec)

    @property
    def step_suffix(self) -> str:
        return step_suffix(self.step.id.number if self.step else None)

    @property
    def name(self) -> str:
        if not (step := self.step):
            return self.job.work.name
        return (
            step.spec.work.name if step.spec else STEP_NAMES.get(step.id.number, self.job.work.name)
        )

    @property
    def queue(self) -> str:
        return self.run.queue if self.run else ",".join(self.spec.queues)

    @property
    def account(self) -> str:
        return self.spec.account or self.spec.user

    @property
    def qos(self) -> str:
        return self.spec.qos or "normal"

    @property
    def priority(self) -> int:
        if self.run or self.job.hold:
            return self.run.priority if self.run else 0
        waiting, now = self.listing.cluster.waiting, self.listing.clock.now
        return waiting.priority(self.job, self.spec.queues[0], self.job.ended_at or now)

    @property
    def het(self) -> tuple[int, int, str] | None:
        """The heterogeneous job's id, this part's number, and the ids of all its parts."""
        leader, parts = self.job.leader, self.spec.parts
        return (
            (leader, self.job.id - leader, f"{leader}-{leader + parts - 1}")
            if leader and parts
            else None
        )

    @property
    def preempted_at(self) -> float | None:
        return self.run.preemption.at if self.run and self.run.preemption else None

    @property
    def reason(self) -> Reason:
        return self.listing.reasons.of(self.job)

    @property
    def shares(self) -> tuple[Share, ...]:
        return self.step.shares if self.step else self.run.shares if self.run else ()

    @property
    def node_list(self) -> str:
        return hostlist.compress([share.node for share in self.shares])

    @property
    def first_node(self) -> str | None:
        return self.shares[0].node if self.shares else None

    @property
    def _shape(self) -> Shape:
        terms = self._terms or self.listing.cluster.queues.terms(self.spec, self.spec.queues[0])
        return terms.shapes[0]

    @property
    def node_count(self) -> int:
        return len(self.shares) if self.run else self._shape.fewest_nodes

    @property
    def task_count(self) -> int:
        if self.step and self.step.id.number < 0:
            return 1
        return sum(share.tasks for share in self.shares) or self._shape.tasks

    @property
    def resources(self) -> Demand:
        """In whole CPUs, since Slurm's tools can read no others."""
        exact = self.exact_resources
        return exact._replace(cpus=ceil(exact.cpus)) if self.spec.pod else exact

    @property
    def exact_resources(self) -> Demand:
        """What it holds or, before it starts, the least that it will."""
        if not (shares := self.shares):
            return self._shape.total
        cpus, memory_mb = sum(s.cpus for s in shares), sum(s.memory_mb for s in shares)
        return Demand(cpus, memory_mb, sum(len(s.gpus) for s in shares))

    def tres(self, *order: str, size: Callable[[int], str] = format_memory) -> str:
        billing = 0 if self.step else self.resources.cpus
        return tres_text(*self.resources, self.node_count, billing, order, size)

    @property
    def min_cpus(self) -> int:
        request = self.spec.request
        return request.min_cpus or (request.cpus_per_task or 1) * (request.tasks_per_node or 1)

    @property
    def time_limit_s(self) -> int | None:
        if self.step:
            return self.step.spec.time_limit_s if self.step.spec else None
        return self.spec.time_limit_s

    @property
    def eligible_at(self) -> float | None:
        return self.step.started_at if self.step else self.job.eligible_at or self.spec.begin_at

    def gres(self, count: int | None, absent: str = "N/A") -> str:
        gpu_type = self.spec.request.gpu_type
        return f"gres:gpu:{f'{gpu_type}:' if gpu_type else ''}{count}" if count else absent

    @property
    def asked_memory_mb(self) -> int:
        request = self.spec.request
        return request.memory_mb or request.memory_per_cpu_mb or 0

    @property
    def started_at(self) -> float | None:
        if self.step:
            return self.step.started_at
        return self.run.started_at if self.run else self.job.ended_at

    @property
    def _estimate(self) -> Estimate | None:
        job = self.job
        if job.state is not State.PENDING or job.hold:
            return None
        if job.eligible_at and (leader := self.listing.cluster.stand_in(job)).id != job.id:
            return self.listing.forecasts.peek(leader.id, None)
        return self.listing.forecasts.peek(job.id, job.indexes.first if job.indexes else job.task)

    @property
    def start_estimate(self) -> float | None:
        estimate = self._estimate
        return estimate.start if estimate and estimate.is_known else None

    @property
    def planned_nodes(self) -> list[str]:
        estimate, hosts = self._estimate, self.listing.cluster.hosts.indexed
        nodes = estimate.nodes if estimate and estimate.is_known else ()
        return sorted((hosts[n].name for n in nodes if n in hosts), key=hostlist.natural_order)

    @property
    def no_estimate_because(self) -> str | None:
        if self.job.state is not State.PENDING:
            return None
        estimate = self._estimate
        if estimate is None:
            in_line = self.reason in (PRIORITY, RESOURCES) and not self.listing.forecasts.is_current
            return (
                "its start is being worked out; `rota why` waits for it"
                if in_line
                else self.reason.detail
            )
        return None if estimate.is_known else lack_of_estimate(estimate, self.listing.clock)

    @property
    def expected_start(self) -> float | None:
        begin_at = self.spec.begin_at
        later = begin_at if (begin_at or 0) > self.listing.clock.now else None
        return self.started_at or self.start_estimate or later

    @property
    def licences(self) -> str:
        return ",".join(f"{name}:{count}" for name, count in self.spec.request.licences)

    @property
    def ended_at(self) -> float | None:
        if self.step:
            return self.step.ended_at
        return self.run.ended_at if self.run else self.job.ended_at

    @property
    def expected_end(self) -> float | None:
        start, limit_s = self.expected_start, self.spec.time_limit_s
        return self.ended_at or (start + limit_s if start and limit_s else None)

    @property
    def elapsed_s(self) -> float:
        start = self.run and self.started_at
        return max(0.0, (self.ended_at or self.listing.clock.now) - start) if start else 0.0

    @property
    def time_left_s(self) -> float | None:
        return self.spec.time_limit_s and max(0.0, self.spec.time_limit_s - int(self.elapsed_s))

    @property
    def waited_s(self) -> float:
        return max(0.0, (self.started_at or self.listing.clock.now) - self.job.submitted_at)

    @property
    def code(self) -> int:
        return self.step.code if self.step else self.run.code if self.run else 0

    @property
    def command(self) -> str:
        argv = () if self.spec.is_allocation else self.job.work.argv
        return " ".join(map(decode, argv if self.is_own else argv[:1]))

    @property
    def is_own(self) -> bool:
        """Arguments may hold a script or secrets, so others do not see them."""
        return self.spec.uid == self.listing.call.uid or self.listing.call.is_admin

    @property
    def directory(self) -> str:
        return decode(self.spec.program.directory)

    def stream(self, fd: int) -> str:
        return decode(filenames.of_job(self.job)[fd])

    @property
    def dependency(self) -> str:
        if not self.job.dependency or self.job.state is not State.PENDING:
            return ""
        return self.job.dependency.spell(self.listing.cluster.families)


def lack_of_estimate(estimate: Estimate, clock: Clock) -> str:
    if estimate.is_bound:
        return f"the queue is too long to plan in time; not before {clock.show(estimate.start)}"
    return "it waits for jobs that have no time limit"


def tres_text(
    cpus: float,
    memory_mb: int,
    gpus: int,
    nodes: int = 0,
    billing: float = 0,
    order: tuple[str, ...] = (),
    size: Callable[[int], str] = format_memory,
) -> str:
    amounts = {"cpu": cpus, "mem": memory_mb and size(memory_mb), "node": nodes}
    amounts |= {"billing": billing, "gres/gpu": gpus}
    return ",".join(f"{name}={amounts[name]}" for name in order or amounts if amounts[name])
