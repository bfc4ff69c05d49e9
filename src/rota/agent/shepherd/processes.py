"""Finding a step's processes. The shepherd is a subreaper, so all of them descend from it."""

import ctypes
import os

_PR_SET_CHILD_SUBREAPER = 36


def become_subreaper() -> None:
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("the kernel refused to make this process a subreaper")


def below_us(cgroup_members: str | None) -> list[int]:
    """Parents come first: a shell that outlived its command would go on to its next line."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if stat := _read(f"/proc/{name}/stat"):
            children.setdefault(int(stat.rpartition(b")")[2].split()[1]), []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, ())
    # The cgroup also has those that were born or orphaned while we looked.
    listed = map(int, _read(cgroup_members).split()) if cgroup_members else ()
    return list(dict.fromkeys([*found, *listed]))[1:]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
