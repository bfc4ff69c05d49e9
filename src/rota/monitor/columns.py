"""The one table of fields: how the terminal, plain text and the web show the keys of the JSON."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from rota.controller.call import printable
from rota.model import hostlist
from rota.model.units import format_duration

Row = Mapping[str, Any]
R = TypeVar("R", bound=Row)

UNKNOWN, NONE = "unknown", "-"
LOW_PERCENT, _POOR_PERCENT = 65, 25

_STATE_TONES = {
    "good": "RUNNING COMPLETED allocated mixed",
    "fair": "PENDING draining drained torpid completing",
    "poor": "FAILED TIMEOUT NODE_FAIL OUT_OF_MEMORY PREEMPTED down",
}
_TONE_OF_STATE = {state: tone for tone, states in _STATE_TONES.items() for state in states.split()}


def size(amount: float) -> str:
    unit = next((u for u in range(1, 5) if amount < 1000 * 1024**u), 5)
    amount /= 1024**unit
    return f"{amount:.{int(amount < 10)}f}".removesuffix(".0") + " KMGTP"[unit]


def duration(seconds: float) -> str:
    """Its two largest units: 2d3h, 5m10s."""
    whole = abs(seconds)
    step_s = 3600 if whole >= 86400 else 60 if whole >= 3600 else 1
    return "-" * (seconds <= -1) + format_duration(whole // step_s * step_s)


def moment(at: float) -> str:
    style = "%H:%M:%S" if time.localtime(at)[:3] == time.localtime()[:3] else "%b %d %H:%M"
    return time.strftime(style, time.localtime(at))


def _tone_of_use(percent: float) -> str:
    return "poor" if percent < _POOR_PERCENT else "fair" if percent < LOW_PERCENT else "good"


def _tone_of_fullness(percent: float) -> str:
    return "poor" if percent >= 100 else ""


def _natural(value: object) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(value).casefold())


class Kind(NamedTuple):
    show: Callable[[Any], str]
    width: int = 0  # of a figure, which aligns right; text is as wide as it is
    tone: Callable[[Any], str] = lambda _: ""


TEXT = Kind(str)
STATE = Kind(str, tone=lambda state: _TONE_OF_STATE.get(state, ""))
HOSTS = Kind(lambda names: hostlist.compress(names) or NONE)
FLAG = Kind(lambda flag: "yes" if flag else "no")
COUNT = Kind("{:,}".format, 7)
LOAD = Kind("{:.2f}".format, 7)
USE = Kind("{:.1f}%".format, 7, _tone_of_use)
SIZE = Kind(size, 7)
DURATION = Kind(duration, 8, lambda seconds: "poor" if seconds < 0 else "")
MOMENT = Kind(moment, 12)


class Column(NamedTuple):
    title: str
    key: str
    kind: Kind = TEXT
    absent: str = UNKNOWN
    needs: str = ""  # Where this key is 0, as without GPUs, there is nothing to know.

    def text(self, row: Row) -> str:
        if self.needs and row[self.needs] == 0:
            return NONE
        if row[self.key] is None:
            return self.absent
        return printable(row.get(f"{self.key}_text") or self.kind.show(row[self.key]))

    def tone(self, row: Row) -> str:
        is_blank = row[self.key] is None or (self.needs and row[self.needs] == 0)
        return "faint" if is_blank else self.kind.tone(row[self.key])


CLUSTER, ID = Column("Cluster", "cluster"), Column("Id", "id")
USER, NAME, QUEUE = Column("User", "user"), Column("Name", "name"), Column("Queue", "queue")
CPUS, GPUS = Column("CPUs", "cpus", COUNT), Column("GPUs", "gpus", COUNT, needs="gpus")
EFFICIENCY = Column("Efficiency", "cpu_efficiency", USE)
MEMORY_USE = Column("Memory", "memory_used_bytes", SIZE)
GPU_USE = Column("GPU use", "gpu_percent", USE, needs="gpus")
TIME_LEFT = Column("Time left", "remaining_s", DURATION, NONE)
START = Column("Start", "start_time", MOMENT, NONE)
SUBMITTED = Column("Submitted", "submit_time", MOMENT)
ELAPSED = Column("Elapsed", "elapsed_s", DURATION)
REASON = Column("Reason", "reason", absent="")
IN_STATE = Column("State", "state", STATE)


class Sheet(NamedTuple):
    title: str
    columns: Sequence[Column]
    order: Column

    def among(self, clusters: int) -> "Sheet":
        return self._replace(columns=(CLUSTER, *self.columns)) if clusters > 1 else self

    def arrange(self, rows: Iterable[R], words: str = "", reverse: bool = False) -> list[R]:
        """The rows whose text holds every word, in order. What is unknown comes last."""
        keys = [column.key for column in self.columns if not column.kind.width]
        for word in words.casefold().split():
            rows = [r for r in rows if any(word in str(r[key] or "").casefold() for key in keys)]
        key, known, unknown = self.order.key, list[R](), list[R]()
        for row in rows:
            (unknown if row[key] is None else known).append(row)
        is_figure = self.order.kind.width
        known.sort(key=lambda row: row[key] if is_figure else _natural(row[key]), reverse=reverse)
        return known + unknown


_LOAD, _SCOPE = Column("Load", "load", LOAD), Column("Scope", "scope")
_AMOUNT = Kind(str, 12)

SHEETS = {
    "running": Sheet(
        "Running",
        (ID, USER, NAME, CPUS, EFFICIENCY, MEMORY_USE, GPU_USE, TIME_LEFT, START),
        EFFICIENCY,
    ),
    "pending": Sheet(
        "Pending",
        (
            *(ID, USER, NAME, QUEUE, CPUS, SUBMITTED),
            Column("Expected", "start_estimate", MOMENT),
            REASON,
        ),
        ID,
    ),
    "nodes": Sheet(
        "Nodes",
        (
            *(NAME, IN_STATE, CPUS),
            Column("Booked", "booked_cpus", COUNT),
            _LOAD,
            Column("Memory", "memory_bytes", SIZE),
            *(GPUS, REASON),
        ),
        NAME,
    ),
    "limits": Sheet(
        "Limits",
        (
            _SCOPE,
            Column("User", "user", absent="all"),
            NAME,
            Column("Used", "used", _AMOUNT, NONE),
            Column("Limit", "limit", _AMOUNT, NONE),
            Column("Full", "used_percent", Kind("{:.0f}%".format, 5, _tone_of_fullness), NONE),
        ),
        _SCOPE,
    ),
}

_NODE_LOAD = Kind(lambda each: f"{each['load']:.2f} on {each['node']}")

_FACTS = (
    *(CLUSTER, USER, IN_STATE, QUEUE, CPUS, EFFICIENCY, MEMORY_USE, GPU_USE),
    *(START, ELAPSED, TIME_LEFT),
    Column("Nodes", "nodes", HOSTS),
    Column("Minimum load", "load_minimum", _NODE_LOAD),
    Column("Median load", "load_median", _NODE_LOAD),
    Column("Maximum load", "load_maximum", _NODE_LOAD),
    Column("Interactive", "interactive", FLAG),
    Column("Folder", "directory"),
    Column("Submit arguments", "submit_arguments"),
)


def facts(page: Row) -> list[Column]:
    """What a job's page lists. A job that is not running has no load, and may have had no use."""
    is_running = page["state"] == "RUNNING"
    return [column for column in _FACTS if is_running or page[column.key] not in (None, [])]


class Series(NamedTuple):
    """One figure of a job's history, ready to be drawn."""

    title: str
    top: str  # the figure that a height of 1 stands for
    steps: list[tuple[float, float | None]]  # where each ends and how high it is, from 0 to 1


_SERIES = (
    (Column("CPU use", "cpu_percent", Kind("{:.0f}%".format)), 100),
    (MEMORY_USE, 2**20),
    (Column("GPU use", "gpu_percent", Kind("{:.0f}%".format)), 100),
)


def series(history: Sequence[Row]) -> list[Series]:
    found = []
    for column, least_top in _SERIES:
        values = [each[column.key] for each in history]
        if any(value is not None for value in values):
            top, end_s = max([least_top, *filter(None, values)]), history[-1]["elapsed_s"]
            ends = (each["elapsed_s"] / end_s for each in history)
            steps = list(zip(ends, (value and value / top for value in values), strict=True))
            found.append(Series(column.title, column.kind.show(top), steps))
    return found
