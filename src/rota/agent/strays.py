"""Ending the processes of a step whose shepherd has died."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rota.wire import spool

_TICK_S = 0.02  # The kernel rounds a process's time of birth.


def end_all(record: dict[str, Any], cgroup: Path) -> None:
    """Return once none is left. This blocks."""
    while strays := _find(record, cgroup):
        for process in strays:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)


def _find(record: dict[str, Any], cgroup: Path) -> set[psutil.Process]:
    members: set[int] = set()
    for group in (cgroup, *map(Path, record.get("groups", ()))):
        with suppress(OSError):
            members.update(map(int, (group / "cgroup.procs").read_text().split()))
    found = set()
    same_boot = record["boot"] == spool.boot_id()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE and (
                pid in members
                or (same_boot and _is_descendant(process, record))
                or process.environ().get(spool.MARK) == record["mark"]
            ):
                found |= {process, *process.children(recursive=True)}
    return found


def _is_descendant(process: psutil.Process, record: dict[str, Any]) -> bool:
    """Whether it is one of the step's tasks, or an orphan that a dead shepherd left to us."""
    born = process.create_time() - psutil.boot_time()
    if born < record["began"] - _TICK_S:
        return False
    # A pid alone could by now be somebody else's.
    if process.pid in record.get("pids", ()) and born < record["spawned"] + _TICK_S:
        return True
    return process.ppid() == os.getpid() and not process.name().startswith("rota-")
