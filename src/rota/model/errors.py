"""Refusals: the user's mistakes, as distinct from Rota's own faults."""

from enum import Enum, auto


class Code(Enum):
    """What was wrong, for callers that must answer in fixed words."""

    OTHER = auto()
    UNKNOWN_JOB = auto()
    UNKNOWN_QUEUE = auto()
    UNKNOWN_NODE = auto()
    UNKNOWN_FEATURE = auto()
    UNKNOWN_LICENCE = auto()
    UNKNOWN_RESERVATION = auto()
    QUEUE_CLOSED = auto()
    DENIED = auto()
    ACCOUNT = auto()
    QOS = auto()
    LIMIT = auto()
    RESERVATION_DENIED = auto()
    RESERVATION_OVERLAP = auto()
    RESERVATION_IN_USE = auto()
    NODES_BUSY = auto()
    NEVER_FITS = auto()
    STEP_MEMORY = auto()
    TIME_LIMIT = auto()
    DEPENDENCY = auto()
    ARRAY = auto()
    FINISHED = auto()
    NOT_PENDING = auto()
    NOT_RUNNING = auto()
    NOT_BATCH = auto()
    NOT_SAVED = auto()


class Refused(Exception):
    """A request that cannot be met. It is raised before anything has changed."""

    def __init__(
        self, problem: str, hint: str = "", code: Code = Code.OTHER, reason: str = ""
    ) -> None:
        super().__init__(f"{problem}; {hint}" if hint else problem)
        self.code, self.reason = code, reason  # The reason is Slurm's word for a limit.
