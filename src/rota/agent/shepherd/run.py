"""One step on one node, from its launch until its last process is gone."""

from __future__ import annotations

import _signal as signal
import _socket
import os
import time
from types import SimpleNamespace

from rota.agent.shepherd import processes
from rota.agent.shepherd.confinement import Confinement
from rota.agent.shepherd.spawn import LaunchError, Spawner
from rota.agent.shepherd.streams import Streams
from rota.wire import spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.agent.shepherd.main import Shepherd
    from rota.model.messages import Launch

_NEVER = float("inf")
_KILL_AGAIN_S = 0.05
_FILES_PER_TASK, _OWN_FILES = 7, 64
_LEAST_UNKILLABLE_S = 5
# At shutdown every process gets SIGTERM, in no fixed order. A step that fails soon after its
# shepherd got one was interrupted, and one that died of it first waits to see if ours follows.
_SHUTDOWN_S, _SHUTDOWN_LAG_S = 120, 0.3
_DEATHS_BY_SHUTDOWN = {-signal.SIGTERM, 128 + signal.SIGTERM, -signal.SIGHUP, 128 + signal.SIGHUP}


class Run:
    def __init__(self, order: dict[str, Any], shepherd: Shepherd) -> None:
        fields: Any = SimpleNamespace(**order)
        self.launch: Launch = fields
        self.shepherd, self.confinement = shepherd, Confinement(order)
        self.record = {
            "step": order["step"],
            "gpus": order["gpus"],
            "mark": order["mark"],
            "groups": self.confinement.groups,
            "boot": shepherd.boot_id,
            "shepherd": os.getpid(),
            "reaped_before_s": sum(os.times()[2:4]),
            "began": time.clock_gettime(time.CLOCK_BOOTTIME),
        }
        self.streams = Streams(
            self.launch, lambda data: shepherd.tell({"type": "Packet", "data": data})
        )
        self.exit: dict[str, Any] = {"user_s": 0.0, "system_s": 0.0, "max_rss_kb": 0}
        self.codes: dict[int, int | None] = {}  # by pid, in order of rank
        self.gpu_locks: list[_socket.socket] = []
        self.stopping = False
        self.terminated_at = 0.0  # when the shepherd itself got SIGTERM
        self.ended_at = self.kill_at = self.first_killed_at = _NEVER
        self.report_at = self.give_up_at = _NEVER
        self._set_timing(order["timing"])
        try:
            self._start()
        except LaunchError as error:
            self.exit |= {"cause": "launch_failed", "detail": str(error), "codes": [error.code]}
            self.streams.complain(f"error: {error}")
            self.stop(0, None)
        except OSError as error:
            # Once a task has run, the job cannot be quietly tried again.
            cause = "launch_failed" if self.codes else "declined"
            self.exit |= {
                "cause": cause,
                "detail": f"node {self.launch.node}: {error}",
                "codes": [1],
            }
            self.stop(0, None)
        self.may_reap = self.stopping or not self.codes  # Otherwise SIGCHLD will say when.

    def _start(self) -> None:
        shepherd = self.shepherd
        shepherd.remember(self.record)
        for uuid in self.launch.gpu_locks:
            self.gpu_locks.append(_socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM))
            try:
                self.gpu_locks[-1].bind(spool.gpu_lock_address(uuid))
            except OSError:
                self.exit |= {"cause": "declined", "detail": spool.GPU_TAKEN}
                return
        shepherd.allow_open_files(_OWN_FILES + _FILES_PER_TASK * len(self.launch.tasks))
        spawner = Spawner(self.launch, self.confinement, shepherd.folder, shepherd.own_limits)
        try:
            with self.confinement:
                spawner.enter_directory()
                for task in self.launch.tasks:
                    self.codes[spawner.spawn(task, self.streams)] = None  # type: ignore[arg-type]
                    self.streams.close_child_ends()
        finally:
            os.chdir("/")
            self.streams.close_child_ends()
        self.record["pids"] = list(self.codes)[:256]
        self.record["spawned"] = time.clock_gettime(time.CLOCK_BOOTTIME)
        shepherd.remember(self.record)

    @property
    def _is_ending(self) -> bool:
        return self.stopping or self.ended_at < _NEVER

    def obey(self, order: dict[str, Any]) -> None:
        kind = order["type"]
        if kind == "Packet":
            self.streams.receive(order["data"])
        elif kind == "Signal":
            self.signal(order["signal"], order.get("to_children", False))
        elif kind == "Timing":
            self._set_timing(order)
        elif kind == "Stop":
            if order.get("unattended"):
                self.streams.abandon()
            self._revoke(order["grace_s"], order.get("notice"))

    def _set_timing(self, timing: dict[str, Any]) -> None:
        self.deadline: float = timing.get("deadline", _NEVER)
        self.warn_signal: int = timing.get("warn_signal", 0)
        warn_at: float = timing.get("warn_at", _NEVER)
        self.warn_at = _NEVER if warn_at == self.record.get("warned_for") else warn_at

    def signal(self, number: int, to_children: bool) -> None:
        tasks = {pid for pid, code in self.codes.items() if code is None}
        for pid in processes.below_us(self.shepherd.cgroup) if to_children else tasks:
            try:
                os.kill(pid, number)
            except (ProcessLookupError, PermissionError):
                pass

    def _revoke(self, grace_s: float, notice: str | None) -> None:
        """Stop, and do not hold the resources for an srun that is slow to take the output."""
        self.give_up_at = min(self.give_up_at, time.time() + grace_s + self.launch.kill_after_s)
        self.stop(grace_s, notice)

    def stop(self, grace_s: float, notice: str | None) -> None:
        self.kill_at = min(self.kill_at, time.time() + grace_s)
        if self._is_ending:
            return
        self.stopping = True
        if notice is not None:
            job, _, number = self.launch.step
            name = f"JOB {job}" if number < 0 else f"STEP {job}.{number}"
            when = time.strftime("%Y-%m-%dT%H:%M:%S")
            self.streams.complain(
                f"error: *** {name} ON {self.launch.node} CANCELLED AT {when}{notice} ***"
            )
        if grace_s:
            self.signal(signal.SIGCONT, to_children=True)
            self.signal(signal.SIGTERM, to_children=True)

    def next_alarm(self) -> float:
        if self.report_at < _NEVER:
            return self.report_at if self.report_at > time.time() else self.give_up_at
        return self.kill_at if self._is_ending else min(self.warn_at, self.deadline)

    def advance(self) -> dict[str, Any] | None:
        """Do what is due, and return the exit once it may be reported."""
        now = time.time()
        if self.report_at == _NEVER:
            if (not self.may_reap or self._reap(now)) and not self._gives_up_killing(now):
                self._keep_time(now)
                return None
            self._note_memory()
            self.streams.drain()
            suspect = not self.stopping and _DEATHS_BY_SHUTDOWN.intersection(self.codes.values())
            self.report_at = now + _SHUTDOWN_LAG_S if suspect else now
        if now < self.report_at or not (self.streams.is_flushed or now >= self.give_up_at):
            return None
        self.exit["aborts"] = bool(self.streams.pmi and self.streams.pmi.has_aborted)
        shutting_down = now - self.terminated_at < _SHUTDOWN_S
        if shutting_down and any(self.codes.values()) and not self.stopping:
            self.exit |= {"cause": "interrupted", "detail": f"node {self.launch.node} shut down"}
        return {"at": self.ended_at, "codes": list(self.codes.values()), **self.exit}

    def _gives_up_killing(self, now: float) -> bool:
        """A process stuck in a driver must not hold the whole job's share. If it has a GPU, the
        agent sees that device as in use, and withdraws it alone."""
        if now - self.first_killed_at < max(_LEAST_UNKILLABLE_S, 2 * self.launch.kill_after_s):
            return False
        self.codes = {
            pid: -signal.SIGKILL if code is None else code for pid, code in self.codes.items()
        }
        self.ended_at, self.exit["is_stuck"] = min(self.ended_at, now), True
        self.streams.complain("error: some processes cannot be killed, and are left behind")
        return True

    def _note_memory(self) -> None:
        if "cause" not in self.exit and self.confinement.ran_out_of_memory():
            self.exit |= {
                "cause": "out_of_memory",
                "detail": f"it ran out of memory on {self.launch.node}",
            }
            self.streams.complain(
                "error: Detected an oom-kill event: the job exceeded its memory limit"
            )

    def _keep_time(self, now: float) -> None:
        if self.streams.pmi and self.streams.pmi.has_aborted and not self.stopping:
            self.stop(self.launch.kill_after_s, None)
        if not self._is_ending:
            if now >= self.warn_at:
                self.record["warned_for"], self.warn_at = self.warn_at, _NEVER
                self.signal(self.warn_signal, to_children=self.launch.script is None)
            if now >= self.deadline:
                self.exit["cause"] = "timed_out"
                self._revoke(self.launch.kill_after_s, " DUE TO TIME LIMIT")
        if now >= self.kill_at:
            self.signal(signal.SIGKILL, to_children=True)
            self.kill_at, self.first_killed_at = now + _KILL_AGAIN_S, min(self.first_killed_at, now)

    def _reap(self, now: float) -> bool:
        """Collect the processes that have ended, and say whether any remain."""
        self.may_reap = False
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                pid = -1
            if pid <= 0:
                break
            self.exit["user_s"] += usage.ru_utime
            self.exit["system_s"] += usage.ru_stime
            self.exit["max_rss_kb"] = max(self.exit["max_rss_kb"], usage.ru_maxrss)
            if self.codes.get(pid, 0) is None:
                self.codes[pid] = os.waitstatus_to_exitcode(status)
                if status and self.launch.kill_on_bad_exit and None in self.codes.values():
                    self.stop(self.launch.kill_after_s, "")
        if self.ended_at == _NEVER and None not in self.codes.values():
            self.ended_at = now
            if not self.stopping:
                self.kill_at = now  # What a finished step leaves behind gets no grace.
                if now >= self.deadline:
                    # The job's other steps were stopped a moment ago, and so this one ended.
                    self.exit.setdefault("cause", "timed_out")
        return pid == 0

    def close(self) -> None:
        self.streams.close()
        for lock in self.gpu_locks:
            lock.close()
