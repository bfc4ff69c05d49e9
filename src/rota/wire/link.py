"""The connection between an agent and a shepherd. Neither end ever waits for the other."""

import _socket

from rota.wire import frames, spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


# To ask for so much afresh would map and unmap memory for every message.
_SCRATCH = memoryview(bytearray(2**17))


class Link:
    def __init__(self, socket: _socket.socket) -> None:
        socket.setblocking(False)
        self.socket = socket
        self.unsent = bytearray()
        self._reader = frames.Reader()

    def send(self, message: "dict[str, Any]") -> None:
        self.unsent += spool.pack(message)
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # `receive` will report it.

    def receive(self) -> "list[dict[str, Any]] | None":
        """What has arrived, or None once the other end has gone."""
        try:
            data = _SCRATCH[: self.socket.recv_into(_SCRATCH)]
        except BlockingIOError:
            return []
        except ConnectionError:
            return None
        return [spool.unpack(body) for _, body in self._reader.feed(data)] if data else None
