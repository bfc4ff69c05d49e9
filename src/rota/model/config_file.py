"""Reading `rota.toml`, and finding the line of a fault in it."""

import tomllib
from bisect import bisect_left
from typing import Any, TypeVar

import msgspec

from rota.model import pods
from rota.model.config import (
    NAME,
    NAME_RULE,
    PARSERS,
    PATTERN_RULES,
    Config,
    Count,
    Hosts,
    KubernetesConfig,
    NodeConfig,
    Policy,
    PreemptMode,
    QueueConfig,
    Section,
    find_circle,
)
from rota.model.errors import Refused

MAX_BYTES = 2**20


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
        for pattern, rule in PATTERN_RULES.items():
            problem = problem.replace(f"Expected `str` matching regex {pattern!r}", rule)
        raise Misplaced(path, f"{problem}{choices}") from None


def _decode(kind: type, value: object) -> Any:
    if not isinstance(value, str):
        raise Refused(f"{value!r} must be text in quotes", 'for example "30m", "4G" or "n[1-4]"')
    return kind(PARSERS[kind](value))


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
