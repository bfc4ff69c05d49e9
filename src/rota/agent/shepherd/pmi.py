"""PMI-1, through which MPICH's processes find each other: a shared table, and a barrier.

Each node answers its own tasks. At a barrier it sends what they have put to srun, which returns
what every node has put.
"""

from __future__ import annotations

import _socket
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from rota.agent.shepherd.streams import Handlers

_MAX_LINE_BYTES, _MAX_TABLE_BYTES = 2**13, 2**23


class Pmi:
    def __init__(
        self, world: tuple[int, ...], local_tasks: int, to_srun: Callable[[bytes], object]
    ) -> None:
        self.size, self._local_tasks = sum(world), local_tasks
        self._to_srun = to_srun if len(world) > 1 else None
        self.has_aborted = False
        self._table = {b"PMI_process_mapping": _mapping(world)}
        self._table_bytes = 0
        self._unshared: list[bytes] = []
        self._partial: dict[int, bytes] = {}  # by each task's socket
        self._at_barrier: list[int] = []
        self._joined: set[int] = set()

    def connect(self) -> int:
        """The task's end of a new connection."""
        ours, theirs = (end.detach() for end in _socket.socketpair())
        os.set_blocking(ours, False)
        self._partial[ours] = b""
        return theirs

    def watch(self, reads: Handlers) -> None:
        for fd in self._partial:
            reads[fd] = lambda fd=fd: self._read(fd)  # type: ignore[misc]

    def release_barrier(self, shared: bytes) -> None:
        self._table.update(line.partition(b" ")[::2] for line in shared.splitlines())
        waiting, self._at_barrier = self._at_barrier, []
        for fd in waiting:
            self._reply(fd, b"barrier_out")

    def drain(self) -> None:
        """Hear the last words of tasks that have all gone."""
        for fd in list(self._partial):
            self._read(fd)
        self.has_aborted |= bool(self._joined)

    def close(self) -> None:
        for fd in self._partial:
            os.close(fd)

    def _read(self, fd: int) -> None:
        try:
            data = os.read(fd, _MAX_LINE_BYTES)
        except OSError:
            data = b""
        *lines, self._partial[fd] = (self._partial[fd] + data).split(b"\n")
        for line in lines:
            self._answer(fd, dict(word.partition(b"=")[::2] for word in line.split()))
        if not data or len(self._partial[fd]) > _MAX_LINE_BYTES:
            del self._partial[fd]
            os.close(fd)
            # The others would wait for ever for a task that left without a word.
            self.has_aborted |= fd in self._joined

    def _answer(self, fd: int, request: dict[bytes, bytes]) -> None:
        command = request.get(b"cmd", b"")
        if command == b"init":
            self._joined.add(fd)
            refused = request.get(b"pmi_version") != b"1"
            self._reply(fd, b"response_to_init pmi_version=1 pmi_subversion=1 rc=%d" % -refused)
        elif command == b"put":
            refused = not self._put(request.get(b"key", b""), request.get(b"value", b""))
            self._reply(fd, b"put_result rc=%d" % -refused)
        elif command == b"get":
            value = self._table.get(request.get(b"key", b""))
            self._reply(
                fd,
                b"get_result rc=-1 msg=unknown_key"
                if value is None
                else b"get_result rc=0 msg=success value=" + value,
            )
        elif command == b"barrier_in":
            self._enter_barrier(fd)
        elif command == b"abort":
            self.has_aborted = True
        elif command == b"finalize":
            self._joined.discard(fd)
            self._reply(fd, b"finalize_ack")
        else:
            answers = {
                b"get_maxes": b"maxes kvsname_max=256 keylen_max=256 vallen_max=4096",
                b"get_appnum": b"appnum appnum=0",
                b"get_my_kvsname": b"my_kvsname kvsname=world",
                b"get_universe_size": b"universe_size size=%d" % self.size,
            }
            self._reply(fd, answers.get(command, b"%s_result rc=-1 msg=unsupported" % command[:40]))

    def _put(self, key: bytes, value: bytes) -> bool:
        self._table_bytes += len(key) + len(value) + 64
        if self._table_bytes > _MAX_TABLE_BYTES:
            return False
        self._table[key] = value
        self._unshared.append(b"%s %s\n" % (key, value))
        return True

    def _enter_barrier(self, fd: int) -> None:
        self._at_barrier.append(fd)
        if len(self._at_barrier) == self._local_tasks:
            shared, self._unshared = b"".join(self._unshared), []
            (self._to_srun or self.release_barrier)(shared)

    def _reply(self, fd: int, text: bytes) -> None:
        try:
            if fd in self._partial:
                os.write(fd, b"cmd=%s\n" % text)
        except OSError:
            pass  # A task that does not read its answers gets none.


def _mapping(world: tuple[int, ...]) -> bytes:
    """Runs of nodes with the same number of tasks, as (first node, nodes, tasks on each)."""
    runs: list[list[int]] = []
    for node, tasks in enumerate(world):
        if runs and runs[-1][2] == tasks:
            runs[-1][1] += 1
        else:
            runs.append([node, 1, tasks])
    return b"(vector,%s)" % b",".join(b"(%d,%d,%d)" % tuple(run) for run in runs)
