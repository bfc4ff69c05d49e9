"""A database that several controllers share."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rota.model.errors import Refused
from rota.store.database import LISTED, Database, Deposed, StoreError

_SPELLINGS = {
    LISTED: "(SELECT json_array_elements_text(?::json)::bigint)",
    "substr(data, 1, ?)": "substr(data, 1, ?::int)",
    " INTEGER": " BIGINT",
    " REAL": " DOUBLE PRECISION",
    " BLOB": " BYTEA",
    " WITHOUT ROWID": "",
    "?": "%s",
}
# A cut link gives no sign, and TCP would wait for many minutes. The address can override these.
_DEFAULTS = {
    "application_name": "rota",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "tcp_user_timeout": 5000,
}
_DURABLE_COMMITS = """
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# A writer that froze in mid-transaction would keep its locks for ever.
_EVICT_WRITERS = """
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE relation = to_regclass('cluster') AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


@lru_cache(maxsize=256)
def _respelled(statement: str) -> str:
    for ours, theirs in _SPELLINGS.items():
        statement = statement.replace(ours, theirs)
    return statement


def _settings(address: str) -> dict[str, Any]:
    """The refusal quotes nothing, since any part of a mistyped address may be its password."""
    scheme, _, rest = address.partition("://")
    authority, _, path = rest.partition("/")
    try:
        settings = conninfo_to_dict(address)
    except (psycopg.Error, ValueError):
        settings = None
    is_ambiguous = authority.count("@") > 1 or "@" in path.partition("?")[0]
    if settings is None or is_ambiguous or scheme not in ("postgresql", "postgres"):
        raise Refused(
            "`store` is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE",
            "in a password, write @ as %40, / as %2F and % as %25",
        )
    return settings


class Postgres(Database):
    _DRIVER_ERROR = psycopg.Error
    _BEGIN_READING, _BEGIN_WRITING = "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN"

    def __init__(self, address: str) -> None:
        settings = _DEFAULTS | _settings(address)
        self._connection = None
        try:
            self._connection = psycopg.connect(autocommit=True, **settings)  # type: ignore[arg-type]
        except psycopg.Error as error:
            raise self._translated(error) from None
        info = self._connection.info
        self.name = f"the database {info.dbname} at {info.host}"

    def scan(self, table: str) -> Iterator[Any]:
        """Only in a transaction."""
        self.run(f"DECLARE {table}_scan CURSOR FOR SELECT * FROM {table}")
        while some := list(self.rows(f"FETCH 500 FROM {table}_scan")):
            yield from some
        self.run(f"CLOSE {table}_scan")

    def become_writer(self) -> None:
        self.run(_DURABLE_COMMITS)
        self.run(_EVICT_WRITERS)

    def scrub(self) -> None:
        """That is left to the server's vacuum."""

    def _spelled(self, statement: str) -> str:
        return _respelled(statement)

    def _translated(self, error: Exception) -> StoreError:
        # After a break nobody knows whether the last commit took, short of loading it all.
        self.is_broken = self._connection is None or self._connection.closed
        translated = super()._translated(error)
        return Deposed(*translated.args) if self.is_broken else translated
