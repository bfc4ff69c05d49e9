"""What users do to jobs once they are submitted."""

from collections.abc import Callable, Iterable, Sequence
from math import inf
from signal import SIGKILL
from typing import Any

from msgspec.structs import asdict, replace

from rota.engine import admission, dependencies, lifecycle
from rota.engine.cluster import Cluster
from rota.model.dependency import Dependency
from rota.model.errors import Code, Refused
from rota.model.job import ACTIVE, BASE_PRIORITY, BATCH_STEP, LIVE, Job, State, Step
from rota.model.messages import Signal
from rota.model.selector import Selector
from rota.model.spec import Work

_OF_WORK = set(Work.__struct_fields__)
_RESOURCES = {"request", "queues", "account", "qos"}
_PENDING_ONLY = {*_RESOURCES, "begin_at"}
_MAY_RETURN = (None, State.PENDING, State.REQUEUED, State.NODE_FAIL, State.PREEMPTED)


def find(cluster: Cluster, selector: Selector) -> list[Job]:
    """The records in memory that hold any of the selected tasks."""
    family = cluster.families.get(selector.job)
    if family is None:
        job = cluster.jobs.get(selector.job)
        ids = range(job.id, job.id + job.spec.parts) if job and job.whole_id == job.id else range(0)
        found = [cluster.jobs.get(part) for part in ids] or [job]
        return [job for job in found if job and selector.matches(job)]
    if selector.tasks and len(selector.tasks) == 1:
        job = family.find(selector.tasks.first)
        return [job] if job else []
    return [job for _, job in sorted(family.records.items()) if selector.matches(job)]


def for_each(
    cluster: Cluster, selectors: Iterable[Selector], action: Callable[[Cluster, Job], object]
) -> list[tuple[Selector, Refused]]:
    """Act on many jobs, and return the selectors for which no task could be acted on."""
    failures = []
    for selector in selectors:
        jobs, refusals = find(cluster, selector), []
        for job in jobs:
            try:
                cluster.require_owner(job)
                if selector.tasks and job.indexes and job.state is State.PENDING:
                    job = cluster.carve(job, selector.tasks)
                action(cluster, job)
            except Refused as refusal:
                refusals.append(refusal)
        if len(refusals) == len(jobs):
            unknown = Refused(f"job {selector} is not in the queue", code=Code.UNKNOWN_JOB)
            failures.append((selector, refusals[0] if refusals else unknown))
    return failures


def require_live(job: Job) -> None:
    if job.state not in LIVE:
        raise Refused(f"job {job.label} has already finished", code=Code.FINISHED)


def require_pending(job: Job) -> None:
    require_live(job)
    if job.state is not State.PENDING:
        raise Refused(f"job {job.label} has already started", code=Code.NOT_PENDING)


def cancel(cluster: Cluster, job: Job, uid: int, grace_s: float | None = None) -> None:
    cluster.require_owner(job)
    require_live(job)
    if job.run and job.run.outcome not in _MAY_RETURN:
        # It is ending anyway, and the first cause stands.
        if grace_s is not None:
            lifecycle.wind_up(cluster, job, job.run.outcome or State.CANCELLED, grace_s)
        return
    job.cancelled_by = uid
    cluster.record(job, "cancel", f"by uid {uid}")
    if job.state is State.PENDING:
        job.reason = job.hold
        lifecycle.finish(cluster, job, State.CANCELLED)
    else:
        lifecycle.wind_up(cluster, job, State.CANCELLED, grace_s)


def relinquish(cluster: Cluster, job_id: int, code: int) -> None:
    """salloc's command has ended."""
    job = cluster.jobs.get(job_id)
    if job and job.run and job.state is State.RUNNING and job.spec.is_allocation:
        cluster.require_owner(job)
        job.run.code, job.reason = code, "NonZeroExitCode" if code else None
        lifecycle.wind_up(cluster, job, State.FAILED if code else State.COMPLETED)


def signal(cluster: Cluster, job: Job, number: int, script: bool, steps: bool) -> None:
    """Signal the batch script, the steps or, given both, every process of the job."""
    cluster.require_owner(job)
    require_live(job)
    if job.state is State.PENDING:
        raise Refused(f"job {job.label} has not started", code=Code.NOT_RUNNING)
    chosen = [
        step
        for step in cluster.steps[job.id].values()
        if (script if step.id.number == BATCH_STEP else steps and step.id.number >= 0)
    ]
    for step in chosen:
        _require_reachable(cluster, step)
    for step in chosen:
        signal_step(cluster, step, number, to_children=steps)
    cluster.record(job, "signal", str(number))


def signal_step(cluster: Cluster, step: Step, number: int, to_children: bool = True) -> None:
    if number == SIGKILL:
        lifecycle.stop_step(cluster, step, grace_s=0)
        return
    _require_reachable(cluster, step)
    for share in step.shares:
        cluster.send(share.node, Signal(step.id, number, to_children))


def _require_reachable(cluster: Cluster, step: Step) -> None:
    for share in step.shares:
        if cluster.hosts.named[share.node].node.machine.runs_pods:
            raise Refused("a pod can only be cancelled, and takes no other signal")
        if not cluster.hosts.named[share.node].online:
            raise Refused(f"node {share.node} is not responding", "try again when it is back")


def hold(cluster: Cluster, job: Job, by: str | None, detail: str = "") -> None:
    """Hold a job or, with `by` None, release it. A running job feels a hold only if requeued."""
    require_live(job)
    if job.hold == admission.HELD_BY_ADMIN != by:
        cluster.require_admin("release a job that an administrator has held")
    if job.hold != by:
        cluster.withdraw(job)
        job.hold, job.detail = by, detail
        cluster.file(job, "hold" if by else "release", detail)


def requeue(cluster: Cluster, job: Job, hold_by: str | None = None) -> None:
    if job.state is State.PENDING:
        raise Refused(f"job {job.label} is already waiting", code=Code.NOT_RUNNING)
    if not (job.spec.is_batch or job.spec.can_rerun):
        raise Refused(f"job {job.label} is not a batch job", code=Code.NOT_BATCH)
    if not job.spec.requeue:
        raise Refused(f"job {job.label} was submitted with --no-requeue", code=Code.NOT_BATCH)
    if job.state not in LIVE:
        admission.admit(cluster, job.spec, job.task_count)
    job.hold = (job.hold if job.state in ACTIVE else None) or hold_by
    job.detail = ""
    if job.state in ACTIVE:
        lifecycle.wind_up(cluster, job, State.REQUEUED)
        return
    dependency = None if job.run else job.dependency
    lifecycle.requeue(cluster, job)
    dependencies.attach(cluster, job, dependency)


def update(
    cluster: Cluster,
    job: Job,
    changes: dict[str, Any],
    priority: int | None = None,
    dependency: Sequence[Dependency | None] = (),
) -> None:
    """Change fields of the job's spec or work, its priority and any dependency given."""
    work = replace(job.work, **{name: changes[name] for name in changes.keys() & _OF_WORK})
    before = asdict(job.spec) | asdict(job.work)
    changes = {name: value for name, value in changes.items() if value != before[name]}
    reorders = priority is not None or "nice" in changes
    is_pending_only = dependency or reorders or changes.keys() & _PENDING_ONLY
    (require_pending if is_pending_only else require_live)(job)
    if (job.leader or job.spec.gang or job.spec.pod) and changes.keys() & _RESOURCES:
        raise Refused(f"job {job.label} is planned with others, so it must keep its resources")
    if job.spec.pod and changes.keys() & {"name", "time_limit_s"}:
        raise Refused(f"job {job.label} is a pod, which has its own name and deadline")
    spec = replace(job.spec, **{name: changes[name] for name in changes.keys() - _OF_WORK})
    if job.run and "time_limit_s" in changes:
        limit_s = admission.running_limit(cluster, job, spec)
        spec = replace(spec, time_limit_s=limit_s)
    elif changes.keys() & {*_RESOURCES, "time_limit_s"}:
        spec = admission.admit(cluster, spec, job.task_count, job.spec)
    held, is_pinned = job.hold, job.is_pinned and "nice" not in changes
    if priority == 0:
        held = held or (
            admission.HELD_BY_ADMIN if cluster.actor is None else admission.HELD_BY_USER
        )
    elif priority and (cluster.actor is None or held == admission.HELD_BY_USER):
        held = None
    if priority:
        is_pinned = cluster.actor is None or priority <= job.priority
        if not is_pinned:  # A user gives up points, but cannot keep those that would have gone.
            shown = cluster.waiting.priority(job, job.spec.queues[0], cluster.now)
            priority = max(1, job.priority - shown + priority)
    # Taking back a nice value gives back no more than it cost.
    ceiling = max(job.priority, BASE_PRIORITY - spec.nice)
    priority = priority or max(1, min(job.priority + job.spec.nice - spec.nice, ceiling))
    if priority > job.priority:
        cluster.require_admin("raise a job's priority")
    if job.run and (spec.time_limit_s or inf) > (job.spec.time_limit_s or inf):
        cluster.require_admin("extend a running job's time limit")
    for new in dependency:
        dependencies.check(cluster, new, job)

    cluster.stirred += replace(job), job  # Singletons go by the name, old or new.
    cluster.withdraw(job)
    job.spec, job.work = spec, work
    job.priority, job.is_pinned, job.hold = priority, is_pinned, held
    names = [*changes, *["priority"] * reorders, *["dependency"] * len(dependency)]
    cluster.file(job, "update", ", ".join(names))
    for new in dependency:
        dependencies.attach(cluster, job, new)
    if job.run and "time_limit_s" in changes:
        for step in cluster.steps[job.id].values():
            lifecycle.tell_step(cluster, step, lifecycle.timing(job, job.run, step))


def move_to_top(cluster: Cluster, selectors: list[Selector]) -> list[tuple[Selector, Refused]]:
    """Put jobs before their owner's others. They trade places, so other users lose nothing."""
    ids: dict[int, Job] = {}

    def choose(_: Cluster, job: Job) -> None:
        require_pending(job)
        ids[job.id] = job

    failures = for_each(cluster, selectors, choose)
    chosen, owners = ids.values(), {job.spec.uid for job in ids.values()}
    for uid in sorted(owners):
        own = [
            job
            for job in cluster.jobs.values()
            if job.state is State.PENDING and job.spec.uid == uid
        ]
        own.sort(key=lambda job: cluster.waiting.order_of(job, cluster.now))
        places = [
            (job.priority, job.is_pinned, job.place or (job.submitted_at, job.array_id or job.id))
            for job in own
        ]
        moved = [job for job in chosen if job.spec.uid == uid] + [
            job for job in own if job.id not in ids
        ]
        for job, was, place in zip(moved, own, places, strict=True):
            if job is not was:
                cluster.withdraw(job)
                job.priority, job.is_pinned, job.place = place
                cluster.file(job, "update" if job.id in ids else "", "top")
    return failures


def set_queue_state(cluster: Cluster, names: Sequence[str], switches: dict[str, bool]) -> None:
    cluster.require_admin("open or close a queue")
    for name in names:
        admission.check_queue_name(cluster, name)
    for name in names:
        state = cluster.queues.states[name] = replace(cluster.queues.states[name], **switches)
        cluster.output.changes.queues[name] = state
    cluster.waiting.note_queues()


def quarantine(cluster: Cluster, job_id: int, error: str) -> None:
    """Put a job that keeps raising exceptions where it can do no harm."""
    job = cluster.jobs.get(job_id)
    detail = f"Rota could not handle this job: {error}"
    if job and job.state is State.PENDING:
        hold(cluster, job, admission.HELD_BY_ADMIN, detail)
    elif job and job.state in ACTIVE:
        job.reason, job.detail = "SystemFailure", detail
        lifecycle.conclude(cluster, job, State.FAILED, 1)
