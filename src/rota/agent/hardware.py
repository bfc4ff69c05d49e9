"""What this machine has, within the affinity and container limits of this process."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from rota import __version__
from rota.agent import cgroups
from rota.model.node import Machine
from rota.wire import spool

_SELF = Path("/proc/self")


def describe(name: str) -> Machine:
    system = os.uname()
    return Machine(
        name,
        usable_cpus(),
        usable_memory_mb(),
        version=__version__,
        hostname=system.nodename,
        architecture=system.machine,
        system=f"{system.sysname} {system.release}",
        boot_id=spool.boot_id(),
        booted_at=psutil.boot_time(),
    )


def usable_cpus(proc: Path = _SELF) -> int:
    quotas = [
        *_limits(proc, cgroups.UNIFIED, "cpu.max"),
        *_limits(proc, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min(
        [len(os.sched_getaffinity(0)), *(math.ceil(quota / period) for quota, period in quotas)]
    )


def usable_memory_mb(proc: Path = _SELF) -> int:
    limits = [
        *_limits(proc, cgroups.UNIFIED, "memory.max"),
        *_limits(proc, "memory", "memory.limit_in_bytes"),
    ]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)]) // 2**20


def _limits(proc: Path, controller: str, *names: str) -> Iterator[list[int]]:
    for group in cgroups.own_groups(controller, proc):
        if (group / names[0]).exists():
            words = " ".join((group / name).read_text() for name in names).split()
            if all(map(str.isdigit, words)):  # "max" and -1 mean no limit
                yield list(map(int, words))
