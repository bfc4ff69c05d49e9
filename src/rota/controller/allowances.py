"""What one user's commands may take of the controller, so that the others are still served."""

import resource
from collections import defaultdict
from collections.abc import Mapping

from rota.model.errors import Refused
from rota.wire.relay import Field

MIB = 2**20
MAX_MESSAGE_BYTES = 64 * MIB
MAX_BUFFERED_BYTES = 256 * MIB  # of messages that have not arrived whole
MAX_CONNECTIONS = 8192
MAX_REQUESTS_PER_S, BURST = 5000, 50_000
REQUEST_S = 30  # from connecting until the request has arrived
_MAX_FIELDS = {
    Field.ARGV: ("command line", 4 * MIB),
    Field.ENVIRONMENT: ("environment", 4 * MIB),
    Field.DIRECTORY: ("directory", MIB),
}


class Allowance:
    def __init__(self) -> None:
        self._connections = self._buffered = 0
        self._requests_left, self._counted_at = float(BURST), 0.0
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_connections = min(MAX_CONNECTIONS, open_files // 2)

    def connect(self, now: float) -> None:
        """Each request has a connection of its own."""
        earned = (now - self._counted_at) * MAX_REQUESTS_PER_S
        self._requests_left, self._counted_at = min(BURST, self._requests_left + earned), now
        if self._requests_left < 1:
            problem = f"you are over the limit of {MAX_REQUESTS_PER_S:,} requests a second"
            raise Refused(problem, "try again in a moment")
        if self._connections >= self._most_connections:
            problem = f"you are at the limit of {self._most_connections:,} commands at once"
            raise Refused(problem, "wait for some to end")
        self._requests_left -= 1
        self._connections += 1

    def buffer(self, more: int, message_size: int) -> None:
        self._buffered += more
        if message_size > MAX_MESSAGE_BYTES:
            raise Refused(f"the message is over the limit of {MAX_MESSAGE_BYTES // MIB} MiB")
        if more > 0 and self._buffered > MAX_BUFFERED_BYTES:
            limit = f"{MAX_BUFFERED_BYTES // MIB} MiB"
            raise Refused(f"your commands are sending over the limit of {limit} at once")

    def disconnect(self, buffered: int) -> None:
        self._connections -= 1
        self._buffered -= buffered


class Allowances(defaultdict[int, Allowance]):
    """By uid."""

    def __init__(self) -> None:
        super().__init__(Allowance)


def check_sizes(fields: Mapping[bytes, bytes]) -> None:
    for field, (name, most) in _MAX_FIELDS.items():
        if len(fields.get(field, b"")) > most:
            raise Refused(f"the {name} is over the limit of {most // MIB} MiB")
