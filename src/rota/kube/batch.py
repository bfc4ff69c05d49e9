"""One pod of a job from `sbatch --container-image`, from its making to its removal.

A file for each pod says that it was made, and how far its log has been copied. So after a restart
a pod is neither made twice nor logged twice. A controller in another home lacks that file, so it
adopts the pod and adds its whole log again.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp
from msgspec.json import decode
from msgspec.structs import replace

from rota.engine import lifecycle
from rota.engine.cluster import Start
from rota.kube import manifests
from rota.kube.api import BROKEN, pods_in, secrets_in
from rota.kube.intake import exit_of
from rota.kube.objects import Pod
from rota.kube.output import output_of, stamped_lines
from rota.model.job import Cause, Exit, Job, Step, StepId
from rota.model.messages import Launch
from rota.model.pods import PodId

if TYPE_CHECKING:
    from rota.kube.bridge import Bridge

log = logging.getLogger(__name__)

_LOOK_S = 0.2
_LAST_LOG_S = 30
_HOPELESS = {"ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerError"}


class BatchPod:
    def __init__(self, bridge: "Bridge", step: StepId, node: str, position: int) -> None:
        self._bridge, self._step, self.node, self._position = bridge, step, node, position
        self._api, self._service = bridge.api, bridge.service
        self.name = f"{bridge.mirror.prefix(step.job)}{step.attempt}-{position}"
        self._namespace = bridge.config.namespace or bridge.api.namespace
        self._record = _record_of(bridge, self.name)
        self._log_problem = "its log was slow to come"

    def _current(self) -> tuple[Job, Step] | None:
        cluster = self._service.cluster
        step = cluster.live_step(self._step)
        return (cluster.jobs[step.id.job], step) if step and self.node not in step.exits else None

    async def run(self) -> None:
        if current := self._current():
            exit = await self._see_through(*current)
            await self._service.change(
                partial(lifecycle.on_exit, node=self.node, step_id=self._step, exit=exit)
            )
        await self.tidy(self._bridge, PodId(self._namespace, self.name, ""))

    @staticmethod
    async def tidy(bridge: "Bridge", pod: PodId) -> None:
        for part in ("script", "env"):
            await bridge.api.request("DELETE", secrets_in(pod.namespace, f"{pod.name}-{part}"))
        await bridge.api.request("DELETE", pods_in(pod.namespace, pod.name), gracePeriodSeconds=0)
        _record_of(bridge, pod.name).unlink(missing_ok=True)

    async def _see_through(self, job: Job, step: Step) -> Exit:
        assert job.run
        launch = self._service.launcher.prepare(
            self._service.cluster, self.node, Start(job, job.run, step)
        )
        is_new = not self._record.exists() and not await self._look()
        if is_new and step.stopping:
            return Exit(time.time(), cause=Cause.DECLINED)
        truncates = is_new and not launch.append and not self._position
        try:
            async with output_of(job, launch, truncates):
                pass
            problem = is_new and await self._make(job, step, launch)
            self._record.parent.mkdir(exist_ok=True)
            self._record.touch()
        except OSError as error:
            problem = str(error)
        if problem:
            return Exit(time.time(), (1,), Cause.LAUNCH_FAILED, problem)
        started, ended = asyncio.Event(), asyncio.Event()
        copying = asyncio.create_task(self._copy_log(job, launch, started, ended))
        try:
            exit = await self._await_exit(started)
            ended.set()
            if started.is_set() and not (await asyncio.wait([copying], timeout=_LAST_LOG_S))[0]:
                lack = f"the end of its output may be missing ({self._log_problem})"
                log.warning("pod %s: %s", self.name, lack)
                self._service.post(lambda c: c.record_event(job.id, "output_lost", lack))
            elif copying.done():
                copying.result()
        finally:
            copying.cancel()
        return exit

    async def _make(self, job: Job, step: Step, launch: Launch) -> str:
        """Returns what went wrong, if anything did."""
        labels, share = self._bridge.mirror.labels(job.id), step.shares[self._position]
        secrets = secrets_in(self._namespace)
        pod = manifests.batch_pod(self.name, labels, job, share, int(launch.kill_after_s))
        objects = [(secrets, secret) for secret in manifests.secrets(self.name, labels, launch)]
        for path, body in (*objects, (pods_in(self._namespace), pod)):
            reply = await self._api.request("POST", path, body)
            if not reply.is_ok and not reply.says("AlreadyExists"):
                return reply.problem
        return ""

    async def _look(self) -> Pod | None:
        if pod := self._bridge.mirror.pods.get((self._namespace, self.name)):
            return pod
        reply = await self._api.request("GET", pods_in(self._namespace, self.name))
        return decode(reply.body, type=Pod) if reply.is_ok else None

    async def _await_exit(self, started: asyncio.Event) -> Exit:
        """It also keeps the time limit, and stops the pod when the engine says so."""
        cause = None  # of our own deletion of it
        while (current := self._current()) and (pod := await self._look()):
            (job, step), now = current, time.time()
            if pod.containers("running") or pod.containers("terminated"):
                started.set()
            if pod.has_ended:
                exit = exit_of(pod, now)
                is_taken = pod.metadata.deletion_timestamp and exit.codes != (0,)
                return replace(exit, cause=cause or (Cause.INTERRUPTED if is_taken else exit.cause))
            for wait in (wait for wait in pod.containers("waiting") if wait.reason in _HOPELESS):
                return Exit(now, (1,), Cause.LAUNCH_FAILED, f"{wait.reason}: {wait.message}")
            if not cause and (step.stopping or now >= (job.deadline or inf)):
                cause = Cause.EXITED if step.stopping else Cause.TIMED_OUT
                await self._api.request("DELETE", pods_in(self._namespace, self.name))
            await asyncio.sleep(_LOOK_S)
        return Exit(
            time.time(), (-15,), cause or Cause.INTERRUPTED, "" if cause else "its pod was deleted"
        )

    async def _copy_log(
        self, job: Job, launch: Launch, started: asyncio.Event, ended: asyncio.Event
    ) -> None:
        await started.wait()
        while True:
            is_last = ended.is_set()
            try:
                await self._copy_new_lines(job, launch, follows=not is_last)
                if is_last:
                    return
            except BROKEN as error:
                self._log_problem = str(error)[:200] or self._log_problem
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.sleep(1) if is_last else ended.wait(), 1)

    async def _copy_new_lines(self, job: Job, launch: Launch, follows: bool) -> None:
        """Each line comes with its time, in a form that sorts."""
        copied_to, path = self._record.read_bytes(), pods_in(self._namespace, self.name, "log")
        query = {"follow": str(int(follows)), "timestamps": "1"}
        query |= {"sinceTime": f"{copied_to[:19].decode()}Z"} if copied_to else {}
        patient = aiohttp.ClientTimeout(total=None, sock_connect=30)
        async with self._api.open("GET", path, params=query, timeout=patient) as response:
            if response.status == 404:
                return
            if response.status != 200:
                raise OSError(f"the API server answered {response.status}")
            async with output_of(job, launch) as write:
                async for stamp, text in stamped_lines(response.content.iter_any(), copied_to):
                    await asyncio.to_thread(self._copy, write, text, stamp)

    def _copy(self, write: Callable[[bytes], None], text: bytes, stamp: bytes) -> None:
        """A controller that dies between the two writes repeats the text, so nothing parts them."""
        with self._record.open("r+b", buffering=0) as record:
            write(text)
            record.write(stamp)
            record.truncate()


def _record_of(bridge: "Bridge", name: str) -> Path:
    return bridge.service.home / "kubernetes" / name
