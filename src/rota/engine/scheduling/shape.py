"""A request, worked out against the nodes that it may use: the one definition of "fits"."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from rota.engine.memo import Memo
from rota.engine.scheduling.vectors import (
    EMPTY_NODE,
    LEAST_CPUS,
    NodeKind,
    NodeSet,
    Stock,
    Vector,
    fits,
    lowest,
    members,
    unit,
    vector,
)
from rota.model.hostlist import MAX_HOSTS
from rota.model.pods import Amounts
from rota.model.spec import Request

Layout = dict[int, int]  # tasks on each node
Offer = tuple[int, NodeSet]  # each of these nodes has room for this many tasks

MAX_TASKS_PER_NODE = 4096


class Demand(NamedTuple):
    cpus: float
    memory_mb: int
    gpus: int


def ceil_divide(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def demand(request: Request, kind: NodeKind, tasks: int, node_count: int = 1) -> Demand:
    """What `tasks` of a request's tasks book on one node."""
    gpus = max(
        request.gpus_per_node or 0,
        (request.gpus_per_task or 0) * tasks,
        ceil_divide(request.gpus or 0, node_count),
        ceil_divide(tasks, request.tasks_per_gpu) if request.tasks_per_gpu else 0,
    )
    cpus: float = max(
        (1 if request.overcommit else tasks) * (request.cpus_per_task or 1),
        gpus * (request.cpus_per_gpu or 0),
        request.min_cpus or 0,
        kind.cpus if request.exclusive else 0,
    )
    if request.pod and request.pod.millicpus is not None:
        whole, part = divmod(request.pod.millicpus, 1000)
        cpus = request.pod.millicpus / 1000 if part else whole or LEAST_CPUS
    memory_mb = (
        kind.memory_mb
        if 0 in (request.memory_mb, request.memory_per_cpu_mb)
        else request.memory_mb
        or int(cpus) * (request.memory_per_cpu_mb or 0)
        or gpus * (request.memory_per_gpu_mb or 0)
    )
    if request.exclusive:
        gpus = max(gpus, kind.gpus_of(request.gpu_type))
    return Demand(cpus, memory_mb, gpus)


def extras_of(request: Request, memory_mb: int) -> Amounts:
    """What else it books on a node of Kubernetes, where memory is counted to the byte."""
    if request.pod is None:
        return ()
    return tuple(({"pods": 1, "memory": memory_mb << 20} | dict(request.pod.extras)).items())


class Compact(NamedTuple):
    """A request packed onto the fewest nodes, each taking the same."""

    node_count: int
    tasks_each: int
    nodes: NodeSet  # those that could be among them
    needs: tuple[tuple[NodeKind, Vector], ...]
    takes_all_cpus: bool


class Shape:
    """`tasks` tasks on `min_nodes` to `max_nodes` of `nodes`, each taking `least` to `most`."""

    tasks: int
    min_nodes: int
    max_nodes: int
    least: int
    most: int
    headroom: Vector = 0  # What must be free beyond its needs when it starts.
    confine: "Callable[[Shape, list[Offer]], Layout | None] | None" = None  # replaces `take`
    barred: Callable[[], NodeSet] | None = None  # nodes that it cannot have at present
    preempts: bool = False
    parts: "Sequence[Shape]" = ()  # of a bundle

    def __init__(
        self,
        request: Request,
        kinds: Mapping[NodeKind, NodeSet],
        allowed: NodeSet,
        required: NodeSet = 0,
        licences: Mapping[int, Vector] = {},
        widest: int = MAX_HOSTS,
    ) -> None:
        self.request, self.required, self.licences = request, required, licences
        # A range of nodes with no count of tasks takes as many as it can get.
        self.grows_to = 0 if request.tasks or request.gpus else min(request.max_nodes or 0, widest)
        self._needs = Memo(self._need)
        kinds = {kind: nodes & allowed for kind, nodes in kinds.items() if nodes & allowed}
        most_gpus = max((kind.gpus_of(request.gpu_type) for kind in kinds), default=0)
        self._count(most_gpus, min(allowed.bit_count(), widest))
        self.most = max((self.room(kind, kind.stock) for kind in kinds), default=0) or self.most
        self.least = max(self.least, self.tasks - (self.max_nodes - 1) * self.most)
        self.kinds = {kind: nodes for kind, nodes in kinds.items() if self.room(kind, kind.stock)}
        self.nodes: NodeSet = sum(self.kinds.values())
        # No node with fewer CPUs than this to spare is of any use.
        self.least_cpus = min(
            (self.demand(kind, self.least).cpus for kind in self.kinds), default=0
        )

    def among(self, usable: NodeSet) -> NodeSet:
        return self.nodes & usable & ~self.barred() if self.barred else self.nodes & usable

    def __lt__(self, other: "Shape") -> bool:
        return False  # A ticket may meet an outdated copy of itself.

    def _count(self, most_gpus: int, available_nodes: int) -> None:
        request = self.request
        nodes = max(request.nodes or 1, self.required.bit_count())
        if request.gpus and not request.nodes:
            per_node = request.gpus_per_node or most_gpus or request.gpus
            nodes = max(nodes, ceil_divide(request.gpus, per_node))
        gpus = request.gpus or nodes * (request.gpus_per_node or 0)
        self.tasks = tasks = (
            request.tasks
            or nodes * (request.tasks_per_node or 0)
            or gpus * (request.tasks_per_gpu or 0)
            or (request.gpus_per_task and gpus // request.gpus_per_task)
            or nodes
        )
        self.min_nodes = nodes = min(nodes, tasks)
        free_to_spread = not (request.nodes or request.gpus or request.overcommit)
        widest = request.max_nodes or (tasks if free_to_spread else nodes)
        self.max_nodes = max(nodes, min(widest, tasks, available_nodes))
        self.most = min(request.tasks_per_node or tasks, tasks - nodes + 1, MAX_TASKS_PER_NODE)
        self.least = 1

    @cached_property
    def fewest_nodes(self) -> int:
        return max(self.min_nodes, ceil_divide(self.tasks, self.most))

    @cached_property
    def total(self) -> Demand:
        """The least that the whole job books, whichever nodes it gets."""
        return self._total_on(EMPTY_NODE, self.fewest_nodes)

    @cached_property
    def smallest_total(self) -> Demand:
        """The same, with whole nodes counted as the smallest that could hold it."""
        totals = (self._total_on(kind, self.fewest_nodes) for kind in self.kinds or [EMPTY_NODE])
        return Demand(*map(min, zip(*totals, strict=True)))

    @cached_property
    def is_fixed(self) -> bool:
        """Whether it books the same wherever it runs."""
        widest = max(self.max_nodes, self.grows_to)
        return not self.kinds or (
            widest == self.fewest_nodes
            and not self.is_flexible
            and self.smallest_total == self.largest_total(widest)
        )

    def largest_total(self, count: int) -> Demand:
        """What it books on `count` nodes. If it takes whole ones, they are the largest."""
        return Demand(*map(max, zip(*(self._total_on(k, count) for k in self.kinds), strict=True)))

    def _total_on(self, kind: NodeKind, count: int) -> Demand:
        tasks = self.tasks * count // self.min_nodes if self.grows_to else self.tasks
        layout = spread(tasks, dict.fromkeys(range(min(count, MAX_HOSTS)), tasks))
        cpus, memory_mb, gpus = map(
            sum, zip(*(self.demand(kind, n) for n in layout.values()), strict=True)
        )
        return Demand(
            cpus, memory_mb, gpus if self.request.exclusive else self.request.gpus or gpus
        )

    def demand(self, kind: NodeKind, tasks: int) -> Demand:
        return demand(self.request, kind, tasks, self.min_nodes)

    @cached_property
    def compact(self) -> Compact | None:
        """None if only an uneven layout fits, or if just some of its nodes are named."""
        count = self.fewest_nodes
        each = ceil_divide(self.tasks, count)
        needs = tuple((kind, need) for kind in self.kinds if (need := self._needs[kind, each]))
        nodes = sum(self.kinds[kind] for kind, _ in needs) & (self.required or -1)
        if nodes.bit_count() < count or self.required.bit_count() not in (0, count):
            return None
        takes_all_cpus = all(self.demand(kind, each).cpus == kind.cpus for kind, _ in needs)
        return Compact(count, each, nodes, needs, takes_all_cpus)

    @property
    def is_flexible(self) -> bool:
        return self.least < self.most

    def need(self, kind: NodeKind, tasks: int) -> Vector:
        need = self._needs[kind, tasks]
        assert need
        return need

    def _need(self, key: tuple[NodeKind, int]) -> Vector | None:
        """None if no node of this kind could hold that many tasks."""
        kind, tasks = key
        cpus, memory_mb, gpus = self.demand(kind, tasks)
        gpu_type = self.request.gpu_type
        if cpus > kind.cpus or memory_mb > kind.memory_mb or gpus > kind.gpus_of(gpu_type):
            return None
        if not kind.has(extras := extras_of(self.request, memory_mb)):
            return None
        typed = gpus * unit(kind.gpu_lane(gpu_type)) if gpus and gpu_type else 0
        return vector(cpus, memory_mb, gpus) + typed + kind.extra_vector(extras)

    def room(self, kind: NodeKind, *stocks: Stock) -> int:
        """How many tasks fit in every one of these stocks, or 0 if too few do."""
        needs, most = self._needs, self.most
        for stock in stocks:
            need = needs[kind, most]
            if need and fits(need, stock):
                continue
            fewer = range(self.least, most)
            count = fewer and bisect_left(
                fewer, True, key=lambda tasks: not ((n := needs[kind, tasks]) and fits(n, stock))
            )
            if not count:
                return 0
            most = fewer[count - 1]
        return most

    @cached_property
    def could_run(self) -> bool:
        return self.fits_when_idle(self.nodes)

    def fits_when_idle(self, nodes: NodeSet) -> bool:
        offers = [
            (self.room(kind, kind.stock), alike & nodes) for kind, alike in self.kinds.items()
        ]
        return self.lay_out([offer for offer in offers if offer[1]]) is not None

    def lay_out(self, offers: list[Offer]) -> Layout | None:
        """Put the tasks on as few nodes as possible, taking earlier offers by preference."""
        if self.min_nodes == 1 and not self.required:
            for room, nodes in offers:
                if room == self.tasks:
                    return {(nodes & -nodes).bit_length() - 1: room}
            if self.max_nodes == 1:
                return None
        chosen = {n: room for room, nodes in offers for n in members(nodes & self.required)}
        if len(chosen) < self.required.bit_count():
            return None
        offers = [(room, nodes & ~self.required) for room, nodes in offers]
        roomiest = sorted(offers, key=lambda offer: -offer[0])
        unplaced = self.tasks - sum(chosen.values())
        count, short = len(chosen), unplaced
        for room, nodes in roomiest:
            wanted = max(ceil_divide(short, room), self.min_nodes - count, 0)
            taken = min(wanted, nodes.bit_count())
            count, short = count + taken, short - taken * room
        if short > 0 or not self.min_nodes <= count <= self.max_nodes:
            return None

        if extra := count - len(chosen):
            even = [offer for offer in offers if offer[0] * extra >= unplaced]
            enough = sum(nodes.bit_count() for _, nodes in even) >= extra
            for room, nodes in even if enough else roomiest:
                chosen |= dict.fromkeys(members(lowest(nodes, count - len(chosen))), room)
        return spread(self.tasks, chosen)

    def take(self, offers: list[Offer]) -> Layout | None:
        """The layout with which the job would start."""
        if self.confine:
            return self.confine(self, offers)
        layout = self.lay_out(offers)
        return layout and self.grow(layout, offers)

    def grow(self, layout: Layout, offers: list[Offer]) -> Layout:
        if self.grows_to > len(layout):
            each, taken = max(layout.values()), sum(1 << node for node in layout)
            for room, nodes in offers:
                more = lowest(nodes & ~taken, self.grows_to - len(layout)) if room >= each else 0
                layout |= dict.fromkeys(members(more), each)
        return layout


def spread(tasks: int, rooms: Layout) -> Layout:
    """Share tasks as evenly as the rooms allow; earlier nodes get the odd ones."""
    if sum(rooms.values()) == tasks:
        return rooms
    layout = {}
    for done, node in enumerate(sorted(rooms, key=lambda node: (rooms[node], -node))):
        layout[node] = min(rooms[node], tasks // (len(rooms) - done))
        tasks -= layout[node]
    return layout
