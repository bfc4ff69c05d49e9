"""The contents of `rota.toml`."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from rota.model import hostlist, pods
from rota.model.errors import Refused
from rota.model.units import parse_duration, parse_memory, parse_time_limit

NAME = re.compile(r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z")
MAX_BYTES = 2**20

Count = Annotated[int, Meta(ge=0, le=2**31)]
Depth = Annotated[int, Meta(ge=1, le=1_000_000)]
_PATH, _WORD = r"^/[^\0]*\Z", r"^[^\0]*\Z"
NAME_RULE = "a name has up to 64 letters, digits and `_.-`, and begins with a letter or digit"
_RULES = {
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


_PARSERS: dict[type, Callable[[str], Any]] = {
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


class Misplaced(Exception):
    """A fault in the value at a path of keys."""

    def __init__(self, path: tuple[str, ...], problem: object) -> None:
        self.path, self.problem = path, problem


def parse_config(data: bytes) -> Config:
    if len(data) > MAX_BYTES:
        raise Refused(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        text = data.decode("utf-8-sig") + "\n"
        return _read(tomllib.loads(text))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refused(f"line {line} is not UTF-8", "save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:  # Bad TOML, or a number that is too long.
        raise Refused(str(error)) from None
    except Misplaced as error:
        where = f"line {_line_of(text, error.path)}: {'.'.join(error.path)}"
        raise Refused(f"{where}: {error.problem}") from None


def _read(document: dict[str, Any]) -> Config:
    _check_keys(document, Config, ())
    sections: dict[str, Any] = {
        field.name: _section(field.type, document.get(field.name, {}), (field.name,))
        for field in msgspec.structs.fields(Config)
        if isinstance(field.default, Section)
    }
    for name in (name for name, hook in sections.items() if getattr(hook, "timeout", 1) == 0):
        raise Misplaced((name, "timeout"), "it must be more than nothing")
    tables = {
        key: _convert(document.get(key, {}), dict, (key,))
        for key in ("queues", "nodes", "licenses")
    }
    for key in ("queues", "licenses"):
        for name in (name for name in tables[key] if not NAME.fullmatch(name)):
            raise Misplaced((key, name), NAME_RULE)
    licenses = {
        name.lower(): _convert(n, Count, ("licenses", name))
        for name, n in tables["licenses"].items()
    }

    queues = {
        name: _section(QueueConfig, table, ("queues", name))
        for name, table in tables["queues"].items()
    }
    if "kubernetes" in document:
        sections["kubernetes"] = _section(KubernetesConfig, document["kubernetes"], ("kubernetes",))
        queues.setdefault(pods.QUEUE, QueueConfig())
    defaults = [name for name, queue in queues.items() if queue.default]
    if len(defaults) > 1:
        raise Misplaced(
            ("queues", defaults[1], "default"), f"{defaults[0]!r} is the default already"
        )
    for name, queue in queues.items():
        if queue.default_time > (queue.max_time or queue.default_time):
            raise Misplaced(("queues", name, "default_time"), "it is longer than max_time")
        for other in queue.preempts:
            if other not in queues and (defaults or other != "main"):
                raise Misplaced(("queues", name, "preempts"), f"there is no queue {other!r}")
    if circle := find_circle({name: queue.preempts for name, queue in queues.items()}):
        problem = f"preemption would go in a circle: {', '.join(circle)}"
        raise Misplaced(("queues", circle[0], "preempts"), problem)

    nodes: dict[str, NodeConfig] = {}
    for hosts, table in tables["nodes"].items():
        new = _section(NodeConfig, table, ("nodes", hosts))
        for name in _convert(hosts, Hosts, ("nodes", hosts)):
            old = nodes.get(name, NodeConfig())
            features = tuple(dict.fromkeys(old.features + new.features))
            nodes[name] = NodeConfig(features, new.gpu_type or old.gpu_type)
    queues = queues if defaults else {"main": QueueConfig()} | queues
    return Config(queues=queues, nodes=nodes, licenses=licenses, **sections)


def find_circle(links: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        TopologicalSorter(links).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


S = TypeVar("S", bound=Section)


def _section(kind: type[S], table: object, path: tuple[str, ...]) -> S:
    values = _convert(table, dict, path)
    _check_keys(values, kind, path)
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    return kind(**{key: _convert(value, types[key], (*path, key)) for key, value in values.items()})


def _check_keys(table: dict[str, Any], kind: type[Section], path: tuple[str, ...]) -> None:
    for key in (key for key in table if key not in kind.__struct_fields__):
        raise Misplaced(
            (*path, key), f"there is no such key; there are {', '.join(kind.__struct_fields__)}"
        )


def _convert(value: object, kind: Any, path: tuple[str, ...]) -> Any:
    try:
        return msgspec.convert(value, kind, dec_hook=_decode)
    except (msgspec.ValidationError, Refused) as error:
        choices = f"; the policies are {', '.join(Policy)}" if kind is Policy else ""
        choices += f"; write {' or '.join(PreemptMode)}" * (kind is PreemptMode)
        problem = str(error)
        for pattern, rule in _RULES.items():
            problem = problem.replace(f"Expected `str` matching regex {pattern!r}", rule)
        raise Misplaced(path, f"{problem}{choices}") from None


def _decode(kind: type, value: object) -> Any:
    if not isinstance(value, str):
        raise Refused(f"{value!r} must be text in quotes", 'for example "30m", "4G" or "n[1-4]"')
    return kind(_PARSERS[kind](value))


def _line_of(text: str, path: tuple[str, ...]) -> int:
    """tomllib keeps no positions, so find the shortest start of the file that has this key."""
    lines = text.split("\n")

    def has_key(count: int) -> bool:
        # A value may go on for several lines.
        for end in range(count, len(lines) + 1):
            try:
                table = tomllib.loads("\n".join(lines[:end]) + "\n")
            except tomllib.TOMLDecodeError:
                continue
            for key in path:
                if key not in table:
                    return False
                table = table[key]
            break
        return True

    return bisect_left(range(len(lines)), True, key=has_key)
