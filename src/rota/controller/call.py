"""One run of a command, as the command sees it: who called, with what, and how to answer."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from rota.controller.users import nameless_account
from rota.model.errors import Code, Refused
from rota.model.job import Job
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.relay import Field

if TYPE_CHECKING:
    from rota.controller.service import Service
    from rota.engine.cluster import Cluster

T = TypeVar("T")

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes) -> str:
    """Text that `encode` turns back into the same bytes, UTF-8 or not."""
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def printable(text: str) -> str:
    """Users' text, made unable to steer a terminal or forge a row."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]


class Caller(NamedTuple):
    uid: int
    gid: int
    host: str
    may_be_admin: bool = True  # Only some hosts may speak for administrators.
    refusal: str = ""


class Unreachable(Exception):
    """The command needs a controller, and is running without one."""


class Call(ABC):
    def __init__(self, fields: dict[bytes, bytes], caller: Caller) -> None:
        self.fields, self.caller, self.uid, self.gid = fields, caller, caller.uid, caller.gid
        self.account = nameless_account(self.uid, self.gid)
        self.is_cut_off = False  # The link broke, but the caller has not gone.
        self.argv = decode(fields[Field.ARGV]).split("\0")
        self.raw_environment = fields.get(Field.ENVIRONMENT, b"")
        self.key = fields.get(Field.KEY, b"")
        self.token = fields.get(Field.TOKEN, b"").decode()
        self.is_retry = Field.RETRY in fields
        self.unsent: list[tuple[bytes, bytes]] = []
        self.on_frame: Callable[[bytes, bytes], object] = lambda kind, body: None

    @property
    @abstractmethod
    def service(self) -> "Service": ...

    @property
    def is_admin(self) -> bool:
        named = self.account.pw_name in self.service.config.cluster.administrators
        return self.caller.may_be_admin and (named or self.uid in (0, os.geteuid()))

    @cached_property
    def reader(self) -> int | None:
        """The uid whose jobs and usage alone this caller sees, or None if it sees everyone's."""
        return None if self.is_admin or self.service.config.cluster.open_queue else self.uid

    def visible(self, jobs: Iterable[Job]) -> Iterable[Job]:
        reader = self.reader
        return jobs if reader is None else (job for job in jobs if job.spec.uid == reader)

    async def stored_jobs(self, ids: Iterable[int]) -> list[Job]:
        return list(self.visible(await self.service.stored_jobs(ids)))

    async def jobs_since(self, time: float) -> list[Job]:
        """Those that had not finished by then."""
        return await self.service.jobs_since(time, self.reader)

    @property
    def has_command_running(self) -> bool:
        return Field.SPAWNED in self.fields

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Refused(f"only an administrator can {action}", code=Code.DENIED)

    async def change(self, apply: "Callable[[Cluster], T]", blobs: Mapping[bytes, bytes] = {}) -> T:
        """Change the cluster, with this caller's rights."""
        return await self.service.change(apply, blobs, None if self.is_admin else self.uid)

    @property
    def home(self) -> Path:
        return self.service.home

    @abstractmethod
    async def ask(self, kind: bytes, body: bytes) -> tuple[bytes, bytes]:
        """Send a frame and wait for the answer."""

    @abstractmethod
    def send_now(self) -> None:
        """Send what has been written."""

    async def flush(self) -> None:
        """The same, waiting for a slow reader and letting other callers have a turn."""
        self.send_now()

    @cached_property
    def environment(self) -> dict[str, str]:
        entries = (entry.partition("=") for entry in decode(self.raw_environment).split("\0"))
        return {name: value for name, _, value in entries if name}

    @property
    def directory(self) -> bytes:
        if Field.DIRECTORY not in self.fields:
            raise Refused("the current directory no longer exists")
        return self.fields[Field.DIRECTORY]

    def send(self, kind: bytes, body: bytes = b"") -> None:
        self.unsent.append((kind, body))

    def write(self, text: str) -> None:
        """Write to standard output. Users' text in it must already be printable."""
        self.send(wire.OUT, encode(text))

    def say(self, *lines: str) -> None:
        self.write("".join([printable(line) + "\n" for line in lines]))

    def warn(self, *lines: str) -> None:
        self.send(wire.ERR, encode("".join([printable(line) + "\n" for line in lines])))

    async def persist(self, token: object) -> None:
        """From here on the caller waits out any restart, and comes back with this token."""
        self.send(wire.RESUME, str(token).encode())
        await self.flush()

    async def read_file(self, path: str) -> bytes:
        """The caller's file, or its standard input for an empty path."""
        kind, body = await self.ask(wire.READ, encode(path))
        if kind != wire.FILE:
            raise OSError(0, decode(body))
        if len(body) > wire.MAX_FILE_BYTES:
            raise Refused(
                f"{path or 'the input'} is over the limit of {wire.MAX_FILE_BYTES >> 20} MiB"
            )
        return body

    def take_unsent(self) -> bytes:
        unsent, self.unsent = self.unsent, []
        return b"".join([frames.pack(*frame) for frame in unsent])
