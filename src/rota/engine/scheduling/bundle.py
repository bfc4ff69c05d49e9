"""Several shapes that must all start at once. They may share nodes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from rota.engine.scheduling.shape import Demand, Layout, Shape
from rota.engine.scheduling.vectors import (
    CPU,
    GPU,
    NodeKind,
    NodeSet,
    Stock,
    amount,
    copies,
    vector,
)

Stocks = dict[tuple[NodeKind, Stock], NodeSet]  # nodes, by all that is free on them

# Packing is a hard problem, so the search takes only this many steps back.
_SECOND_THOUGHTS = 300


class Layouts(Layout):
    """The tasks on each node in all, and each part's own."""

    def __init__(self, parts: list[Layout]) -> None:
        self.parts = parts
        for layout in parts:
            self.update({node: self.get(node, 0) + tasks for node, tasks in layout.items()})


class Bundle(Shape):
    # Chooses among the packings that it is allowed, in place of `pack`.
    choose: "Callable[[Bundle, Stocks], Layouts | None] | None" = None

    def __init__(self, parts: Sequence[Shape]) -> None:
        self.parts, self.request, self.required = parts, parts[0].request, 0
        self._counts, self.kinds, self.nodes = Counter(parts), dict[NodeKind, NodeSet](), 0
        self.licences = Counter[int]()
        for shape, count in self._counts.items():
            self.nodes |= shape.nodes
            self.licences.update({node: count * need for node, need in shape.licences.items()})
            self.kinds |= {kind: self.kinds.get(kind, 0) | n for kind, n in shape.kinds.items()}
        self.least_cpus = max(shape.least_cpus for shape in self._counts)
        self._order = sorted(range(len(parts)), key=lambda n: _difficulty(parts[n]), reverse=True)

    @cached_property
    def total(self) -> Demand:
        return Demand(*map(sum, zip(*(shape.total for shape in self.parts), strict=True)))

    @cached_property
    def fewest_nodes(self) -> int:
        """As it would be packed onto the largest idle nodes that can hold it."""
        kinds = sorted(self.kinds, key=lambda kind: -kind.cpus)
        packings = (
            self.pack(self._idle(nodes)) for nodes in accumulate(map(self.kinds.__getitem__, kinds))
        )
        return len(next(filter(None, packings), ()))

    def fits_when_idle(self, nodes: NodeSet) -> bool:
        return self.pack(self._idle(nodes)) is not None

    def _idle(self, nodes: NodeSet) -> Stocks:
        return {(kind, kind.stock): alike & nodes for kind, alike in self.kinds.items()}

    def might_fit(self, stocks: Stocks) -> bool:
        """A quick test, which is exact for parts that are all alike and on one node each."""
        cpus = sum(
            amount(free, CPU) * (n & self.nodes).bit_count() for (_, free), n in stocks.items()
        )
        return cpus >= vector(self.total.cpus) and all(
            count * shape.min_nodes
            <= sum(
                copies(shape.need(kind, shape.least), free) * (nodes & shape.nodes).bit_count()
                for (kind, free), nodes in stocks.items()
                if kind in shape.kinds
            )
            for shape, count in self._counts.items()
        )

    def pack(self, stocks: Stocks) -> Layouts | None:
        """The hardest part first, on the fullest nodes; failing that, on the emptiest."""
        for is_loose in (False, True) if self.might_fit(stocks) else ():
            chosen: list[Layout] = []
            stack = [_choices(self.parts[self._order[0]], stocks, is_loose)]
            for _ in range(len(self.parts) + _SECOND_THOUGHTS):
                while stack and (choice := next(stack[-1], None)) is None:
                    stack.pop()
                if not stack or not choice:
                    break
                chosen[len(stack) - 1 :] = [choice[0]]
                if len(chosen) == len(self.parts):
                    placed = dict(zip(self._order, chosen, strict=True))
                    return Layouts([placed[number] for number in range(len(chosen))])
                stack.append(_choices(self.parts[self._order[len(chosen)]], choice[1], is_loose))
        return None


def _difficulty(shape: Shape) -> tuple[float, ...]:
    cpus, memory_mb, gpus = shape.total
    return -shape.nodes.bit_count(), bool(shape.request.gpu_type), gpus, cpus, memory_mb


def _choices(shape: Shape, stocks: Stocks, is_loose: bool) -> Iterator[tuple[Layout, Stocks]]:
    """Ways to place one part, each with what it leaves."""
    groups = [
        (kind, free, room, nodes & shape.nodes)
        for (kind, free), nodes in stocks.items()
        if nodes & shape.nodes and (room := shape.room(kind, free - shape.headroom))
    ]
    groups.sort(key=lambda g: (amount(g[1], GPU), amount(g[1], CPU)), reverse=is_loose)
    for skipped in range(len(groups)):
        if (layout := shape.lay_out([group[2:] for group in groups[skipped:]])) is None:
            return
        left = dict(stocks)
        for node, tasks in layout.items():
            kind, free = next(group[:2] for group in groups if group[3] >> node & 1)
            move(left, node, kind, free, free - shape.need(kind, tasks))
        yield layout, left


def move(stocks: Stocks, node: int, kind: NodeKind, old: Stock | None, new: Stock) -> None:
    if old is not None and (others := stocks.pop((kind, old)) & ~(1 << node)):
        stocks[kind, old] = others
    stocks[kind, new] = stocks.get((kind, new), 0) | 1 << node
