"""The store's format. `MIGRATIONS[n]` takes a store from version n to n + 1.

Records are made of MessagePack maps, so a new field with a default needs no migration. The other
columns copy fields of the record for the sake of queries.
"""

import os
import re
from contextlib import closing
from itertools import islice
from pathlib import Path

from rota.model.errors import Refused
from rota.model.membership import new_keys
from rota.store.database import Database
from rota.store.sqlite import Sqlite

_ROWS_AT_ONCE = 500

MIGRATIONS = [
    """
    CREATE TABLE cluster (
        identity TEXT NOT NULL,
        secret_key TEXT NOT NULL,  -- by which agents know their controller
        epoch INTEGER NOT NULL,  -- only the controller that set it may write
        next_job INTEGER NOT NULL,
        next_event INTEGER NOT NULL
    );

    CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE queues (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE members (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE invitations (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE chores (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE associations (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE qos (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE spent (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE reservations (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE gangs (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE tokens (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE rulings (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE usage (job INTEGER PRIMARY KEY, record BLOB NOT NULL);

    CREATE TABLE blobs (digest BLOB PRIMARY KEY, is_script INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE INDEX environments ON blobs (digest) WHERE is_script = 0;

    CREATE TABLE templates (digest BLOB PRIMARY KEY, spec BLOB NOT NULL) WITHOUT ROWID;
    -- Many jobs rest on one template, so each is stored twice.
    CREATE TABLE spare_templates (digest BLOB PRIMARY KEY, spec BLOB NOT NULL) WITHOUT ROWID;

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        whole_id INTEGER,  -- of its array or heterogeneous job
        uid INTEGER NOT NULL,
        state TEXT NOT NULL,
        ended_at REAL,
        template BLOB NOT NULL,
        checksum INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX jobs_by_end ON jobs (ended_at);
    CREATE INDEX jobs_by_whole ON jobs (whole_id) WHERE whole_id IS NOT NULL;

    CREATE TABLE steps (
        job INTEGER NOT NULL,
        attempt INTEGER NOT NULL,
        number INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (job, attempt, number)
    ) WITHOUT ROWID;

    CREATE TABLE events (
        job INTEGER NOT NULL,  -- or minus a gang's id
        sequence INTEGER NOT NULL,
        time REAL NOT NULL,
        name TEXT NOT NULL,
        detail BLOB NOT NULL,
        PRIMARY KEY (job, sequence)
    ) WITHOUT ROWID;
    """,
]


def version(db: Database) -> int:
    """0 for a database that holds no store."""
    db.run("CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL)")
    found: int = db.row("SELECT coalesce(max(version), 0) FROM format")[0]
    if found > len(MIGRATIONS):
        raise Refused(
            f"{db.name} has format {found}, but this Rota reads formats up to {len(MIGRATIONS)}",
            "upgrade Rota",
        )
    return found


def migrate(db: Database) -> None:
    """Bring a store up to date, all or nothing. A file is first copied beside itself."""
    found = version(db)
    if found == len(MIGRATIONS):
        return
    if found and isinstance(db, Sqlite):
        save_copy(db, Path(f"{db.name}.format-{found}.backup"))
    with db.transaction():
        _apply(db, found, len(MIGRATIONS))
        if not found:
            identity, secret_key = os.urandom(8).hex(), new_keys()[1]
            db.run("INSERT INTO cluster VALUES (?, ?, 0, 1, 1)", identity, secret_key)


def save_copy(source: Database, path: Path) -> None:
    """Write the store, as it is at one moment, to a file that only its owner can read."""
    found, draft = version(source), path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(0o600, exist_ok=False)
    try:
        with closing(Sqlite(draft)) as copy, copy.transaction():
            _apply(copy, version(copy), found)
            copy_tables(source, copy)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def copy_tables(source: Database, target: Database) -> None:
    """Both must have the same format."""
    tables = re.findall(r"CREATE TABLE (\w+)", "".join(MIGRATIONS[: version(source)]))
    with source.transaction(writes=False):
        for table in tables:
            target.run(f"DELETE FROM {table}")
            rows = iter(source.scan(table))
            while some := list(islice(rows, _ROWS_AT_ONCE)):
                marks = ", ".join("?" * len(some[0]))
                target.run_many(f"INSERT INTO {table} VALUES ({marks})", some)


def _apply(db: Database, old: int, new: int) -> None:
    for statement in filter(str.strip, ";".join(MIGRATIONS[old:new]).split(";")):
        db.run(statement)
    db.run("INSERT INTO format VALUES (?)", new)
