"""The controller's connections to its agents."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import zmq
from msgspec.msgpack import Decoder, encode

from rota.controller.launch import Launcher
from rota.engine import lifecycle, nodes
from rota.engine.cluster import Cluster, Start
from rota.model.job import Cause, Exit, StepId
from rota.model.messages import (
    VERSION,
    Exited,
    Inventory,
    Order,
    Orders,
    Packet,
    Report,
    Reports,
    Welcome,
)
from rota.wire.zeromq import Endpoint

if TYPE_CHECKING:
    from rota.controller.service import Service

log = logging.getLogger(__name__)

# A broken connection is announced a moment before sending on it starts to fail.
_DISCONNECT_LAG_S = 0.02

# Hears a node's packets for one step, and None when packets may have been lost.
Listener = Callable[[str, bytes | None], None]


class Peer(NamedTuple):
    route: bytes
    pid: int


class Agents:
    def __init__(self, service: "Service", launcher: Launcher) -> None:
        self.peers: dict[str, Peer] = {}
        self.listeners: dict[StepId, Listener] = {}
        self._service, self._launcher = service, launcher
        self._names: dict[bytes, str] = {}  # by route
        self._decode = Decoder(Reports).decode
        self._loop = asyncio.get_running_loop()
        self._endpoint = Endpoint(zmq.ROUTER, self._on_reports)
        self._endpoint.socket.router_mandatory = True
        monitor = self._endpoint.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._monitor = Endpoint(monitor, self._on_disconnect)
        self._roll_call: asyncio.TimerHandle | None = None

    def listen(self, address: str) -> None:
        self._endpoint.socket.bind(address)

    def close(self) -> None:
        self._endpoint.socket.disable_monitor()
        self._monitor.close()
        self._endpoint.close()

    def welcome_all(self) -> None:
        for route in list(self._names):
            self._transmit(route, [Welcome()])

    def carry_out(self, effects: list[tuple[str, Start | Order]]) -> None:
        orders: defaultdict[str, list[Order]] = defaultdict(list)
        for node, effect in effects:
            if not isinstance(effect, Start):
                orders[node].append(effect)
                continue
            try:
                orders[node].append(self._launcher.prepare(self._service.cluster, node, *effect))
            except Exception as error:
                log.exception("cannot prepare step %s", effect.step.id)
                detail = f"Rota could not prepare the launch: {error!r}"
                exit = Exit(time.time(), (1,), Cause.LAUNCH_FAILED, detail)
                self._on_report(node, Exited(effect.step.id, exit))
        for node, batch in orders.items():
            self.send(node, batch)

    def send(self, node: str, orders: list[Order]) -> None:
        if peer := self.peers.get(node):
            self._transmit(peer.route, orders)

    def _transmit(self, route: bytes, orders: list[Order]) -> None:
        if self._endpoint.send(route, encode(Orders(VERSION, self._service.store.epoch, orders))):
            return
        if name := self._names.pop(route, None):
            log.warning("node %s has disconnected", name)
            del self.peers[name]
            self._service.post(partial(nodes.on_disconnect, name=name))

    def _on_disconnect(self, *_: bytes) -> None:
        # The event does not say who left, so find out by trying everybody.
        if self._roll_call is None:
            self._roll_call = self._loop.call_later(_DISCONNECT_LAG_S, self._call_roll)

    def _call_roll(self) -> None:
        self._roll_call = None
        for route in list(self._names):
            self._transmit(route, [])

    def _on_reports(self, route: bytes, data: bytes) -> None:
        if not data:
            self._transmit(route, [Welcome()])
            return
        reports = self._decode(data)
        if reports.version != VERSION:
            log.warning("dropped reports of version %d", reports.version)
            return
        for report in reports.messages:
            if isinstance(report, Inventory):
                name = report.machine.name
                if old := self.peers.get(name):
                    del self._names[old.route]
                self._names[route], self.peers[name] = name, Peer(route, report.pid)
            # What a stranger reports will be in its inventory too.
            if route in self._names:
                self._on_report(self._names[route], report)

    def _on_report(self, node: str, report: Report) -> None:
        post = self._service.post
        if isinstance(report, Exited):
            post(lambda cluster: lifecycle.on_exit(cluster, node, report.step, report.exit))
        elif isinstance(report, Packet):
            if listener := self.listeners.get(report.step):
                listener(node, report.data)
        elif isinstance(report, Inventory):
            post(partial(self._reconcile, report))
        else:
            post(lambda cluster: nodes.on_health(cluster, node, report.health))

    def _reconcile(self, inventory: Inventory, cluster: Cluster) -> None:
        nodes.on_inventory(cluster, inventory)
        # After this turn, so that any step that it launches again is there to hear srun.
        for listener in self.listeners.values():
            self._loop.call_soon(listener, inventory.machine.name, None)
