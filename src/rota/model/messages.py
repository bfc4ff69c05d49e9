"""What the controller and its agents say to each other. Any message may arrive twice."""

from msgspec import Raw, Struct

from rota.model.job import Exit, StepId
from rota.model.membership import Role
from rota.model.node import Health, Machine

VERSION = 1


class Message(Struct, tag=True, omit_defaults=True, gc=False):
    pass


# Steps.


class Task(Struct, gc=False):
    rank: int
    variables: dict[bytes, bytes]
    # Paths, or None for srun's own streams.
    stdin: bytes | None
    stdout: bytes | None
    stderr: bytes | None


class Tenant(Struct, gc=False):
    """Who a step runs as in a multi-user cluster, and what its job may use on the node."""

    uid: int
    gid: int
    cpus: int
    memory_mb: int
    wants_tmp: bool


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
    environment: bytes
    search_path: bytes
    tasks: list[Task]
    timing: Timing
    kill_after_s: int
    script: bytes | None = None
    directory: bytes = b"/"
    umask: int = 0o022
    limits: bytes = b""
    append: bool = True
    label: bool = False
    unbuffered: bool = False
    terminal: tuple[int, int] | None = None
    kill_on_bad_exit: bool = False
    gpus: tuple[int, ...] = ()
    gpu_locks: tuple[str, ...] = ()  # The leading step holds these against other clusters.
    tenant: Tenant | None = None  # Without one, it runs as the agent does.
    world: tuple[int, ...] = ()  # the tasks on each of the step's nodes, if it serves PMI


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


class Exited(Message):
    step: StepId
    exit: Exit


class Forget(Message):
    """The exit is on the controller's disk, so the node need not keep it."""

    step: StepId


class Vacate(Message):
    """A run is over, so its control groups and temporary folder can go."""

    job: int
    attempt: int


class Packet(Message):
    """A piece of srun's streams, which only srun and the shepherd read."""

    step: StepId
    data: bytes


# The node itself. An empty batch of reports is its heartbeat.


class Join(Message):
    """Sent with a token's key, to enrol the node's own."""

    name: str
    key: str


class Joined(Message):
    problem: str = ""
    role: Role = Role.COMPUTE
    multi_user: bool = False


class Configure(Message):
    heartbeat_s: float
    required_mounts: tuple[str, ...] = ()
    controllers: tuple[str, ...] = ()  # the addresses of all that may come to lead
    place: str = ""  # the leader's host and home


class Welcome(Message):
    """Asks for the agent's inventory."""


class Inventory(Message):
    machine: Machine
    health: Health
    running: list[StepId]
    exited: list[Exited]
    pid: int = 0
    tenants: list[tuple[int, int]] = []


class Admitted(Message):
    """The inventory is on the controller's disk, and the node can take work."""


class Revoked(Message):
    """The node has been removed from the cluster."""


class Condition(Message):
    health: Health


class StepSample(Struct, array_like=True, gc=False):
    step: StepId
    cpu_s: float  # since its start, with the processes that have ended
    memory_bytes: int
    task_bytes: int  # of its largest task


class GpuSample(Struct, array_like=True, gc=False):
    percent: int | None = None
    memory_bytes: int | None = None


class Sample(Message):
    load: float
    free_bytes: int
    steps: list[StepSample] = []
    gpus: dict[int, GpuSample] = {}


class Examine(Message):
    uids: list[int]


class Examined(Message):
    time: float
    names: dict[int, str]  # of those users that the node knows


# Commands that an agent forwards from its own host.


class Open(Message):
    tunnel: int
    uid: int
    gid: int
    is_guest: bool = False  # not the agent's own user


class Data(Message):
    tunnel: int
    data: bytes  # Empty closes it.


class Credit(Message):
    """So many bytes have been passed on, and as many more may be sent."""

    tunnel: int
    size: int


TUNNEL_WINDOW_BYTES = 2**21

StepOrder = Launch | Signal | Stop | Timing | Forget | Packet
Order = (
    StepOrder | Vacate | Joined | Configure | Welcome | Admitted | Revoked | Examine | Data | Credit
)
Report = Inventory | Exited | Condition | Sample | Packet | Join | Examined | Open | Data | Credit


class Orders(Struct, array_like=True):
    version: int
    epoch: int
    messages: list[Order]


class Reports(Struct, array_like=True):
    version: int
    messages: list[Report]


class Envelope(Struct, array_like=True):
    """What any version of either can be read as."""

    version: int
    rest: Raw
