"""Resource vectors and node sets, each packed into one integer so that Python works on them fast.

A vector has a lane for each resource. A *stock* (what is free) also carries a guard bit above
each lane, which a subtraction borrows exactly when that resource runs out.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rota.model.node import Machine

Vector = int
Stock = int
NodeSet = int

CPU, MEMORY, GPU, FIRST_GPU_TYPE = range(4)
_LANES = 12
_LANE_BITS = 48
_GUARD_BIT = 1 << (_LANE_BITS - 1)
GUARDS = sum(_GUARD_BIT << lane * _LANE_BITS for lane in range(_LANES))


def unit(lane: int) -> Vector:
    return 1 << lane * _LANE_BITS


def vector(cpus: int, memory_mb: int = 0, gpus: int = 0) -> Vector:
    """CPUs are counted in thousandths."""
    return cpus * 1000 + (memory_mb << _LANE_BITS) + (gpus << 2 * _LANE_BITS)


def amount(stock: Stock, lane: int) -> int:
    return (stock >> lane * _LANE_BITS) % (2 * _GUARD_BIT) - _GUARD_BIT


def fits(need: Vector, stock: Stock) -> bool:
    return (stock - need) & GUARDS == GUARDS


def members(nodes: NodeSet) -> Iterator[int]:
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


class NodeKind(NamedTuple):
    """What makes nodes interchangeable to a request."""

    cpus: int
    memory_mb: int
    gpu_types: tuple[str, ...]  # one for each device

    @classmethod
    def of(cls, machine: Machine) -> "NodeKind":
        return cls(machine.cpus, machine.memory_mb, tuple(sorted(g.type for g in machine.gpus)))

    def gpu_lane(self, gpu_type: str) -> int:
        return FIRST_GPU_TYPE + sorted(set(self.gpu_types)).index(gpu_type)

    def gpu_vector(self, gpu_types: Sequence[str]) -> Vector:
        return sum(unit(GPU) + unit(self.gpu_lane(gpu_type)) for gpu_type in gpu_types)

    @property
    def stock(self) -> Stock:
        return GUARDS + vector(self.cpus, self.memory_mb) + self.gpu_vector(self.gpu_types)
