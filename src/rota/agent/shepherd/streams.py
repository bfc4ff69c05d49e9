"""The tasks' standard input and output: files, or pipes that lead to srun."""

from __future__ import annotations

import os
import termios

from rota.agent.shepherd.pmi import Pmi
from rota.agent.shepherd.spawn import LaunchError
from rota.wire.stream import BARRIER, CHUNK_BYTES, RESIZE, STDERR, STDIN, STDOUT, Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from rota.model.messages import Launch

    Handlers = dict[int, Callable[[], object]]
    Sink = Callable[[bytes], object]

_END_OF_FILE_KEY = b"\x04"
# Opened here, these names would lead to the agent's log.
_CHANNELS = {b"/dev/stdout": STDOUT, b"/dev/stderr": STDERR}


class Outlet:
    """A pipe from a task. Where tasks share a destination, it passes on whole lines."""

    def __init__(self, fd: int, sink: Sink, label: bytes, by_line: bool) -> None:
        os.set_blocking(fd, False)
        self.fd, self.sink, self.label, self.by_line = fd, sink, label, by_line
        self.partial = b""
        self.is_open = True

    def pump(self) -> bool:
        try:
            data = os.read(self.fd, CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""  # A terminal reports its end as an error.
        self.is_open = bool(data)
        data, self.partial = self.partial + data, b""
        if self.by_line and self.is_open:
            end = data.rfind(b"\n") + 1
            if len(data) - end < CHUNK_BYTES:
                data, self.partial = data[:end], data[end:]
        if data and self.label:
            lines = data.removesuffix(b"\n").split(b"\n")
            data = b"".join(b"%s%s\n" % (self.label, line) for line in lines)
        if data:
            self.sink(data)
        return self.is_open


class Streams:
    def __init__(self, launch: Launch, transmit: Callable[[bytes], None]) -> None:
        self._launch = launch
        self._stream = Stream(transmit)
        self._attended = True
        self._outlets: list[Outlet] = []
        self._inlets: dict[int, bytearray] = {}  # what each task has yet to read
        self._input_ended = False
        self._terminal: int | None = None
        self._files: dict[bytes, int] = {}
        self._child_ends: list[int] = []
        self._errors: Sink | None = None
        self.pmi = (
            Pmi(launch.world, len(launch.tasks), self._to_srun(BARRIER)) if launch.world else None
        )

    @property
    def is_flushed(self) -> bool:
        return self._stream.is_flushed or not self._attended

    def connect(self, task: dict[str, Any]) -> list[int]:
        """A task's standard input, output and error."""
        if self._launch.terminal and task["rank"] == 0:
            return self._open_terminal(self._launch.terminal)
        stderr = self._output(task, task["stderr"], STDERR)
        stdout = self._output(task, task["stdout"], STDOUT)
        if task["stdin"] is None:
            stdin, ours = os.pipe()
            os.set_blocking(ours, False)
            self._inlets[ours] = bytearray()
        else:
            stdin = _open(task["stdin"], os.O_RDONLY, "cannot read the input file")
        self._child_ends.append(stdin)
        return [stdin, stdout, stderr]

    def connect_pmi(self) -> int | None:
        if self.pmi:
            self._child_ends.append(self.pmi.connect())
        return self._child_ends[-1] if self.pmi else None

    def _open_terminal(self, size: tuple[int, int]) -> list[int]:
        self._terminal, theirs = os.openpty()
        termios.tcsetwinsize(theirs, size)
        self._child_ends.append(theirs)
        self._outlets.append(Outlet(self._terminal, self._to_srun(STDOUT), b"", by_line=False))
        self._inlets[os.dup(self._terminal)] = bytearray()
        return [theirs] * 3

    def _output(self, task: dict[str, Any], path: bytes | None, channel: int) -> int:
        launch = self._launch
        if path in _CHANNELS and launch.script is None:
            channel, path = _CHANNELS[path], None
        elif path in _CHANNELS:
            path = b"/dev/null" if task["stdout"] in _CHANNELS else task["stdout"]
        file = None if path is None else self._file(path)
        sink = self._to_srun(channel) if file is None else lambda data: _write(file, data)
        self._errors = self._errors or sink
        if file is not None and not launch.label:
            return file
        ours, theirs = os.pipe()
        self._child_ends.append(theirs)
        total = task["variables"].get(b"SLURM_STEP_NUM_TASKS", b"1")
        label = b"%*d: " % (len(str(int(total) - 1)), task["rank"]) if launch.label else b""
        by_line = launch.label or (total != b"1" and not launch.unbuffered)
        self._outlets.append(Outlet(ours, sink, label, by_line))
        return theirs

    def _file(self, path: bytes) -> int:
        if path not in self._files:
            flags = (
                os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if self._launch.append else os.O_TRUNC)
            )
            self._files[path] = _open(path, flags, "cannot write the output file")
        return self._files[path]

    def _to_srun(self, channel: int) -> Sink:
        return lambda data: self._stream.send(channel, data) if self._attended else None

    def complain(self, text: str) -> None:
        """Add a line to the step's stderr, under the name that Slurm's users and tools know."""
        sink = self._errors or (self._to_srun(STDERR) if self._launch.script is None else None)
        if sink:
            sink(f"slurmstepd-{self._launch.node}: {text}\n".encode())

    def watch(self, reads: Handlers, writes: Handlers) -> None:
        if self.pmi:
            self.pmi.watch(reads)
        if self._outlets and (self._stream.has_room or not self._attended):
            reads.update((outlet.fd, outlet.pump) for outlet in self._outlets if outlet.is_open)
        if self._inlets:
            writes.update((fd, self._feed) for fd, unread in self._inlets.items() if unread)

    def receive(self, packet: bytes) -> None:
        channel, data = self._stream.receive(packet) or (None, b"")
        if channel == RESIZE and self._terminal is not None:
            rows, columns = map(int, data.split())
            termios.tcsetwinsize(self._terminal, (rows, columns))
        elif channel == BARRIER and self.pmi:
            self.pmi.release_barrier(data)
        elif channel == STDIN:
            self._input_ended = not data
            for unread in self._inlets.values():
                unread += data or (b"" if self._terminal is None else _END_OF_FILE_KEY)
        self._feed()

    def _feed(self) -> None:
        for fd, unread in list(self._inlets.items()):
            try:
                del unread[: os.write(fd, unread)]
                done = self._input_ended and not unread
            except BlockingIOError:
                done = False
            except OSError:
                done = True  # The task has closed its input.
            if done:
                self._close_inlet(fd)
        if not any(self._inlets.values()):
            self._stream.acknowledge()

    def _close_inlet(self, fd: int) -> None:
        del self._inlets[fd]
        os.close(fd)
        if not self._inlets and not self._input_ended:
            self._to_srun(STDIN)(b"")  # So that it stops waiting for this node to read.

    def abandon(self) -> None:
        self._attended = False

    def drain(self) -> None:
        """Take the last of the output, once no process is left to write more."""
        if self.pmi:
            self.pmi.drain()
        for outlet in self._outlets:
            while outlet.is_open and outlet.pump():
                pass
        for fd in list(self._inlets):
            self._close_inlet(fd)

    def close_child_ends(self) -> None:
        while self._child_ends:
            os.close(self._child_ends.pop())

    def close(self) -> None:
        if self.pmi:
            self.pmi.close()
        for fd in (*self._files.values(), *self._inlets, *(outlet.fd for outlet in self._outlets)):
            os.close(fd)


def _open(path: bytes, flags: int, what: str) -> int:
    flags |= os.O_NONBLOCK | os.O_NOCTTY  # A named pipe with no other end must not hang us.
    try:
        try:
            fd = os.open(path, flags, 0o666)
        except FileNotFoundError:
            if not flags & os.O_CREAT:
                raise
            os.makedirs(os.path.dirname(path), exist_ok=True)
            fd = os.open(path, flags, 0o666)
    except OSError as error:
        raise LaunchError(what, path, error.strerror) from None
    os.set_blocking(fd, True)
    return fd


def _write(fd: int, data: bytes) -> None:
    try:
        os.write(fd, data)
    except OSError:
        pass  # A full disk must not take the shepherd, and so the step, with it.
