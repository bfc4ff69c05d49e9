"""Opening the database."""

from pathlib import Path

from rota.model.errors import Refused
from rota.store.database import Database, Location
from rota.store.sqlite import Sqlite


def connect(location: Location) -> Database:
    if isinstance(location, Path):
        return Sqlite(location)
    try:
        from rota.store.postgres import Postgres
    except ModuleNotFoundError:
        raise Refused("`store` needs more packages", "pip install 'rota[postgres]'") from None
    return Postgres(location)
