"""Messages between a controller and the agents in its own home, over a plain Unix socket.

These need no encryption, and ZeroMQ's threads would cost two more wake-ups for every message.
"""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from rota.wire import frames
from rota.wire.listening import listen
from rota.wire.sockets import Address

log = logging.getLogger(__name__)

_SOCKET, _KIND = "agents.sock", b"m"
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.5


class _Channel(asyncio.Protocol):
    """It never drops or blocks: each sender bounds what it has in flight."""

    def __init__(self, on_message: Callable[[bytes], None], on_end: Callable[[], object]) -> None:
        self._on_message, self._on_end, self._reader = on_message, on_end, frames.Reader()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        for _, body in self._reader.feed(data):
            try:
                self._on_message(body)
            except Exception:  # The loop would close the connection, and say nothing of an OSError.
                log.exception("a message could not be handled")

    def connection_lost(self, _error: Exception | None) -> None:
        self._on_end()

    def send(self, data: bytes) -> bool:
        """False if the other end has gone, and the message was dropped."""
        if is_open := not self.transport.is_closing():
            self.transport.write(frames.pack(_KIND, data))
        return is_open


class LocalPort:
    """The controller's end. Each connection has a random route, which nobody else can claim."""

    def __init__(
        self, on_message: Callable[[bytes, bytes], None], on_disconnect: Callable[[], None]
    ) -> None:
        self._on_message, self._on_disconnect = on_message, on_disconnect
        self._channels: dict[bytes, _Channel] = {}

    async def open(self, home: Path) -> None:
        self._server = await listen(home, _SOCKET, self._accept, is_public=False)

    def send(self, route: bytes, data: bytes) -> bool:
        return route in self._channels and self._channels[route].send(data)

    def close(self) -> None:
        self._server.close()
        self._on_disconnect = lambda: None
        for channel in self._channels.values():
            channel.transport.abort()

    def _accept(self) -> _Channel:
        route = os.urandom(8)

        def hear(data: bytes) -> None:
            self._channels[route] = channel
            self._on_message(route, data)

        channel = _Channel(hear, partial(self._forget, route))
        return channel

    def _forget(self, route: bytes) -> None:
        self._channels.pop(route, None)
        self._on_disconnect()


class LocalLine:
    """The agent's end, which keeps dialling. It begins each connection with an empty message."""

    def __init__(
        self, home: Path, on_message: Callable[[bytes], None], on_break: Callable[[], None]
    ) -> None:
        self._channel: _Channel | None = None
        self._dialling = asyncio.create_task(self._keep_dialling(home, on_message, on_break))

    def send(self, data: bytes) -> bool:
        return bool(self._channel and self._channel.send(data))

    def close(self) -> None:
        self._dialling.cancel()
        if self._channel:
            self._channel.transport.abort()

    async def _keep_dialling(
        self, home: Path, on_message: Callable[[bytes], None], on_break: Callable[[], None]
    ) -> None:
        loop, pause_s = asyncio.get_running_loop(), _FIRST_PAUSE_S
        while True:
            broken = asyncio.Event()
            with suppress(OSError), Address(str(home), _SOCKET) as path:
                channel = partial(_Channel, on_message, broken.set)
                _, self._channel = await loop.create_unix_connection(channel, path)
            if self.send(b""):
                await broken.wait()
                pause_s = _FIRST_PAUSE_S
                on_break()
            await asyncio.sleep(pause_s)
            pause_s = min(1.25 * pause_s, _LONGEST_PAUSE_S)
