"""The controller's own connection: loading the engine, and committing its changes."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

from msgspec.msgpack import Decoder, Encoder, decode

from rota.model.job import Job, Step
from rota.model.records import NAMED_TABLES, Changes, Snapshot
from rota.store.connection import connect
from rota.store.schema import migrate

encode = Encoder().encode
decode_job, decode_step = Decoder(Job).decode, Decoder(Step).decode

# Tasks that did not succeed are needed for as long as their array is.
_CURRENT_JOBS = """
    WITH current AS (
        SELECT id, whole_id FROM jobs WHERE ended_at IS NULL
        UNION ALL SELECT id, whole_id FROM jobs WHERE ended_at >= ?
    )
    SELECT record FROM jobs WHERE id IN (
        SELECT id FROM current
        UNION ALL SELECT id FROM jobs
        WHERE whole_id IN (SELECT whole_id FROM current) AND state != 'COMPLETED'
    ) ORDER BY id
"""
_STEPS_OF_RUNNING_JOBS = """
    SELECT record FROM steps WHERE job IN (
        SELECT id FROM jobs WHERE ended_at IS NULL AND state != 'PENDING'
    )
"""
_PUT = "INSERT INTO {} VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET record = excluded.record"


class Deposed(Exception):
    """Another controller has taken the lease."""


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


class Store:
    def __init__(self, path: Path) -> None:
        self._db = db = connect(path)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        migrate(db, path)
        db.execute("UPDATE cluster SET epoch = epoch + 1")
        row = db.execute("SELECT identity, epoch, next_event FROM cluster").fetchone()
        self.identity: str = row[0]
        self.epoch: int = row[1]
        self._next_event: int = row[2]
        self.blob = lru_cache(maxsize=32)(self._blob)

    def close(self) -> None:
        self._db.close()

    def load(self, finished_since: float) -> Snapshot:
        query = self._db.execute
        steps = (decode_step(record) for (record,) in query(_STEPS_OF_RUNNING_JOBS))
        named: dict[str, dict[str, Any]] = {
            table: {
                name: decode(record, type=kind) for name, record in query(f"SELECT * FROM {table}")
            }
            for table, kind in NAMED_TABLES.items()
        }
        return Snapshot(
            query("SELECT next_job FROM cluster").fetchone()[0],
            list(named["nodes"].values()),
            [decode_job(record) for (record,) in query(_CURRENT_JOBS, (finished_since,))],
            [step for step in steps if step.ended_at is None],
            named["queues"],
            named["members"],
            named["invitations"],
            list(named["chores"].values()),
            [*named["associations"].values(), *named["qos"].values()],
            list(named["spent"].values()),
            named["reservations"],
            list(named["gangs"].values()),
        )

    def commit(self, changes: Changes, blobs: Mapping[bytes, bytes]) -> None:
        db, events = self._db, list(enumerate(changes.events, start=self._next_event))
        self._next_event += len(events)
        with db:
            db.execute("BEGIN IMMEDIATE")
            lease = db.execute(
                "UPDATE cluster SET next_job = ?, next_event = ? WHERE epoch = ?",
                (changes.next_id, self._next_event, self.epoch),
            )
            if not lease.rowcount:
                raise Deposed
            db.executemany("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", blobs.items())
            db.executemany(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET"
                " state = excluded.state, ended_at = excluded.ended_at, record = excluded.record",
                [
                    (j.id, j.whole_id, j.spec.uid, str(j.state), j.ended_at, encode(j))
                    for j in changes.jobs.values()
                ],
            )
            db.executemany(
                "INSERT INTO steps VALUES (?, ?, ?, ?)"
                " ON CONFLICT (job, attempt, number) DO UPDATE SET record = excluded.record",
                [(*step_id, encode(step)) for step_id, step in changes.steps.items()],
            )
            db.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?)",
                [(job, sequence, *rest) for sequence, (job, *rest) in events],
            )
            for job_id, usage in changes.usage.items():
                db.execute("REPLACE INTO usage VALUES (?, ?)", (job_id, encode(usage)))
            for table, records in changes.named.items():
                for key, record in records.items():
                    name = key if isinstance(key, str) else "/".join(map(str, key))
                    if record:
                        db.execute(_PUT.format(table), (name, encode(record)))
                    else:
                        db.execute(f"DELETE FROM {table} WHERE name = ?", (name,))

    def _blob(self, key: bytes) -> bytes:
        data: bytes = self._db.execute(
            "SELECT data FROM blobs WHERE digest = ?", (key,)
        ).fetchone()[0]
        return data
