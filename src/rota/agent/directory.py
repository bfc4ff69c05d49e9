"""Where a host last heard that its cluster's controllers are. It is kept for the next start."""

from pathlib import Path

import msgspec

from rota.wire.files import write_atomically

_FILE = "controllers.json"


class Directory(msgspec.Struct, frozen=True):
    addresses: tuple[str, ...] = ()
    secret_key: str = ""  # the controllers' own, and so only on their hosts

    @classmethod
    def read(cls, home: Path) -> "Directory":
        try:
            return msgspec.json.decode((home / _FILE).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return cls()

    def write(self, home: Path) -> None:
        write_atomically(home / _FILE, msgspec.json.encode(self), 0o600)
