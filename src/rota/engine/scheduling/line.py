"""The jobs that are ready in one queue, in order."""

from bisect import bisect_left, bisect_right, insort
from typing import Any, NamedTuple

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
        # All are sorted. A line is fed only to its depth, so plain lists are the quickest.
        self.order: list[Ticket] = []
        self.heads: list[Ticket] = []
        self._alike: dict[tuple[Shape, float], list[Ticket]] = {}

    def add(self, ticket: Ticket) -> bool:
        """True if it is now the first of its kind."""
        insort(self.order, ticket)
        insort(alike := self._alike.setdefault((ticket.shape, ticket.duration_s), []), ticket)
        if alike[0] is not ticket:
            return False
        if len(alike) > 1:
            del self.heads[bisect_left(self.heads, alike[1])]
        insort(self.heads, ticket)
        return True

    def remove(self, ticket: Ticket) -> Ticket | None:
        """Returns the ticket that takes over as the first of its kind, if one does."""
        del self.order[bisect_left(self.order, ticket)]
        alike = self._alike[key := (ticket.shape, ticket.duration_s)]
        del alike[position := bisect_left(alike, ticket)]
        if position:
            return None
        del self.heads[bisect_left(self.heads, ticket)]
        if not alike:
            del self._alike[key]
            return None
        insort(self.heads, head := alike[0])
        return head

    def after(self, ticket: Ticket | None) -> Ticket | None:
        position = bisect_right(self.order, ticket) if ticket else 0
        return self.order[position] if position < len(self.order) else None

    def lets_pass(self, first: Ticket, later: Ticket, now: float) -> bool:
        """A job that was moved back has no reservation against its equals until its place comes."""
        are_equals = (first.line, first.level) == (later.line, later.level)
        return self.is_responsive and are_equals and first.place[0] > now

    def is_within_depth(self, ticket: tuple[Any, ...]) -> bool:
        order = self.order
        # A job can have several tickets here, and they count once.
        return len(order) < self.depth or ticket[:3] <= order[self.depth - 1][:3]
