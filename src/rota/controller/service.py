"""The turn: apply waiting changes to the engine, commit, and only then reply and launch.

A turn runs without a pause, so between turns the engine holds exactly what is on disk and may be
read freely. After any failure the engine is thrown away and loaded again.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rota.controller.agents import Agents
from rota.controller.allowances import Allowances
from rota.controller.configuration import read_config
from rota.controller.forecasts import Forecasts
from rota.controller.launch import Launcher
from rota.controller.meter import Meter
from rota.controller.notify import notify
from rota.engine import control, turn
from rota.engine.cluster import Cluster, Output, Start
from rota.model.chore import Chore
from rota.model.config import Config, KubernetesConfig
from rota.model.dependency import Dependency, Kind
from rota.model.errors import Code, Refused
from rota.model.hostlist import natural_order
from rota.model.job import LIVE, Job, Step
from rota.store.database import Deposed, StoreError
from rota.store.lookups import Lookups
from rota.store.rows import Unstorable
from rota.store.store import Store
from rota.wire.tasks import Tasks

if TYPE_CHECKING:
    from rota.kube.bridge import Bridge

log = logging.getLogger(__name__)

T = TypeVar("T")

# A pass gives way to requests after this many starts and reservations. If changes keep outdating
# it, the allowance doubles each turn, so that it does finish.
_EFFORT_PER_TURN = 128
_RECOVERY_PAUSE_S = 0.25
_MAX_SLEEP_S = 60  # The wall clock can jump, as when a laptop wakes.


@dataclass(slots=True)
class Change:
    apply: Callable[[Cluster], Any]
    reply: asyncio.Future[Any] | None = None
    blobs: Mapping[bytes, bytes] = field(default_factory=dict)
    actor: int | None = None


class Service:
    def __init__(self, home: Path, store: Store, config: Config, multi_user: bool) -> None:
        self.home, self.config, self.multi_user = home, config, multi_user
        self.paused = False  # Then no job starts.
        self.spawn = Tasks().spawn
        self.stopping = asyncio.Event()
        self.step_down: Callable[[], object] = self.stopping.set
        self.allowances = Allowances()
        self._is_sealed = False
        self.attendants = Counter[bytes]()  # the keys of the sruns that are connected
        self.store, self.history = store, Lookups(store.location)
        self.generation = 0  # Counts changes to the state.
        self.cluster = self._load()
        self.launcher = Launcher(self.store, multi_user)
        self.agents = Agents(self, self.launcher)
        self.kubernetes: Bridge | None = None
        self.forecasts = Forecasts(self)
        self.meter = Meter(self)
        self._effort = _EFFORT_PER_TURN
        self._loop = asyncio.get_running_loop()
        self._changes: list[Change] = []
        self._watchers: defaultdict[int, set[asyncio.Future[None]]] = defaultdict(set)
        self._strikes: Counter[int] = Counter()
        self._alarm: tuple[float, asyncio.TimerHandle] | None = None

    async def change(
        self,
        apply: Callable[[Cluster], T],
        blobs: Mapping[bytes, bytes] = {},
        actor: int | None = None,
    ) -> T:
        """Run `apply` in the next turn, and return its result once that is on disk.

        It runs again on a fresh engine if another change fails, so it must find its jobs itself.
        """
        reply: asyncio.Future[T] = self._loop.create_future()
        self._enqueue(Change(apply, reply, blobs, actor))
        return await reply

    def post(self, apply: Callable[[Cluster], object]) -> None:
        """The same for a change that nobody waits for."""
        self._enqueue(Change(apply))

    async def until(self, job_id: int, reached: Callable[[Cluster], object]) -> None:
        """Wait for a condition that only a change to this job or array can bring about."""
        while not reached(self.cluster):
            changed = self._loop.create_future()
            self._watchers[job_id].add(changed)
            try:
                await changed
            finally:
                watchers = self._watchers[job_id]
                watchers.discard(changed)
                if not watchers:
                    del self._watchers[job_id]

    async def stored_jobs(self, ids: Iterable[int]) -> list[Job]:
        return self._ruled(await asyncio.to_thread(self.history.jobs, list(ids)))

    async def jobs_since(self, time: float, uid: int | None) -> list[Job]:
        return self._ruled(await asyncio.to_thread(self.history.jobs_since, time, uid))

    def _ruled(self, stored: list[Job]) -> list[Job]:
        """A job's own record lacks the rulings that came after it."""
        rulings, live = self.cluster.rulings, self.cluster.jobs
        return [live[job.id] if job.id in rulings else job for job in stored] if rulings else stored

    async def stored_steps(self, job_id: int) -> list[Step]:
        return (await asyncio.to_thread(self.history.steps, [job_id]))[job_id]

    async def shelved_jobs(self, ids: Iterable[int] | None) -> list[Job]:
        """Among these, or all, the just-finished jobs that are no longer in memory.

        A task that is named comes with all of its array that memory would have held.
        """
        if not self.cluster.finished.has_shelved(now := time.time()):
            return []
        horizon = now - self.config.cluster.keep_finished
        stored = await asyncio.to_thread(self.history.finished_since, horizon, ids)
        return [job for job in stored if job.id not in self.cluster.jobs]

    async def finished_jobs(self, dependency: Dependency) -> list[Job]:
        """What the engine must recall in order to judge a new dependency."""
        ids = {
            c.job
            for c in dependency.conditions
            if c.task is not None
            or c.kind is Kind.AFTER_CORRESPONDING
            or not self.cluster.is_live(c.job)
        }
        return [job for job in await self.stored_jobs(ids) if job.state not in LIVE] if ids else []

    async def reload(self) -> None:
        """Take in `rota.toml` again. A file that is refused changes nothing.

        Nodes, which the scheduler prefers in the order that they came, are put in order of name.
        """
        config, names = read_config(self.home), list(self.cluster.hosts.named)
        if config != self.config or names != sorted(names, key=natural_order):
            await self.follow_kubernetes(config.kubernetes)
            self.config, old = config, self.cluster
            self.cluster = self._load()
            self.cluster.inherit(old)
            self.agents.reconfigure()
            if self.kubernetes:
                self.kubernetes.resync()
            log.info("the configuration was reloaded")
            await self.change(lambda _: None)

    async def follow_kubernetes(self, config: KubernetesConfig | None) -> None:
        old = self.kubernetes
        if config == (old and old.config):
            return
        self.kubernetes = None
        if config:
            try:
                from rota.kube.bridge import Bridge
            except ModuleNotFoundError:
                raise Refused(
                    "[kubernetes] needs more packages", "pip install 'rota[kubernetes]'"
                ) from None
            self.kubernetes = Bridge(self, config)
        if old:
            await old.close()

    def seal(self, is_sealed: bool) -> None:
        """Keep all changes waiting, while the cluster moves to another store."""
        self._is_sealed = is_sealed
        self._loop.call_soon(self._turn)

    def _enqueue(self, change: Change) -> None:
        if not self._changes:
            self._loop.call_soon(self._turn)
        self._changes.append(change)

    def _turn(self) -> None:
        if self.stopping.is_set() or self._is_sealed:
            return
        changes, self._changes = self._changes, []
        passes = self.cluster.scheduler.passes
        if self._attempt(changes, start_jobs=not self.paused):
            # One at a time, so that only the guilty change fails.
            for change in changes:
                if (error := self._attempt([change], start_jobs=False)) and change.reply:
                    _settle(change.reply, _as_refusal(error))
            self._loop.call_later(_RECOVERY_PAUSE_S, self.agents.welcome)
            if self.kubernetes:
                self._loop.call_later(_RECOVERY_PAUSE_S, self.kubernetes.resync)
        elif self.paused or self.cluster.scheduler.is_settled:
            self._effort = _EFFORT_PER_TURN
        else:
            self._effort *= 1 if self.cluster.scheduler.passes == passes else 2
            self._loop.call_later(0.001, self.post, lambda _: None)
        self._set_alarm()

    def _attempt(self, changes: list[Change], start_jobs: bool) -> Exception | None:
        cluster, version = self.cluster, self.cluster.hosts.timeline.version
        cluster.now = time.time()
        try:
            results = [self._apply(change) for change in changes]
            turn.advance(cluster, self._effort if start_jobs else 0)
            output = cluster.take_output()
            # Even a launch that is only sent again must pass the store's fence.
            if output.changes or any(isinstance(e, Start | Chore) for _, e in output.effects):
                accepted = (
                    c for c, r in zip(changes, results, strict=True) if not isinstance(r, Refused)
                )
                blobs = {key: data for change in accepted for key, data in change.blobs.items()}
                output.changes.usage = self.meter.finished(output.changes)
                self.store.commit(output.changes, blobs)
        except Deposed as error:
            log.critical("this controller can no longer lead: %s", error)
            self.step_down()
            return None
        except Exception as error:
            self._recover(error)
            return error
        self.generation += bool(output.changes) or version != cluster.hosts.timeline.version
        self._publish(output)
        for change, result in zip(changes, results, strict=True):
            if change.reply:
                _settle(change.reply, result)
        return None

    def _apply(self, change: Change) -> object:
        self.cluster.culprit, self.cluster.actor = None, change.actor
        try:
            return change.apply(self.cluster)
        except Refused as refusal:
            return refusal
        finally:
            self.cluster.actor = None

    def _publish(self, output: Output) -> None:
        self.agents.carry_out(output.effects)
        if self.kubernetes:
            self.kubernetes.publish(output)
        self.meter.note(output.changes)
        for notice in output.notices:
            notify(self.config.cluster.notify, notice)
        if self._watchers:
            ids = {i for job in output.changes.jobs.values() for i in (job.id, job.whole_id)}
            for job_id in self._watchers.keys() & ids:
                for changed in self._watchers[job_id]:
                    _settle(changed, None)

    def _load(self) -> Cluster:
        now = time.time()
        self.generation += 1
        return Cluster(self.config, self.store.load(now - self.config.cluster.keep_finished), now)

    def _recover(self, error: Exception) -> None:
        log.error("a turn failed, so the state is being loaded again", exc_info=error)
        culprit = self.cluster.culprit or self.cluster.scheduler.focus
        if isinstance(error, StoreError | Unstorable):
            culprit = error.job_id if isinstance(error, Unstorable) else None
        job = self.cluster.jobs.get(culprit or 0)
        try:
            self.cluster = self._load()
        except Exception:
            log.critical("the store cannot be read", exc_info=True)
            self.step_down()
            raise
        if job and culprit not in self.cluster.jobs:  # A task that had only just left its array.
            culprit = job.array_id
        if culprit in self.cluster.jobs:
            self._strikes[culprit] += 1
            if self._strikes[culprit] == 2:
                del self._strikes[culprit]
                self.post(lambda cluster: control.quarantine(cluster, culprit, repr(error)))

    def _set_alarm(self) -> None:
        wake_at = turn.next_wake_at(self.cluster)
        if wake_at is None or (self._alarm and self._alarm[0] <= wake_at):
            return
        if self._alarm:
            self._alarm[1].cancel()
        delay_s = min(_MAX_SLEEP_S, max(0.01, wake_at - time.time()))
        self._alarm = wake_at, self._loop.call_later(delay_s, self._wake)

    def _wake(self) -> None:
        self._alarm = None
        self.post(lambda _: None)


def _settle(future: asyncio.Future[Any], result: object) -> None:
    if future.done():
        return
    if isinstance(result, Refused):
        future.set_exception(result)
    else:
        future.set_result(result)


def _as_refusal(error: Exception) -> Refused:
    if isinstance(error, StoreError):
        return Refused(
            f"the controller could not write to its store ({error})",
            "nothing was changed",
            Code.NOT_SAVED,
        )
    return Refused(
        f"Rota failed on this request ({error!r})",
        "nothing was changed; see the controller's log",
        Code.NOT_SAVED,
    )
