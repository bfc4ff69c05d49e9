"""The controller's own connection: loading the engine, and committing its changes."""

import logging
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec.msgpack import decode

from rota.model.errors import Refused
from rota.model.records import NAMED_TABLES, Changes, Snapshot
from rota.store.connection import connect
from rota.store.database import LISTED, Deposed, Location, StoreError, listed
from rota.store.rows import (
    JOB_ROWS,
    STEPS_OF_JOBS,
    digest,
    encode,
    intact_jobs,
    intact_steps,
    job_rows,
    step_row,
)
from rota.store.schema import migrate

log = logging.getLogger(__name__)

_UNFINISHED = f"{JOB_ROWS} WHERE ended_at IS NULL"
_JUST_FINISHED = f"{JOB_ROWS} WHERE ended_at >= ?"
# These are needed for as long as their array is. `+ 0` keeps the query off the index of ends.
_OLDER_FAILURES = f"""
    {JOB_ROWS} WHERE whole_id IN {LISTED} AND ended_at + 0 < ? AND state != 'COMPLETED'
"""
_PUT_JOB = """
    INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET state = excluded.state, ended_at = excluded.ended_at, template = excluded.template,
        checksum = excluded.checksum, record = excluded.record
"""
_PUT_TEMPLATE = """
    INSERT INTO {} AS old VALUES (?, ?) ON CONFLICT (digest) DO UPDATE
    SET spec = excluded.spec WHERE old.spec != excluded.spec
"""
_PUT_STEP = """
    INSERT INTO steps VALUES (?, ?, ?, ?, ?) ON CONFLICT (job, attempt, number) DO UPDATE
    SET checksum = excluded.checksum, record = excluded.record
"""
_PUT_BLOB = """
    INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT (digest) DO UPDATE
    SET is_script = 1 WHERE excluded.is_script > blobs.is_script
"""
_PUT = "INSERT INTO {} VALUES (?, ?) ON CONFLICT ({}) DO UPDATE SET record = excluded.record"
_DIFFERING_SPARES = """
    SELECT digest, spec FROM spare_templates EXCEPT SELECT digest, spec FROM templates
"""
_SET_ASIDE = """
    UPDATE jobs SET state = 'DAMAGED', checksum = -1, ended_at = coalesce(ended_at, ?) WHERE id = ?
"""


class Store:
    """Opening one begins an epoch, and so deposes whoever wrote before."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.db = db = connect(location)
        db.become_writer()
        migrate(db)
        with db.transaction():
            db.run("UPDATE cluster SET epoch = epoch + 1")
            row = db.row("SELECT identity, secret_key, epoch, next_event FROM cluster")
        self.identity: str = row[0]
        self.secret_key: str = row[1]
        self.epoch: int = row[2]
        self.next_event: int = row[3]
        self.damaged: set[int] = set()  # the jobs that `load` has set aside
        self._last_templates: Container[bytes] = ()  # The next commit is likely to name them too.
        self.blob = lru_cache(maxsize=32)(self._blob)

    def close(self) -> None:
        self.db.close()

    def load(self, finished_since: float) -> Snapshot:
        query, damaged = self.db.rows, set[int]()
        jobs = list(intact_jobs(query(_UNFINISHED), damaged))
        running = listed([job.id for job in jobs if job.run])
        jobs += intact_jobs(query(_JUST_FINISHED, finished_since), damaged)
        wholes = listed({job.whole_id or 0 for job in jobs if job.array_id or job.leader})
        jobs += intact_jobs(query(_OLDER_FAILURES, wholes, finished_since), damaged)
        jobs.sort(key=attrgetter("id"))
        steps = list(intact_steps(query(STEPS_OF_JOBS, running), damaged))
        if damaged and self._mend_templates():
            return self.load(finished_since)
        if damaged:
            self._set_aside(damaged - self.damaged)
            jobs = [job for job in jobs if job.id not in damaged]
        named: dict[str, dict[str, Any]] = {
            table: {
                name: decode(record, type=kind) for name, record in query(f"SELECT * FROM {table}")
            }
            for table, kind in NAMED_TABLES.items()
        }
        return Snapshot(
            self.db.row("SELECT next_job FROM cluster")[0],
            list(named["nodes"].values()),
            jobs,
            [step for step in steps if step.ended_at is None and step.id.job not in damaged],
            named["queues"],
            named["members"],
            named["invitations"],
            list(named["chores"].values()),
            [*named["associations"].values(), *named["qos"].values()],
            list(named["spent"].values()),
            named["reservations"],
            list(named["gangs"].values()),
            list(named["rulings"].values()),
        )

    def commit(self, changes: Changes, blobs: Mapping[bytes, bytes]) -> None:
        db, jobs = self.db, changes.jobs.values()
        # A detail may hold anything that a user typed, which neither database takes as text.
        events = [
            (job, sequence, at, name, detail.encode(errors="backslashreplace"))
            for sequence, (job, at, name, detail) in enumerate(changes.events, self.next_event)
        ]
        scripts = {job.work.script for job in jobs} if blobs else ()
        self.next_event += len(events)
        with self._fenced(changes.next_id):
            db.run_many(_PUT_BLOB, [(k, int(k in scripts), data) for k, data in blobs.items()])
            rows, templates = job_rows(jobs)
            if new := [row for row in templates.items() if row[0] not in self._last_templates]:
                for table in "templates", "spare_templates":
                    db.run_many(_PUT_TEMPLATE.format(table), new)
            db.run_many(_PUT_JOB, rows)
            db.run_many(_PUT_STEP, [step_row(step) for step in changes.steps.values()])
            db.run_many("INSERT INTO events VALUES (?, ?, ?, ?, ?)", events)
            for job_id, usage in changes.usage.items():
                db.run(_PUT.format("usage", "job"), job_id, encode(usage))
            for table, records in changes.named.items():
                for key, record in records.items():
                    name = key if isinstance(key, str) else "/".join(map(str, key))
                    if record:
                        db.run(_PUT.format(table, "name"), name, encode(record))
                    else:
                        db.run(f"DELETE FROM {table} WHERE name = ?", name)
        self._last_templates = templates

    def keep_only_environments(self, needed: Container[bytes]) -> None:
        stored = self.db.rows("SELECT digest FROM blobs WHERE is_script = 0")
        if unneeded := [row for row in stored if row[0] not in needed]:
            with self._fenced():
                self.db.run_many("DELETE FROM blobs WHERE digest = ?", unneeded)
            self.db.scrub()
            self.blob.cache_clear()

    @contextmanager
    def _fenced(self, next_job: int | None = None) -> Iterator[None]:
        """Every write happens in here."""
        fence = (
            "UPDATE cluster SET next_job = coalesce(?, next_job), next_event = ? WHERE epoch = ?"
        )
        with self.db.transaction():
            if not self.db.run(fence, next_job, self.next_event, self.epoch):
                raise Deposed("another controller has taken over the store")
            yield

    def _mend_templates(self) -> bool:
        """From their spare copies. False if that changes none."""
        differing = self.db.rows(_DIFFERING_SPARES)
        sound = [(k, data) for k, data in differing if type(data) is bytes and digest(data) == k]
        if sound:
            log.warning("%d damaged templates of jobs are being mended", len(sound))
            with self._fenced():
                self.db.run_many(_PUT_TEMPLATE.format("templates"), sound)
        return bool(sound)

    def _set_aside(self, job_ids: set[int]) -> None:
        self.damaged |= job_ids
        for job_id in sorted(job_ids):
            log.error("the record of job %d is damaged, and has been set aside", job_id)
        with suppress(StoreError), self._fenced():  # The next start can note it just as well.
            self.db.run_many(_SET_ASIDE, [(time.time(), job_id) for job_id in job_ids])

    def _blob(self, key: bytes) -> bytes:
        for (data,) in self.db.rows("SELECT data FROM blobs WHERE digest = ?", key):
            return bytes(data)
        raise Refused("its environment has been deleted", "submit it again")
