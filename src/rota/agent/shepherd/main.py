"""The shepherd's loop. It starts with its listening socket as standard input."""

from __future__ import annotations

import _signal as signal
import _socket
import gc
import os
import resource
import select
import time

from rota.agent.shepherd.processes import become_subreaper
from rota.agent.shepherd.run import Run
from rota.wire import limits, spool
from rota.wire.link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_WAIT_S = 60  # The wall clock can jump, as when a laptop wakes.


class Shepherd:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.listener = _socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.record_file = os.open(os.path.join(folder, spool.RECORD), os.O_WRONLY)
        self.cgroup = _enter_cgroup(folder)
        self.own_limits = limits.current()
        self.link: Link | None = None
        self.run: Run | None = None
        self.boot_id = spool.boot_id()
        self.wakeup = self._catch_signals()

    def _catch_signals(self) -> int:
        # Jobs must not inherit ignored or blocked signals, but exec resets those that are caught.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            if signal.getsignal(number) != signal.SIG_DFL:
                signal.signal(number, _do_nothing)
        for number in (signal.SIGCHLD, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, _do_nothing)
        signal.signal(signal.SIGTERM, self._note_termination)
        signal.signal(signal.SIGHUP, self._note_termination)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        return readable

    def _note_termination(self, *_: object) -> None:
        if self.run:
            self.run.terminated_at = time.time()

    def _note_signals(self) -> None:
        os.read(self.wakeup, 256)
        if self.run:
            self.run.may_reap = True

    def serve(self) -> None:
        self._accept()
        while self.link or self.run:
            self._wait()
            if self.run and (exit := self.run.advance()):
                self._finish(self.run, exit)

    def _wait(self) -> None:
        reads: dict[int, Callable[[], object]] = {self.wakeup: self._note_signals}
        writes: dict[int, Callable[[], object]] = {}
        if self.link is None:
            # Only now, so that a new agent finds the last orders of the old one carried out.
            reads[self.listener.fileno()] = self._accept
        else:
            reads[self.link.socket.fileno()] = self._take_orders
            if self.link.unsent:
                writes[self.link.socket.fileno()] = self.link.flush
        wait_s: float = _MAX_WAIT_S
        if self.run:
            self.run.streams.watch(reads, writes)
            wait_s = max(0.0, min(wait_s, self.run.next_alarm() - time.time()))
        poll = select.poll()
        for fd in reads:
            poll.register(fd, select.POLLIN)
        for fd in writes:
            poll.register(fd, select.POLLIN * (fd in reads) | select.POLLOUT)
        for fd, events in poll.poll(wait_s * 1000):
            if fd in writes and events != select.POLLIN:
                writes[fd]()
            if fd in reads and events != select.POLLOUT:
                reads[fd]()

    def _accept(self) -> None:
        self.link = Link(_socket.socket(fileno=self.listener._accept()[0]))  # type: ignore[attr-defined]
        self.tell({"type": "Hello"})

    def _take_orders(self) -> None:
        assert self.link
        orders = self.link.receive()
        if orders is None:
            self.link.socket.close()
            self.link = None
        for order in orders or ():
            if order["type"] == "Launch":
                self.run = Run(order, self)
            elif self.run and self.run.launch.step == order["step"]:
                self.run.obey(order)

    def allow_open_files(self, wanted: int) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
            self.own_limits = limits.current()

    def tell(self, message: dict[str, Any]) -> None:
        if self.link:
            self.link.send(message)

    def remember(self, record: dict[str, Any]) -> None:
        os.pwrite(self.record_file, spool.pack(record), 0)

    def _finish(self, run: Run, exit: dict[str, Any]) -> None:
        self.run = None
        run.close()
        try:
            self.remember(run.record | {"exit": exit})
        except OSError:
            pass  # The agent may still be listening.
        self.tell({"type": "Exited", "exit": exit})


def _do_nothing(*_: object) -> None:
    pass


def _enter_cgroup(folder: str) -> str | None:
    """Moving a process takes milliseconds, so the shepherd moves once and its steps inherit."""
    members = os.path.join(folder, spool.CGROUP, "cgroup.procs")
    try:
        with open(members, "rb+", buffering=0) as file:
            file.write(b"0")
    except OSError:
        return None
    return members


def main(folder: str) -> None:
    # Libraries in the agent, such as NVIDIA's, open files that would reach every job.
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    become_subreaper()
    shepherd = Shepherd(folder)
    gc.freeze()
    gc.enable()
    shepherd.serve()
