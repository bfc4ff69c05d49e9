"""srun's streams between one node's shepherd and srun itself.

The agent and controller in between may die and drop packets. So each end numbers what it sends
and keeps it until the other has consumed it, which also bounds the memory of every hop.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

STDIN, STDOUT, STDERR, RESIZE, BARRIER, _ACK, _RESEND = range(7)

CHUNK_BYTES = 2**16
_WINDOW_BYTES = 2**20
_WINDOW_PACKETS = 256


class Stream:
    def __init__(self, transmit: "Callable[[bytes], None]") -> None:
        self._transmit = transmit
        self._unacknowledged: list[bytes] = []
        self._held_bytes = 0
        self._sent = self._received = self._consumed = 0

    @property
    def has_room(self) -> bool:
        return self._held_bytes < _WINDOW_BYTES and len(self._unacknowledged) < _WINDOW_PACKETS

    @property
    def is_flushed(self) -> bool:
        return not self._unacknowledged

    def send(self, channel: int, data: bytes) -> None:
        packet = _pack(channel, self._sent, data)
        self._sent += 1
        self._held_bytes += len(packet)
        self._unacknowledged.append(packet)
        self._transmit(packet)

    def receive(self, packet: bytes) -> tuple[int, bytes] | None:
        """The channel and data, if this packet is the next one."""
        channel, number = int.from_bytes(packet[:1]), int.from_bytes(packet[1:9])
        if channel in (_ACK, _RESEND):
            done = max(0, number - self._sent + len(self._unacknowledged))
            self._held_bytes -= sum(map(len, self._unacknowledged[:done]))
            del self._unacknowledged[:done]
            if channel == _RESEND:
                self._repeat(_ACK)
        elif number == self._received:
            self._received += 1
            return channel, packet[9:]
        return None

    def acknowledge(self) -> None:
        """Say that everything received so far has been consumed."""
        if self._consumed < self._received:
            self._consumed = self._received
            self._transmit(_pack(_ACK, self._consumed))

    def resume(self) -> None:
        """After a break: send again what may have been lost, and have the other end do so."""
        self._repeat(_RESEND)

    def _repeat(self, opening: int) -> None:
        self._transmit(_pack(opening, self._consumed))
        for packet in self._unacknowledged:
            self._transmit(packet)


def _pack(channel: int, number: int, data: bytes = b"") -> bytes:
    return bytes([channel]) + number.to_bytes(8) + data
