"""The site's own commands on nodes: prologs, housekeeping and health checks. These are stored."""

from enum import IntEnum

from rota.model.job import Job, Record, Share, StepId


class ChoreKind(IntEnum):
    """A chore runs as a step of its job, with this number. Health checks belong to job 0."""

    PROLOG = -3
    HOUSEKEEPING = -4
    HEALTH_CHECK = -5

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


class Chore(Record):
    """It keeps its own settings, so that a change of configuration leaves it as it was."""

    id: StepId
    command: tuple[str, ...]
    started_at: float
    deadline: float
    active: list[str]  # the nodes on which it has yet to end
    job: Job | None = None  # as it was when the chore began
    uid: int = 0
    held: tuple[Share, ...] = ()  # what stays booked
    release_after_s: int | None = None
    release_at: float | None = None
    stopping: bool = False
    failure: str = ""

    @property
    def kind(self) -> ChoreKind:
        return ChoreKind(self.id.number)

    @property
    def title(self) -> str:
        return f"{self.kind} of job {self.id.job}" if self.id.job else str(self.kind)
