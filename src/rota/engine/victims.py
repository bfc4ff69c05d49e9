"""The fewest claims to take away so that a job fits."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from math import comb

from rota.engine.scheduling.shape import Layout, Offer, Shape, ceil_divide
from rota.engine.scheduling.timeline import Timeline
from rota.engine.scheduling.vectors import CPU, GPU, GUARDS, MEMORY, NodeSet, Stock, amount, fits

# Every smaller set is tried as long as there are no more than this many.
_SETS_TRIED = 2000


class Search:
    def __init__(
        self, timeline: Timeline, shape: Shape, nodes: NodeSet, leaving: Iterable[Hashable]
    ) -> None:
        """The job may use `nodes`. The claims that are `leaving` count as gone."""
        self._timeline, self._shape, self._nodes = timeline, shape, nodes
        self._freed: dict[int, Stock] = {}
        self._freed = self._stocks_without(leaving)
        self._offers = [
            (room, alike & nodes)
            for (kind, free), alike in timeline.vacancies.items()
            if alike & nodes and (room := shape.room(kind, free - shape.headroom))
        ]

    def layout(self, victims: Iterable[Hashable]) -> Layout | None:
        shape, stocks = self._shape, self._freed | self._stocks_without(victims)
        for node, need in shape.licences.items():
            if not fits(need, stocks.get(node, self._timeline.free[node])):
                return None
        by_room: defaultdict[int, NodeSet] = defaultdict(int)
        for node, stock in stocks.items():
            if self._nodes >> node & 1:
                by_room[shape.room(self._timeline.kind[node], stock - shape.headroom)] |= 1 << node
        changed = sum(by_room.values())
        offers: list[Offer] = [(room, nodes & ~changed) for room, nodes in self._offers]
        return shape.take([offer for offer in (*offers, *by_room.items()) if all(offer)])

    def fewest(self, candidates: Sequence[int]) -> list[int] | None:
        """Earlier candidates are taken by preference."""
        claims, useful = (
            self._timeline.claims,
            self._nodes | sum(1 << n for n in self._shape.licences),
        )
        candidates = [c for c in candidates if any(useful >> n & 1 for n in claims[c].amounts)]
        if not self.layout(candidates):
            return None
        order = self._most_promising_first(candidates)
        count = bisect_left(range(len(order)), True, key=lambda n: bool(self.layout(order[:n])))
        chosen = order[:count]
        for victim in reversed(chosen[-_SETS_TRIED // 10 :]):
            if self.layout(others := [each for each in chosen if each != victim]):
                chosen = others
        budget = _SETS_TRIED
        for size in range(1, len(chosen)):
            if (budget := budget - comb(len(candidates), size)) < 0:
                break
            if found := next(filter(self.layout, combinations(candidates, size)), None):
                return list(found)
        return chosen

    def _stock(self, node: int) -> Stock:
        return self._freed.get(node, self._timeline.free[node])

    def _stocks_without(self, owners: Iterable[Hashable]) -> dict[int, Stock]:
        stocks: dict[int, Stock] = {}
        for owner in owners:
            for node, held in self._timeline.claims[owner].amounts.items():
                stocks[node] = (stocks.get(node) or self._stock(node)) + held
        return stocks

    def _most_promising_first(self, candidates: Sequence[int]) -> list[int]:
        """By node, beginning with those that cost the fewest. A wide victim serves several."""
        shape, claims = self._shape, self._timeline.claims
        on_node = defaultdict(list)
        for candidate in candidates:
            for node in claims[candidate].amounts:
                if self._nodes >> node & 1 or node in shape.licences:
                    on_node[node].append(candidate)

        def cost(node: int) -> tuple[bool, float]:
            widths = (
                min(len(claims[victim].amounts), shape.fewest_nodes) for victim in needed[node]
            )
            is_optional = not (shape.required >> node & 1 or node in shape.licences)
            return is_optional, sum(1 / width for width in widths)

        needed = {node: self._needed_on(node, victims) for node, victims in on_node.items()}
        best_first = (victim for node in sorted(needed, key=cost) for victim in needed[node])
        return list(dict.fromkeys([*best_first, *candidates]))

    def _needed_on(self, node: int, victims: list[int]) -> list[int]:
        """To take an even part of the job, or as much as the node could."""
        shape, claims, kind = self._shape, self._timeline.claims, self._timeline.kind[node]
        need = shape.licences.get(node) or shape.need(
            kind,
            min(
                shape.room(kind, kind.stock),
                max(shape.least, ceil_divide(shape.tasks, shape.fewest_nodes)),
            ),
        )
        slack, chosen = self._stock(node) - need, []
        lacks = {lane: -left for lane in (CPU, MEMORY, GPU) if (left := amount(slack, lane)) < 0}

        def worth(victim: int) -> float:
            held = GUARDS + claims[victim].amounts[node]
            return sum(min(1, amount(held, lane) / lack) for lane, lack in lacks.items())

        for victim in sorted(victims, key=worth, reverse=True):
            if fits(0, slack):
                break
            slack += claims[victim].amounts[node]
            chosen.append(victim)
        return chosen if fits(0, slack) else []
