"""Reading the cluster's `rota.toml`."""

from pathlib import Path

from rota.model.config import MAX_BYTES, Config, parse_config
from rota.model.errors import Refused

CONFIG = "rota.toml"


def read_config(home: Path) -> Config:
    try:
        with open(home / CONFIG, "rb") as file:
            return parse_config(file.read(MAX_BYTES + 1))
    except FileNotFoundError:
        return Config()
    except (Refused, OSError) as error:
        raise Refused(f"{home / CONFIG}: {error}") from None
