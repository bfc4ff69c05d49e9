"""An index of what is left over on shared nodes, for small jobs in a long plan.

Each size of job could have its own `Windows`, but then each would have to discover every wide
reservation for itself. Here one entry serves all sizes. As there, an entry may promise too much,
and is corrected when a job tries it.
"""

from array import array
from bisect import bisect_left
from collections.abc import Mapping
from itertools import compress, count
from math import inf

from rota.engine.scheduling.profile import Profile
from rota.engine.scheduling.shape import Compact
from rota.engine.scheduling.timeline import Timeline
from rota.engine.scheduling.vectors import CPU, NodeSet, Stock, amount, fits, members

# From this time on this node, until this time, these millionths of CPUs and this stock are free.
Entry = tuple[float, int, float, int, Stock]


def _lengths(entries: list[Entry]) -> "array[float]":
    """A little too long, so that rounding rules nothing out."""
    return array("d", [end - start + 1 for start, _, end, _, _ in entries])


class Leftovers:
    def __init__(self, timeline: Timeline, profiles: Mapping[int, Profile]) -> None:
        self._kinds, self._profiles = timeline.kind, profiles
        self._entries = sorted(
            entry
            for node in members(timeline.usable)
            for time in profiles[node].changes()
            for entry in self._exact(time, node)
        )
        # Most entries are too short for a job, and to read them side by side is far quicker.
        self._lengths = _lengths(self._entries)

    def note(self, time: float, nodes: NodeSet) -> None:
        """Take in a moment at which a job might start on these nodes."""
        for node in members(nodes):
            self._correct(time, node)

    def note_shared(self, node: int, start: float, end: float) -> None:
        """Take in a job that leaves room beside it. Another may begin in the idle time before."""
        times = self._profiles[node].times
        for time in {times[max(0, bisect_left(times, start) - 1)], start, end}:
            self._correct(time, node)

    def find(
        self, compact: Compact, duration_s: float, earliest: float, latest: float
    ) -> tuple[float, int] | None:
        """The first time and node at which a one-node job fits, if that is within these bounds."""
        entries, needs = self._entries, dict(compact.needs)
        cpus = min(
            amount(kind.stock, CPU) - amount(kind.stock - n, CPU) for kind, n in compact.needs
        )
        first, is_long_enough = bisect_left(entries, (earliest,)), float(duration_s).__le__
        while True:
            lengths = self._lengths[first : bisect_left(entries, (latest, inf))]
            for position in compress(count(first), map(is_long_enough, lengths)):
                start, node, end, spare, stock = entries[position]
                if spare >= cpus and start + duration_s <= end and compact.nodes >> node & 1:
                    need = needs[self._kinds[node]]
                    if fits(need, stock):
                        break
            else:
                return None
            if all(fits(need, s) for s in self._profiles[node].during(start, start + duration_s)):
                return start, node
            first = self._correct(start, node)

    def _correct(self, time: float, node: int) -> int:
        first = bisect_left(self._entries, (time, node))
        stale = slice(first, bisect_left(self._entries, (time, node + 1), first))
        self._entries[stale] = exact = self._exact(time, node)
        self._lengths[stale] = _lengths(exact)
        return first

    def _exact(self, time: float, node: int) -> list[Entry]:
        lasting = self._profiles[node].lasting(time)
        return [(time, node, end, amount(stock, CPU), stock) for end, stock in lasting]
