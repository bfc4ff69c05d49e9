"""What passes between the engine and the store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rota.model.job import Event, Job, Step, StepId
from rota.model.node import Node
from rota.model.spec import Value


class QueueState(Value, frozen=True):
    enabled: bool = True  # It accepts jobs.
    started: bool = True  # It starts them.


class Snapshot(NamedTuple):
    """Everything that the engine needs in order to carry on."""

    next_id: int = 1
    nodes: Sequence[Node] = ()
    jobs: Sequence[Job] = ()
    steps: Sequence[Step] = ()
    queues: Mapping[str, QueueState] = {}


@dataclass(slots=True)
class Changes:
    """One transaction."""

    next_id: int = 0
    jobs: dict[int, Job] = field(default_factory=dict)
    steps: dict[StepId, Step] = field(default_factory=dict)
    nodes: dict[str, Node | None] = field(default_factory=dict)  # None removes the node
    queues: dict[str, QueueState] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.jobs or self.steps or self.nodes or self.queues or self.events)
