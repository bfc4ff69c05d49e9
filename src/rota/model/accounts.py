"""Accounts, associations and QOS. These records are stored: add fields, but never rename one."""

from enum import StrEnum
from typing import NamedTuple

from rota.model.config import PreemptMode
from rota.model.limits import Limits
from rota.model.value import Value

ROOT, NORMAL = "root", "normal"


class ScopeId(NamedTuple):
    """Whose use is counted together: an association's, a QOS's, or one user's or account's part
    of a QOS's."""

    qos: str = ""
    account: str = ""
    user: str = ""
    queue: str = ""

    def __str__(self) -> str:
        owner = f"QOS {self.qos}" if self.qos else f"account {self.account}"
        part = f"user {self.user}" if self.user else self.qos and self.account
        return f"{part if self.user else f'account {part}'} in {owner}" if part else owner


class Association(Value, frozen=True):
    """An account itself, or one user's membership of it."""

    account: str
    user: str = ""
    queue: str = ""  # if it holds for only one
    parent: str = ""  # of an account
    description: str = ""
    organization: str = ""
    is_default: bool = False  # among its user's
    shares: int | None = 1  # None competes as its parent does
    limits: Limits = {}  # noqa: RUF012
    qos: tuple[str, ...] | None = None  # None inherits the list
    default_qos: str = ""

    @property
    def id(self) -> ScopeId:
        return ScopeId("", self.account, self.user, self.queue)


class QosFlag(StrEnum):
    DENY_ON_LIMIT = "DenyOnLimit"  # This and the next always hold in Rota.
    NO_DECAY = "NoDecay"
    OVER_QUEUE_QOS = "OverPartQOS"
    OVER_QUEUE_NODES = "PartitionMaxNodes"
    OVER_QUEUE_TIME = "PartitionTimeLimit"
    REQUIRES_RESERVATION = "RequiresReservation"


class Qos(Value, frozen=True):
    name: str
    description: str = ""
    priority: int = 0
    limits: Limits = {}  # noqa: RUF012
    flags: tuple[QosFlag, ...] = ()
    usage_factor: float = 1.0
    preempts: tuple[str, ...] = ()
    # For its own jobs, when they are preempted. None leaves it to their queue.
    preempt_mode: PreemptMode | None = None
    grace_s: int = 0

    @property
    def id(self) -> ScopeId:
        return ScopeId(self.name)


class Spent(Value, frozen=True):
    """What the finished runs of one scope have used."""

    scope: ScopeId
    seconds: dict[str, float]  # by resource, for budgets
    usage: float  # in CPU seconds, decayed, for fair share
    usage_at: float
