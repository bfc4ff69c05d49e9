"""The store's format. `MIGRATIONS[n]` takes a store from version n to n + 1.

Records are MessagePack maps, so a new field with a default needs no migration. The other columns
copy fields of the record for the sake of queries.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from rota.model.errors import Refused

MIGRATIONS = [
    """
    CREATE TABLE cluster (
        identity TEXT NOT NULL,
        epoch INTEGER NOT NULL,  -- the lease: only the controller that set it may write
        next_job INTEGER NOT NULL,
        next_event INTEGER NOT NULL
    );
    INSERT INTO cluster VALUES (lower(hex(randomblob(8))), 0, 1, 1);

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
    CREATE TABLE usage (job INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE blobs (digest BLOB PRIMARY KEY, data BLOB NOT NULL);

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        whole_id INTEGER,  -- of its array or heterogeneous job
        uid INTEGER NOT NULL,
        state TEXT NOT NULL,
        ended_at REAL,
        record BLOB NOT NULL
    );
    CREATE INDEX jobs_by_end ON jobs (ended_at);
    CREATE INDEX jobs_by_whole ON jobs (whole_id) WHERE whole_id IS NOT NULL;

    CREATE TABLE steps (
        job INTEGER NOT NULL,
        attempt INTEGER NOT NULL,
        number INTEGER NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (job, attempt, number)
    ) WITHOUT ROWID;

    CREATE TABLE events (
        job INTEGER NOT NULL,  -- or minus a gang's id
        sequence INTEGER NOT NULL,
        time REAL NOT NULL,
        name TEXT NOT NULL,
        detail TEXT NOT NULL,
        PRIMARY KEY (job, sequence)
    ) WITHOUT ROWID;
    """,
]


def migrate(db: sqlite3.Connection, path: Path) -> None:
    """Bring a store up to date, all or nothing, after copying it beside itself."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise Refused(
            f"{path} has format {version}, but this Rota reads formats up to {len(MIGRATIONS)}",
            "upgrade Rota",
        )
    if version == len(MIGRATIONS):
        return
    if version:
        with closing(sqlite3.connect(f"{path}.format-{version}.backup")) as backup:
            db.backup(backup)
    steps = ";".join(MIGRATIONS[version:])
    with db:
        db.executescript(f"BEGIN; {steps}; PRAGMA user_version = {len(MIGRATIONS)}; COMMIT")
