"""What the controller and its agents say to each other. Any message may arrive twice."""

from msgspec import Struct

from rota.model.job import Exit, StepId
from rota.model.node import Health, Machine

VERSION = 1


class Message(Struct, tag=True, omit_defaults=True, gc=False):
    pass


class Task(Struct, gc=False):
    rank: int
    variables: dict[bytes, bytes]
    # Paths, or None for srun's own streams.
    stdin: bytes | None
    stdout: bytes | None
    stderr: bytes | None


class Timing(Message):
    """When the shepherd warns and ends a step. It does both even if every daemon is down."""

    step: StepId
    deadline: float | None = None
    warn_at: float | None = None
    warn_signal: int = 0


class Launch(Message, omit_defaults=False):
    step: StepId
    mark: str  # unique to this step, among all clusters
    node: str
    argv: tuple[bytes, ...]
    script: bytes | None
    directory: bytes
    environment: bytes
    search_path: bytes
    umask: int
    limits: bytes
    tasks: list[Task]
    append: bool
    label: bool
    unbuffered: bool
    terminal: tuple[int, int] | None
    kill_on_bad_exit: bool
    timing: Timing
    kill_after_s: int
    gpus: tuple[int, ...]
    gpu_locks: list[str]  # the leading step holds these against other clusters on the machine


class Signal(Message):
    step: StepId
    signal: int
    to_children: bool = False


class Stop(Message):
    """SIGTERM now, and SIGKILL after the grace time."""

    step: StepId
    grace_s: float
    notice: str | None = None  # the end of a line for the step's stderr
    unattended: bool = False  # srun is gone, so nobody will take the remaining output


class Forget(Message):
    """The exit is on the controller's disk, so the node need not keep it."""

    step: StepId


class Packet(Message):
    """A piece of srun's streams, which only srun and the shepherd read."""

    step: StepId
    data: bytes


class Welcome(Message):
    """Asks for the agent's inventory."""


class Exited(Message):
    step: StepId
    exit: Exit


class Condition(Message):
    health: Health


class Inventory(Message):
    machine: Machine
    health: Health
    running: list[StepId]
    exited: list[Exited]
    pid: int = 0


Order = Launch | Signal | Stop | Timing | Forget | Packet | Welcome
Report = Inventory | Exited | Condition | Packet


class Orders(Struct, array_like=True):
    version: int
    epoch: int
    messages: list[Order]


class Reports(Struct, array_like=True):
    version: int
    messages: list[Report]
