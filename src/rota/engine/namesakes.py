"""One user's live jobs of one name, for those of them that are singletons."""

from collections.abc import Iterator
from itertools import groupby

from sortedcontainers import SortedKeyList

from rota.model.dependency import Kind, Verdict
from rota.model.job import ACTIVE, Job


def arrival(job: Job) -> int:
    return job.array_id or job.id


def _key(job: Job) -> tuple[int, int]:
    return arrival(job), job.id


class Namesakes:
    __slots__ = ("_active", "_freed", "_line")

    def __init__(self) -> None:
        self._line: SortedKeyList[Job, tuple[int, int]] = SortedKeyList(key=_key)
        self._active: dict[int, Job] = {}
        self._freed: set[int] = set()

    def __iter__(self) -> Iterator[Job]:
        """Oldest first."""
        return iter(self._line)

    def __bool__(self) -> bool:
        return bool(self._line)

    def add(self, job: Job) -> None:
        self._line.add(job)
        if job.state in ACTIVE:
            self._active[job.id] = job
        conditions = job.dependency.conditions if job.dependency else ()
        if any(c.kind is Kind.SINGLETON and c.verdict is Verdict.MET for c in conditions):
            self._freed.add(job.id)

    def remove(self, job: Job) -> None:
        self._line.remove(job)
        self._active.pop(job.id, None)
        self._freed.discard(job.id)

    def judge(self, job: Job) -> Verdict:
        own = arrival(job)
        if arrival(self._line[0]) < own or any(arrival(j) != own for j in self._active.values()):
            return Verdict.WAITING
        self._freed.add(job.id)
        return Verdict.MET

    def unsettled(self) -> set[int]:
        """Only the oldest submission can become free, and only a free one can have to wait."""
        oldest = next((jobs for _, jobs in groupby(self, arrival)), ())
        return self._freed | {job.id for job in oldest}
