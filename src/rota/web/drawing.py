"""The arithmetic behind the dashboard's tiles, charts and timeline."""

import time
from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

from rota.model.usage import percent
from rota.monitor.columns import Row, Series, size

_TICKS_S = (10, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 7 * 86400)
_MOST_TICKS, _LEAST_SPAN_S = 8, 60


class Tile(NamedTuple):
    title: str
    value: str
    detail: str
    filled: float | None = None  # percent


def tiles(nodes: Sequence[Row], running: Sequence[Row], counts: Row) -> list[Tile]:
    def booked(title: str, key: str, show: Callable[[int], str] = "{:,}".format) -> list[Tile]:
        part, whole = (sum(node[k] for node in nodes) for k in (f"booked_{key}", key))
        tile = Tile(title, show(part) if part else "0", f"of {show(whole)}", percent(part, whole))
        return [tile] * bool(whole)

    known = [job for job in running if job["cpu_efficiency"] is not None]
    busy = sum(job["cpus"] * job["cpu_efficiency"] / 100 for job in known)
    efficiency = percent(busy, sum(job["cpus"] for job in known))
    shown = "-" if efficiency is None else f"{efficiency:.0f}%"
    return [
        Tile("Running", f"{counts['RUNNING']:,}", f"and {counts['PENDING']:,} waiting"),
        Tile("CPU efficiency", shown, "of running jobs", efficiency),
        *booked("CPUs booked", "cpus"),
        *booked("Memory booked", "memory_bytes", size),
        *booked("GPUs booked", "gpus"),
    ]


def area(series: Series) -> str:
    """An SVG path in a box of 100 by 100. It leaves a gap where the figure is unknown."""
    path, start, is_open = "", 0.0, False
    for end, height in series.steps:
        if height is None:
            path += "V100" * is_open
        else:
            path += f"M{100 * start:.2f} 100" * (not is_open)
            path += f"V{100 - 100 * height:.2f}H{100 * end:.2f}"
        start, is_open = end, height is not None
    return path + "V100" * is_open


class Bar(NamedTuple):
    job: Row
    start: float
    end: float | None  # None without a time limit


class Timeline:
    def __init__(self, jobs: Sequence[Row]) -> None:
        self.now = time.time()
        starts = ((job, job["start_time"] or job["start_estimate"]) for job in jobs)
        self.bars = [
            Bar(job, start, job["time_limit_s"] and start + job["time_limit_s"])
            for job, start in starts
            if start
        ]
        # One very long job must not squeeze the rest into a corner.
        ends = sorted(bar.end or bar.start for bar in self.bars) or [self.now]
        last = max([ends[len(ends) * 19 // 20], *(bar.start for bar in self.bars)])
        first = min([self.now, *(bar.start for bar in self.bars)])
        ahead_s = max(1.05 * (last - self.now), (self.now - first) / 2, _LEAST_SPAN_S)
        self._begin = max(first - ahead_s / 20, self.now - 2 * ahead_s)
        self._span_s = self.now + ahead_s - self._begin

    def place(self, at: float | None) -> float:
        """In percent of the width."""
        share = 1 if at is None else (at - self._begin) / self._span_s
        return round(100 * max(0, min(1, share)), 2)

    def ticks(self) -> range:
        """Seconds from now."""
        least_s = self._span_s / _MOST_TICKS
        step_s = next((s for s in _TICKS_S if s >= least_s), ceil(least_s / 86400) * 86400)
        before_s = self.now - self._begin
        return range(-int(before_s // step_s) * step_s, int(0.97 * self._span_s - before_s), step_s)
