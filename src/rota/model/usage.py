"""What a run has used, as sampled. These records are stored: add fields, but never rename one."""

import struct
from collections.abc import Iterable
from itertools import groupby
from math import isnan, nan
from typing import NamedTuple

from msgspec import field

from rota.model.job import Record

MOST_POINTS = 120

# Packed, because a controller holds a history for every running job.
_POINT = struct.Struct("<5f")


class Point(NamedTuple):
    """The `span_s` seconds before `until_s`, which counts from the run's start."""

    until_s: float
    span_s: float
    busy_cpus: float
    memory_bytes: float = nan
    gpu_percent: float = nan


def points(history: bytes) -> list[Point]:
    return list(map(Point._make, _POINT.iter_unpack(history)))


def extended(history: bytes, until_s: float, *figures: float | None) -> bytes:
    """With a point for the time since the last. A full history is thinned to half its length."""
    span_s = until_s - (points(history[-_POINT.size :])[0].until_s if history else 0)
    if span_s <= 0:
        return history
    history += _POINT.pack(until_s, span_s, *(nan if f is None else f for f in figures))
    if len(history) <= MOST_POINTS * _POINT.size:
        return history
    # Widths are powers of two, so that what was merged before stays within one group.
    width_s = 2 ** int(2 * until_s / MOST_POINTS).bit_length()
    groups = groupby(points(history), lambda point: point.until_s // width_s)
    return b"".join(_POINT.pack(*_merged(list(group))) for _, group in groups)


def _merged(group: list[Point]) -> Point:
    def mean(values: Iterable[float]) -> float:
        known = [(v, p.span_s) for v, p in zip(values, group, strict=True) if not isnan(v)]
        return sum(v * s for v, s in known) / sum(s for _, s in known) if known else nan

    until_s, spans_s, cpus, memory, gpus = zip(*group, strict=True)
    return Point(until_s[-1], sum(spans_s), mean(cpus), max(memory), mean(gpus))


class GpuUse(Record):
    percent: int | None = None  # at the last sample
    seen_s: float = 0.0
    busy_s: float = 0.0
    peak_bytes: int = 0


class Part(Record):
    """A run on one node, as of a sample taken `at_s` after its start."""

    at_s: float = 0.0
    cpu_s: float = 0.0
    busy_cpus: float = 0.0  # since the sample before
    memory_bytes: int = 0
    peak_bytes: int = 0
    gpus: dict[int, GpuUse] = field(default_factory=dict)


class Usage(Record):
    attempt: int
    parts: dict[str, Part] = field(default_factory=dict)
    history: bytes = b""

    @property
    def gpus(self) -> list[GpuUse]:
        return [gpu for part in self.parts.values() for gpu in part.gpus.values()]

    @property
    def gpu_means(self) -> list[float]:
        """In percent, for each GPU that has ever answered."""
        return [round(100 * gpu.busy_s / gpu.seen_s, 1) for gpu in self.gpus if gpu.seen_s]


class Figures(NamedTuple):
    """A run on all its nodes."""

    cpu_s: float
    mean_cpus: float
    busy_cpus: float
    memory_bytes: int

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Figures":
        cpu_s, mean_cpus, busy_cpus, memory_bytes = 0.0, 0.0, 0.0, 0
        for part in parts:
            cpu_s += part.cpu_s
            mean_cpus += part.cpu_s / part.at_s  # Each node is sampled at a moment of its own.
            busy_cpus += part.busy_cpus
            memory_bytes += part.memory_bytes
        return cls(cpu_s, mean_cpus, busy_cpus, memory_bytes)


def percent(part: float | None, whole: float | None) -> float | None:
    return round(100 * part / whole, 2) if part is not None and whole else None
