"""The contents of `rota.toml`."""

import re
import tomllib
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct, field

from rota.model import hostlist
from rota.model.errors import Refused
from rota.model.units import parse_duration, parse_time_limit

NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)


class Seconds(int):
    """A length of time, written as on the command line."""


class TimeLimit(int):
    """The same, where 0 stands for no limit."""


class Hosts(frozenset[str]):
    """A host list."""


_PARSERS: dict[type, Callable[[str], Any]] = {
    Seconds: parse_duration,
    TimeLimit: lambda text: parse_time_limit(text) or 0,
    Hosts: hostlist.expand,
}


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ClusterConfig(Section, frozen=True):
    name: str = "rota"
    kill_after: Seconds = Seconds(30)
    keep_finished: Seconds = Seconds(300)


class QueueConfig(Section, frozen=True):
    default: bool = False
    nodes: Hosts | None = None
    max_time: TimeLimit = TimeLimit(0)
    queue_depth: int = 1000
    reservation_depth: int = 64


class Config(Section, frozen=True):
    cluster: ClusterConfig = ClusterConfig()
    queues: dict[str, QueueConfig] = field(default_factory=lambda: {"main": QueueConfig()})

    @property
    def default_queue(self) -> str:
        marked = (name for name, queue in self.queues.items() if queue.default)
        return next(marked, "main" if "main" in self.queues else next(iter(self.queues)))


def parse_config(data: bytes) -> Config:
    try:
        config = msgspec.convert(tomllib.loads(data.decode("utf-8-sig")), Config, dec_hook=_decode)
    except (ValueError, msgspec.ValidationError) as error:
        raise Refused(str(error)) from None
    if not config.queues:
        raise Refused("[queues] names no queue")
    for name in (config.cluster.name, *config.queues):
        if not NAME.fullmatch(name):
            raise Refused(f"{name!r} is not a usable name", "use letters, digits, '_', '.' and '-'")
    return config


def _decode(kind: type, value: object) -> Any:
    if not isinstance(value, str):
        raise TypeError(f"expected text in quotes, got {value!r}")
    try:
        return kind(_PARSERS[kind](value))
    except Refused as refusal:
        raise ValueError(str(refusal)) from None
