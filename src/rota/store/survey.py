"""Who shares a database, and who leads."""

from contextlib import closing
from typing import NamedTuple

from rota.model.errors import Refused
from rota.model.membership import Seat
from rota.store.database import Location, StoreError
from rota.store.lease import Lease


class Survey(NamedTuple):
    live: list[Seat]
    leader: Seat | None


def survey(location: Location) -> Survey:
    """The controllers that share a database. On SQLite there are none."""
    if not isinstance(location, str):
        return Survey([], None)
    try:
        with closing(Lease(location)) as lease:
            return Survey(lease.seats(only_live=True), lease.leader())
    except StoreError as error:
        raise Refused(f"cannot use the database: {error}") from None
