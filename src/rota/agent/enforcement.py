"""Holding jobs to their CPUs, memory and GPUs, with whichever version of cgroups has each.

rota-NODE-HASH/booked/JOB.ATTEMPT/STEP      limited to what the job booked
rota-NODE-HASH/unbooked/JOB.ATTEMPT/STEP    together limited to what nobody has booked
"""

import errno
import os
import signal
import time
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from rota.agent import cgroups, device_filter
from rota.model.messages import Launch, Tenant
from rota.model.node import Machine

CONTROLLERS = ("cpu", "memory", "devices")

_CPU_PERIOD_US = 100_000
_LEAST_UNBOOKED_MB = 32
_NVIDIA_MAJOR = 195
_EVICTED = "evicted"


class Hierarchy(NamedTuple):
    base: Path
    is_v2: bool


def hierarchies() -> dict[str, Hierarchy]:
    """Where root can use each controller. In v2 that is the top, since no other group is sure to
    be free of processes, as a group with children must be."""
    found, top = {}, [group for group in cgroups.own_groups(cgroups.UNIFIED) if group.exists()][-1:]
    offered = [*(top[0] / "cgroup.controllers").read_text().split(), "devices"] if top else []
    for name in CONTROLLERS:
        own = next(cgroups.own_groups(name), None)
        base = own or (top[0] if name in offered else None)
        if base and os.access(base, os.W_OK):
            found[name] = Hierarchy(base, is_v2=own is None)
    return found


class Enforcer:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._name = f"rota-{machine.name}-{sha256(machine.home).hexdigest()[:8]}"

    @cached_property
    def _in(self) -> dict[str, Hierarchy]:
        return {
            name: found for name, found in hierarchies().items() if name in self._machine.enforces
        }

    @staticmethod
    def step_name(number: int) -> str:
        return f"step{number}"

    def job_groups(self, job: str, is_booked: bool) -> list[Path]:
        return sorted({self._group(controller, job, is_booked) for controller in self._in})

    def limit_job(self, job: str, tenant: Tenant) -> None:
        is_booked = bool(tenant.memory_mb)
        for controller in self._in:
            self._make(controller, self._group(controller, job, is_booked))
        if "cpu" in self._in:
            group, quota = self._group("cpu", job, is_booked), tenant.cpus * _CPU_PERIOD_US
            if self._in["cpu"].is_v2:
                (group / "cpu.max").write_text(f"{quota} {_CPU_PERIOD_US}")
            else:
                with suppress(OSError):  # Refused if a container's own quota is lower still.
                    (group / "cpu.cfs_quota_us").write_text(str(quota))
        if "memory" in self._in and is_booked:
            self._limit_memory(self._group("memory", job, is_booked), tenant.memory_mb)

    def limit_unbooked(self, booked_mb: int) -> None:
        if "memory" not in self._in:
            return None
        group = self._make("memory", self._group("memory", "", is_booked=False))
        # v2 makes room by itself. v1 refuses a limit below the use, so the largest job must go.
        for _ in range(500):
            try:
                return self._limit_memory(
                    group, max(_LEAST_UNBOOKED_MB, self._machine.memory_mb - booked_mb)
                )
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
            jobs = [job for job in group.iterdir() if job.is_dir()]
            if largest := max(
                jobs, key=lambda job: int((job / "memory.usage_in_bytes").read_text()), default=None
            ):
                _evict(largest)
            time.sleep(0.02)
        return None

    def prepare_step(self, job: str, launch: Launch, tenant: Tenant) -> dict[str, Any]:
        is_booked, step = bool(tenant.memory_mb), self.step_name(launch.step.number)
        groups = {
            name: self._make(name, self._group(name, job, is_booked) / step) for name in self._in
        }
        extra: dict[str, Any] = {
            "groups": sorted({str(group) for group in groups.values()}),
            "dies_first": not is_booked,
        }
        if memory := groups.get("memory"):
            events = "memory.events" if self._in["memory"].is_v2 else "memory.oom_control"
            extra |= {"oom_events": str(memory / events), "evicted": str(memory.parent / _EVICTED)}
        if devices := groups.get("devices"):
            self._hide_gpus(devices, launch.gpus)
            extra["hides_gpus"] = True
        return extra

    def close(self) -> None:
        for base, _ in self._in.values():
            cgroups.remove(base / self._name, 1)

    def _group(self, controller: str, job: str, is_booked: bool) -> Path:
        return (
            self._in[controller].base / self._name / ("booked" if is_booked else "unbooked") / job
        )

    def _make(self, controller: str, group: Path) -> Path:
        base, is_v2 = self._in[controller]
        if not group.exists():
            if group.parent != base:
                self._make(controller, group.parent)
            if is_v2 and (
                wanted := [f"+{c}" for c, h in self._in.items() if h.is_v2 and c != "devices"]
            ):
                (group.parent / "cgroup.subtree_control").write_text(" ".join(wanted))
            group.mkdir(exist_ok=True)
        return group

    def _limit_memory(self, group: Path, megabytes: int) -> None:
        is_v2 = self._in["memory"].is_v2
        (group / ("memory.max" if is_v2 else "memory.limit_in_bytes")).write_text(f"{megabytes}M")
        with suppress(FileNotFoundError, PermissionError):  # There may be no swap to escape to.
            (group / ("memory.swap.max" if is_v2 else "memory.swappiness")).write_text("0")

    def _hide_gpus(self, group: Path, own: tuple[int, ...]) -> None:
        known = {
            gpu.index: gpu.index if gpu.minor is None else gpu.minor for gpu in self._machine.gpus
        }
        # Also those that the cluster was told to leave alone.
        present = {
            int(path.name[6:])
            for path in Path("/dev").glob("nvidia[0-9]*")
            if path.name[6:].isdigit()
        }
        minors = sorted(
            ({*known.values()} | present) - {known[index] for index in own if index in known}
        )
        if not self._in["devices"].is_v2:
            for minor in minors:
                (group / "devices.deny").write_text(f"c {_NVIDIA_MAJOR}:{minor} rwm")
        elif minors:
            device_filter.deny(group, _NVIDIA_MAJOR, minors)


def _evict(job: Path) -> None:
    (job / _EVICTED).mkdir(exist_ok=True)  # The shepherd takes this for running out of memory.
    for members in job.glob("*/cgroup.procs"):
        with suppress(OSError):
            for pid in members.read_text().split():
                os.kill(int(pid), signal.SIGKILL)
