"""The agent: it dials the controller, and passes orders and reports to and from the shepherds."""

import asyncio
import logging
import os
import pwd
import signal
import time
from contextlib import suppress
from pathlib import Path

from rota.agent.condition import Watch
from rota.agent.flock import IDLE_S, Flock
from rota.agent.preparation import Preparer
from rota.agent.sampler import Sampler
from rota.agent.shepherd.processes import become_subreaper
from rota.agent.tenants import Tenants
from rota.agent.uplink import Uplink
from rota.model import messages as m
from rota.model.membership import STATE_FILE
from rota.model.node import Machine
from rota.wire.tasks import Tasks

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, machine: Machine, folder: Path, uplink: Uplink) -> None:
        self.machine, self.folder = machine, folder
        self._uplink, self.report = uplink, uplink.report
        self.watch: Watch = Watch(machine.gpus, lambda: self.flock.booked_gpus(), self.report)
        self.tenants = Tenants(folder / "tenants", machine)
        self.flock: Flock = Flock(
            folder / "spool", self.watch, Preparer(machine, self.watch, self.tenants), self.report
        )
        self.sampler = Sampler(machine.gpus, self.flock.busy, uplink.beat)
        self._is_revoked = False
        self._tasks = Tasks()

    async def serve(self, stopping: asyncio.Event) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # A shepherd's end shows on its socket.
        become_subreaper()  # What a dead shepherd leaves comes to us, and so can be found.
        await self.flock.adopt()
        await self.watch.look_at_gpus()
        await self._uplink.open(self._obey, self._note_refusal)
        self._tasks.spawn(self.watch.keep_looking())
        if self.machine.cpus:
            self._tasks.spawn(self._tidy())
        await stopping.wait()
        self._tasks.cancel()
        self.sampler.stop()
        self._uplink.close()
        self.flock.close()
        await self.tenants.close()
        await asyncio.get_running_loop().shutdown_default_executor()  # It removes the folders.

    def _obey(self, order: m.Order) -> None:
        if isinstance(order, m.StepOrder):
            self.flock.obey(order, self._uplink.epoch)
        elif isinstance(order, m.Vacate):
            self.tenants.vacate(order.job, order.attempt)
        elif isinstance(order, m.Configure):
            self.watch.required_mounts = order.required_mounts
        elif isinstance(order, m.Welcome):
            self._tasks.spawn(self._send_inventory())
        elif isinstance(order, m.Admitted):
            self._note_state(f"admitted {os.getpid()}")
            if self.machine.cpus:
                self.sampler.start()
        elif isinstance(order, m.Examine):
            self._tasks.spawn(self._examine(order.uids))
        elif isinstance(order, m.Revoked):
            log.warning("this node has been removed from the cluster, so its work is being ended")
            self._is_revoked = True
            self._note_state("revoked")
            self._uplink.gateway.shut()
            for step in list(self.flock.busy):
                self.flock.obey(m.Stop(step, grace_s=0, unattended=True))

    def _note_refusal(self) -> None:
        """Anybody who holds the port could say this, so unlike `Revoked` it ends no job."""
        if not self._is_revoked:
            self._note_state(f"refused {os.getpid()}")

    def _note_state(self, state: str) -> None:
        with suppress(OSError):
            (self.folder / STATE_FILE).write_text(state)

    async def _send_inventory(self) -> None:
        await self.watch.look_at_mounts()
        busy = self.flock.busy.items()
        running = [step for step, slot in busy if not slot.exit]
        exited = [m.Exited(step, slot.exit) for step, slot in busy if slot.exit]
        self._uplink.introduce(
            m.Inventory(
                self.machine,
                self.watch.health,
                running,
                exited,
                os.getpid(),
                self.tenants.present(),
            )
        )

    async def _examine(self, uids: list[int]) -> None:
        def names() -> dict[int, str]:
            found = {}
            for uid in uids:
                with suppress(KeyError):
                    found[uid] = pwd.getpwuid(uid).pw_name
            return found

        asked_at = time.time()
        self.report(m.Examined(asked_at, await asyncio.to_thread(names)))

    async def _tidy(self) -> None:
        while True:
            self.flock.tidy()
            await asyncio.sleep(IDLE_S)
