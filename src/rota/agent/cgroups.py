"""The control groups that this process is in."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

UNIFIED = ""  # cgroup v2, which has no controller name


def own_groups(controller: str, proc: Path = Path("/proc/self")) -> Iterator[Path]:
    """Our group for a v1 controller, or in v2, followed by its ancestors that we can see."""
    lines = (line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines())
    own = next((Path(path) for _, names, path in lines if controller in names.split(",")), None)
    for line in (proc / "mountinfo").read_text(errors="replace").splitlines():
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        serves = (
            kind == "cgroup" and controller in options.split(",")
            if controller
            else kind == "cgroup2"
        )
        if serves and own and own.is_relative_to(root) and ".." not in own.parts:
            below = own.relative_to(root)
            yield from (mount_point / group for group in (below, *below.parents))
            return


def granted_group() -> Path | None:
    """The v2 group in which we may make groups of our own, if there is one."""
    group = next(own_groups(UNIFIED), None)
    return group if group and os.access(group / "cgroup.procs", os.W_OK) else None


def remove(group: Path | str, tries: int = 500) -> None:
    """Wait a little for its last process to leave, and remove it with any groups inside."""
    with suppress(OSError):
        return os.rmdir(group)  # This nearly always does it.
    for _ in range(tries):
        with suppress(OSError):
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
            break
        time.sleep(0.01)
    return None
