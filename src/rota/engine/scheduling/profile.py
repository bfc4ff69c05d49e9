"""One node's future: what is free on it at each time, given its claims and some reservations."""

from bisect import bisect_left, bisect_right
from math import inf

from rota.engine.scheduling.timeline import Timeline
from rota.engine.scheduling.vectors import GUARDS, Stock, Vector, least

Window = tuple[float, float]

_SOON_S = 0.001  # An overdue claim is expected to end at any moment, but has not yet.
_STRIDE = 32
_SOME_CPU: Vector = 1


class Profile:
    """`free[i]` is free at `times[i]`. Only reservations make steps.

    Between steps the stock can only rise, as running jobs end. Those ends are read from the
    timeline when needed, so a profile costs nothing to make however many jobs the node runs.
    """

    __slots__ = ("_end_amounts", "_end_times", "free", "times")

    def __init__(self, timeline: Timeline, node: int, now: float) -> None:
        self.times, self.free = [now], [timeline.free[node]]
        self._end_times, self._end_amounts = timeline.end_times[node], timeline.end_amounts[node]

    def changes(self) -> set[float]:
        now = self.times[0]
        return {*self.times, *(end if end > now else now + _SOON_S for end in self._end_times)}

    def during(self, start: float, end: float) -> list[Stock]:
        """The low points of a stretch of time."""
        times = self.times
        step = bisect_right(times, start) - 1
        return [self._at(step, start), *self.free[step + 1 : bisect_left(times, end)]]

    def window(self, need: Vector, start: float) -> Window | None:
        """The first stretch from `start` on throughout which `need` fits."""
        times, free = self.times, self.free
        step, steps = bisect_right(times, start), len(times)
        while True:
            until = times[step] if step < steps else inf
            if self._rises_after(times[step - 1]):
                if (found := self._first_fit(step - 1, need, start)) < until:
                    start = found
                    break
            elif (free[step - 1] - need) & GUARDS == GUARDS:
                break
            if step == steps:
                return None
            start, step = until, step + 1
        while step < steps and (free[step] - need) & GUARDS == GUARDS:
            step += 1
        return start, times[step] if step < steps else inf

    def lasting(self, start: float) -> list[tuple[float, Stock]]:
        """What stays free from `start` until each later time, for as long as any CPU does."""
        times, free = self.times, self.free
        found: list[tuple[float, Stock]] = []
        step = bisect_right(times, start)
        stock = self._at(step - 1, start)
        while (stock - _SOME_CPU) & GUARDS == GUARDS:
            if step == len(times):
                return [*found, (inf, stock)]
            lower = least(stock, free[step]) if free[step] & GUARDS == GUARDS else free[step]
            if lower != stock:
                found.append((times[step], stock))
            stock, step = lower, step + 1
        return found

    def take(self, start: float, end: float, resources: Vector) -> None:
        times, free = self.times, self.free
        if start >= times[-1] and not self._rises_after(times[-1]):  # The usual case, made quick.
            stock = free[-1]
            if start == times[-1]:
                del times[-1], free[-1]
            times += start, end
            free += stock - resources, stock
            return
        for step in range(self._cut(start), self._cut(end)):
            free[step] -= resources

    def follow_claim(self, end: float, resources: Vector) -> None:
        """Take in a claim that the timeline has just gained."""
        for step in range(bisect_left(self.times, end)):
            self.free[step] -= resources

    def _cut(self, time: float) -> int:
        times = self.times
        step = bisect_left(times, time)
        if step == len(times) or times[step] != time:
            self.free.insert(step, self._at(step - 1, time))
            times.insert(step, time)
        return step

    def _rises_after(self, time: float) -> bool:
        ends = self._end_times
        return bool(ends) and (ends[-1] > time or time == self.times[0])

    def _ended_by(self, time: float) -> int:
        return bisect_right(self._end_times, time) if time > self.times[0] else 0

    def _at(self, step: int, time: float) -> Stock:
        since = self.times[step]
        if since == time or not self._rises_after(since):
            return self.free[step]
        return self.free[step] + sum(
            self._end_amounts[self._ended_by(since) : self._ended_by(time)]
        )

    def _first_fit(self, step: int, need: Vector, start: float) -> float:
        """When ending claims first make room, if there were no later steps."""
        slack, amounts = self._at(step, start) - need, self._end_amounts
        if slack & GUARDS == GUARDS:
            return start
        for first in range(self._ended_by(start), len(amounts), _STRIDE):
            some = amounts[first : first + _STRIDE]
            if (later := slack + sum(some)) & GUARDS != GUARDS:
                slack = later
                continue
            for position, resources in enumerate(some, start=first):
                slack += resources
                if slack & GUARDS == GUARDS:
                    end, now = self._end_times[position], self.times[0]
                    return end if end > now else now + _SOON_S
        return inf
