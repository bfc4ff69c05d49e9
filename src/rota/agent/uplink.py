"""A host's link to whichever controller leads. It dials them all, and follows the highest epoch."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import zmq
from msgspec.msgpack import Decoder, encode

from rota.agent.dial import Line, Remote
from rota.agent.directory import Directory
from rota.agent.gateway import Forwarder, Gateway
from rota.client.home import SOCKET, place_of
from rota.model import messages as m
from rota.model.membership import Membership
from rota.wire.listening import listen
from rota.wire.local import LocalLine
from rota.wire.sockets import Address
from rota.wire.tasks import Tasks

log = logging.getLogger(__name__)

_LOOK_S = 0.25


class Uplink:
    _on_order: Callable[[m.Order], None]
    _on_refusal: Callable[[], None]

    def __init__(
        self, home: Path, route: Membership | Path | None, forwards: bool, is_shared: bool
    ) -> None:
        """`route` is the home of the only controller, or None in that of one among several."""
        self._home, self._route, self._forwards = home, route, forwards
        self.gateway = Gateway(self.report, is_shared)
        self._lines: dict[Remote | Path, Line | LocalLine] = {}
        self._leader: Remote | Path | None = None
        self.epoch, self._heartbeat_s = 0, 1.0
        self._heartbeat: asyncio.TimerHandle | None = None
        self._server: asyncio.Server | None = None
        self._outbox: list[m.Report] = []
        self._decode = Decoder(m.Orders).decode
        self._tasks = Tasks()

    async def open(
        self, on_order: Callable[[m.Order], None], on_refusal: Callable[[], None] = lambda: None
    ) -> None:
        self._on_order, self._on_refusal = on_order, on_refusal
        if isinstance(self._route, Membership):
            await self._serve_commands()
        elif self._route is None:
            self._tasks.spawn(self._keep_looking())
        self._dial(Directory.read(self._home))

    def close(self) -> None:
        self._tasks.cancel()
        self.gateway.shut()
        for target in list(self._lines):
            self._hang_up(target)
        if self._heartbeat:
            self._heartbeat.cancel()
        if self._server:
            self._server.close()

    def report(self, report: m.Report) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append(report)

    def introduce(self, inventory: m.Inventory) -> None:
        self.gateway.shut()
        self.report(inventory)
        self.gateway.is_open = True

    def beat(self, *reports: m.Report) -> None:
        """A sample stands in for a heartbeat, so an idle node sends hardly more for it."""
        if self._heartbeat:
            self._heartbeat.cancel()
        self._heartbeat = asyncio.get_running_loop().call_later(self._heartbeat_s, self.beat)
        self._send(self._leader, list(reports))

    def _flush(self) -> None:
        reports, self._outbox = self._outbox, []
        self._send(self._leader, reports)

    def _send(self, target: Remote | Path | None, reports: list[m.Report]) -> None:
        # If nobody listens, the next inventory will say it all.
        if target in self._lines:
            self._lines[target].send(encode(m.Reports(m.VERSION, reports)))

    def _targets(self, directory: Directory) -> set[Remote | Path]:
        route, secret = self._route, directory.secret_key
        if isinstance(route, Path):
            return {route}
        if route:
            addresses = route.address, *directory.addresses
            return {Remote(each, route.controller_key, route.secret_key) for each in addresses}
        public = secret and zmq.curve_public(secret.encode()).decode()
        return {Remote(each, public, secret) for each in directory.addresses if secret}

    def _dial(self, directory: Directory) -> None:
        targets = self._targets(directory)
        for target in self._lines.keys() - targets:
            self._hang_up(target)
        for target in targets - self._lines.keys():
            hear, on_break = partial(self._hear, target), partial(self._on_break, target)
            self._lines[target] = (
                LocalLine(target, hear, on_break)
                if isinstance(target, Path)
                else Line(target, hear, on_break, self._on_refusal)
            )

    def _hang_up(self, target: Remote | Path) -> None:
        self._lines.pop(target).close()
        self._on_break(target)

    def _on_break(self, target: Remote | Path) -> None:
        if target == self._leader:
            self.gateway.shut()

    def _hear(self, sender: Remote | Path, data: bytes) -> None:
        try:
            orders = self._decode(data)
        except msgspec.DecodeError as error:
            orders = m.Orders(0, 0, [])
            log.warning("cannot read the controller's orders: %s", error)
        if orders.version != m.VERSION or orders.epoch < self.epoch:
            log.warning("dropped orders of version %d, epoch %d", orders.version, orders.epoch)
            self._send(sender, [])  # It carries our version, for `rota doctor`.
            return
        if orders.epoch > self.epoch or any(isinstance(o, m.Welcome) for o in orders.messages):
            self._leader = sender
        is_new, self.epoch = orders.epoch > self.epoch, orders.epoch
        for order in orders.messages:
            if isinstance(order, m.Data | m.Credit):
                self.gateway.hear(order)
                continue
            if isinstance(order, m.Configure):
                self._configure(order, is_new)
            self._on_order(order)

    def _configure(self, order: m.Configure, is_new_leader: bool) -> None:
        self._heartbeat_s = order.heartbeat_s
        self.beat()
        if order.controllers:
            directory = Directory(order.controllers, Directory.read(self._home).secret_key)
            self._dial(directory)
            with suppress(OSError):
                directory.write(self._home)
        # This home's own controller may be frozen, and still hold the socket.
        is_elsewhere = is_new_leader and order.place != place_of(self._home)
        if self._route is None and self._forwards and is_elsewhere:
            self._tasks.spawn(self._serve_commands())

    async def _keep_looking(self) -> None:
        """For news from this home's own controller, and for its death."""
        while True:
            if self._forwards and not _is_served(self._home):
                await self._serve_commands()
            await asyncio.sleep(_LOOK_S)
            self._dial(Directory.read(self._home))

    async def _serve_commands(self) -> None:
        old, forwarder = self._server, partial(Forwarder, self.gateway)
        try:
            self._server = await listen(self._home, SOCKET, forwarder, self.gateway.serves_everyone)
        except OSError as error:
            log.error("cannot take commands: %s", error)
            return
        if old:
            old.close()


def _is_served(home: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, Address(str(home), SOCKET) as path:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return True
