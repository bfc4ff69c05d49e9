"""Who holds what on each node, and until when.

A claim's end is only a forecast: resources are free again when the claim is released. A licence
is a node too, with nothing but its count, which it keeps in the memory lane.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from typing import NamedTuple

from rota.engine.scheduling.vectors import (
    CPU,
    EMPTY_NODE,
    GUARDS,
    ONE_CPU,
    NodeKind,
    NodeSet,
    Stock,
    Vector,
    amount,
)

# Where claims without a time limit end. It is finite so that a job can still be promised their
# resources, and later jobs without a limit cannot then take them.
FOREVER = float(2**36)


class Claim(NamedTuple):
    end: float
    amounts: dict[int, Vector]  # by node


class Closure(NamedTuple):
    """An advance reservation: for this time, these nodes are only for the jobs within it."""

    start: float
    end: float
    nodes: NodeSet
    rank: int = 0  # If it has one, overlapping closures of no higher rank let its jobs in.


class Timeline:
    def __init__(self) -> None:
        self.claims: dict[Hashable, Claim] = {}
        self.closures: dict[str, Closure] = {}
        self.eased: set[int] = set()  # nodes that have gained room since someone cleared this
        self.kinds: dict[NodeKind, NodeSet] = {}
        self.usable: NodeSet = 0
        self.withheld: dict[int, Vector] = {}  # by node
        # Counts every change but a new claim, since only those others outdate a plan.
        self.version = 0
        # Nodes that have a CPU to spare, grouped by all that is free on them now.
        self.vacancies: dict[tuple[NodeKind, Stock], NodeSet] = {}
        # By node:
        self.kind: list[NodeKind] = []
        self.free: list[Stock] = []
        self.end_times: list[list[float]] = []  # of its claims, ascending
        self.end_amounts: list[list[Vector]] = []

    def add_node(self) -> int:
        self.kind.append(EMPTY_NODE)
        self.free.append(GUARDS)
        self.end_times.append([])
        self.end_amounts.append([])
        return len(self.kind) - 1

    def resize(self, node: int, kind: NodeKind) -> None:
        old = self.kind[node]
        self.kinds[old] = self.kinds.get(old, 0) & ~(1 << node)
        self.kinds[kind] = self.kinds.get(kind, 0) | 1 << node
        self._set(node, kind, self.free[node] - old.stock + kind.stock)
        self.version += 1

    def set_usable(self, node: int, is_usable: bool) -> None:
        self.usable = self.usable & ~(1 << node) | is_usable << node
        self.eased.add(node)
        self.version += 1

    def withhold(self, node: int, resources: Vector) -> None:
        """Set how much of a node is out of use, with no end in sight."""
        self._set(node, self.kind[node], self.free[node] + self.withheld.pop(node, 0) - resources)
        self.withheld |= {node: resources} if resources else {}
        self.version += 1

    def claim(self, owner: Hashable, claim: Claim) -> None:
        assert owner not in self.claims
        self.claims[owner] = end, amounts = claim
        for node, resources in amounts.items():
            position = bisect_right(self.end_times[node], end)
            self.end_times[node].insert(position, end)
            self.end_amounts[node].insert(position, resources)
            self._set(node, self.kind[node], self.free[node] - resources)

    def release(self, owner: Hashable) -> None:
        end, amounts = self.claims.pop(owner)
        for node, resources in amounts.items():
            position = self.end_amounts[node].index(
                resources, bisect_left(self.end_times[node], end)
            )
            del self.end_times[node][position], self.end_amounts[node][position]
            self._set(node, self.kind[node], self.free[node] + resources)
        self.eased.update(amounts)
        self.version += 1

    def closures_for(self, within: str | None) -> list[Closure]:
        """What keeps out a job that is within this one, or within none."""
        own = self.closures.get(within or "")
        others = [closure for name, closure in self.closures.items() if name != within]
        if own is None:
            return others
        return [
            Closure(0, own.start, own.nodes),
            *(c for c in others if not own.rank or c.rank > own.rank or c.start >= own.end),
        ]

    def closed(self, within: str | None, start: float, end: float) -> NodeSet:
        nodes = 0
        for closure in self.closures_for(within):
            nodes |= closure.nodes if closure.start < end and start < closure.end else 0
        return nodes

    def most_spare_cpus(self) -> float:
        """On any one node."""
        most = 0
        for (_, free), nodes in self.vacancies.items():
            if nodes & self.usable and (spare := amount(free, CPU)) > most:
                most = spare
        return most / ONE_CPU

    def _set(self, node: int, kind: NodeKind, free: Stock) -> None:
        group, vacancies, bit = (self.kind[node], self.free[node]), self.vacancies, 1 << node
        if others := vacancies.pop(group, 0) & ~bit:
            vacancies[group] = others
        self.kind[node], self.free[node] = group = kind, free
        if amount(free, CPU) > 0:
            vacancies[group] = vacancies.get(group, 0) | bit
