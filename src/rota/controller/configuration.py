"""Reading the cluster's `rota.toml`."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from rota.model.config import Config
from rota.model.config_file import MAX_BYTES, parse_config
from rota.model.errors import Refused
from rota.store.database import Location

CONFIG, STORE = "rota.toml", "rota.db"
_PASSWORD = re.compile(r"://[^/]*:.*@|password=")


def store_of(home: Path) -> Location:
    return read_config(home).cluster.store or home / STORE


def read_config(home: Path) -> Config:
    """A file that holds the database's password is closed to other users."""
    try:
        with open(home / CONFIG, "rb") as file:
            config = parse_config(file.read(MAX_BYTES + 1))
            mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
            if _PASSWORD.search(config.cluster.store or "") and mode & 0o007:
                with suppress(OSError):  # It may be a mounted secret.
                    os.fchmod(file.fileno(), mode & 0o770)
            return config
    except FileNotFoundError:
        return Config()
    except (Refused, OSError) as error:
        raise Refused(f"{home / CONFIG}: {error}") from None
