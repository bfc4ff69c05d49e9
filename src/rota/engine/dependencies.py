"""Judging dependencies. Verdicts are stored, so they outlast the jobs that they are about.

A condition that still waits names a live job, which is in memory. At submission the caller must
have recalled any finished jobs that the conditions name.
"""

from collections.abc import Collection
from typing import NamedTuple

from rota.engine import crews, lifecycle
from rota.engine.cluster import Cluster
from rota.engine.score import Score
from rota.model.dependency import Condition, Dependency, Kind, Ruling, Verdict
from rota.model.errors import Code, Refused
from rota.model.indexes import Indexes
from rota.model.job import LIVE, Job, State

_REQUIRED_SUCCESS = {Kind.AFTER_OK: True, Kind.AFTER_CORRESPONDING: True, Kind.AFTER_NOT_OK: False}
_FEW = 8  # conditions, whose score is not worth keeping


class Progress(NamedTuple):
    started_at: float | None  # or was cancelled
    finished: bool
    succeeded: bool


def check(cluster: Cluster, dependency: Dependency | None, job: Job | None = None) -> None:
    """Refuse conditions on jobs that never existed, or that would wait on `job` itself."""
    conditions = [c for c in dependency.conditions if c.job] if dependency else []
    for condition in conditions:
        if _progress(cluster, condition.job, condition.task) is None:
            task = "" if condition.task is None else f"_{condition.task}"
            problem = f"the dependency names job {condition.job}{task}, which was never submitted"
            hint = f"the newest job is {cluster.next_id - 1}" if cluster.next_id > 1 else ""
            raise Refused(problem, hint, Code.DEPENDENCY)
        # Waiting for a job would tell when and how it ended.
        if cluster.actor is not None and not cluster.config.cluster.open_queue:
            family = cluster.families.get(condition.job)
            parent = next(iter(family.records.values())) if family else cluster.jobs[condition.job]
            if parent.spec.uid != cluster.actor:
                problem = f"the dependency names job {condition.job}, which is another user's"
                raise Refused(problem, "this cluster keeps jobs private", Code.DEPENDENCY)
    if job is None:
        return
    seen, ahead = set(), [condition.job for condition in conditions]
    while ahead:
        target = ahead.pop()
        if target in (job.id, job.array_id):
            raise Refused(f"job {job.label} would then wait for itself", code=Code.DEPENDENCY)
        if target not in seen and (other := cluster.jobs.get(target)) and other.dependency:
            seen.add(target)
            ahead += (c.job for c in other.dependency.conditions if c.verdict is Verdict.WAITING)


def attach(cluster: Cluster, job: Job, dependency: Dependency | None) -> None:
    cluster.withdraw(job)
    job.dependency = dependency and dependency.copy()
    cluster.file(job)
    if dependency is None:
        return
    paired = (c.job for c in dependency.conditions if c.kind is Kind.AFTER_CORRESPONDING)
    for family in filter(None, map(cluster.families.get, paired)):
        for task in list(family.records.values()):
            if twin := _twin(cluster, job, task):
                _judge(cluster, twin)
    _judge(cluster, job)


def settle(cluster: Cluster) -> None:
    """Let dependents see the jobs that started, finished or were requeued."""
    while cluster.stirred:
        changed = cluster.stirred.pop()
        if changed.spec.parts and cluster.jobs.get(changed.id) is changed:
            crews.follow(cluster, changed)
        for job_id in sorted(_dependents(cluster, changed)) if cluster.dependents else ():
            cluster.culprit = job_id
            job = cluster.jobs[job_id]
            twin = _twin(cluster, job, changed)
            for record in (twin, job) if twin else (job,):
                _judge(cluster, record, about={0, changed.id, changed.array_id})
    cluster.culprit = None


def _dependents(cluster: Cluster, job: Job) -> set[int]:
    found: set[int] = set()
    for target in (job.id, job.array_id or 0):
        if by_task := cluster.dependents.get(target):
            # A task without a counterpart waits for the whole array, which may end or come back.
            is_one_task = target == job.array_id and not job.indexes and cluster.is_live(target)
            tasks = (None, job.task) if is_one_task and job.state is not State.PENDING else by_task
            found.update(*(by_task.get(task, ()) for task in tasks))
    if singletons := cluster.dependents.get(name := (job.spec.uid, job.work.name)):
        found |= cluster.namesakes(*name).unsettled() & singletons[None]
    return found


def _twin(cluster: Cluster, job: Job, other: Job) -> Job | None:
    """Under aftercorr, set apart the waiting tasks of `job` that pair with a finished record."""
    if not job.indexes or not job.dependency or other.state in LIVE or job.state not in LIVE:
        return None
    conditions = job.dependency.conditions
    if not any(c.kind is Kind.AFTER_CORRESPONDING and c.job == other.array_id for c in conditions):
        return None
    wanted = other.indexes or Indexes.only(other.task or 0)
    return cluster.carve(job, wanted) if job.indexes.partition(wanted)[0] else None


def _judge(cluster: Cluster, job: Job, about: Collection[int | None] = ()) -> None:
    dependency = job.dependency
    if dependency is None or job.state is not State.PENDING:
        return
    conditions, score = dependency.conditions, cluster.scores.get(job.id) or Score(dependency)
    if about and len(conditions) > _FEW:
        cluster.scores[job.id] = score
    before = score.outcome
    for position in score.about(about) if about else range(len(conditions)):
        verdict, met_at = _verdict(cluster, job, conditions[position])
        if verdict is not conditions[position].verdict:
            score.set(position, verdict, met_at)
            ruling = Ruling(job.id, position, verdict, met_at)
            cluster.rulings.record(ruling, cluster.output.changes)
    if score.outcome == before:
        return
    if dependency.verdict is Verdict.NEVER and (job.spec.cancel_if_doomed or not job.spec.is_batch):
        job.reason, job.detail = "DependencyNeverSatisfied", f"its dependency {dependency}"
        lifecycle.finish(cluster, job, State.CANCELLED)
    else:
        cluster.withdraw(job)
        cluster.file(job, "depend", str(dependency) or "met")


def _verdict(cluster: Cluster, job: Job, condition: Condition) -> tuple[Verdict, float]:
    if condition.kind is Kind.SINGLETON:
        return cluster.namesakes(job.spec.uid, job.work.name).judge(job), 0.0
    progress = None
    if condition.kind is Kind.AFTER_CORRESPONDING and job.array_id:
        own = job.indexes.first if job.indexes else job.task
        progress = _progress(cluster, condition.job, own)
        was_met = progress is None and condition.verdict is Verdict.MET
        if was_met and _has_task(cluster, condition.job, own or 0):
            return condition.verdict, condition.met_at  # Its counterpart has left memory.
        if progress and job.indexes and progress.succeeded:
            progress = None
    # Tasks without a counterpart wait for the whole array.
    progress = progress or _progress(cluster, condition.job, condition.task)
    if progress is None:
        return condition.verdict, condition.met_at
    if condition.kind is Kind.AFTER:
        if progress.started_at is None:
            return Verdict.WAITING, 0.0
        return Verdict.MET, progress.started_at + condition.delay_s
    if not progress.finished:
        return Verdict.WAITING, 0.0
    required = _REQUIRED_SUCCESS.get(condition.kind, progress.succeeded)
    return Verdict.MET if progress.succeeded == required else Verdict.NEVER, 0.0


def _has_task(cluster: Cluster, array_id: int, task: int) -> bool:
    """As far as the array's first, last and step tell."""
    family = cluster.families.get(array_id)
    array = next(iter(family.records.values())).spec.array if family else None
    return array is not None and task in range(array.first, array.last + 1, array.step)


def _progress(cluster: Cluster, job_id: int, task: int | None) -> Progress | None:
    family, job = cluster.families.get(job_id), cluster.jobs.get(job_id)
    if task is not None:
        job = family.find(task) if family else None
    elif family:
        # The record that has the array's id is the last to start.
        started_at = _started_at(job) if job else 0.0
        started_at = None if family.states[State.PENDING] else started_at
        return Progress(started_at, not family.is_live, family.succeeded)
    if job is None:
        return None
    return Progress(_started_at(job), job.state not in LIVE, job.state is State.COMPLETED)


def _started_at(job: Job) -> float | None:
    return job.run.started_at if job.run else job.ended_at
