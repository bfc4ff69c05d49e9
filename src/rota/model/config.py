"""The contents of `rota.toml`."""

import re
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from rota.model import hostlist
from rota.model.units import parse_duration, parse_memory, parse_time_limit

NAME = re.compile(r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z")

Count = Annotated[int, Meta(ge=0, le=2**31)]
Depth = Annotated[int, Meta(ge=1, le=1_000_000)]
_PATH, _WORD = r"^/[^\0]*\Z", r"^[^\0]*\Z"
NAME_RULE = "a name has up to 64 letters, digits and `_.-`, and begins with a letter or digit"
PATTERN_RULES = {
    NAME.pattern: NAME_RULE,
    _PATH: "a path must begin with /",
    _WORD: "a command cannot hold a NUL character",
}
Name = Annotated[str, Meta(pattern=NAME.pattern)]
AbsolutePath = Annotated[str, Meta(pattern=_PATH)]
Command = tuple[Annotated[str, Meta(pattern=_WORD)], ...]


class Policy(StrEnum):
    FCFS = "fcfs"
    EASY = "easy"
    HYBRID = "hybrid"
    CONSERVATIVE = "conservative"
    RESPONSIVE = "responsive"


class PreemptMode(StrEnum):
    REQUEUE = "requeue"
    CANCEL = "cancel"


class Seconds(int):
    """A length of time, written as on the command line."""


class TimeLimit(int):
    """The same, where 0 stands for no limit."""


class Megabytes(int):
    """An amount of memory, written as on the command line."""


class Hosts(frozenset[str]):
    """A host list."""


PARSERS: dict[type, Callable[[str], Any]] = {
    Seconds: parse_duration,
    TimeLimit: lambda text: parse_time_limit(text) or 0,
    Megabytes: parse_memory,
    Hosts: hostlist.expand,
}


class Section(Struct, frozen=True):
    pass


class ClusterConfig(Section, frozen=True):
    name: Name = "rota"
    store: str | None = None  # PostgreSQL's address, instead of SQLite
    kill_after: Seconds = Seconds(30)
    keep_finished: Seconds = Seconds(300)
    torpid_after: TimeLimit = TimeLimit(30)
    lost_after: TimeLimit = TimeLimit(300)
    client_grace: Seconds = Seconds(60)
    exclude: Hosts = Hosts()
    required_mounts: tuple[AbsolutePath, ...] = ()
    notify: Command = ()
    mail: Command = ()
    first_job_id: Annotated[int, Meta(ge=1, lt=2**31)] = 1
    administrators: tuple[str, ...] = ()
    open_queue: bool = False

    @property
    def heartbeat_s(self) -> float:
        return min(filter(None, (self.torpid_after, self.lost_after, 30))) / 3


class HookConfig(Section, frozen=True):
    command: Command = ()
    timeout: Seconds = Seconds(1800)


class HousekeepingConfig(HookConfig, frozen=True):
    release_after: Seconds | None = None


class HealthCheckConfig(HookConfig, frozen=True):
    timeout: Seconds = Seconds(60)
    interval: Seconds = Seconds(300)


class QueueConfig(Section, frozen=True):
    default: bool = False
    nodes: Hosts | None = None
    policy: Policy = Policy.HYBRID
    queue_depth: Depth = 1000
    reservation_depth: Depth = 64
    # Limits on one job.
    max_time: TimeLimit = TimeLimit(0)
    max_nodes: Count | None = None
    max_cpus: Count | None = None
    max_gpus: Count | None = None
    max_mem: Megabytes | None = None
    # For a job that does not say.
    default_time: TimeLimit = TimeLimit(0)
    default_mem_per_cpu: Megabytes | None = None
    default_mem_per_gpu: Megabytes | None = None
    default_cpus_per_gpu: Count | None = None
    qos: Name | None = None  # whose limits hold for all its jobs
    priority: Count = 0
    preempts: tuple[Name, ...] = ()
    # For its own jobs, when they are preempted.
    preempt_mode: PreemptMode = PreemptMode.REQUEUE
    grace_time: Seconds = Seconds(0)


class AccountingConfig(Section, frozen=True):
    default_account: Name = "root"
    require_association: bool = False


class PriorityConfig(Section, frozen=True):
    """The most points that each part can give. Age gives this many a day, without end."""

    age: Count = 100
    fair_share: Count = 1_000_000
    qos: Count = 1_000_000
    queue: Count = 1_000_000
    size: Count = 0
    half_life: TimeLimit = TimeLimit(7 * 86400)


class KubernetesConfig(Section, frozen=True):
    kubeconfig: AbsolutePath | None = None
    namespace: Name | None = None
    placeholder_image: str | None = None


class NodeConfig(Section, frozen=True):
    features: tuple[Name, ...] = ()
    gpu_type: Name | None = None


class Config(Section, frozen=True):
    cluster: ClusterConfig = ClusterConfig()
    accounting: AccountingConfig = AccountingConfig()
    priority: PriorityConfig = PriorityConfig()
    prolog: HookConfig = HookConfig()
    housekeeping: HousekeepingConfig = HousekeepingConfig()
    health_check: HealthCheckConfig = HealthCheckConfig()
    queues: dict[str, QueueConfig] = field(default_factory=lambda: {"main": QueueConfig(True)})
    nodes: dict[str, NodeConfig] = {}
    licenses: dict[str, int] = {}
    kubernetes: KubernetesConfig | None = None

    @property
    def default_queue(self) -> str:
        return next((name for name, queue in self.queues.items() if queue.default), "main")

    def queue(self, name: str) -> QueueConfig:
        """A job can outlast its queue, which then has no settings."""
        return self.queues.get(name) or QueueConfig()


def find_circle(links: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        TopologicalSorter(links).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
