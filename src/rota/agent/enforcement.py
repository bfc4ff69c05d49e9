"""Holding jobs to their CPUs, memory and GPUs, with whichever version of cgroups has each.

rota-NODE-HASH/booked/JOB.ATTEMPT/STEP      limited to what the job booked
rota-NODE-HASH/unbooked/JOB.ATTEMPT/STEP    together limited to what nobody has booked
"""

import errno
import os
import re
import signal
import time
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from os.path import dirname
from pathlib import Path
from typing import Any, NamedTuple

from rota.agent import cgroups, device_filter
from rota.model.messages import Launch, Tenant
from rota.model.node import Machine

CONTROLLERS = ("cpu", "memory", "devices")

_CPU_PERIOD_US = 100_000
_LEAST_UNBOOKED_MB = 32
_NVIDIA_MAJOR, _NVIDIA_DEVICE = 195, re.compile("^nvidia([0-9]+)$", re.MULTILINE)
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
        self._unbooked_mb: int | None = None  # as last set
        self._name = f"rota-{machine.name}-{sha256(machine.home).hexdigest()[:8]}"

    @cached_property
    def _in(self) -> dict[str, Hierarchy]:
        return {
            name: found for name, found in hierarchies().items() if name in self._machine.enforces
        }

    @staticmethod
    def step_name(number: int) -> str:
        return f"step{number}"

    def job_groups(self, job: str, is_booked: bool) -> list[str]:
        return sorted({self._group(controller, job, is_booked) for controller in self._in})

    def limit_job(self, job: str, tenant: Tenant) -> None:
        is_booked = bool(tenant.memory_mb)
        if "cpu" in self._in:
            group = self._make("cpu", self._group("cpu", job, is_booked))
            quota = tenant.cpus * _CPU_PERIOD_US
            if self._in["cpu"].is_v2:
                _set(group, "cpu.max", f"{quota} {_CPU_PERIOD_US}")
            else:
                with suppress(OSError):  # Refused if a container's own quota is lower still.
                    _set(group, "cpu.cfs_quota_us", str(quota))
        if "memory" in self._in:
            group = self._make("memory", self._group("memory", job, is_booked))
            if is_booked:
                self._limit_memory(group, tenant.memory_mb)

    def limit_unbooked(self, booked_mb: int) -> None:
        left_mb = max(_LEAST_UNBOOKED_MB, self._machine.memory_mb - booked_mb)
        if "memory" not in self._in or left_mb == self._unbooked_mb:
            return
        group = self._make("memory", self._group("memory", "", is_booked=False))
        # v2 makes room by itself. v1 refuses a limit below the use, so the largest job must go.
        for _ in range(500):
            try:
                self._limit_memory(group, left_mb)
                self._unbooked_mb = left_mb
                return
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
            jobs = [job for job in Path(group).iterdir() if job.is_dir()]
            if largest := max(
                jobs, key=lambda job: int((job / "memory.usage_in_bytes").read_text()), default=None
            ):
                _evict(largest)
            time.sleep(0.02)

    def prepare_step(self, job: str, launch: Launch, tenant: Tenant) -> dict[str, Any]:
        is_booked, step = bool(tenant.memory_mb), self.step_name(launch.step.number)
        hidden = self._others_gpus(launch.gpus) if "devices" in self._in else []
        # Groups are dear. A step gets one only where it is watched, or has something hidden.
        own = {at for name, at in self._in.items() if name == "memory" or at.is_v2}
        own |= {self._in["devices"]} if hidden else set()
        needed = [name for name, at in self._in.items() if at in own or not own]
        shares_cpu = "cpu" in self._in and "cpu" not in needed
        groups = {n: self._make(n, f"{self._group(n, job, is_booked)}/{step}") for n in needed}
        extra: dict[str, Any] = {
            "groups": sorted(set(groups.values())),
            "shared_groups": [self._group("cpu", job, is_booked)] if shares_cpu else [],
            "dies_first": not is_booked,
            "hides_gpus": "devices" in self._in,
        }
        if memory := groups.get("memory"):
            events = "memory.events" if self._in["memory"].is_v2 else "memory.oom_control"
            extra |= {
                "oom_events": f"{memory}/{events}",
                "evicted": f"{dirname(memory)}/{_EVICTED}",
            }
        if hidden:
            self._hide(groups["devices"], hidden)
        return extra

    def close(self) -> None:
        for base, _ in self._in.values():
            cgroups.remove(base / self._name, 1)

    # Groups are plain text here: to make paths of them would cost more than the kernel's work.

    def _group(self, controller: str, job: str, is_booked: bool) -> str:
        kind = "booked" if is_booked else "unbooked"
        return f"{self._in[controller].base}/{self._name}/{kind}/{job}".removesuffix("/")

    def _make(self, controller: str, group: str) -> str:
        base, is_v2 = self._in[controller]
        if not os.access(group, os.F_OK):
            if (parent := dirname(group)) != str(base):
                self._make(controller, parent)
            if is_v2 and (
                wanted := [f"+{c}" for c, h in self._in.items() if h.is_v2 and c != "devices"]
            ):
                _set(parent, "cgroup.subtree_control", " ".join(wanted))
            with suppress(FileExistsError):
                os.mkdir(group)
        return group

    def _limit_memory(self, group: str, megabytes: int) -> None:
        is_v2 = self._in["memory"].is_v2
        _set(group, "memory.max" if is_v2 else "memory.limit_in_bytes", f"{megabytes}M")
        with suppress(FileNotFoundError, PermissionError):  # There may be no swap to escape to.
            _set(group, "memory.swap.max" if is_v2 else "memory.swappiness", "0")

    def _others_gpus(self, own: tuple[int, ...]) -> list[int]:
        """By minor number, with those that the cluster was told to leave alone."""
        known = {
            gpu.index: gpu.index if gpu.minor is None else gpu.minor for gpu in self._machine.gpus
        }
        present = set(map(int, _NVIDIA_DEVICE.findall("\n".join(os.listdir("/dev")))))
        return sorted(
            ({*known.values()} | present) - {known[index] for index in own if index in known}
        )

    def _hide(self, group: str, minors: list[int]) -> None:
        if self._in["devices"].is_v2:
            device_filter.deny(Path(group), _NVIDIA_MAJOR, minors)
        else:
            for minor in minors:
                _set(group, "devices.deny", f"c {_NVIDIA_MAJOR}:{minor} rwm")


def _set(group: str, setting: str, value: str) -> None:
    with open(f"{group}/{setting}", "wb", buffering=0) as file:
        file.write(value.encode())


def _evict(job: Path) -> None:
    (job / _EVICTED).mkdir(exist_ok=True)  # The shepherd takes this for running out of memory.
    for members in job.glob("*/cgroup.procs"):
        with suppress(OSError):
            for pid in members.read_text().split():
                os.kill(int(pid), signal.SIGKILL)
