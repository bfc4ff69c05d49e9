"""A request, worked out against the nodes that it may use: the one definition of "fits"."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple, TypeVar

from rota.engine.vectors import NodeKind, NodeSet, Stock, Vector, fits, members, unit, vector
from rota.model.hostlist import MAX_HOSTS
from rota.model.spec import Request

Layout = dict[int, int]  # tasks on each node
Offer = tuple[int, NodeSet]  # each of these nodes has room for this many tasks

MAX_TASKS_PER_NODE = 4096

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """A cache whose hits cost one dictionary look-up."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> V:
        value = self[key] = self._compute(key)
        return value


class Demand(NamedTuple):
    cpus: int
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
    cpus = max(
        (1 if request.overcommit else tasks) * (request.cpus_per_task or 1),
        gpus * (request.cpus_per_gpu or 0),
        request.min_cpus or 0,
        kind.cpus if request.exclusive else 0,
    )
    memory_mb = (
        kind.memory_mb
        if 0 in (request.memory_mb, request.memory_per_cpu_mb)
        else request.memory_mb
        or cpus * (request.memory_per_cpu_mb or 0)
        or gpus * (request.memory_per_gpu_mb or 0)
    )
    if request.exclusive:
        gpus = max(gpus, sum(request.gpu_type in (None, t) for t in kind.gpu_types))
    return Demand(cpus, memory_mb, gpus)


class Shape:
    """`tasks` tasks on `min_nodes` to `max_nodes` of `nodes`, each taking `least` to `most`."""

    tasks: int
    min_nodes: int
    max_nodes: int
    least: int
    most: int

    def __init__(
        self,
        request: Request,
        kinds: Mapping[NodeKind, NodeSet],
        allowed: NodeSet,
        required: NodeSet,
    ) -> None:
        self.request, self.required = request, required
        self._needs = Memo(self._need)
        # For each kind of node and what is free on it: how many tasks fit, or 0 if too few.
        self.room: Memo[NodeKind, Memo[Stock, int]] = Memo(
            lambda kind: Memo(lambda free: self._room(kind, free))
        )
        kinds = {kind: nodes & allowed for kind, nodes in kinds.items() if nodes & allowed}
        self._count(max((len(kind.gpu_types) for kind in kinds), default=0), allowed.bit_count())
        self.most = max((self._room(kind, kind.stock) for kind in kinds), default=0) or self.most
        self.least = max(self.least, self.tasks - (self.max_nodes - 1) * self.most)
        self.nodes = sum(nodes for kind, nodes in kinds.items() if self._room(kind, kind.stock))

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
        count, any_node = self.fewest_nodes, NodeKind(0, 0, ())
        layout = _spread(self.tasks, dict.fromkeys(range(min(count, MAX_HOSTS)), self.tasks))
        cpus, memory_mb, gpus = map(
            sum, zip(*(self.demand(any_node, n) for n in layout.values()), strict=True)
        )
        return Demand(cpus, memory_mb, self.request.gpus or gpus)

    def demand(self, kind: NodeKind, tasks: int) -> Demand:
        return demand(self.request, kind, tasks, self.min_nodes)

    def need(self, kind: NodeKind, tasks: int) -> Vector | None:
        """None if no node of this kind could hold that many tasks."""
        return self._needs[kind, tasks]

    def _need(self, key: tuple[NodeKind, int]) -> Vector | None:
        kind, tasks = key
        cpus, memory_mb, gpus = self.demand(kind, tasks)
        gpu_type = self.request.gpu_type
        matching = sum(gpu_type in (None, t) for t in kind.gpu_types)
        if cpus > kind.cpus or memory_mb > kind.memory_mb or gpus > matching:
            return None
        typed = gpus * unit(kind.gpu_lane(gpu_type)) if gpus and gpu_type else 0
        return vector(cpus, memory_mb, gpus) + typed

    def _room(self, kind: NodeKind, free: Stock) -> int:
        def too_many(tasks: int) -> bool:
            need = self._needs[kind, tasks]
            return need is None or not fits(need, free)

        fitting = bisect_left(range(self.least, self.most + 1), True, key=too_many)
        return fitting and self.least + fitting - 1

    def lay_out(self, offers: list[Offer]) -> Layout | None:
        """Put the tasks on as few nodes as possible, taking earlier offers by preference."""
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
                for node in members(nodes):
                    if len(chosen) == count:
                        break
                    chosen[node] = room
        return _spread(self.tasks, chosen)


def _spread(tasks: int, rooms: Layout) -> Layout:
    """Share tasks as evenly as the rooms allow; earlier nodes get the odd ones."""
    if sum(rooms.values()) == tasks:
        return rooms
    layout = {}
    for done, node in enumerate(sorted(rooms, key=lambda node: (rooms[node], -node))):
        layout[node] = min(rooms[node], tasks // (len(rooms) - done))
        tasks -= layout[node]
    return layout
