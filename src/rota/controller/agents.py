"""The controller's connections to its agents.

An agent on another host is known by its key, whatever name it sends. Only the cluster's owner can
reach the local socket or read the controllers' own key, so an agent that does either is taken at
its word.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.msgpack import Decoder, encode
from msgspec.structs import replace

from rota.client.home import place_of
from rota.controller.launch import Launcher
from rota.controller.tunnels import FORWARDER, Tunnels
from rota.engine import lifecycle, membership, nodes
from rota.engine.cluster import Cluster, Effect, Start
from rota.model import messages as m
from rota.model.chore import Chore
from rota.model.config import NAME
from rota.model.errors import Refused
from rota.model.job import Cause, Exit, StepId
from rota.model.membership import Role
from rota.model.node import Machine
from rota.model.records import RESTORED
from rota.wire.local import LocalPort

if TYPE_CHECKING:
    from rota.controller.gate import Gate
    from rota.controller.server import Dispatch
    from rota.controller.service import Service

log = logging.getLogger(__name__)

# A broken connection is announced a moment before sending on it starts to fail.
_DISCONNECT_LAG_S = 0.02

# Hears a node's packets for one step, and None when packets may have been lost.
Listener = Callable[[str, bytes | None], None]

_decode_envelope = Decoder(m.Envelope).decode


class Peer(NamedTuple):
    route: bytes
    key: str  # empty for an agent on a controller's host
    pid: int
    machine: Machine


class Agents:
    tunnels: Tunnels

    def __init__(self, service: "Service", launcher: Launcher) -> None:
        self.peers: dict[str, Peer] = {}
        self.heard: set[str] = set()  # since the last look for silent nodes
        self.listeners: dict[StepId, Listener] = {}
        self.examinations: dict[str, asyncio.Future[m.Examined]] = {}
        self.other_versions: dict[str, int] = {}
        self.gate: Gate | None = None
        self.controllers: tuple[str, ...] = ()  # the addresses of all that may come to lead
        self._service, self._launcher = service, launcher
        self._names: dict[bytes, str] = {}  # by route
        self._decode = Decoder(m.Reports).decode
        self._loop = asyncio.get_running_loop()
        self._local = LocalPort(self._on_reports, self._on_disconnect)
        self._roll_call: asyncio.TimerHandle | None = None

    async def listen(self, public_address: str | None, dispatch: "Dispatch") -> None:
        self.tunnels = Tunnels(self._service, dispatch)
        if public_address:
            from rota.controller.gate import Gate

            self.gate = Gate(self._service, public_address, self._on_reports, self._on_disconnect)
        await self._local.open(self._service.home)

    def close(self) -> None:
        self._local.close()
        if self.gate:
            self.gate.close()

    def welcome(self, *names: str) -> None:
        """Ask these agents, or all, for their inventory."""
        for name in names or list(self.peers):
            self.send(name, [self._configure(), m.Welcome()])

    def announce(self, controllers: tuple[str, ...]) -> None:
        if controllers != self.controllers:
            self.controllers = controllers
            self.reconfigure()

    def reconfigure(self) -> None:
        for name in list(self.peers):
            self.send(name, [self._configure()])

    def dismiss(self, name: str) -> None:
        self.send(name, [m.Revoked()])
        self._drop(name)

    def carry_out(self, effects: list[tuple[str, Effect]]) -> None:
        orders: defaultdict[str, list[m.Order]] = defaultdict(list)
        for node, effect in effects:
            if not isinstance(effect, Start | Chore):
                orders[node].append(effect)
                continue
            try:
                orders[node].append(self._launcher.prepare(self._service.cluster, node, effect))
            except Exception as error:
                step_id = effect.step.id if isinstance(effect, Start) else effect.id
                log.exception("cannot prepare step %s", step_id)
                detail = f"Rota could not prepare the launch: {error!r}"
                self._on_report(
                    node, m.Exited(step_id, Exit(time.time(), (1,), Cause.LAUNCH_FAILED, detail))
                )
        for node, batch in orders.items():
            self.send(node, batch)

    def send(self, node: str, orders: list[m.Order]) -> None:
        if (peer := self.peers.get(node)) and not self._transmit(peer.route, orders):
            log.warning("node %s has disconnected", node)
            self._drop(node)
            self._service.post(partial(nodes.on_disconnect, name=node))

    def _configure(self) -> m.Configure:
        config = self._service.config.cluster
        place = place_of(self._service.home)
        return m.Configure(config.heartbeat_s, config.required_mounts, self.controllers, place)

    def _transmit(self, route: bytes, orders: list[m.Order]) -> bool:
        data = encode(m.Orders(m.VERSION, self._service.store.epoch, orders))
        return self._local.send(route, data) or bool(self.gate and self.gate.send(route, data))

    def _drop(self, name: str) -> None:
        if peer := self.peers.pop(name, None):
            self._names.pop(peer.route, None)
        self.tunnels.cut(name)

    def _on_disconnect(self) -> None:
        # The event does not say who left, so find out by trying everybody.
        if self._roll_call is None:
            delay_s = _DISCONNECT_LAG_S + len(self.peers) / 2000
            self._roll_call = self._loop.call_later(delay_s, self._call_roll)

    def _call_roll(self) -> None:
        self._roll_call = None
        for name in list(self.peers):
            self.send(name, [])

    def _on_reports(self, route: bytes, data: bytes, key: str = "") -> None:
        cluster, name = self._service.cluster, self._names.get(route)
        key = "" if self.gate and key == self.gate.public_key else key
        if name and self.peers[name].key != key:  # A peer may choose its own route.
            self._drop(name)
            self._service.post(partial(nodes.on_disconnect, name=name))
            name = None
        is_member = not key or key in cluster.member_names
        if not data:
            if is_member:
                self._transmit(route, [self._configure(), m.Welcome()])
            return
        for report in self._read(data, cluster.member_names.get(key) or name or "an agent"):
            if isinstance(report, m.Join):
                self._service.spawn(self._enrol(route, key, report))
            elif isinstance(report, m.Inventory) and is_member:
                name = self._admit(route, key, report)
            elif name:  # What a stranger reports will be in its inventory too.
                self._on_report(name, report)
        if name:
            self.heard.add(name)

    def _read(self, data: bytes, sender: str) -> list[m.Report]:
        try:
            if (version := _decode_envelope(data).version) == m.VERSION:
                return self._decode(data).messages
            self.other_versions[sender] = version
            problem = f"it speaks version {version} of the protocol"
        except (msgspec.DecodeError, ValueError) as error:
            problem = str(error)
        log.warning("dropped a message from %s: %s", sender, problem)
        return []

    async def _enrol(self, route: bytes, token_key: str, request: m.Join) -> None:
        service = self._service
        try:
            if not NAME.fullmatch(request.name) or len(request.key) != 40:
                raise Refused(f"{request.name[:80]!r} is not a usable node name")
            join = partial(membership.join, token_key=token_key, name=request.name, key=request.key)
            answer = m.Joined(role=await service.change(join), multi_user=service.multi_user)
        except Refused as refusal:
            answer = m.Joined(str(refusal))
        self._transmit(route, [answer])

    def _admit(self, route: bytes, key: str, inventory: m.Inventory) -> str:
        name = self._service.cluster.member_names.get(key) or inventory.machine.name
        if not key and (not inventory.machine.cpus or self._is_served_elsewhere(inventory.machine)):
            name = f"{name}{FORWARDER}{route.hex()}"
        inventory.machine = replace(inventory.machine, name=name)
        self._drop(name)
        self.other_versions.pop(name, None)
        self._names[route] = name
        self.peers[name] = Peer(route, key, inventory.pid, inventory.machine)
        self._service.post(partial(self._reconcile, key, inventory))
        return name

    def _is_served_elsewhere(self, machine: Machine) -> bool:
        """Two homes on one host give their nodes one name, and would each run its jobs."""
        if machine.name in self._service.cluster.members:
            return True
        if not self.controllers:
            return False
        if peer := self.peers.get(machine.name):
            return peer.machine.home != machine.home
        host = self._service.cluster.hosts.named.get(machine.name)
        known = host.node.machine if host and host.shares else machine
        return known.home != machine.home and known.boot_id != RESTORED

    def _reconcile(self, key: str, inventory: m.Inventory, cluster: Cluster) -> None:
        name = inventory.machine.name
        if key and key not in cluster.member_names:
            return
        if FORWARDER in name or (key and cluster.members[name].role is not Role.COMPUTE):
            cluster.output.effects.append((name, m.Admitted()))
            return
        nodes.on_inventory(cluster, inventory)
        cluster.send(name, m.Admitted())
        # After this turn, so that any step that it launches again is there to hear srun.
        for listener in self.listeners.values():
            self._loop.call_soon(listener, name, None)

    def _on_report(self, node: str, report: m.Report) -> None:
        post = self._service.post
        if isinstance(report, m.Exited):
            post(lambda cluster: lifecycle.on_exit(cluster, node, report.step, report.exit))
        elif isinstance(report, m.Packet):
            if listener := self.listeners.get(report.step):
                listener(node, report.data)
        elif isinstance(report, m.Open | m.Data | m.Credit):
            if node in self.peers:
                self.tunnels.hear(node, report)
        elif isinstance(report, m.Sample):
            self._service.meter.hear(node, report)
        elif isinstance(report, m.Condition):
            post(lambda cluster: nodes.on_health(cluster, node, report.health))
        elif isinstance(report, m.Examined) and node in self.examinations:
            self.examinations.pop(node).set_result(report)
