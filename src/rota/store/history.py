"""Queries over all jobs, live or long finished. They may be slow, so they run off the loop."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rota.model.job import Event, Job, State, Step
from rota.store.connection import connect
from rota.store.database import LISTED, Location, listed
from rota.store.rows import JOB_ROWS, STEPS_OF_JOBS, intact_jobs, intact_steps


class History:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._local = threading.local()

    def jobs(self, ids: Iterable[int]) -> list[Job]:
        """These jobs and, for an array's id, all its tasks."""
        tasks, wanted = f"SELECT id FROM jobs WHERE whole_id IN {LISTED}", listed(ids)
        chosen = f"SELECT id FROM jobs WHERE id IN {LISTED} UNION ALL {tasks}"
        return list(self._jobs(f"id IN ({chosen}) ORDER BY id", wanted, wanted))

    def jobs_since(self, time: float, uid: int | None = None) -> list[Job]:
        """Jobs that had not finished by then."""
        return list(self.each_since(time, uid))

    def finished_since(self, time: float, ids: Iterable[int] | None = None) -> list[Job]:
        """With ids, only those jobs and their arrays, but with older tasks that did not succeed."""
        if ids is None:
            return list(self._jobs("ended_at >= ?", time))
        wanted = set(ids)
        named = self._jobs(f"id IN {LISTED}", listed(wanted))
        jobs = [j for j in self.jobs(wanted | {j.array_id or j.id for j in named}) if j.ended_at]
        recent = {job.id: job.array_id for job in jobs if (job.ended_at or 0) >= time}
        arrays = set(filter(None, recent.values()))
        return [
            job
            for job in jobs
            if job.id in recent or (job.array_id in arrays and job.state is not State.COMPLETED)
        ]

    def each_since(self, time: float, uid: int | None = None) -> Iterator[Job]:
        condition = """
            id IN (
                SELECT id FROM jobs WHERE ended_at IS NULL
                UNION ALL SELECT id FROM jobs WHERE ended_at >= ?
            ) AND uid = coalesce(?, uid) ORDER BY id
        """
        return self._jobs(condition, time, uid)

    def steps(self, job_ids: Iterable[int]) -> defaultdict[int, list[Step]]:
        steps = defaultdict(list)
        for step in intact_steps(self._query(STEPS_OF_JOBS, listed(job_ids)), set()):
            steps[step.id.job].append(step)
        return steps

    def events(self, job_ids: Iterable[int]) -> list[Event]:
        query = (
            f"SELECT job, time, name, detail FROM events WHERE job IN {LISTED} ORDER BY sequence"
        )
        rows = self._query(query, listed(job_ids))
        return [Event(job, time, name, detail.decode()) for job, time, name, detail in rows]

    def _jobs(self, condition: str, *values: object) -> Iterator[Job]:
        return intact_jobs(self._query(f"{JOB_ROWS} WHERE {condition}", *values), set())

    def _query(self, query: str, *values: object) -> Iterable[Any]:
        if not hasattr(self._local, "db") or self._local.db.is_broken:
            self._local.db = connect(self._location)
        rows: Iterable[Any] = self._local.db.rows(query, *values)
        return rows
