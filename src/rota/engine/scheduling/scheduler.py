"""The scheduling pass: start jobs in order, and later ones only where they delay no reservation.

All queues are served in one order, on one plan. The controller, the forecast and the simulator
all run this.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import islice
from math import inf
from typing import Any, Protocol

from rota.engine.memo import Memo
from rota.engine.scheduling.line import Line, Ticket
from rota.engine.scheduling.plan import Placement, Plan
from rota.engine.scheduling.responsive import Experience
from rota.engine.scheduling.shape import Layout, Shape
from rota.engine.scheduling.timeline import Timeline
from rota.model.config import QueueConfig

# Starts the job, claiming its resources and removing its tickets, and returns the claims' owners.
# It returns none if the job cannot have this layout after all.
Starter = Callable[[Ticket, Layout, Plan], Sequence[int]]
# Claims room for the job at the cost of others, if it can, and then removes its tickets.
Preemptor = Callable[[Ticket], bool]

_MAX_KNOWN_SHAPES = 50_000
_FEEDING_EFFORT = 1 / 8


class Source(Protocol):
    """Jobs that are added to the lines only when a pass gets as far as them."""

    has_preemptors: bool

    def has_more(self) -> bool:
        """Whether it has a job that would be within its line's depth."""

    def may_reserve(self, ticket: Ticket, planned: dict[Any, float]) -> bool:
        """Whether it could run beside those that have reservations, which `planned` adds up."""

    def feed_before(self, ticket: Ticket | None) -> bool:
        """Take one step towards adding all that go before this. False if there is none to take."""


class Scheduler:
    def __init__(self, timeline: Timeline, queues: Mapping[str, QueueConfig]) -> None:
        self.timeline = timeline
        self.lines = {name: Line(config) for name, config in queues.items()}
        self.tickets: dict[int, list[Ticket]] = {}  # those that are in a line, by job
        self.learns = any(line.is_responsive for line in self.lines.values())
        self.experience = Experience()
        self.source: Source | None = None
        self.passes = 0
        self.focus: int | None = None  # the job being handled
        # A job that needs nodes that are out of service is parked: it uses no depth.
        self._parked: dict[int, list[Ticket]] = {}
        self._usable = timeline.usable
        self._viable: Memo[Shape, bool] = Memo(lambda shape: shape.fits_when_idle(self._usable))
        self._pass: Pass | None = None

    def add(self, job: int, tickets: Iterable[Ticket]) -> None:
        current = self._pass
        for ticket in tickets:
            if not self._viable[ticket.shape]:
                self._parked.setdefault(job, []).append(ticket)
                continue
            self.tickets.setdefault(job, []).append(ticket)
            is_head = self.lines[ticket.line].add(ticket)
            if current and current.reserved_to and ticket < current.reserved_to:
                self._pass = None
            elif current and is_head:
                heappush(current.candidates, ticket)

    def remove(self, job: int, line: str | None = None) -> None:
        """From one line, or from all."""
        current = self._pass
        if self._parked:
            _take_out(self._parked, job, line)
        for ticket in _take_out(self.tickets, job, line) if line else self.tickets.pop(job, ()):
            successor = self.lines[ticket.line].remove(ticket)
            if current and current.depends_on and ticket <= current.depends_on:
                self._pass = None
            if current and successor:
                heappush(current.candidates, successor)

    @property
    def is_settled(self) -> bool:
        """Whether no job could start, as things stand."""
        current = self._pass
        if current and current.version == self.timeline.version:
            return not (current.candidates or (current.source and current.source.has_more()))
        return not (self.tickets or self._parked or (self.source and self.source.has_more()))

    def start_afresh(self) -> None:
        self._pass = None

    def run(
        self, now: float, start: Starter, effort: float = inf, preempt: Preemptor | None = None
    ) -> float:
        """Start what can start, but pause after `effort` starts and reservations; return the rest.

        The pass is kept: the next call goes on with it, unless a change has outdated it.
        """
        while effort > 0 and not self.is_settled:
            if self._pass is None or self._pass.version != self.timeline.version:
                self.review_parking()
                self._pass = Pass(self, now)
                self.passes += 1
            effort = self._pass.run(now, start, effort, preempt)
        return effort

    def review_parking(self) -> None:
        if self._usable == self.timeline.usable and len(self._viable) < _MAX_KNOWN_SHAPES:
            return
        before, self._usable = dict(self._viable), self.timeline.usable
        self._viable.clear()
        everyone = [*self.tickets.values(), *self._parked.values()]
        moved = {
            t.job
            for tickets in everyone
            for t in tickets
            if self._viable[t.shape] != before[t.shape]
        }
        for job in moved:
            tickets = sorted(self.tickets.get(job, []) + self._parked.get(job, []))
            self.remove(job)
            self.add(job, tickets)


class Pass:
    def __init__(self, scheduler: Scheduler, now: float) -> None:
        timeline = scheduler.timeline
        self.scheduler, self.version, self.plan = scheduler, timeline.version, Plan(timeline, now)
        self.reserved_to: Ticket | None = None
        # Taking out this or an earlier one changes the outcome.
        self.depends_on: Ticket | None = None
        self.candidates: list[Ticket] = []
        self._allowance: dict[str, int] = {}  # the reservations that each queue has left
        self._misfits: dict[Shape, float] = {}  # the shortest duration that did not fit
        self._spare_cpus = spare = timeline.most_spare_cpus()
        self._reserved: set[int] = set()
        self._planned: dict[Any, float] = {}
        self._may_preempt = bool(scheduler.source and scheduler.source.has_preemptors)
        for name, line in scheduler.lines.items():
            self._allowance[name], heads = line.reservations, line.heads
            if spare or self._may_preempt:
                self.candidates += [
                    t for t in islice(heads, line.depth) if t.shape.least_cpus <= spare
                ]
                if len(heads) > line.depth:
                    self._depend_on(heads[line.depth - 1])
        heapify(self.candidates)

    @property
    def source(self) -> Source | None:
        """While nothing could start, the jobs can stay where they are."""
        return self.scheduler.source if self._spare_cpus or self._may_preempt else None

    def run(
        self, now: float, start: Starter, effort: float, preempt: Preemptor | None = None
    ) -> float:
        scheduler, candidates, plan = self.scheduler, self.candidates, self.plan
        source = self.source
        while effort > 0 and scheduler._pass is self:
            if source and source.feed_before(candidates[0] if candidates else None):
                effort -= _FEEDING_EFFORT
                continue
            if not candidates:
                break
            ticket = heappop(candidates)
            shape, duration_s = ticket.shape, ticket.duration_s
            if shape.least_cpus > self._spare_cpus or self._misfits.get(shape, inf) <= duration_s:
                continue
            if ticket not in scheduler.tickets.get(ticket.job, ()):
                continue
            if not scheduler.lines[ticket.line].is_within_depth(ticket):
                self._depend_on(ticket)
                continue
            scheduler.focus = ticket.job
            layout = plan.fit_now(shape, now, duration_s)
            # A reservation matters only to a later job that fits now, so it is made only then.
            if layout and self._allowance and (made := self._reserve_ahead_of(ticket, now, effort)):
                effort -= made
                heappush(candidates, ticket)
            elif layout and (owners := start(ticket, layout, plan)):
                effort -= 1
                for owner in owners:
                    plan.follow_claim(*plan.timeline.claims[owner])
                self._spare_cpus = plan.timeline.most_spare_cpus()
                source = source and self.source
                if ticket in scheduler.tickets.get(ticket.job, ()):  # An array has more tasks.
                    heappush(candidates, ticket)
            elif shape.preempts and not layout and preempt and preempt(ticket):
                effort -= 1
                scheduler.start_afresh()
            else:
                self._misfits[shape] = duration_s
        return effort

    def reserve_all(self) -> None:
        """Make every reservation that the policies call for."""
        self._reserve_ahead_of(None, self.plan.now, inf)

    def _depend_on(self, ticket: Ticket) -> None:
        self.depends_on = max(ticket, self.depends_on or ticket)

    def _reserve_ahead_of(self, later: Ticket | None, now: float, effort: float) -> int:
        scheduler, allowance, count = self.scheduler, self._allowance, 0
        while count < effort:
            ahead = [
                ticket
                for name in allowance
                if (ticket := scheduler.lines[name].after(self.reserved_to))
                and (later is None or ticket[:3] < later[:3])
            ]
            if not ahead:
                break
            first = min(ahead)
            if (
                later
                and len(ahead) == 1
                and scheduler.lines[first.line].lets_pass(first, later, now)
            ):
                break
            scheduler.focus, tickets = first.job, scheduler.tickets[first.job]
            self.reserved_to = last = max([t for t in tickets if t[:3] == first[:3]])
            self._depend_on(last)
            # It may have had its turn in another queue.
            tasks = 0 if first.job in self._reserved else first.tasks
            self._reserved.add(first.job)
            for _ in range(tasks):
                allowed = [t for t in tickets if t.line in allowance and t.tasks]
                if scheduler.source and not scheduler.source.may_reserve(first, self._planned):
                    break
                best = earliest_of(self.plan, allowed)
                if best and best[1].start < now:  # A plan that was kept begins in the past.
                    best = earliest_of(self.plan, allowed, now)
                if best is None:
                    break
                ticket, placement = best
                self.plan.reserve(ticket.shape, placement)
                count += 1
                allowance[ticket.line] -= 1
                if not allowance[ticket.line]:
                    del allowance[ticket.line]
        return count


def _take_out(tickets: dict[int, list[Ticket]], job: int, line: str | None) -> list[Ticket]:
    held = tickets.pop(job, [])
    if kept := [ticket for ticket in held if line not in (None, ticket.line)]:
        tickets[job] = kept
    return [ticket for ticket in held if line in (None, ticket.line)]


def earliest_of(
    plan: Plan, tickets: Iterable[Ticket], not_before: float = -inf
) -> tuple[Ticket, Placement] | None:
    """The one of a job's tickets that can start first."""
    best = None
    for ticket in tickets:
        placement = plan.earliest(ticket.shape, ticket.duration_s, not_before)
        if placement and (best is None or placement.start < best[1].start):
            best = ticket, placement
    return best
