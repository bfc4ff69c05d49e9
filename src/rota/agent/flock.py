"""A node's shepherds: giving them steps, hearing exits, and adopting them after a crash."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rota.agent import cgroups, strays
from rota.agent.condition import Watch
from rota.agent.preparation import NotStarted, Preparer, UnknownUser
from rota.agent.slot import Slot
from rota.model.job import Cause, Exit, StepId
from rota.model.messages import Exited, Forget, Launch, Packet, Report, StepOrder
from rota.wire import spool
from rota.wire.tasks import Tasks

log = logging.getLogger(__name__)

IDLE_S = 5
_GREETING_S = 20
# When a whole machine goes down, its shepherds may be killed a moment before their agent.
_LOSS_DELAY_S = 1
_LOOKUP_AGAIN_S = 1
_REMEMBERED = 4096


class Flock:
    def __init__(
        self, folder: Path, watch: Watch, preparer: Preparer, report: Callable[[Report], None]
    ) -> None:
        self.folder, self.watch, self.report = folder, watch, report
        self._preparer = preparer
        self.busy: dict[StepId, Slot] = {}
        self._idle: list[Slot] = []
        self._forgotten = OrderedDict[tuple[int, StepId], None]()  # against a repeated launch
        self._cgroup = cgroups.granted_group()
        self._spawn = Tasks().spawn

    def booked_gpus(self) -> set[int]:
        running = (slot for slot in self.busy.values() if not slot.exit and slot.held is None)
        return {index for slot in running for index in slot.gpus}

    async def adopt(self) -> None:
        """Take over what the last agent left."""
        folders = list(self.folder.iterdir()) if self.folder.is_dir() else []
        slots = [Slot(folder, lambda *_: None) for folder in folders]
        for slot in slots:
            with suppress(OSError):
                slot.connect()
        deadline = time.monotonic() + _GREETING_S
        while any(s.link and not s.greeted for s in slots) and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        for slot in slots:
            slot.listener = self._hear
            record = slot.read_record()
            if record is None:
                slot.discard()
                continue
            slot.step, slot.gpus = StepId(*record["step"]), record["gpus"]
            self.busy[slot.step] = slot
            if "exit" in record:
                slot.exit = msgspec.convert(record["exit"], Exit)
            elif slot.link is None:
                detail = "its node went down while it ran"
                self._spawn(self._bury(slot, record, Cause.INTERRUPTED, detail))

    def obey(self, order: StepOrder, epoch: int = 0) -> None:
        slot = self.busy.get(order.step)
        if isinstance(order, Launch):
            if slot is None and (epoch, order.step) not in self._forgotten:
                self._launch(order)
        elif isinstance(order, Forget):
            self._forgotten[epoch, order.step] = None
            if len(self._forgotten) > _REMEMBERED:
                self._forgotten.popitem(last=False)
            if slot and slot.exit:
                del self.busy[order.step]
                self._preparer.tenants.forget_step(order.step)
                self._rest(slot)
        elif slot:
            slot.send(_plain(order))

    def tidy(self) -> None:
        """Let idle shepherds go, but keep one so that the next job starts at once.

        A node with a fault starts a new one, whose greeting shows that the fault has passed.
        """
        while self._idle and (
            self.watch.shepherd_fault
            or (len(self._idle) > 1 and time.monotonic() - self._idle[0].idle_since > IDLE_S)
        ):
            self._idle.pop(0).discard()
        with suppress(OSError):
            self._rest(self._take())

    def close(self) -> None:
        while self._idle:
            self._idle.pop().discard()
        for slot in self.busy.values():
            if slot.exit:
                slot.discard(keep_record=True)

    def _take(self) -> Slot:
        if self._idle:
            return self._idle.pop()
        try:
            return Slot.create(self.folder, self._cgroup, self._hear)
        except OSError as error:
            self.watch.set_fault(f"cannot start a shepherd: {error}")
            raise

    def _rest(self, slot: Slot) -> None:
        slot.step = slot.exit = None
        slot.idle_since = time.monotonic()
        if slot.link and slot.reusable:
            self._idle.append(slot)
        else:
            slot.discard()

    def _launch(self, launch: Launch) -> None:
        try:
            slot = self._take()
        except OSError as error:
            slot = Slot(self.folder / "none", self._hear)
            slot.step, self.busy[launch.step] = launch.step, slot
            self._end(slot, Exit(time.time(), cause=Cause.DECLINED, detail=str(error)))
            return
        slot.step, slot.gpus, self.busy[launch.step] = launch.step, launch.gpus, slot
        if self._preparer.has_work(launch):
            slot.held = []
            self._spawn(self._prepare(slot, launch))
        else:
            slot.send(_plain(launch))

    async def _prepare(self, slot: Slot, launch: Launch) -> None:
        failure = extra = None
        while failure is None and extra is None:
            try:
                extra = await self._preparer.prepare(launch)
            except NotStarted as refusal:
                failure = Exit(time.time(), (1,), refusal.cause, refusal.detail)
            except UnknownUser as unknown:
                # A job can wait in the queue instead. A step can only wait here.
                if (
                    launch.step.number < 0
                    or slot.exit
                    or any(o["type"] == "Stop" for o in slot.held or ())
                ):
                    failure = Exit(time.time(), cause=Cause.DECLINED, detail=str(unknown))
                else:
                    await asyncio.sleep(_LOOKUP_AGAIN_S)
        orders, slot.held = slot.held or [], None
        if slot.step != launch.step or slot.exit:
            return
        if failure:
            self._end(slot, failure, is_own_fault=False)
        else:
            for order in (_plain(launch) | (extra or {}), *orders):
                slot.send(order)

    def _hear(self, slot: Slot, message: dict[str, Any] | None) -> None:
        if message is None:
            self._on_death(slot)
        elif slot.step and message["type"] == "Packet":
            self.report(Packet(slot.step, message["data"]))
        elif message["type"] == "Exited":
            slot.reusable &= not message["exit"].get("is_stuck")
            self._end(slot, msgspec.convert(message["exit"], Exit))
        elif message["type"] == "Hello" and slot.step is None:
            self.watch.set_fault("")

    def _on_death(self, slot: Slot) -> None:
        if not slot.greeted:
            self.watch.set_fault("shepherds die as they start; see the agent's log")
        if slot.step is None:
            self._idle.remove(slot)
            slot.discard()
        elif slot.exit is None:
            record = slot.read_record()
            if record is None or StepId(*record["step"]) != slot.step:
                self._end(slot, Exit(time.time(), cause=Cause.DECLINED, detail="its shepherd died"))
            elif "exit" in record:
                self._end(slot, msgspec.convert(record["exit"], Exit))
            else:
                self._spawn(
                    self._bury(slot, record, Cause.LOST, "the shepherd that watched it died")
                )

    async def _bury(self, slot: Slot, record: dict[str, Any], cause: Cause, detail: str) -> None:
        log.warning("step %s: %s", slot.step, detail)
        await asyncio.to_thread(strays.end_all, record, slot.folder / spool.CGROUP)
        if cause is Cause.LOST:
            await asyncio.sleep(_LOSS_DELAY_S)
        self._end(slot, Exit(time.time(), (-9,), cause, detail))

    def _end(self, slot: Slot, exit: Exit, is_own_fault: bool = True) -> None:
        if slot.step is None or slot.exit:
            return
        slot.exit = exit
        if (
            exit.cause is Cause.DECLINED
            and slot.link
            and is_own_fault
            and exit.detail != spool.GPU_TAKEN
        ):
            # The controller must hear this first, or it would send the job straight back.
            self.watch.set_fault(exit.detail)
            slot.reusable = False
        self.report(Exited(slot.step, exit))


def _plain(order: msgspec.Struct) -> dict[str, Any]:
    message: dict[str, Any] = msgspec.to_builtins(order, builtin_types=(bytes,))
    return message
