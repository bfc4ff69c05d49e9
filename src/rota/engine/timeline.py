"""Who holds what on each node, and until when.

A claim's end is only a forecast: resources are free again when the claim is released.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable
from typing import NamedTuple

from rota.engine.vectors import CPU, GUARDS, NodeKind, NodeSet, Stock, Vector, amount

# Where claims without a time limit end. It is finite so that a job can still be promised their
# resources, and later jobs without a limit cannot then take them.
FOREVER = float(2**36)


class Claim(NamedTuple):
    end: float
    amounts: dict[int, Vector]  # by node


class Timeline:
    def __init__(self) -> None:
        self.claims: dict[Hashable, Claim] = {}
        self.kinds: dict[NodeKind, NodeSet] = {}
        # Nodes that have a CPU to spare, grouped by all that is free on them now.
        self.vacancies: dict[tuple[NodeKind, Stock], NodeSet] = {}
        # By node:
        self.kind: list[NodeKind] = []
        self.free: list[Stock] = []
        self.ends: list[list[tuple[float, Vector]]] = []

    def add_node(self) -> int:
        self.kind.append(NodeKind(0, 0, ()))
        self.free.append(GUARDS)
        self.ends.append([])
        return len(self.kind) - 1

    def resize(self, node: int, kind: NodeKind) -> None:
        old = self.kind[node]
        self.kinds[old] = self.kinds.get(old, 0) & ~(1 << node)
        self.kinds[kind] = self.kinds.get(kind, 0) | 1 << node
        self._set(node, kind, self.free[node] - old.stock + kind.stock)

    def withhold(self, node: int, resources: Vector) -> None:
        """Take resources out of use with no end in sight; a negative vector returns them."""
        self._set(node, self.kind[node], self.free[node] - resources)

    def claim(self, owner: Hashable, claim: Claim) -> None:
        assert owner not in self.claims
        self.claims[owner] = claim
        for node, resources in claim.amounts.items():
            insort(self.ends[node], (claim.end, resources))
            self.withhold(node, resources)

    def release(self, owner: Hashable) -> None:
        claim = self.claims.pop(owner)
        for node, resources in claim.amounts.items():
            ends = self.ends[node]
            del ends[bisect_left(ends, (claim.end, resources))]
            self.withhold(node, -resources)

    def _set(self, node: int, kind: NodeKind, free: Stock) -> None:
        group, vacancies = (self.kind[node], self.free[node]), self.vacancies
        if others := vacancies.pop(group, 0) & ~(1 << node):
            vacancies[group] = others
        self.kind[node], self.free[node] = kind, free
        if amount(free, CPU) > 0:
            vacancies[kind, free] = vacancies.get((kind, free), 0) | 1 << node
