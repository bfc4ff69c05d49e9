"""One scope's use, kept as running sums so that reading it costs the same however many jobs run.

The amounts of all resources are packed into one integer, in thousandths, so one addition updates
them all. Times are whole milliseconds, so nothing drifts.
"""

from math import expm1, log
from typing import NamedTuple

from rota.model.accounts import ScopeId, Spent

_LANE_BITS = 128
_LANES = ("submitted", "jobs", "cpu", "mem", "node", "gres/gpu", "billing")
_SHIFTS = {name: position * _LANE_BITS for position, name in enumerate(_LANES)}
_MASK = (1 << _LANE_BITS) - 1
_SECOND = 1e9  # thousandths of an amount, times thousandths of a factor, times milliseconds


def pack(amounts: dict[str, float], scale: float = 1000) -> int:
    return sum([round(amount * scale) << _SHIFTS[name] for name, amount in amounts.items()])


def _lane(packed: int, name: str) -> int:
    return packed >> _SHIFTS[name] & _MASK


def _ms(time: float) -> int:
    return round(time * 1000)


class Entry(NamedTuple):
    """One run, as a tally counts it."""

    held: int
    rate: int  # what it is charged for
    since: int  # the rate times its start
    timed_rate: int  # the rate, if it has a time limit
    until: int  # that, times its deadline
    nodes: tuple[int, ...]

    @classmethod
    def of(
        cls, held: int, factor: float, start: float, deadline: float | None, nodes: tuple[int, ...]
    ) -> "Entry":
        rate = held * round(factor * 1000)
        timed_rate = rate if deadline else 0
        return cls(
            held, rate, rate * _ms(start), timed_rate, timed_rate * _ms(deadline or 0), nodes
        )

    def cost(self, run_s: float, half_life_s: float) -> tuple[int, float]:
        """What it has spent of budgets, and what it adds to fair share's usage."""
        return self.rate * _ms(run_s), _decayed_use(_lane(self.rate, "billing"), run_s, half_life_s)

    def amount(self, name: str) -> float:
        return _lane(self.held, name) / 1000

    def is_charged_for(self, name: str) -> bool:
        return bool(_lane(self.rate, name))


class Tally:
    __slots__ = (
        "_held", "_rate", "_since", "_spent", "_timed_rate", "_until", "_usage", "_usage_at",
        "id", "nodes", "waiting",
    )  # fmt: skip

    def __init__(self, scope: ScopeId) -> None:
        self.id = scope
        self.nodes: dict[int, int] = {}  # its runs on each
        self._held = self._rate = self._since = self._timed_rate = self._until = self._spent = 0
        self._usage = self._usage_at = 0.0
        self.waiting = 0  # tasks

    def enter(self, entry: Entry) -> None:
        held, rate, since, timed_rate, until, nodes = entry
        self._held += held
        self._rate += rate
        self._since += since
        self._timed_rate += timed_rate
        self._until += until
        for node in nodes:
            self.nodes[node] = self.nodes.get(node, 0) + 1

    def leave(self, entry: Entry) -> None:
        held, rate, since, timed_rate, until, nodes = entry
        self._held -= held
        self._rate -= rate
        self._since -= since
        self._timed_rate -= timed_rate
        self._until -= until
        for node in nodes:
            if others := self.nodes.pop(node) - 1:
                self.nodes[node] = others

    def charge(self, spent: int, usage: float, now: float, half_life_s: float) -> None:
        self._spent += spent
        past = self._usage if now == self._usage_at else self._past_usage(now, half_life_s)
        self._usage, self._usage_at = past + usage, now

    @property
    def is_idle(self) -> bool:
        return not (self._held or self.waiting)

    @property
    def holding(self) -> tuple[int, int, int]:
        """Equal for tallies that hold the same."""
        return self._held, self.waiting, len(self.nodes)

    def held(self, name: str) -> float:
        if name == "node":
            return len(self.nodes)
        return _lane(self._held, name) / 1000 + self.waiting * (name == "submitted")

    def used_s(self, name: str, now: float) -> float:
        """Resource seconds so far, those of running jobs included."""
        running = _lane(self._rate, name) * _ms(now) - _lane(self._since, name)
        return (_lane(self._spent, name) + max(0, running)) / _SECOND

    def ahead_s(self, name: str, now: float) -> float:
        """What running jobs will yet use if they reach their time limits."""
        return max(0, _lane(self._until, name) - _lane(self._timed_rate, name) * _ms(now)) / _SECOND

    def untimed_rate(self, name: str) -> float:
        return _lane(self._rate - self._timed_rate, name) * 1000 / _SECOND

    def usage(self, now: float, half_life_s: float) -> float:
        """For fair share. Running jobs decay as if all had started at their mean time."""
        usage = self._past_usage(now, half_life_s)
        if rate := _lane(self._rate, "billing"):
            age_s = now - _lane(self._since, "billing") / rate / 1000
            usage += _decayed_use(rate, max(0.0, age_s), half_life_s)
        return usage

    def _past_usage(self, now: float, half_life_s: float) -> float:
        decay: float = 0.5 ** (max(0.0, now - self._usage_at) / half_life_s) if half_life_s else 1
        return self._usage * decay

    def record(self) -> Spent:
        seconds = {n: used / _SECOND for n in _LANES[1:-1] if (used := _lane(self._spent, n))}
        return Spent(self.id, seconds, self._usage, self._usage_at)

    def restore(self, spent: Spent) -> None:
        self._spent = pack(spent.seconds, _SECOND)
        self._usage, self._usage_at = spent.usage, spent.usage_at


def _decayed_use(rate: int, run_s: float, half_life_s: float) -> float:
    mean_life_s = half_life_s / log(2)
    return (
        rate
        * 1000
        / _SECOND
        * (-expm1(-run_s / mean_life_s) * mean_life_s if half_life_s else run_s)
    )
