"""Measuring the node and its steps. The controller keeps the totals, so an agent can restart."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count

import psutil

from rota.agent import gpus
from rota.agent.census import Census, Process, proportional_bytes
from rota.agent.condition import Probe
from rota.agent.slot import Slot
from rota.model.job import StepId
from rota.model.messages import GpuSample, Sample, StepSample
from rota.model.node import Gpu

PERIOD_S = 3
_IDLE_PERIODS = 3
_GPU_DEADLINE_S = 0.5
_LARGE_BYTES = 16 * 2**20
_WEIGHING_SHARE = 0.004  # of a core


@dataclass(slots=True)
class _Watched:
    shepherd: int
    reaped_before_s: float  # by the shepherd, for its earlier steps
    unshared: float = 1.0
    weigh_at: float = 0.0


class Sampler:
    def __init__(
        self, devices: tuple[Gpu, ...], busy: Mapping[StepId, Slot], send: Callable[[Sample], None]
    ) -> None:
        self._busy, self._send = busy, send
        self._gpus = {
            gpu.index: Probe(partial(gpus.use, gpu), GpuSample(), _GPU_DEADLINE_S)
            for gpu in devices
            if gpu.uuid
        }
        self._census, self._thread = Census(), ThreadPoolExecutor(1)
        self._watched: dict[StepId, _Watched] = {}
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Take a sample now, and go on."""
        self.stop()
        self._task = asyncio.create_task(self._keep_sampling())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _keep_sampling(self) -> None:
        for period in count():
            if self._busy or period % _IDLE_PERIODS == 0:
                self._send(await self._sample())
            await asyncio.sleep(PERIOD_S)

    async def _sample(self) -> Sample:
        uses = await asyncio.gather(*(probe.answer() for probe in self._gpus.values()))
        loop, steps = asyncio.get_running_loop(), []
        if slots := self._running():
            steps = await loop.run_in_executor(self._thread, self._measure_all, slots)
        running = self._running()  # A shepherd may have gone on to another step meanwhile.
        return Sample(
            round(os.getloadavg()[0], 2),
            psutil.virtual_memory().available,
            [sample for sample in steps if sample.step in running],
            dict(zip(self._gpus, uses, strict=True)),
        )

    def _running(self) -> dict[StepId, Slot]:
        return {step: slot for step, slot in self._busy.items() if not slot.exit}

    def _measure_all(self, slots: dict[StepId, Slot]) -> list[StepSample]:
        self._watched = {
            step: watched
            for step, slot in slots.items()
            if (watched := self._watched.get(step) or _watch(step, slot))
        }
        self._census.take({watched.shepherd for watched in self._watched.values()})
        return [
            self._measure(step, watched)
            for step, watched in self._watched.items()
            if watched.shepherd in self._census.processes
        ]

    def _measure(self, step: StepId, watched: _Watched) -> StepSample:
        census = self._census
        tasks = [
            [census.processes[pid], *census.below([pid])]
            for pid in census.children[watched.shepherd]
        ]
        processes = [process for task in tasks for process in task]
        cpu_s = census.processes[watched.shepherd].reaped_s - watched.reaped_before_s
        cpu_s += sum(process.own_s + process.reaped_s for process in processes)
        unshared = self._unshared(watched, processes)
        sizes = [int(unshared * sum(p.resident_bytes for p in task)) for task in tasks]
        return StepSample(step, max(0.0, cpu_s), sum(sizes), max(sizes, default=0))

    def _unshared(self, watched: _Watched, processes: list[Process]) -> float:
        """The part of their resident memory that is left when shared pages count once.

        Forked workers would otherwise each count their parent's. Weighing is slow, so the longer
        it takes, the longer its result stands.
        """
        large = [process for process in processes if process.resident_bytes > _LARGE_BYTES]
        if len(large) < 2:
            return 1.0
        if time.monotonic() >= watched.weigh_at:
            began_s = time.thread_time()
            twice = sum(p.resident_bytes - proportional_bytes(p) for p in large)
            watched.unshared = 1 - twice / sum(p.resident_bytes for p in processes)
            rest_s = (time.thread_time() - began_s) * len(self._watched) / _WEIGHING_SHARE
            watched.weigh_at = time.monotonic() + rest_s
        return watched.unshared


def _watch(step: StepId, slot: Slot) -> _Watched | None:
    record = slot.read_record()
    if record is None or StepId(*record["step"]) != step:
        return None  # Its shepherd has yet to take it.
    return _Watched(record["shepherd"], record["reaped_before_s"])
