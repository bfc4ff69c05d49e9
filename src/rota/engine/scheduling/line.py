"""The jobs that are ready in one queue, in order."""

from typing import Any, NamedTuple

from sortedcontainers import SortedList

from rota.engine.scheduling.shape import Shape
from rota.model.config import Policy, QueueConfig


class Ticket(NamedTuple):
    """A job's place in one queue. Tickets sort in the order in which they are served."""

    rank: float  # the lower, the higher its priority
    place: tuple[float, float]  # when it arrived, as far as order goes
    job: int
    choice: int  # which of the job's tickets this is; the first is preferred
    line: str
    shape: Shape
    duration_s: float
    tasks: int = 1  # of an array, that could run at once. With 0 it gets no reservation.
    level: float = 0  # its priority, apart from age

    @property
    def queue(self) -> str:
        return self.line.partition("/")[0]


def line_name(queue: str, reservation: str | None) -> str:
    """The jobs within an advance reservation are in nobody else's way, so they have their own."""
    return f"{queue}/{reservation}" if reservation else queue


class Line:
    """Jobs that ask for the same are alike: if the first cannot start, nor can the others. So a
    pass looks only at `heads`, the first of each kind."""

    def __init__(self, config: QueueConfig) -> None:
        # A policy is how many jobs a pass looks at, and how many of those get a reservation.
        self.depth, reservations = {
            Policy.FCFS: (1, 1),
            Policy.EASY: (config.queue_depth, 1),
            Policy.RESPONSIVE: (config.queue_depth, 1),
            Policy.HYBRID: (config.queue_depth, config.reservation_depth),
            Policy.CONSERVATIVE: (config.queue_depth, config.queue_depth),
        }[config.policy]
        self.is_responsive = config.policy is Policy.RESPONSIVE
        self.reservations = min(reservations, self.depth)
        self.order: SortedList[Ticket] = SortedList()
        self.heads: SortedList[Ticket] = SortedList()
        self._alike: dict[tuple[Shape, float], SortedList[Ticket]] = {}
        self._spare: SortedList[Ticket] | None = None  # Making one costs more than using it.

    def add(self, ticket: Ticket) -> bool:
        """True if it is now the first of its kind."""
        self.order.add(ticket)
        alike = self._alike.get(key := (ticket.shape, ticket.duration_s))
        if alike is None:
            alike = self._alike[key] = SortedList() if self._spare is None else self._spare
            self._spare = None
        elif (head := alike[0]) < ticket:
            alike.add(ticket)
            return False
        else:
            self.heads.remove(head)
        alike.add(ticket)
        self.heads.add(ticket)
        return True

    def remove(self, ticket: Ticket) -> Ticket | None:
        """Returns the ticket that takes over as the first of its kind, if one does."""
        self.order.remove(ticket)
        alike = self._alike[key := (ticket.shape, ticket.duration_s)]
        if alike[0] is not ticket:
            alike.remove(ticket)
            return None
        alike.remove(ticket)
        self.heads.remove(ticket)
        if not alike:
            self._spare = self._alike.pop(key)
            return None
        self.heads.add(head := alike[0])
        return head

    def after(self, ticket: Ticket | None) -> Ticket | None:
        if ticket is None:
            return self.order[0] if self.order else None
        return next(self.order.irange(ticket, inclusive=(False, True)), None)

    def lets_pass(self, first: Ticket, later: Ticket, now: float) -> bool:
        """A job that was moved back has no reservation against its equals until its place comes."""
        are_equals = (first.line, first.level) == (later.line, later.level)
        return self.is_responsive and are_equals and first.place[0] > now

    def is_within_depth(self, ticket: tuple[Any, ...]) -> bool:
        order = self.order
        # A job can have several tickets here, and they count once.
        return len(order) < self.depth or ticket[:3] <= order[self.depth - 1][:3]
