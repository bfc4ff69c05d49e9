"""Keeps the scheduler's tickets in step with the jobs that are ready to run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from rota.engine.family import Family
from rota.engine.queues import Queues
from rota.engine.scheduling.line import Ticket
from rota.engine.scheduling.scheduler import Scheduler
from rota.model.job import Job

# A pass reserves for no more of one array, so a larger one's ticket need not change as it shrinks.
_MOST_TASKS = 1000


class Waiting:
    def __init__(
        self, scheduler: Scheduler, queues: Queues, families: Mapping[int, Family]
    ) -> None:
        self.jobs: dict[int, Job] = {}
        self._scheduler, self._queues, self._families = scheduler, queues, families
        self._throttled: defaultdict[int, dict[int, Job]] = defaultdict(dict)  # by array
        self._outdated: dict[int, Job] = {}
        self._all_outdated = False

    def add(self, job: Job) -> None:
        self.jobs[job.id] = self._outdated[job.id] = job
        if job.array_id and job.spec.array and job.spec.array.throttle:
            self._throttled[job.array_id][job.id] = job

    def remove(self, job: Job) -> None:
        del self.jobs[job.id]
        self._outdated.pop(job.id, None)
        self._scheduler.remove(job.id)
        if job.array_id and job.array_id in self._throttled:
            self._throttled[job.array_id].pop(job.id, None)
            if not self._throttled[job.array_id]:
                del self._throttled[job.array_id]

    def note_fewer_tasks(self, job: Job) -> None:
        if job.id in self.jobs and len(job.indexes or ()) < _MOST_TASKS:
            self._outdated[job.id] = job

    def note_running_tasks(self, array_id: int) -> None:
        if array_id in self._throttled:
            self._outdated |= self._throttled[array_id]

    def note_queues(self) -> None:
        self._all_outdated = True

    def update(self) -> None:
        """Changes are only noted as they happen, since one turn may bring many for the same job."""
        scheduler = self._scheduler
        if self._all_outdated:
            self._all_outdated, self._outdated = False, dict(self.jobs)
        while self._outdated:
            outdated, self._outdated = self._outdated, {}
            for job in outdated.values():
                scheduler.focus = job.id
                scheduler.remove(job.id)
                if tasks := self.allowed_tasks(job):
                    scheduler.add(job.id, self.tickets(job, tasks))

    def allowed_tasks(self, job: Job) -> int:
        tasks = min(len(job.indexes), _MOST_TASKS) if job.indexes else 1
        if job.array_id and job.spec.array and (throttle := job.spec.array.throttle):
            return max(0, min(tasks, throttle - self._families[job.array_id].active))
        return tasks

    def tickets(self, job: Job, tasks: int = 1) -> Iterator[Ticket]:
        choice = 0
        for queue in job.spec.queues:
            state, terms = self._queues.states.get(queue), self._queues.terms(job.spec, queue)
            for shape in terms.shapes if state and state.started and not terms.breach else ():
                yield Ticket(
                    -job.priority,
                    place_of(job),
                    job.id,
                    choice,
                    queue,
                    shape,
                    terms.duration_s,
                    tasks,
                )
                choice += 1


def place_of(job: Job) -> tuple[float, float]:
    """Among jobs of one priority. An array's single tasks go before those that wait together."""
    time, arrival = job.place or (job.submitted_at, job.array_id or job.id)
    return time, arrival + 0.5 if job.indexes else arrival
