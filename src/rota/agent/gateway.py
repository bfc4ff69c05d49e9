"""The command socket on a host that has joined. It forwards, naming the caller."""

import asyncio
import os
from collections.abc import Callable
from itertools import count

from rota.model.messages import TUNNEL_WINDOW_BYTES, Credit, Data, Open, Report
from rota.wire.listening import peer_ids


class Gateway:
    def __init__(self, report: Callable[[Report], None], serves_everyone: bool) -> None:
        self.report, self.serves_everyone = report, serves_everyone
        self.is_open = False
        self.callers: dict[int, Forwarder] = {}
        self.numbers = count()

    def hear(self, order: Data | Credit) -> None:
        if caller := self.callers.get(order.tunnel):
            caller.hear(order)

    def shut(self) -> None:
        """What was on its way may be lost, so the callers must start again."""
        self.is_open = False
        while self.callers:
            self.callers.popitem()[1].transport.abort()


class Forwarder(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._number = gateway, next(gateway.numbers)
        self._in_flight = self._owed = 0
        self._is_backed_up = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport, gateway = transport, self._gateway
        uid, gid = peer_ids(transport)
        if gateway.is_open and (gateway.serves_everyone or uid == os.geteuid()):
            gateway.callers[self._number] = self
            gateway.report(Open(self._number, uid, gid, is_guest=uid != os.geteuid()))
        else:
            transport.abort()

    def connection_lost(self, _error: Exception | None) -> None:
        if self._gateway.callers.pop(self._number, None):
            self._gateway.report(Data(self._number, b""))

    def data_received(self, data: bytes) -> None:
        self._gateway.report(Data(self._number, data))
        self._in_flight += len(data)
        if self._in_flight > TUNNEL_WINDOW_BYTES:
            self.transport.pause_reading()

    def pause_writing(self) -> None:
        self._is_backed_up = True

    def resume_writing(self) -> None:
        self._is_backed_up = False
        self._give_credit()

    def hear(self, order: Data | Credit) -> None:
        if self.transport.is_closing():
            return
        if isinstance(order, Credit):
            self._in_flight -= order.size
            if self._in_flight <= TUNNEL_WINDOW_BYTES:
                self.transport.resume_reading()
        elif order.data:
            self._owed += len(order.data)
            self.transport.write(order.data)
            self._give_credit()
        else:
            self.transport.close()

    def _give_credit(self) -> None:
        if self._owed > TUNNEL_WINDOW_BYTES // 4 and not self._is_backed_up:
            self._gateway.report(Credit(self._number, self._owed))
            self._owed = 0
