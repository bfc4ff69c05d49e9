"""Deciding which of a job's events its owner is told of. The controller sends the letters."""

from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace
from sortedcontainers import SortedSet

from rota.model.config import ClusterConfig
from rota.model.dependency import Verdict
from rota.model.job import Job, State

if TYPE_CHECKING:
    from rota.engine.cluster import Cluster

_PARTS_OF_THE_LIMIT = {f"time_limit_{percent}": percent / 100 for percent in (50, 80, 90)}
# The first that was asked for is the one that is sent.
_OF_EVENT: dict[str, tuple[str, ...]] = {"start": ("begin",), "requeue": ("requeue",)}
_OF_ENDING = {
    State.COMPLETED: ("end",),
    State.CANCELLED: ("end",),
    State.TIMEOUT: ("time_limit", "fail", "end"),
}
_OF_FAILURE = "fail", "end"


class Letter(NamedTuple):
    config: ClusterConfig
    occasion: str  # as --mail-type names it
    job: Job  # as it was then
    is_for_array: bool  # and not for this task alone


class Post:
    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster
        self._reminders = SortedSet[tuple[float, int, str]]()

    def note_event(self, job: Job, event: str) -> None:
        assert job.spec.mail
        array, occasions = job.spec.array, _OF_EVENT.get(event, ())
        if event == "finish":
            occasions = _OF_ENDING.get(job.state, _OF_FAILURE)
        elif event == "depend" and job.dependency and job.dependency.verdict is Verdict.NEVER:
            occasions = ("invalid_depend",)
        if not array or "array_tasks" in job.spec.mail.occasions or event == "requeue":
            self._send(job, occasions)
        elif event == "finish":
            family = self._cluster.families[job.array_id or 0]
            if not family.is_live:
                state = next(s for s in reversed(State) if family.states[s])
                occasions = _OF_FAILURE if family.has_failures else ("end",)
                self._send(replace(job, state=state), occasions, is_for_array=True)
        elif job.indexes or (job.task == array.first and not job.earlier_runs):
            self._send(job, occasions, is_for_array=True)

    def note_running(self, job: Job) -> None:
        self._reminders.update(each for each in _reminders(job) if each[0] > self._cluster.now)

    def pass_time(self) -> None:
        while self._reminders and self._reminders[0][0] <= self._cluster.now:
            _, job_id, occasion = reminder = self._reminders.pop(0)
            if (job := self._cluster.jobs.get(job_id)) and reminder in _reminders(job):
                self._send(job, (occasion,))

    def next_wake_at(self) -> float | None:
        return self._reminders[0][0] if self._reminders else None

    def _send(self, job: Job, occasions: tuple[str, ...], is_for_array: bool = False) -> None:
        cluster, wanted = self._cluster, job.spec.mail.occasions if job.spec.mail else ()
        if occasion := next((each for each in occasions if each in wanted), None):
            letter = Letter(cluster.config.cluster, occasion, replace(job), is_for_array)
            cluster.output.notices.append(letter)


def _reminders(job: Job) -> list[tuple[float, int, str]]:
    mail, limit_s = job.spec.mail, job.spec.time_limit_s
    if not (mail and limit_s and job.run and job.state is State.RUNNING):
        return []
    return [
        (job.run.started_at + limit_s * part, job.id, occasion)
        for occasion, part in _PARTS_OF_THE_LIMIT.items()
        if occasion in mail.occasions
    ]
