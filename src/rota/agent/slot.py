"""The agent's handle on one shepherd, and the folder that the two share."""

import asyncio
import os
import shutil
import socket
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import rota
from rota.agent import cgroups
from rota.model.job import Exit, StepId
from rota.wire import spool
from rota.wire.link import Link
from rota.wire.sockets import Address

# Paths travel in the environment, so that `pkill -f python` in a job misses its shepherd.
_PROGRAM = (
    "import gc, os, sys; gc.disable(); sys.path.append(os.environ['ROTA_LIBRARY']);"
    " from rota.agent.shepherd.main import main; main(os.environ['ROTA_SLOT'])"
)

Listener = Callable[["Slot", dict[str, Any] | None], None]


class Slot:
    """A shepherd has its step from the launch until the controller has stored the exit."""

    def __init__(self, folder: Path, listener: Listener) -> None:
        self.folder = folder
        self.step: StepId | None = None
        self.gpus: tuple[int, ...] = ()
        self.exit: Exit | None = None
        self.greeted = False
        self.reusable = False  # An adopted shepherd may be of an earlier release.
        self.idle_since = 0.0
        self.held: list[dict[str, Any]] | None = None  # orders that await the launch
        self.link: Link | None = None
        self.listener = listener  # hears each message, and None when the shepherd has gone
        self._cgroup: Path | None = None  # Its link may be lost with the folder.
        self._loop = asyncio.get_running_loop()

    @classmethod
    def create(cls, parent: Path, cgroup: Path | None, listener: Listener) -> "Slot":
        slot = cls(parent / uuid.uuid4().hex[:12], listener)
        try:
            slot._start_shepherd(cgroup)
        except OSError:
            slot.discard()
            raise
        slot.reusable = True
        return slot

    def _start_shepherd(self, cgroup: Path | None) -> None:
        self.folder.mkdir(parents=True)
        for folder in (self.folder, self.folder.parent):
            folder.chmod(0o711)  # A job of another user must reach its own script.
        # Claimed now, so that a disk that fills later still takes the exit.
        (self.folder / spool.RECORD).write_bytes(bytes(spool.RECORD_BYTES))
        if cgroup:
            self._cgroup = cgroup / f"rota-{self.folder.name}"
            (self.folder / spool.CGROUP).symlink_to(self._cgroup)
            with suppress(OSError):
                self._cgroup.mkdir()
        name = self.folder / "rota-shepherd"  # Python finds its library through this link.
        name.symlink_to(os.path.realpath(sys.executable))
        paths = {"ROTA_LIBRARY": str(Path(rota.__file__).parents[1]), "ROTA_SLOT": str(self.folder)}
        with (
            socket.socket(socket.AF_UNIX) as server,
            Address(str(self.folder), spool.SOCKET) as path,
        ):
            server.bind(path)
            server.listen()
            actions = [(os.POSIX_SPAWN_DUP2, server.fileno(), 0)]
            self.connect()
            argv = [str(name), "-IS", "-c", _PROGRAM]
            os.posix_spawn(name, argv, os.environ | paths, file_actions=actions, setsid=True)

    def connect(self) -> None:
        client = socket.socket(socket.AF_UNIX)
        try:
            with Address(str(self.folder), spool.SOCKET) as path:
                client.connect(path)
        except OSError:
            client.close()
            raise
        self.link = Link(client)
        self._loop.add_reader(client.fileno(), self._read)

    def send(self, order: dict[str, Any]) -> None:
        if self.held is not None:
            self.held.append(order)
        elif self.link:
            self.link.send(order)
            if self.link.unsent:
                self._loop.add_writer(self.link.socket.fileno(), self._write)

    def read_record(self) -> dict[str, Any] | None:
        return spool.read_record(str(self.folder))

    def discard(self, keep_record: bool = False) -> None:
        """An idle shepherd exits when its link closes."""
        self._disconnect()
        self._loop.run_in_executor(None, self._remove, keep_record)

    def _remove(self, keep_record: bool) -> None:
        # The folder goes last, so that after a crash the next agent finds what is left.
        with suppress(OSError):
            cgroups.remove(self._cgroup or (self.folder / spool.CGROUP).readlink())
        if not keep_record:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _write(self) -> None:
        assert self.link
        self.link.flush()
        if not self.link.unsent:
            self._loop.remove_writer(self.link.socket.fileno())

    def _read(self) -> None:
        assert self.link
        messages = self.link.receive()
        if messages is None:
            self._disconnect()
            self.listener(self, None)
        for message in messages or ():
            self.greeted = True
            self.listener(self, message)

    def _disconnect(self) -> None:
        if self.link:
            self._loop.remove_reader(self.link.socket.fileno())
            self._loop.remove_writer(self.link.socket.fileno())
            self.link.socket.close()
            self.link = None
