"""Gangs: room for all the parts of a computation, taken at once and held until they arrive.

These records are stored: add fields, but never rename one.
"""

from enum import StrEnum

from rota.model.job import Record
from rota.model.spec import Spec
from rota.model.value import Value

MAX_PLACEHOLDERS = 10_000
DEFAULT_CLAIM_S = 15 * 60


class GangState(StrEnum):
    RESERVING = "reserving"
    RUNNING = "running"
    RESUMED = "resumed"  # It gave up, and its members are ordinary jobs.
    FAILED = "failed"
    DONE = "done"


class Group(Value, frozen=True):
    name: str
    size: int
    spec: Spec  # of each placeholder


class Gang(Record):
    id: int  # that of its first placeholder
    name: str
    groups: tuple[Group, ...]
    created_at: float
    is_hard: bool = False
    timeout_s: int | None = None
    key: bytes = b""
    state: GangState = GangState.RESERVING
    changed_at: float = 0.0  # when it took that state
    is_cancelled: bool = False

    @property
    def owner(self) -> Spec:
        return self.groups[0].spec

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)
