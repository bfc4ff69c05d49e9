"""Resource vectors and node sets, each packed into one integer so that Python works on them fast.

A vector has a lane for each resource. A *stock* (what is free) also carries a guard bit above
each lane, which a subtraction borrows exactly when that resource runs out.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from rota.model.pods import Amounts

Vector = int
Stock = int
NodeSet = int

CPU, MEMORY, GPU, FIRST_GPU_TYPE = range(4)
ONE_CPU = 10**6
# A pod may ask for no CPU. It is given the least, of which a node for pods has some to spare.
LEAST_CPUS, _SPARE_FOR_PODS = 1 / ONE_CPU, 999
_LANES = 14
_LANE_BITS = 48
_GUARD_BIT = 1 << (_LANE_BITS - 1)
GUARDS = sum(_GUARD_BIT << lane * _LANE_BITS for lane in range(_LANES))


def unit(lane: int) -> Vector:
    return 1 << lane * _LANE_BITS


def vector(cpus: float, memory_mb: int = 0, gpus: int = 0) -> Vector:
    return round(cpus * ONE_CPU) + (memory_mb << _LANE_BITS) + (gpus << 2 * _LANE_BITS)


def amount(stock: Stock, lane: int) -> int:
    return (stock >> lane * _LANE_BITS) % (2 * _GUARD_BIT) - _GUARD_BIT


def fits(need: Vector, stock: Stock) -> bool:
    return (stock - need) & GUARDS == GUARDS


def copies(need: Vector, stock: Stock) -> int:
    """How many times the need fits."""
    amounts = ((amount(GUARDS + need, lane), amount(stock, lane)) for lane in range(_LANES))
    return min(free // wanted for wanted, free in amounts if wanted) if fits(need, stock) else 0


def least(one: Stock, other: Stock) -> Stock:
    """The smaller amount in each lane. Neither stock may have run out of anything."""
    not_less = (one - (other - GUARDS)) & GUARDS
    from_other = not_less - (not_less >> _LANE_BITS - 1)
    return one & ~from_other | other & from_other


def members(nodes: NodeSet) -> Iterator[int]:
    while nodes:
        first = nodes & -nodes
        yield first.bit_length() - 1
        nodes ^= first


def lowest(nodes: NodeSet, count: int) -> NodeSet:
    """The first `count` of these nodes, or all of them."""
    if nodes.bit_count() <= count:
        return nodes
    rest = nodes
    for _ in range(count):
        rest &= rest - 1
    return nodes ^ rest


class NodeKind:
    """What makes nodes interchangeable to a request. `node_kind` gives one object for each."""

    __slots__ = ("cpus", "extras", "gpu_types", "memory_mb", "stock")

    def __init__(
        self, cpus: float, memory_mb: int, gpu_types: tuple[str, ...], extras: Amounts
    ) -> None:
        self.cpus, self.memory_mb, self.gpu_types = cpus, memory_mb, gpu_types
        self.stock: Stock = GUARDS + vector(cpus, memory_mb) + self.gpu_vector(gpu_types)
        # Other resources get the lanes that are left, by name, with their amounts.
        lanes = range(FIRST_GPU_TYPE + len(set(gpu_types)), _LANES)
        self.extras = {name: (lane, has) for lane, (name, has) in zip(lanes, extras, strict=False)}
        self.stock += self.extra_vector(extras) + _SPARE_FOR_PODS * bool(extras)

    def has(self, extras: Amounts) -> bool:
        return all(
            name in self.extras and wanted <= self.extras[name][1] for name, wanted in extras
        )

    def extra_vector(self, extras: Amounts) -> Vector:
        return sum(unit(self.extras[name][0]) * n for name, n in extras if name in self.extras)

    def gpus_of(self, gpu_type: str | None) -> int:
        return self.gpu_types.count(gpu_type) if gpu_type else len(self.gpu_types)

    def gpu_lane(self, gpu_type: str) -> int:
        return FIRST_GPU_TYPE + sorted(set(self.gpu_types)).index(gpu_type)

    def gpu_vector(self, gpu_types: Sequence[str]) -> Vector:
        return sum(unit(GPU) + unit(self.gpu_lane(gpu_type)) for gpu_type in gpu_types)


@cache
def node_kind(
    cpus: float, memory_mb: int, gpu_types: tuple[str, ...], extras: Amounts = ()
) -> NodeKind:
    """`gpu_types` has an entry for each device, in sorted order."""
    return NodeKind(cpus, memory_mb, gpu_types, extras)


EMPTY_NODE = node_kind(0, 0, ())
