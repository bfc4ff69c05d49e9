"""An index of when each node has room for one particular need, to plan thousands of jobs fast.

A plan only ever takes room away. So the index is allowed to be out of date, showing windows that
have since shrunk, and a window is checked against its node's profile only when a job wants it.
Nodes with the same window share one entry.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from math import inf

from rota.engine.scheduling.profile import Profile, Window
from rota.engine.scheduling.vectors import NodeSet, Vector, lowest, members

Seats = Sequence[tuple[Window, NodeSet]]


_NEAR_WIDTHS = range(12)  # A wider job can start no sooner either.


class Bounds:
    """When jobs of one shape were found to start. A longer one can start no sooner."""

    def __init__(self) -> None:
        self._durations, self._starts = [0.0], [-inf]

    def of(self, duration_s: float) -> float:
        return self._starts[bisect_right(self._durations, duration_s) - 1]

    def note(self, duration_s: float, start: float) -> None:
        position = bisect_right(self._durations, duration_s)
        if start > self._starts[position - 1]:
            superseded = slice(position, bisect_right(self._starts, start))
            self._durations[superseded], self._starts[superseded] = [duration_s], [start]


class Windows:
    def __init__(
        self,
        profiles: Mapping[int, Profile],
        need_of: Callable[[int], Vector],
        openings: Iterable[tuple[float, NodeSet]],
    ) -> None:
        """`openings` gives, for each node, a time before which it has no room."""
        self._profiles, self._need_of = profiles, need_of
        self._nodes: dict[Window, NodeSet] = {}
        for time, nodes in openings:
            if nodes:
                self._nodes[time, inf] = self._nodes.get((time, inf), 0) | nodes
        self._by_start = sorted(self._nodes)
        self._by_end = [(end, start) for start, end in self._by_start]
        self._bounds: defaultdict[int, Bounds] = defaultdict(Bounds)  # by width
        self.checks = 0
        self.trusted: NodeSet = 0  # The last, endless window of each of these needs no checking.

    def find(self, count: int, duration_s: float, not_before: float) -> tuple[float, Seats] | None:
        """The first time at which `count` nodes have room for that long, and which they are."""
        bounds = self._bounds[count]
        narrower = (self._bounds.get(count - fewer) for fewer in _NEAR_WIDTHS)
        bound = (
            max(known.of(duration_s) for known in narrower if known)
            if count > 1
            else bounds.of(duration_s)
        )
        start = max(not_before, bound)
        is_unconstrained = not_before <= bound
        # One node's best time is the opening of a window, so those already open can be ignored.
        carries_over = count > 1 or not is_unconstrained
        while found := self._sweep(count, duration_s, start, carries_over):
            start, windows = found
            if seats := self._confirm(windows, count, start):
                if is_unconstrained:
                    bounds.note(duration_s, start)
                return start, seats
        return None

    def close(self, seats: Seats, start: float, end: float) -> bool:
        """Take in a reservation that leaves no room for another. False if it came too late to."""
        if any(self._nodes.get(window, 0) & nodes != nodes for window, nodes in seats):
            return False
        for window, nodes in seats:
            self._remove(window, nodes)
            self._add(window[0], start, nodes)
            self._add(end, window[1], nodes)
            if window[1] == inf:
                self.trusted |= nodes
        return True

    def _sweep(
        self, count: int, duration_s: float, start: float, carries_over: bool
    ) -> tuple[float, list[Window]] | None:
        by_start, nodes = self._by_start, self._nodes
        first = bisect_left(by_start, (start,))
        ending = self._open_at(start, start + duration_s, first) if carries_over else []
        heapify(ending)
        total = sum(nodes[opens, closes].bit_count() for closes, opens in ending) if ending else 0
        for position in range(first, len(by_start)):
            opens, closes = window = by_start[position]
            if total >= count and (opens > start or count == 1):
                break
            if opens + duration_s <= closes:
                start = opens
                while ending and ending[0][0] < start + duration_s:
                    total -= nodes[heappop(ending)[::-1]].bit_count()
                heappush(ending, (closes, opens))
                total += nodes[window].bit_count()
        if total < count:
            return None
        # Nodes that stay busy the longest go first, which leaves the idle ones to other jobs.
        return start, sorted([(opens, closes) for closes, opens in ending], reverse=True)

    def _open_at(self, start: float, end: float, opened: int) -> list[tuple[float, float]]:
        closing_later = bisect_left(self._by_end, (end,))
        if opened < len(self._by_end) - closing_later:
            return [(closes, opens) for opens, closes in self._by_start[:opened] if closes >= end]
        return [window for window in self._by_end[closing_later:] if window[1] < start]

    def _confirm(self, windows: list[Window], count: int, start: float) -> Seats | None:
        seats = []
        for window in windows:
            nodes = self._nodes[window]
            trusted = nodes & self.trusted if window[1] == inf else 0
            good = lowest(trusted, count)
            if nodes != trusted and (short := count - good.bit_count()):
                good |= self._check(window, nodes ^ trusted, short, start)
            if good:
                seats.append((window, good))
                count -= good.bit_count()
            if not count:
                return seats
        return None

    def _check(self, window: Window, nodes: NodeSet, count: int, start: float) -> NodeSet:
        """Up to `count` nodes for which the window holds from `start` on. Others are corrected."""
        good = stale = 0
        for node in members(nodes):
            profile, need = self._profiles[node], self._need_of(node)
            actual = profile.window(need, start)
            self.checks += 1
            if actual and actual[0] == start and actual[1] >= window[1]:
                good |= 1 << node
                if not (count := count - 1):
                    break
                continue
            stale |= 1 << node
            actual = actual if window[0] == start else profile.window(need, window[0])
            while actual and actual[0] < window[1]:
                self._add(*actual, 1 << node)
                if actual[1] > start:
                    self._add(actual[1], window[1], 1 << node)  # Look further when it is wanted.
                    break
                actual = profile.window(need, actual[1])
        if stale:
            self._remove(window, stale)
        return good

    def _add(self, opens: float, closes: float, nodes: NodeSet) -> None:
        if opens < closes:
            window = opens, closes
            if window in self._nodes:
                self._nodes[window] |= nodes
            else:
                self._nodes[window] = nodes
                insort(self._by_start, window)
                insort(self._by_end, (closes, opens))

    def _remove(self, window: Window, nodes: NodeSet) -> None:
        if others := self._nodes[window] & ~nodes:
            self._nodes[window] = others
        else:
            del self._nodes[window]
            del self._by_start[bisect_left(self._by_start, window)]
            del self._by_end[bisect_left(self._by_end, window[::-1])]
