"""`rota.Client`: the requests of the `rota` command, as methods."""

import json
import os
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TypeAlias

from msgspec import convert

from rota.api.records import Command, Event, Job, JobSpec, Node, Option, Why, Word
from rota.client.request import Controller, RequestFailed, flags

Id: TypeAlias = int | str | Job
"""A job or a whole array (7), or some of its tasks ("7_3", "7_[1-5]")."""
Ids: TypeAlias = Id | Iterable[Id]

# The words of `rota jobs --json` serve too.
_ALIASES = {"name": "job_name", "queue": "partition", "cpus": "cpus_per_task"}


class Client:
    """The cluster that the commands would use, or the one in `home`. Threads may share it.

    Options are sbatch's long ones, with `_` for `-`: `cpus_per_task=2, mem="4G", time="90m"`.
    A refusal raises `RequestFailed`, and a cluster that does not answer raises `Unavailable`.
    """

    def __init__(self, home: str | os.PathLike[str] = "") -> None:
        self._controller = Controller((home and os.path.abspath(home)) or "", is_patient=True)
        self.home = Path(self._controller.home)

    def submit(
        self,
        command: Command,
        *,
        after: Iterable[int] = (),
        env: Mapping[str, str] = {},
        **options: Option,
    ) -> int:
        """Submit one job, and return its id. The rest is as in `submit_many` and `JobSpec`."""
        return self.submit_many([JobSpec(command, after=after, **options)], env=env)[0]

    def submit_many(
        self, jobs: Iterable[Command | JobSpec], *, env: Mapping[str, str] = {}, **options: Option
    ) -> list[int]:
        """Submit all of these jobs or none, and return their ids once they are on disk.

        They get this process's directory and environment, with `env` added. Like `rota submit`,
        this starts your own cluster if it is not running.
        """
        entries: list[dict[str, object]] = []
        entry: dict[str, object]
        positions: dict[JobSpec | int, int] = {}
        for job in jobs:
            spec = job if isinstance(job, JobSpec) else JobSpec(job)
            entry = {"command": _line(spec.command), "options": _flags(spec.options)}
            if spec.after:
                entry["after_ids"] = ids = [each for each in spec.after if isinstance(each, int)]
                entry["after"] = earlier = [positions[e] for e in spec.after if e in positions]
                if len(ids) + len(earlier) < len(spec.after):
                    raise ValueError("`after` takes ids, and specs that come earlier in the call")
            positions[spec] = len(entries)
            entries.append(entry)
        words, data = ["--many=-", *_flags(options)], json.dumps(entries).encode()
        return convert(self._controller.submit(words, env, data), list[int]) if entries else []

    def submit_script(
        self,
        path: str | os.PathLike[str],
        *arguments: Word,
        env: Mapping[str, str] = {},
        **options: Option,
    ) -> int:
        """Submit a batch script. The options beat its `#SBATCH` lines."""
        words = [*_flags(options), "--", *map(str, (path, *arguments))]
        return int(self._controller.submit(words, env)["id"])

    def jobs(self, ids: Ids | None = None, *, all: bool = False) -> list[Job]:
        """The named jobs, however old; or else the live ones; or with `all`, every one."""
        if ids is None:
            return convert(self._controller.ask("jobs", all=all), list[Job])
        return convert(self._about("jobs", ids), list[Job])

    def job(self, id: Id) -> Job:
        """One job, or one task of an array."""
        job, *others = self.jobs(id)
        if others:
            raise ValueError(f"{job.label} is one of several; name a task, or call jobs()")
        return job

    def wait(self, ids: Ids, timeout: float | None = None) -> list[Job]:
        """These jobs, by id, once all are over. They may have failed: see `Job.succeeded`."""
        jobs = self._wait(ids, timeout)
        if waiting := sum(not job.is_over for job in jobs):
            raise TimeoutError(f"{waiting} of {len(jobs)} jobs have not ended")
        return jobs

    def wait_any(self, ids: Ids, timeout: float | None = None) -> list[Job]:
        """Those that are over, as soon as there is one; or none, if the time runs out."""
        return self._wait(ids, timeout, any=True)

    def as_completed(self, ids: Iterable[int], timeout: float | None = None) -> Iterator[Job]:
        """Each job as it ends. An array's tasks come together, when the last has ended."""
        left, began = set(ids), time.monotonic()
        while left:
            ended = self.wait_any(left, timeout and timeout - (time.monotonic() - began))
            if not ended:
                raise TimeoutError(f"{len(left)} jobs have not ended")
            left -= {job.id for job in ended}
            yield from ended

    def cancel(self, ids: Ids, *, only_pending: bool = False) -> bool:
        """Cancel jobs, and say whether every one still could be."""
        answers = self._about("cancel", ids, pending=only_pending)
        return all(answer["cancelled"] for answer in answers)

    def events(self, ids: Ids, *, follow: bool = False) -> Iterator[Event]:
        """What has happened to these jobs and, with `follow`, what does until they are over."""
        names = _names(ids)
        streams = follow and names
        found = (
            self._controller.stream("events", *names) if streams else self._about("events", names)
        )
        return (convert(event, Event) for event in found)

    def why(self, id: Id) -> Why:
        """What a job waits for, when it should start, and what would start it sooner."""
        return convert(self._controller.ask("why", *_names(id)), Why)

    def logs(self, id: Id) -> str:
        """What a job has written to its standard output so far."""
        job = self.job(id)
        if job.output is None:
            raise RequestFailed(f"job {job.label} wrote to its srun, not to a file")
        path = Path(job.output)
        has_log = (job.start_time or job.restarts) and (job.is_over or path.exists())
        return path.read_text(errors="replace") if has_log else ""

    def nodes(self) -> list[Node]:
        """Every node of the cluster."""
        return convert(self._controller.ask("nodes", states="all"), list[Node])

    def _wait(self, ids: Ids, timeout: float | None, any: bool = False) -> list[Job]:
        seconds = None if timeout is None else f"{max(0, timeout):f}s"
        return convert(self._about("wait", ids, timeout=seconds, any=any, quiet=True), list[Job])

    def _about(self, command: str, ids: Ids, **options: object) -> list[dict[str, object]]:
        names = _names(ids)
        return self._controller.ask(command, *names, **options) if names else []


def _names(ids: Ids) -> list[str]:
    each = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    return [id.label if isinstance(id, Job) else str(id) for id in each]


def _line(command: Command) -> str:
    return command if isinstance(command, str) else f"exec {shlex.join(map(str, command))}"


def _flags(options: Mapping[str, Option]) -> list[str]:
    return flags(
        {
            _ALIASES.get(name, name): f"{v.total_seconds():f}s" if isinstance(v, timedelta) else v
            for name, v in options.items()
        }
    )
