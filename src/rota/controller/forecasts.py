"""Start estimates: worked out on request, off the loop, and kept until the state changes."""

import asyncio
import gc
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from rota.engine import forecast
from rota.engine.cluster import Cluster
from rota.engine.forecast import Estimate, Estimates, HasTime, Reach
from rota.model.errors import Refused

if TYPE_CHECKING:
    from rota.controller.service import Service

T = TypeVar("T")

BUDGET_S = 5
_HARD_LIMIT_S = 60
_MAX_AGE_S = 20  # Gaps close as time passes, even when nothing else happens.
_BACKGROUND_SHARE = 0.2


class Known(NamedTuple):
    generation: int
    made_at: float
    estimates: Estimates


class Forecasts:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._near = self._part = self._full = Known(-1, 0.0, {})
        self._reach: Reach | None = None  # of the part
        self._working: asyncio.Task[None] | None = None
        self._rested_at = 0.0
        self._forks = asyncio.Semaphore(2)

    def peek(self, job_id: int, task: int | None) -> Estimate | None:
        """What is known without waiting. If that is not enough, the next listing will know more."""

        def of(known: Known) -> Estimate | None:
            estimate = known.estimates.get(job_id)
            return estimate and estimate.of_task(task)

        if self.is_current:
            return of(self._full)
        cluster = self._service.cluster
        if self._holds(self._part) and (estimate := of(self._part)):
            return estimate
        if not self._holds(self._near):
            cluster.now = time.time()
            self._near = Known(self._service.generation, cluster.now, forecast.near(cluster))
        if (estimate := of(self._near)) and not estimate.is_bound:
            return estimate
        if time.monotonic() > self._rested_at:
            self._begin()
        older = of(self._part) if self._part.made_at > self._full.made_at else None
        older = older or of(self._full)
        return (
            older
            if older and older.start > time.time() and job_id in cluster.waiting.jobs
            else None
        )

    @property
    def is_current(self) -> bool:
        return self._holds(self._full)

    async def refresh(self, reach: Reach | None = None) -> Estimates:
        """Estimates for every job, or at least those within reach, no older than this call."""
        wanted = self._service.generation
        if reach and forecast.is_long(self._service.cluster) and not self.is_current:
            if not (reach == self._reach and self._holds(self._part)):
                estimates = await self.on_a_copy(partial(forecast.part, reach=reach))
                self._part, self._reach = Known(wanted, time.time(), estimates), reach
            return self._part.estimates
        while self._full.generation < wanted or time.time() - self._full.made_at > _MAX_AGE_S:
            await asyncio.shield(self._begin())
        return self._full.estimates

    async def on_a_copy(
        self, work: Callable[[Cluster, HasTime], T], budget_s: float = BUDGET_S
    ) -> T:
        """Run `work` in a forked process, whose copy of the engine is made at no cost."""
        async with self._forks:
            ours, theirs = os.pipe()
            if not (pid := os.fork()):
                self._work_and_exit(work, budget_s, theirs)
            os.close(theirs)
            result: T | Exception = await asyncio.to_thread(_collect, pid, ours)
        if isinstance(result, Exception):
            raise result
        return result

    def _work_and_exit(
        self, work: Callable[[Cluster, HasTime], object], budget_s: float, pipe: int
    ) -> NoReturn:
        try:
            gc.disable()
            os.closerange(3, pipe)  # Callers must not be kept waiting on sockets that we inherit.
            os.closerange(pipe + 1, 2**20)
            signal.alarm(_HARD_LIMIT_S)
            cluster, deadline = self._service.cluster, time.monotonic() + budget_s
            cluster.now = time.time()
            try:
                result = work(cluster, lambda: time.monotonic() < deadline)
            except Refused as refusal:
                result = Refused(str(refusal), code=refusal.code, reason=refusal.reason)
            except Exception:
                result = RuntimeError(traceback.format_exc())
            with open(pipe, "wb") as file:
                pickle.dump(result, file)
        finally:
            os._exit(0)

    def _holds(self, known: Known) -> bool:
        return (
            known.generation == self._service.generation
            and time.time() - known.made_at < _MAX_AGE_S
        )

    def _begin(self) -> asyncio.Task[None]:
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work_out_all())
        return self._working

    async def _work_out_all(self) -> None:
        generation, began = self._service.generation, time.monotonic()
        estimates = await self.on_a_copy(forecast.full)
        self._full = Known(generation, time.time(), estimates)
        self._rested_at = began + (time.monotonic() - began) / _BACKGROUND_SHARE


def _collect(pid: int, pipe: int) -> Any:
    try:
        with open(pipe, "rb") as file:
            data = file.read()
    finally:
        os.waitpid(pid, 0)
    return pickle.loads(data) if data else Refused("the forecast took too long")
