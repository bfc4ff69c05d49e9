"""Jobs, their runs and their steps. These records are stored: add fields, but never rename one.

A job is one submission or one task of an array. An array's tasks share one record, with
`indexes`, until they start. Each launch is a new `attempt`, so stale reports can be told apart.
"""

from collections.abc import Callable
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from rota.model.dependency import Dependency
from rota.model.indexes import Indexes
from rota.model.pods import Amounts, Port
from rota.model.spec import Program, Request, Spec, Work
from rota.model.value import Value

BATCH_STEP, EXTERN_STEP = -1, -2
STEP_NAMES = {BATCH_STEP: "batch", EXTERN_STEP: "extern"}
BASE_PRIORITY = 1_000_000
NO_SPEC, NO_WORK = Spec(), Work()

_TIME: Callable[["Exit"], float] = attrgetter("at")


class State(StrEnum):
    PENDING = "PENDING"
    RUNNING = "RUNNING"
    COMPLETING = "COMPLETING"  # the outcome is known, but processes remain
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    NODE_FAIL = "NODE_FAIL"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    PREEMPTED = "PREEMPTED"
    REQUEUED = "REQUEUED"  # the outcome of a run, never the state of a job


ACTIVE = frozenset({State.RUNNING, State.COMPLETING})
LIVE = ACTIVE | {State.PENDING}


class Cause(StrEnum):
    """Why a step's part on one node ended."""

    EXITED = "exited"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    LAUNCH_FAILED = "launch_failed"  # the job's own fault, such as a missing interpreter
    DECLINED = "declined"  # the node could not start it, and nothing ran
    INTERRUPTED = "interrupted"  # by a shutdown or reboot
    LOST = "lost"  # its shepherd died


class Exit(Value, frozen=True):
    at: float
    codes: tuple[int, ...] = ()  # one for each task; -N means killed by signal N
    cause: Cause = Cause.EXITED
    detail: str = ""
    user_s: float = 0.0
    system_s: float = 0.0
    max_rss_kb: int = 0
    aborts: bool = False  # An MPI task gave up, so the step's other nodes must stop too.


class Share(Value, frozen=True):
    """What a job or step holds on one node."""

    node: str
    tasks: int = 1
    cpus: int | float = 1  # Only a pod has a fraction, or extras and ports.
    memory_mb: int = 0
    gpus: tuple[int, ...] = ()
    extras: Amounts = ()
    ports: tuple[Port, ...] = ()


class Promise(Value, frozen=True):
    """Room that a waiting job already holds, while the jobs that it preempts leave."""

    queue: str
    shares: tuple[Share, ...]
    at: float


class Preemption(Value, frozen=True):
    at: float
    due_at: float  # when the grace time ends
    requeues: bool


class Record(Struct, omit_defaults=True, gc=False):
    """The base of records that the engine changes."""


class Run(Record):
    attempt: int
    queue: str
    shares: tuple[Share, ...]
    started_at: float
    ended_at: float | None = None
    outcome: State | None = None
    code: int = 0
    worst_step_code: int = 0
    steps_started: int = 0
    ran_out_of_memory: bool = False
    priority: int = 0
    preemption: Preemption | None = None

    @property
    def nodes(self) -> list[str]:
        return [share.node for share in self.shares]


class Job(Record):
    id: int
    spec: Spec = NO_SPEC
    work: Work = NO_WORK
    submitted_at: float = 0.0
    key: bytes = b""  # made by the client, so that a retry cannot make a second job
    state: State = State.PENDING
    priority: int = BASE_PRIORITY  # before age, fair share and the rest
    is_pinned: bool = False  # Then those do not count.
    place: tuple[float, int] | None = None  # in line, if not by its time of submission and id
    hold: str | None = None  # Slurm's word for who holds it
    dependency: Dependency | None = None
    leader: int | None = None  # of the jobs that it must start with, whose ids follow on from that
    has_yielded: bool = False  # It has made its gang give up a placeholder that it cannot use.
    array_id: int | None = None
    task: int | None = None
    indexes: Indexes | None = None
    eligible_at: float | None = None
    ended_at: float | None = None
    attempts: int = 0
    retry_at: float = 0.0  # after a node declined it
    promise: Promise | None = None
    run: Run | None = None
    earlier_runs: tuple[Run, ...] = ()
    reason: str | None = None  # Slurm's word for why it failed
    detail: str = ""  # the same in plain words
    cancelled_by: int | None = None

    @property
    def label(self) -> str:
        """The id as users write it: 7, 7+1, 7_3 or 7_[4-9%2]."""
        if self.leader and self.spec.parts:
            return f"{self.leader}+{self.id - self.leader}"
        if self.array_id is None:
            return str(self.id)
        return f"{self.array_id}_{self.task if self.indexes is None else f'[{self.task_text}]'}"

    @property
    def whole_id(self) -> int | None:
        """That of the array or heterogeneous job that it is part of."""
        return self.leader if self.spec.parts else self.array_id

    @property
    def task_text(self) -> str:
        if self.indexes is None or self.spec.array is None:
            return "" if self.task is None else str(self.task)
        throttle = self.spec.array.throttle
        return f"{self.indexes}%{throttle}" if throttle else str(self.indexes)

    @property
    def task_count(self) -> int:
        """Of an array, in this record."""
        return len(self.indexes) if self.indexes else 1

    @property
    def leading_step(self) -> int:
        """The step whose end is the job's end."""
        return BATCH_STEP if self.spec.is_batch else EXTERN_STEP if self.spec.is_allocation else 0

    @property
    def deadline(self) -> float | None:
        limit = self.spec.time_limit_s
        return None if self.run is None or limit is None else self.run.started_at + limit

    def elapsed_s(self, now: float) -> float:
        return max(0.0, (self.run.ended_at or now) - self.run.started_at) if self.run else 0.0


class StepId(NamedTuple):
    job: int
    attempt: int
    number: int


class StepSpec(Value, frozen=True):
    """What srun asks of a job that is already running."""

    work: Work
    program: Program
    key: bytes = b""
    request: Request = Request()
    time_limit_s: int | None = None
    overlap: bool = False


class Step(Record):
    id: StepId
    shares: tuple[Share, ...]
    started_at: float
    spec: StepSpec | None = None  # None for the leading step, which runs the job's own program
    stopping: bool = False
    exits: dict[str, Exit] = {}
    # If one srun spans several parts of a heterogeneous job: the tasks on each node of them all.
    world: tuple[int, ...] = ()
    first_rank: int = 0

    @property
    def ended_at(self) -> float | None:
        if len(self.exits) < len(self.shares):
            return None
        return max(map(_TIME, self.exits.values()))

    @property
    def code(self) -> int:
        return worst([code for exit in self.exits.values() for code in exit.codes])


class Event(NamedTuple):
    job: int
    time: float
    name: str
    detail: str = ""


def shell_status(code: int) -> int:
    return 128 - code if code < 0 else code


def worst(codes: list[int]) -> int:
    return max(codes, key=shell_status) if any(codes) else 0
