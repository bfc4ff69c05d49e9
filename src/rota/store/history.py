"""Queries over all jobs, live or long finished. They may be slow, so they run off the loop."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rota.model.job import Event, Job, Step
from rota.store.connection import connect
from rota.store.store import decode_job, decode_step

_LISTED = "(SELECT value FROM json_each(?1))"


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()

    def jobs(self, ids: Iterable[int]) -> list[Job]:
        """These jobs and, for an array's id, all its tasks."""
        query = (
            f"SELECT record FROM jobs WHERE id IN {_LISTED} OR whole_id IN {_LISTED} ORDER BY id"
        )
        return [decode_job(record) for (record,) in self._query(query, json.dumps(list(ids)))]

    def jobs_since(self, time: float, uid: int | None = None) -> list[Job]:
        """Jobs that had not finished by then."""
        return list(self.each_since(time, uid))

    def each_since(self, time: float, uid: int | None = None) -> Iterator[Job]:
        query = """
            SELECT record FROM jobs WHERE id IN (
                SELECT id FROM jobs WHERE ended_at IS NULL
                UNION ALL SELECT id FROM jobs WHERE ended_at >= ?1
            ) AND uid = coalesce(?2, uid) ORDER BY id
        """
        return (decode_job(record) for (record,) in self._query(query, time, uid))

    def steps(self, job_ids: Iterable[int]) -> defaultdict[int, list[Step]]:
        query = (
            f"SELECT job, record FROM steps WHERE job IN {_LISTED} ORDER BY job, attempt, number"
        )
        steps = defaultdict(list)
        for job, record in self._query(query, json.dumps(list(job_ids))):
            steps[job].append(decode_step(record))
        return steps

    def events(self, job_ids: Iterable[int]) -> list[Event]:
        query = (
            f"SELECT job, time, name, detail FROM events WHERE job IN {_LISTED} ORDER BY sequence"
        )
        return [Event(*row) for row in self._query(query, json.dumps(list(job_ids)))]

    def _query(self, query: str, *parameters: object) -> Iterable[Any]:
        if not hasattr(self._local, "db"):
            self._local.db = connect(self._path)
        rows: Iterable[Any] = self._local.db.execute(query, parameters)
        return rows
