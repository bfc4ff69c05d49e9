"""Nodes: what their agents found, and what administrators have said of them."""

from rota.model.job import Record
from rota.model.spec import Value


class Gpu(Value, frozen=True):
    index: int  # in PCI order, as CUDA_VISIBLE_DEVICES counts them
    type: str = ""
    uuid: str = ""  # empty for the made-up devices of a test cluster


class Machine(Value, frozen=True):
    name: str
    cpus: int
    memory_mb: int
    gpus: tuple[Gpu, ...] = ()
    hostname: str = ""
    architecture: str = ""
    system: str = ""
    boot_id: str = ""
    booted_at: float = 0.0


class Drain(Value, frozen=True):
    reason: str
    user: str
    at: float


class Node(Record):
    machine: Machine
    drain: Drain | None = None


class Health(Value, frozen=True):
    """What an agent sees at present. It is never stored."""

    fault: str = ""
    foreign_gpus: tuple[tuple[int, str], ...] = ()  # index, and who outside the cluster has it
