"""Finding the processes below each shepherd, for the price of reading only those."""

import os
from collections import defaultdict
from collections.abc import Iterable, Set
from typing import NamedTuple

_TICKS_PER_S, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    parent: int
    own_s: float
    reaped_s: float  # the CPU time of the children that it has waited for, and of theirs
    resident_bytes: int


class Census:
    def __init__(self) -> None:
        self.processes: dict[int, Process] = {}
        self.children: defaultdict[int, list[int]] = defaultdict(list)
        # No process can move in below a shepherd, so a stranger is read once. Its folder's inode
        # tells it from a later process with the same pid.
        self._strangers: set[tuple[int, int]] = set()

    def take(self, shepherds: Set[int]) -> None:
        with os.scandir("/proc") as entries:
            present = {(int(e.name), e.inode()) for e in entries if e.name.isdigit()}
        self._strangers &= present
        # Parents first: a child that is reaped meanwhile is then missed once, not counted twice.
        unknown = dict(sorted(present - self._strangers))
        self.processes = {pid: found for pid in unknown if (found := _read_process(pid))}
        self.children = defaultdict(list)
        for process in self.processes.values():
            self.children[process.parent].append(process.pid)
        outside = [0, *(pid for pid, _ in self._strangers)]
        strangers = self.below(outside, skipping=shepherds | {os.getpid()})
        self._strangers |= {(process.pid, unknown[process.pid]) for process in strangers}

    def below(self, roots: Iterable[int], skipping: Set[int] = frozenset()) -> list[Process]:
        found = [pid for root in roots for pid in self.children.get(root, ())]
        for pid in found:
            if pid not in skipping:
                found += self.children.get(pid, ())
        return [self.processes[pid] for pid in found if pid not in skipping]


def proportional_bytes(process: Process) -> int:
    """Its memory, with each shared page split among its users. This takes time for every page."""
    words = _read(f"/proc/{process.pid}/smaps_rollup").partition(b"\nPss:")[2].split()
    return int(words[0]) * 1024 if words else process.resident_bytes


def _read_process(pid: int) -> Process | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split(maxsplit=22)
    if not fields:
        return None
    user, system, reaped_user, reaped_system = map(int, fields[11:15])
    own_s, reaped_s = (user + system) / _TICKS_PER_S, (reaped_user + reaped_system) / _TICKS_PER_S
    return Process(pid, int(fields[1]), own_s, reaped_s, int(fields[21]) * _PAGE_BYTES)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096)
    except OSError:
        return b""
