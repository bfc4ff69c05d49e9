"""The agent: it dials the controller, and passes orders and reports to and from the shepherds."""

import asyncio
import logging
import os
import pwd
import signal
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import zmq
from msgspec.msgpack import Decoder, encode

from rota.agent.condition import Watch
from rota.agent.dial import STATE_FILE, Line, Membership
from rota.agent.flock import IDLE_S, Flock
from rota.agent.gateway import Gateway
from rota.agent.preparation import Preparer
from rota.agent.sampler import Sampler
from rota.agent.shepherd.processes import become_subreaper
from rota.agent.tenants import Tenants
from rota.model import messages as m
from rota.model.node import Machine
from rota.wire.tasks import Tasks
from rota.wire.zeromq import Endpoint

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, machine: Machine, folder: Path, membership: Membership | None) -> None:
        self.machine, self.folder, self.membership = machine, folder, membership
        self.watch: Watch = Watch(machine.gpus, lambda: self.flock.booked_gpus(), self.report)
        self.tenants = Tenants(folder / "tenants", machine)
        self.flock: Flock = Flock(
            folder / "spool", self.watch, Preparer(machine, self.watch, self.tenants), self.report
        )
        self.sampler = Sampler(machine.gpus, self.flock.busy, self._beat)
        self.gateway = Gateway(
            self.report, bool(membership and membership.multi_user and not os.geteuid())
        )
        self._epoch, self._heartbeat_s = 0, 1.0
        self._is_revoked = False
        self._heartbeat: asyncio.TimerHandle | None = None
        self._outbox: list[m.Report] = []
        self._decode = Decoder(m.Orders).decode
        self._endpoint = Endpoint(zmq.DEALER, self._on_orders)
        self._tasks = Tasks()

    async def serve(self, local_address: str, stopping: asyncio.Event) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # A shepherd's end shows on its socket.
        become_subreaper()  # What a dead shepherd leaves comes to us, and so can be found.
        await self.flock.adopt()
        await self.watch.look_at_gpus()
        target = self.membership or local_address
        line = Line(self._endpoint.socket, target, self.gateway.shut, self._note_refusal)
        self._tasks.spawn(self.watch.keep_looking())
        if self.machine.cpus:
            self._tasks.spawn(self._tidy())
        await stopping.wait()
        self._tasks.cancel()
        self.sampler.stop()
        line.close()
        self._endpoint.close()
        self.flock.close()
        await self.tenants.close()
        await asyncio.get_running_loop().shutdown_default_executor()  # It removes the folders.

    def report(self, report: m.Report) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append(report)

    def _flush(self) -> None:
        reports, self._outbox = self._outbox, []
        # If nobody listens, the next inventory will say it all.
        self._endpoint.send(encode(m.Reports(m.VERSION, reports)))

    def _beat(self, *reports: m.Report) -> None:
        """A sample stands in for a heartbeat, so an idle node sends hardly more for it."""
        if self._heartbeat:
            self._heartbeat.cancel()
        self._heartbeat = asyncio.get_running_loop().call_later(self._heartbeat_s, self._beat)
        self._endpoint.send(encode(m.Reports(m.VERSION, list(reports))))

    def _on_orders(self, data: bytes) -> None:
        try:
            orders = self._decode(data)
        except msgspec.DecodeError as error:
            orders = m.Orders(0, 0, [])
            log.warning("cannot read the controller's orders: %s", error)
        if orders.version != m.VERSION or orders.epoch < self._epoch:
            log.warning("dropped orders of version %d, epoch %d", orders.version, orders.epoch)
            self._beat()  # It carries our version, for `rota doctor`.
            return
        self._epoch = orders.epoch
        for order in orders.messages:
            self._obey(order)

    def _obey(self, order: m.Order) -> None:
        if isinstance(order, m.StepOrder):
            self.flock.obey(order)
        elif isinstance(order, m.Data | m.Credit):
            self.gateway.hear(order)
        elif isinstance(order, m.Vacate):
            self.tenants.vacate(order.job, order.attempt)
        elif isinstance(order, m.Configure):
            self._heartbeat_s, self.watch.required_mounts = order.heartbeat_s, order.required_mounts
            self._beat()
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
            self.gateway.shut()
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
        self.gateway.shut()
        self.report(
            m.Inventory(
                self.machine,
                self.watch.health,
                running,
                exited,
                os.getpid(),
                self.tenants.present(),
            )
        )
        self.gateway.is_open = True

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
