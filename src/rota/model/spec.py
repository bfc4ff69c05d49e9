"""What a submitter asks for. These values are stored: add fields, but never rename one."""

from typing import NamedTuple

from msgspec.structs import replace

from rota.model.pods import PodId, PodRequest
from rota.model.value import Value

Licences = tuple[tuple[str, int], ...]  # names and counts


class Request(Value, frozen=True, cache_hash=True):
    """Resources, as they were typed. None means that the submitter did not say."""

    nodes: int | None = None
    max_nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    tasks_per_gpu: int | None = None
    cpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    min_cpus: int | None = None
    memory_mb: int | None = None  # per node; 0 is all of it
    memory_per_cpu_mb: int | None = None
    memory_per_gpu_mb: int | None = None
    gpus: int | None = None
    gpus_per_node: int | None = None
    gpus_per_task: int | None = None
    gpu_type: str | None = None
    exclusive: bool = False
    overcommit: bool = False
    required_nodes: tuple[str, ...] = ()
    excluded_nodes: tuple[str, ...] = ()
    constraint: str | None = None
    licences: Licences = ()
    reservation: str | None = None
    pod: PodRequest | None = None  # if it runs on Kubernetes

    @property
    def has_gpus(self) -> bool:
        return bool(self.gpus or self.gpus_per_node or self.gpus_per_task)


class Context(Value, frozen=True):
    """What a process inherits from its submitter. Stored once, however many jobs share it."""

    environment: bytes = b""  # NAME=value entries, each ending in NUL
    search_path: bytes = b""
    umask: int = 0o022
    limits: bytes = b""  # the soft and hard value of each resource limit, in the kernel's order


class Work(Value, frozen=True):
    """What sets a job or step apart from its likes. Arguments and paths need not be UTF-8."""

    name: str = ""
    argv: tuple[bytes, ...] = ()
    script: bytes | None = None  # digest; only batch jobs have one
    # File name patterns. None is srun's own stream; for stderr it is "wherever stdout goes".
    stdin: bytes | None = None
    stdout: bytes | None = None
    stderr: bytes | None = None
    comment: str | None = None
    submit_line: str = ""


class Program(Value, frozen=True):
    """Where and how the work is run."""

    directory: bytes = b"/"
    submit_directory: bytes = b"/"
    context: bytes = b""  # digest
    stdin_rank: int | None = None  # the only task that gets the input
    append: bool | None = None
    label: bool = False
    unbuffered: bool = False
    terminal: tuple[int, int] | None = None  # rows and columns
    kill_on_bad_exit: bool = False
    serves_pmi: bool = False
    gpu_binding: str = ""
    keeps_job_counts: bool = False  # of tasks and nodes, in its variables


class Array(Value, frozen=True):
    count: int
    first: int
    last: int
    step: int = 1
    throttle: int | None = None


class EarlySignal(Value, frozen=True):
    """A signal sent ahead of the time limit, to the steps or else to the batch script."""

    signal: int
    lead_s: int
    to_script: bool = False


class Mail(Value, frozen=True):
    address: str
    occasions: tuple[str, ...]  # as --mail-type names them, in lower case


class Spec(Value, frozen=True, cache_hash=True):
    """All that jobs from one loop have in common."""

    user: str = ""
    uid: int = 0
    gid: int = 0
    request: Request = Request()
    program: Program = Program()
    queues: tuple[str, ...] = ()
    time_limit_s: int | None = None  # Until the start, None is the default and 0 the most allowed.
    begin_at: float | None = None
    nice: int = 0
    requeue: bool = True
    is_batch: bool = False  # Its work has a script.
    is_allocation: bool = False  # salloc's: it runs nothing of its own
    is_detached: bool = False  # and no command waits for it
    cancel_if_doomed: bool = False
    early_signal: EarlySignal | None = None
    array: Array | None = None
    account: str | None = None
    qos: str | None = None
    parts: int = 0  # of the heterogeneous job that this is one of
    gang: tuple[int, str] | None = None  # its id, and the group
    is_placeholder: bool = False
    pod: PodId | None = None  # that it is or, for a placeholder, that asked for it
    image: str | None = None  # in which its script runs
    wckey: str | None = None
    mail: Mail | None = None
    submit_host: str = ""

    @property
    def is_users_pod(self) -> bool:
        return self.pod is not None and not self.is_placeholder

    @property
    def can_rerun(self) -> bool:
        return self.requeue and (self.is_batch or (self.is_detached and self.parts > 0))


class Draft(NamedTuple):
    """A job that has yet to be accepted."""

    spec: Spec
    work: Work = Work()

    def changed(self, **of_spec: object) -> "Draft":
        return Draft(replace(self.spec, **of_spec), self.work)
