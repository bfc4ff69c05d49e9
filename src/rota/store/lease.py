"""Who leads, among the controllers that share a PostgreSQL database.

The lease belongs to a session, and lapses when that ends or stops renewing it. It only decides who
should lead. What keeps two leaders from both writing is the epoch, which `Store` checks.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.msgpack import decode, encode

from rota.model.membership import Seat
from rota.store.connection import connect

LEASE_S = 3

# Apart from the migrations, since only a leader may run those.
_SET_UP = (
    f"SET LOCAL idle_in_transaction_session_timeout = '{LEASE_S}s'",
    "SELECT pg_advisory_xact_lock(hashtext('rota'))",
    """CREATE TABLE IF NOT EXISTS seats (
        name TEXT PRIMARY KEY, session INTEGER, since TIMESTAMPTZ, record BLOB
    )""",
    "CREATE TABLE IF NOT EXISTS lease AS SELECT 0 AS session, now() AS expires_at",
)
_IS_LIVE = "session IN (SELECT pid FROM pg_stat_activity)"
_CLAIM = f"""
    UPDATE lease SET session = pg_backend_pid(), expires_at = now() + interval '{LEASE_S} s'
    WHERE session = pg_backend_pid() OR expires_at < now() OR NOT {_IS_LIVE}
"""
_SIT = """
    INSERT INTO seats VALUES (?, pg_backend_pid(), now(), ?) ON CONFLICT (name)
    DO UPDATE SET session = excluded.session, since = excluded.since, record = excluded.record
"""
# Agents dial controllers that have gone, since they may come back, but only the latest few.
_CLEAR_SEATS = f"""
    DELETE FROM seats WHERE name IN (
        SELECT name FROM seats WHERE NOT {_IS_LIVE} ORDER BY since DESC OFFSET 8
    )
"""


class Lease:
    def __init__(self, address: str) -> None:
        self._db = db = connect(address)
        db.run("SET synchronous_commit = off")  # A slow disk must not cost the leader its lease.
        with db.transaction():
            for statement in _SET_UP:
                db.run(statement)

    def close(self) -> None:
        self._db.close()

    def claim(self) -> bool:
        """Take or renew it, unless another holds it."""
        return bool(self._db.run(_CLAIM))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Meanwhile nobody can come to lead."""
        with self._db.transaction():
            self._db.run("SELECT FROM lease FOR UPDATE")
            yield

    def sit(self, seat: Seat) -> None:
        self._db.run(_SIT, seat.name, encode(seat))
        self._db.run(_CLEAR_SEATS)

    def seats(self, only_live: bool = False) -> list[Seat]:
        query = f"SELECT record FROM seats WHERE {_IS_LIVE if only_live else 'true'} ORDER BY name"
        return [decode(record, type=Seat) for (record,) in self._db.rows(query)]

    def leader(self) -> Seat | None:
        query = f"SELECT record FROM seats JOIN lease USING (session) WHERE {_IS_LIVE}"
        return next((decode(record, type=Seat) for (record,) in self._db.rows(query)), None)

    def term(self) -> tuple[int, str]:
        """The store's epoch and secret key. It has neither before its first leader."""
        if self._db.row("SELECT to_regclass('cluster')") == (None,):
            return 0, ""
        term: tuple[int, str] = self._db.row("SELECT epoch, secret_key FROM cluster")
        return term

    def server_host(self) -> str | None:
        """None on a Unix socket."""
        host: str | None = self._db.row("SELECT host(inet_server_addr())")[0]
        return host
