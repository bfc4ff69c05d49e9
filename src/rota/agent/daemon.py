"""The agent: it dials the controller, and passes orders and reports to and from the shepherds."""

import asyncio
import logging
import os
import signal
from pathlib import Path

import zmq
from msgspec.msgpack import Decoder, encode

from rota.agent.condition import Watch
from rota.agent.flock import IDLE_S, Flock
from rota.agent.shepherd.processes import become_subreaper
from rota.model.messages import VERSION, Exited, Inventory, Orders, Report, Reports, Welcome
from rota.model.node import Machine
from rota.wire.zeromq import Endpoint

log = logging.getLogger(__name__)

_GPU_LOOK_S = 1


class Agent:
    def __init__(self, machine: Machine, spool: Path) -> None:
        self.machine = machine
        self.watch: Watch = Watch(machine.gpus, lambda: self.flock.booked_gpus(), self.report)
        self.flock: Flock = Flock(spool, self.watch, self.report)
        self._epoch = 0
        self._outbox: list[Report] = []
        self._decode = Decoder(Orders).decode
        self._endpoint = Endpoint(zmq.DEALER, self._on_orders)

    async def serve(self, controller_address: str, stopping: asyncio.Event) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # A shepherd's end shows on its socket.
        become_subreaper()  # What a dead shepherd leaves comes to us, and so can be found.
        await self.flock.adopt()
        self.flock.tidy()
        if self.watch.devices:
            await self.watch.look()
        socket = self._endpoint.socket
        socket.probe_router = True  # The controller learns of each connection, and sends Welcome.
        socket.reconnect_ivl = 20
        socket.reconnect_ivl_max = 500
        socket.connect(controller_address)
        chores = [asyncio.create_task(self._tidy()), asyncio.create_task(self._watch_gpus())]
        await stopping.wait()
        for chore in chores:
            chore.cancel()
        self._endpoint.close()
        self.flock.close()
        await asyncio.get_running_loop().shutdown_default_executor()  # It removes the folders.

    def report(self, report: Report) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append(report)

    def _flush(self) -> None:
        reports, self._outbox = self._outbox, []
        # If nobody listens, the next inventory will say it all.
        self._endpoint.send(encode(Reports(VERSION, reports)))

    def _on_orders(self, data: bytes) -> None:
        orders = self._decode(data)
        if orders.version != VERSION or orders.epoch < self._epoch:
            log.warning("dropped orders of version %d, epoch %d", orders.version, orders.epoch)
            return
        self._epoch = orders.epoch
        for order in orders.messages:
            if isinstance(order, Welcome):
                self.report(self._inventory())
            else:
                self.flock.obey(order)

    def _inventory(self) -> Inventory:
        busy = self.flock.busy.items()
        running = [step for step, slot in busy if not slot.exit]
        exited = [Exited(step, slot.exit) for step, slot in busy if slot.exit]
        return Inventory(self.machine, self.watch.health, running, exited, os.getpid())

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(IDLE_S)
            self.flock.tidy()

    async def _watch_gpus(self) -> None:
        while self.watch.devices:
            await asyncio.sleep(_GPU_LOOK_S)
            await self.watch.look()
