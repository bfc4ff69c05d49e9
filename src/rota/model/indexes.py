"""Sets of array indexes, kept as runs so that a million tasks cost no more than one."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from operator import attrgetter
from typing import Self

from msgspec import Struct

from rota.model.errors import Code, Refused

MAX_INDEX = 4_000_000

_MAX_LISTED = 1000  # A longer run keeps its step when printed, so that printing stays cheap.
_START = attrgetter("start")
_RUN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")


class Indexes(Struct, frozen=True, array_like=True, gc=False):
    runs: tuple[tuple[int, int, int], ...]  # (first, last, step), ascending and apart

    @classmethod
    def of(cls, ranges: Iterable[range]) -> Self:
        """From ascending ranges that do not interleave."""
        runs: list[tuple[int, int, int]] = []
        for run in filter(None, ranges):
            first, step = run[0], run.step if len(run) > 1 else 1
            if runs and step == runs[-1][2] == 1 and runs[-1][1] + 1 == first:
                first = runs.pop()[0]
            runs.append((first, run[-1], step))
        return cls(tuple(runs))

    @classmethod
    def only(cls, index: int) -> Self:
        return cls(((index, index, 1),))

    @classmethod
    def parse(cls, text: str) -> Self:
        ranges = sorted({_parse_run(part) for part in text.strip("[]").split(",")}, key=_START)
        if any(before[-1] >= after[0] for before, after in pairwise(ranges)):
            if sum(map(len, ranges)) > 2 * (MAX_INDEX + 1):
                raise Refused("the ranges of indexes overlap too much", code=Code.ARRAY)
            marks = bytearray(max(run[-1] for run in ranges) + 1)
            for run in ranges:
                marks[run.start : run.stop : run.step] = b"\1" * len(run)
            ranges = [range(*found.span()) for found in re.finditer(b"\1+", marks)]
        return cls.of(ranges)

    def ranges(self) -> list[range]:
        return [range(first, last + 1, step) for first, last, step in self.runs]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.ranges())

    def __len__(self) -> int:
        return sum((last - first) // step + 1 for first, last, step in self.runs)

    def __bool__(self) -> bool:
        return bool(self.runs)

    def __contains__(self, index: int) -> bool:
        return any(a <= index <= b and (index - a) % step == 0 for a, b, step in self.runs)

    @property
    def first(self) -> int:
        return self.runs[0][0]

    @property
    def last(self) -> int:
        return self.runs[-1][1]

    @property
    def step(self) -> int:
        """The gap between neighbours if it is always the same, and otherwise 1."""
        gaps = {step for first, last, step in self.runs if first != last}
        gaps.update(after[0] - before[1] for before, after in pairwise(self.runs))
        return gaps.pop() if len(gaps) == 1 else 1

    def partition(self, wanted: "Indexes") -> tuple["Indexes", "Indexes"]:
        """These indexes in two sets: those that are wanted, and the rest."""
        spans = wanted.spans()
        taken, left, at = [], [], 0
        for run in self.ranges():
            while run and at < len(spans) and spans[at][0] <= run[-1]:
                low, high = bisect_left(run, spans[at][0]), bisect_right(run, spans[at][1])
                left.append(run[:low])
                taken.append(run[low:high])
                run = run[high:]
                at += bool(run)
            left.append(run)
        return Indexes.of(taken), Indexes.of(left)

    def spans(self) -> list[tuple[int, int]]:
        """The first and last of each unbroken stretch."""
        return [
            span
            for run in self.ranges()
            for span in ([(run[0], run[-1])] if run.step == 1 else zip(run, run, strict=True))
        ]

    def __str__(self) -> str:
        # Slurm writes a step only where the list would be long.
        if (step := self.step) > 1 and len(self) > 5 and self.last - self.first > 10:
            return f"{self.first}-{self.last}:{step}"
        pieces = (
            piece
            for run in self.ranges()
            for piece in ([run] if run.step == 1 or len(run) > _MAX_LISTED else _singly(run))
        )
        return ",".join(
            str(a) if a == b else f"{a}-{b}" if gap == 1 else f"{a}-{b}:{gap}"
            for a, b, gap in Indexes.of(pieces).runs
        )


def _singly(run: range) -> list[range]:
    return [range(index, index + 1) for index in run]


def _parse_run(text: str) -> range:
    match = _RUN.fullmatch(text.strip())
    if match:
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last > MAX_INDEX:
            raise Refused(f"array index {last} is over the limit of {MAX_INDEX}", code=Code.ARRAY)
        if first <= last and step:
            return range(first, last + 1, step)
    raise Refused(f"{text!r} is not a range of indexes", "write 0-9, 1,3,5 or 0-15:4", Code.ARRAY)
