"""The records of one array, and counts over them."""

from dataclasses import dataclass, field

from rota.model.job import LIVE, Job, State


@dataclass(slots=True)
class Family:
    """Tasks that succeeded leave memory in time. The others stay until the whole array can go,
    so the counts always tell whether every task succeeded."""

    records: dict[int, Job] = field(default_factory=dict)
    tasks: dict[int, Job] = field(default_factory=dict)  # the records of single tasks, by index
    groups: dict[int, Job] = field(default_factory=dict)  # the records that have `indexes`
    states: dict[State, int] = field(default_factory=lambda: dict.fromkeys(State, 0))
    promised: int = 0  # tasks that wait for their victims to leave
    expired: dict[int, Job] = field(default_factory=dict)

    def add(self, job: Job) -> None:
        self.records[job.id] = job
        self.states[job.state] += 1
        self.promised += job.promise is not None
        if job.task is None:
            self.groups[job.id] = job
        else:
            self.tasks[job.task] = job

    def remove(self, job: Job) -> None:
        del self.records[job.id]
        self.expired.pop(job.id, None)
        self.states[job.state] -= 1
        self.promised -= job.promise is not None
        if job.task is None:
            del self.groups[job.id]
        else:
            del self.tasks[job.task]

    def find(self, task: int) -> Job | None:
        groups = (job for job in self.groups.values() if job.indexes and task in job.indexes)
        return self.tasks.get(task) or next(groups, None)

    @property
    def active(self) -> int:
        return self.states[State.RUNNING] + self.states[State.COMPLETING] + self.promised

    @property
    def is_live(self) -> bool:
        return any(map(self.states.get, LIVE))

    @property
    def has_failures(self) -> bool:
        return self.states[State.COMPLETED] + self.states[State.CANCELLED] < len(self.records)

    @property
    def succeeded(self) -> bool:
        return self.states[State.COMPLETED] == len(self.records)
