"""What passes between the engine and the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rota.model.accounts import Association, Qos, ScopeId, Spent
from rota.model.chore import Chore
from rota.model.dependency import Ruling
from rota.model.gang import Gang
from rota.model.job import Event, Job, Step, StepId
from rota.model.membership import Invitation, Member
from rota.model.node import Node
from rota.model.reservation import Reservation
from rota.model.tokens import ApiToken
from rota.model.usage import Usage
from rota.model.value import Value

RESTORED = "restored"  # stands for a node's boot id until it reports to a store from a backup


class QueueState(Value, frozen=True):
    enabled: bool = True  # It accepts jobs.
    started: bool = True  # It starts them.


NAMED_TABLES = {
    "nodes": Node,
    "queues": QueueState,
    "members": Member,
    "invitations": Invitation,
    "chores": Chore,
    "associations": Association,
    "qos": Qos,
    "spent": Spent,
    "reservations": Reservation,
    "gangs": Gang,
    "tokens": ApiToken,
    "rulings": Ruling,
}


class Snapshot(NamedTuple):
    """Everything that the engine needs in order to carry on."""

    next_id: int = 1
    nodes: Sequence[Node] = ()
    jobs: Sequence[Job] = ()
    steps: Sequence[Step] = ()
    queues: Mapping[str, QueueState] = {}
    members: Mapping[str, Member] = {}
    invitations: Mapping[str, Invitation] = {}
    chores: Sequence[Chore] = ()
    definitions: Sequence[Association | Qos] = ()
    spent: Sequence[Spent] = ()
    reservations: Mapping[str, Reservation] = {}
    gangs: Sequence[Gang] = ()
    rulings: Sequence[Ruling] = ()


@dataclass(slots=True)
class Changes:
    """One transaction."""

    next_id: int = 0
    jobs: dict[int, Job] = field(default_factory=dict)
    steps: dict[StepId, Step] = field(default_factory=dict)
    nodes: dict[str, Node | None] = field(default_factory=dict)  # None removes the node
    queues: dict[str, QueueState] = field(default_factory=dict)
    members: dict[str, Member | None] = field(default_factory=dict)
    invitations: dict[str, Invitation | None] = field(default_factory=dict)
    chores: dict[StepId, Chore | None] = field(default_factory=dict)
    associations: dict[ScopeId, Association | None] = field(default_factory=dict)
    qos: dict[str, Qos | None] = field(default_factory=dict)
    spent: dict[ScopeId, Spent | None] = field(default_factory=dict)
    reservations: dict[str, Reservation | None] = field(default_factory=dict)
    gangs: dict[str, Gang | None] = field(default_factory=dict)
    tokens: dict[str, ApiToken | None] = field(default_factory=dict)
    rulings: dict[tuple[int, int], Ruling | None] = field(default_factory=dict)
    usage: dict[int, Usage] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)

    @property
    def named(self) -> dict[str, Mapping[Any, object]]:
        """The small tables, whose records go by a name."""
        return {table: getattr(self, table) for table in NAMED_TABLES}

    def __bool__(self) -> bool:
        return bool(self.jobs or self.steps or self.events or any(self.named.values()))
