"""A ZeroMQ socket on the event loop. pyzmq's own asyncio layer costs a future for each message."""

import asyncio
from collections.abc import Callable

import zmq

_EVENTS, _POLLIN, _SNDMORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.SNDMORE | zmq.NOBLOCK)
_NOBLOCK = int(zmq.NOBLOCK)


class Endpoint:
    """Calls `on_message` with the parts of each message and then, if asked, its sender's key."""

    def __init__(
        self,
        kind: int | zmq.SyncSocket,
        on_message: Callable[..., None],
        names_sender: bool = False,
    ) -> None:
        self.socket = zmq.Context.instance().socket(kind) if isinstance(kind, int) else kind
        # Never drop or block: each sender bounds what it has in flight.
        self.socket.hwm = self.socket.linger = 0
        # Each connection starts afresh, with no messages left over from the last.
        self.socket.immediate = True
        self._on_message, self._names_sender = on_message, names_sender
        self._loop = asyncio.get_running_loop()
        self._fd = self.socket.fileno()
        self._loop.add_reader(self._fd, self._drain)
        self._loop.call_soon(self._drain)  # The descriptor signals only after a first look.

    def send(self, *parts: bytes) -> bool:
        """False if the other end is not connected, and the message was dropped."""
        # Any use of the socket can swallow the one signal that it gives for waiting messages.
        self._loop.call_soon(self._drain)
        try:
            for part in parts[:-1]:
                self.socket.send(part, _SNDMORE)
            self.socket.send(parts[-1], _NOBLOCK)
        except zmq.ZMQError:
            return False
        return True

    def close(self) -> None:
        self._loop.remove_reader(self._fd)
        self.socket.close()

    def _drain(self) -> None:
        socket = self.socket
        try:
            while not socket.closed and socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                frames = [socket.recv(copy=False)]
                while frames[-1].more:
                    frames.append(socket.recv(copy=False))
                if self._names_sender:
                    self._on_message(frames[0].bytes, frames[-1].bytes, frames[-1].get("User-Id"))
                else:
                    self._on_message(*[frame.bytes for frame in frames])
        except Exception:
            self._loop.call_soon(self._drain)
            raise
