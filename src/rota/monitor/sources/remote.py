"""What clusters that are read through their commands have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rota.model.errors import Refused
from rota.model.usage import extended
from rota.monitor.rows import JobPage, JobRow, NodeRow, Submission, page_of, unknown_node
from rota.monitor.sources.shell import Shell
from rota.monitor.sources.source import Reading

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]*)?"
_LAST_TIME = 2**35


def number(text: str | None) -> float | None:
    """None for anything else, such as `N/A` or -1."""
    match = re.fullmatch(rf"\s*({_NUMBER})\*?\s*", text or "")
    return float(match[1]) if match else None


def count(text: str | None, unit: int = 1) -> int | None:
    value = number(text)
    return None if value is None else int(value * unit)


def seconds(text: str | None) -> float | None:
    """From 90, 1:30, 00:01:30, 0-00:01:30 or 0:00:01:30."""
    if not text or not re.fullmatch(rf"(?:[0-9]{{1,6}}[-:]){{0,3}}{_NUMBER}", text):
        return None
    fields = reversed(re.split("[-:]", text))
    return sum(float(f) * unit for f, unit in zip(fields, (1, 60, 3600, 86400), strict=False))


def epoch(text: str | None) -> float | None:
    value = number(text)
    return value if value and value < _LAST_TIME else None


@dataclass
class Survey:
    jobs: dict[str, JobRow] = field(default_factory=dict)
    submissions: dict[str, Submission] = field(default_factory=dict)
    nodes: dict[str, NodeRow] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """What has been read still shows."""
        try:
            yield
        except Refused as failure:
            self.errors.append(str(failure))


class Remote(ABC):
    period_s = 60.0

    def __init__(self, shell: Shell) -> None:
        self.shell, self.name = shell, shell.host
        self._survey: Survey | None = None
        self._histories: dict[str, bytes] = {}
        self._opened: dict[str, tuple[Submission, bytes | str]] = {}

    @abstractmethod
    async def fill(self, survey: Survey) -> None:
        """In three calls at most."""

    @abstractmethod
    async def script(self, job_id: str) -> bytes: ...

    async def submission(self, job_id: str, listed: Submission) -> Submission:
        return listed

    async def read(self, sheets: Iterable[str]) -> Reading:
        survey = Survey()
        with survey.noting_failure():
            await self.fill(survey)
        running = [job for job in survey.jobs.values() if job["state"] == "RUNNING"]
        pending = [job for job in survey.jobs.values() if job["state"] == "PENDING"]
        self._histories = {job["id"]: self._history(job) for job in running}
        self._survey = survey
        rows = {"running": running, "pending": pending, "limits": []}
        return Reading({**rows, "nodes": list(survey.nodes.values())}, survey.errors)

    def _history(self, job: JobRow) -> bytes:
        """Such a cluster keeps none, so this is what we have seen while watching."""
        history, cpu_s = self._histories.get(job["id"], b""), _cpu_s(job)
        before = self._survey.jobs.get(job["id"]) if self._survey and history else None
        before_s, before_at = _cpu_s(before), (before and before["elapsed_s"]) or 0
        span_s = (job["elapsed_s"] or 0) - before_at
        if cpu_s is None or span_s < 0:
            return b""
        busy = max(0, cpu_s - (before_s or 0)) / (span_s or 1)
        return extended(history, before_at + span_s, busy, job["memory_used_bytes"], None)

    async def page(self, job_id: str) -> JobPage:
        if self._survey is None:
            await self.read(())
        survey = self._survey or Survey()
        if job_id not in survey.jobs:
            raise Refused("; ".join(survey.errors) or f"no job {job_id} is running or waiting")
        if job_id not in self._opened:  # so that an open page adds no calls to a refresh
            self._opened = {job_id: await self._open(job_id, survey.submissions[job_id])}
        job, (submission, script) = survey.jobs[job_id], self._opened[job_id]
        nodes = [survey.nodes.get(name) or unknown_node(self.name, name) for name in job["nodes"]]
        return page_of(job, submission, nodes, self._histories.get(job_id, b""), script)

    async def _open(self, job_id: str, listed: Submission) -> tuple[Submission, bytes | str]:
        submission = await self.submission(job_id, listed)
        try:
            script = b"" if submission["interactive"] else await self.script(job_id)
        except Refused as failure:
            return submission, f"The script cannot be read: {failure}"
        return submission, script or "The script cannot be read."


def _cpu_s(job: JobRow | None) -> float | None:
    if job is None or job["cpu_efficiency"] is None:
        return None
    return job["cpu_efficiency"] / 100 * (job["cpus"] or 0) * (job["elapsed_s"] or 0)
