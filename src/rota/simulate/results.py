"""What came of a replay: its figures, and its schedule as a log."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from rota.simulate.replay import LoggedJob

SLOWDOWN_BOUND_S = 10


class Outcome(NamedTuple):
    policy: str
    processors: int
    jobs: Sequence[LoggedJob]
    starts: Sequence[float]

    def pairs(self) -> Iterator[tuple[LoggedJob, float]]:
        return zip(self.jobs, self.starts, strict=True)

    @property
    def last_end(self) -> float:
        return max(start + job.run_s for job, start in self.pairs())

    def figures(self) -> dict[str, Any]:
        waits = [start - job.submitted_at for job, start in self.pairs()]
        slowdowns = (
            max(1, (wait + job.run_s) / max(job.run_s, SLOWDOWN_BOUND_S))
            for job, wait in zip(self.jobs, waits, strict=True)
        )
        capacity = self.processors * (self.last_end - self.jobs[0].submitted_at)
        work = sum(job.run_s * job.processors for job in self.jobs)
        return {
            "policy": self.policy,
            "processors": self.processors,
            "jobs": len(self.jobs),
            "mean_bounded_slowdown": fmean(slowdowns),
            "mean_wait_s": fmean(waits),
            "max_wait_s": max(waits),
            "utilization": work / capacity if capacity else 0.0,
        }

    def swf_lines(self) -> Iterator[str]:
        yield f"; Note: scheduled by Rota under the policy {self.policy}\n"
        yield f"; MaxJobs: {len(self.jobs)}\n; MaxProcs: {self.processors}\n"
        # The format has only numbers, so other ids and user names are replaced.
        keeps_ids = all(job.id.isdecimal() for job in self.jobs)
        users = dict.fromkeys(job.user for job in self.jobs)
        keeps_users = all(user.removeprefix("-").isdecimal() for user in users)
        numbers = {user: user if keeps_users else n for n, user in enumerate(users, start=1)}
        for position, (job, start) in enumerate(self.pairs(), start=1):
            times = " ".join(
                f"{t:.0f}" for t in (job.submitted_at, start - job.submitted_at, job.run_s)
            )
            yield (
                f"{job.id if keeps_ids else position} {times} {job.processors} -1 -1 "
                f"{job.processors} {job.limit_s or -1:.0f} -1 1 {numbers[job.user]}{' -1' * 6}\n"
            )
