"""The future of the timeline for one pass: running jobs, plus the reservations made so far."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

from rota.engine.shape import Layout, Memo, Offer, Shape
from rota.engine.timeline import Timeline
from rota.engine.vectors import CPU, NodeSet, Stock, Vector, amount, members


class Placement(NamedTuple):
    start: float
    end: float
    layout: Layout


class Profile:
    """What is free on one node: `free[i]` from `times[i]` until the next time."""

    def __init__(self, now: float, free: Stock, ends: list[tuple[float, Vector]]) -> None:
        self.times, self.free = [now], [free]
        for end, resources in ends:
            free += resources
            # An overdue claim is expected to end at any moment, but has not yet.
            end = end if end > now else now + 1
            if end > self.times[-1]:
                self.times.append(end)
                self.free.append(free)
            else:
                self.free[-1] = free

    def during(self, start: float, end: float) -> list[Stock]:
        return self.free[bisect_right(self.times, start) - 1 : bisect_left(self.times, end)]

    def take(self, start: float, end: float, resources: Vector) -> None:
        for step in range(self._cut(start), self._cut(end)):
            self.free[step] -= resources

    def _cut(self, time: float) -> int:
        step = bisect_left(self.times, time)
        if step == len(self.times) or self.times[step] != time:
            self.times.insert(step, time)
            self.free.insert(step, self.free[step - 1])
        return step


class Plan:
    def __init__(self, timeline: Timeline, usable: NodeSet, now: float) -> None:
        self.timeline, self.usable, self.now = timeline, usable, now
        self.reserved: NodeSet = 0
        self.profiles = Memo[int, Profile](
            lambda node: Profile(now, timeline.free[node], timeline.ends[node])
        )

    def fit_now(self, shape: Shape, duration_s: float) -> Layout | None:
        """Where the job can start now without delaying a reservation."""
        ranked = []
        for (kind, free), nodes in self.timeline.vacancies.items():
            if (nodes := nodes & shape.nodes & self.usable) and (room := shape.room[kind][free]):
                rank = len(kind.gpu_types), amount(free, CPU)
                ranked.append((rank, room, nodes & ~self.reserved))
                for node in members(nodes & self.reserved):
                    if left := self._room(shape, node, self.now, self.now + duration_s):
                        ranked.append((rank, left, 1 << node))
        return shape.lay_out([(room, nodes) for _, room, nodes in sorted(ranked)])

    def earliest(self, shape: Shape, duration_s: float) -> Placement | None:
        """The first placement that delays no reservation."""
        changes: defaultdict[float, list[int]] = defaultdict(list)
        for node in members(shape.nodes & self.usable):
            for time in self.profiles[node].times:
                changes[time].append(node)
        rooms: Layout = {}
        for start in sorted(changes):
            end = start + duration_s
            # Room grows only where a profile steps, so older entries can only be too high.
            rooms.update((node, self._room(shape, node, start, end)) for node in changes[start])
            if sum(rooms.values()) >= shape.tasks:
                rooms = {node: self._room(shape, node, start, end) for node in rooms}
                offers: list[Offer] = [(room, 1 << node) for node, room in rooms.items() if room]
                if layout := shape.lay_out(offers):
                    return Placement(start, end, layout)
        return None

    def reserve(self, shape: Shape, placement: Placement) -> None:
        for node, tasks in placement.layout.items():
            need = shape.need(self.timeline.kind[node], tasks)
            assert need is not None
            self.profiles[node].take(placement.start, placement.end, need)
            self.reserved |= 1 << node

    def note_start(self, end: float, amounts: dict[int, Vector]) -> None:
        """Follow a claim that was just added to the timeline."""
        for node, resources in amounts.items():
            if node in self.profiles:
                self.profiles[node].take(self.now, end, resources)

    def _room(self, shape: Shape, node: int, start: float, end: float) -> int:
        rooms = shape.room[self.timeline.kind[node]]
        return min(map(rooms.__getitem__, self.profiles[node].during(start, end)))
