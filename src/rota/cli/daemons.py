"""Starting, finding and stopping the daemons on this machine.

A daemon holds a lock for as long as it lives, so the kernel can say which process it is, and a
stale pid is never signalled.
"""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rota.cli import boot
from rota.client.home import SOCKET
from rota.client.request import ROTA
from rota.model.errors import Refused
from rota.model.membership import STATE_FILE
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.relay import Field
from rota.wire.sockets import Address

_CALLERS_OWN = ("PYTHON", "VIRTUAL_ENV", "CONDA_", "SLURM", "SBATCH_", "ROTA_")
_FLOCK = struct.Struct("hhqqi")
_STOP_S, _REPLY_S = 10, 30

Status = dict[str, Any]


@dataclass(frozen=True)
class Daemon:
    home: Path
    node: str | None = None  # None is the controller

    def __str__(self) -> str:
        return f"the agent of {self.node}" if self.node else "the controller"

    @property
    def folder(self) -> Path:
        return self.home / "nodes" / self.node if self.node else self.home

    @property
    def log(self) -> Path:
        return self.home / "logs" / (f"agent-{self.node}.log" if self.node else "controller.log")

    @property
    def _lock(self) -> Path:
        return self.folder / ("agent.lock" if self.node else "controller.lock")

    def pid(self) -> int | None:
        """Of any one, if a home has several controllers."""
        with suppress(FileNotFoundError), open(self._lock, "rb") as lock:
            question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(lock, fcntl.F_GETLK, question))
            return None if kind == fcntl.F_UNLCK else int(pid)
        return None

    def become(self, most: int = 1) -> int:
        """Make this process the daemon, or one of several. Returns its number among them."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(self._lock, os.O_WRONLY | os.O_CREAT, 0o600)
        for number in range(most):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
                break
        else:
            raise Refused(f"{self} is already running")
        # So that a job's `pkill python` spares it.
        Path("/proc/self/comm").write_text("rota-agent" if self.node else "rota-controller")
        return number

    def start(self, paused: bool) -> subprocess.Popen[bytes]:
        """A paused controller starts no job."""
        controller = ["controller", "--paused"] if paused else ["controller"]
        arguments = ["agent", f"--name={self.node}"] if self.node else controller
        environment = {k: v for k, v in os.environ.items() if not k.startswith(_CALLERS_OWN)}
        self.log.parent.mkdir(exist_ok=True)
        with open(self.log, "ab") as log:
            return subprocess.Popen(
                [*boot.outside_the_login(), *ROTA, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=environment | {"ROTA_HOME": str(self.home)},
                start_new_session=True,
            )

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        return lines[-1].partition("error: ")[2] or lines[-1] if lines else "it left no message"


def agents(home: Path) -> list[Daemon]:
    return [Daemon(home, folder.name) for folder in home.glob("nodes/*")]


def is_revoked(home: Path, node: str) -> bool:
    state = Daemon(home, node).folder / STATE_FILE
    return state.exists() and state.read_text() == "revoked"


def stop(daemons: list[Daemon]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        signalled, deadline = set[int](), time.monotonic() + _STOP_S
        while (pids := set(filter(None, map(Daemon.pid, daemons)))) and time.monotonic() < deadline:
            for pid in pids - signalled:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            signalled |= pids
            time.sleep(0.01)


def ask_controller(home: Path, *argv: str, timeout_s: float | None = _REPLY_S) -> bytes:
    """Run a command and return its output."""
    fields = frames.pack(Field.VERSION, wire.VERSION) + frames.pack(
        Field.ARGV, "\0".join(argv).encode()
    )
    with socket.socket(socket.AF_UNIX) as connection, Address(str(home), SOCKET) as path:
        connection.settimeout(timeout_s)
        connection.connect(path)
        connection.sendall(frames.pack(wire.REQUEST, fields), socket.MSG_NOSIGNAL)
        received = frames.Reader().feed(connection.makefile("rb").read())
    replies = dict(received)
    if wire.EXIT not in replies:
        raise ConnectionResetError(0, "the controller went away")
    if int(replies[wire.EXIT]):
        said = replies.get(wire.ERR, b"").decode().strip()
        raise Refused(said.partition("error: ")[2] or said)
    return b"".join(body for kind, body in received if kind == wire.OUT)


def describe(home: Path, timeout_s: float = _REPLY_S) -> Status:
    """What the controller says of its nodes and jobs."""
    status: Status = json.loads(ask_controller(home, "_describe", timeout_s=timeout_s))
    return status
