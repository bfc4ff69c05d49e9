"""Ending the processes of a step whose shepherd has died."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rota.wire import spool


def end_all(record: dict[str, Any], cgroup: Path) -> None:
    """Return once none is left. This blocks."""
    while strays := _find(record, cgroup):
        for process in strays:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)


def _find(record: dict[str, Any], cgroup: Path) -> set[psutil.Process]:
    members: set[int] = set()
    with suppress(OSError):
        members.update(map(int, (cgroup / "cgroup.procs").read_text().split()))
    # A pid alone could by now be somebody else's, so the process must also be as old as the step.
    born = psutil.boot_time() + record.get("born", 0)
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and (
                process.pid in members
                or (process.pid in record.get("pids", ()) and abs(process.create_time() - born) < 1)
                or process.environ().get(spool.MARK) == record["mark"]
            ):
                found |= {process, *process.children(recursive=True)}
    return found
