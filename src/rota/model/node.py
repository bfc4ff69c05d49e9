"""Nodes: what their agents found, and what administrators have said of them."""

from rota.model.job import Record, Share
from rota.model.pods import Amounts, Taint
from rota.model.value import Value

PRIVATE_TMP_PREFIX = "/tmp/rota-job-"


class Gpu(Value, frozen=True):
    index: int  # in PCI order, as CUDA_VISIBLE_DEVICES counts them
    type: str = ""
    uuid: str = ""  # empty for the made-up devices of a test cluster
    minor: int | None = None  # of its device file
    bus: tuple[int, ...] = ()


class Machine(Value, frozen=True):
    name: str
    cpus: int | float
    memory_mb: int
    gpus: tuple[Gpu, ...] = ()
    hostname: str = ""
    architecture: str = ""
    system: str = ""
    boot_id: str = ""
    booted_at: float = 0.0
    version: str = ""
    home: bytes = b""  # its ROTA_HOME
    # In a multi-user cluster:
    has_tenants: bool = False
    enforces: tuple[str, ...] = ()  # the cgroup controllers that it can use
    only_uid: int | None = None  # if its agent is not root
    refuses_root: bool = False
    # Of a node of Kubernetes:
    runs_pods: bool = False
    labels: dict[str, str] = {}  # noqa: RUF012
    taints: tuple[Taint, ...] = ()
    extras: Amounts = ()


class Drain(Value, frozen=True):
    reason: str
    user: str
    at: float


class Node(Record):
    machine: Machine
    drain: Drain | None = None
    is_removed: bool = False  # It goes once its last job has let go of it.


class Health(Value, frozen=True):
    """What an agent sees at present. It is never stored."""

    fault: str = ""
    foreign_gpus: tuple[tuple[int, str], ...] = ()  # index, and who outside the cluster has it
    taken: Share | None = None  # by the pods of other schedulers
