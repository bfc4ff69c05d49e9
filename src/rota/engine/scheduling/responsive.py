"""The responsive policy: jobs that will probably be short and small move forward in line.

A job's place is its time of submission plus a bounded shift, fixed when it is submitted. So later
jobs can pass it only for so long. docs/scheduling.md explains the figures.
"""

from typing import NamedTuple

_BOUND_S = 10  # Shorter runs count as this long, as in bounded slowdown.
_MEMORY = 0.8  # The weight that each run keeps when the next like it ends.
_NO_LIMIT_S = 7 * 86400
_BASE_SPAN_S = 12 * 3600
_HALF_LIFE_S = 365 * 86400
_MAX_GROUPS = 100_000


class Runs(NamedTuple):
    """Decaying sums over finished jobs."""

    weight: float = 0.0
    inverse: float = 0.0
    total_s: float = 0.0


_NO_RUNS = Runs()


class Experience:
    """What has been seen of finished jobs and of waits."""

    def __init__(self) -> None:
        self._runs: dict[tuple[object, ...], Runs] = {}
        self._longest_wait_s = self._longest_at = 0.0

    def note_run(self, user: object, limit_s: float | None, cpus: float, run_s: float) -> None:
        for group in (user, limit_s), (user, limit_s, cpus):
            weight, inverse, total_s = self._runs.pop(group, _NO_RUNS)
            self._runs[group] = Runs(
                _MEMORY * weight + 1,
                _MEMORY * inverse + 1 / max(run_s, _BOUND_S),
                _MEMORY * total_s + run_s,
            )
        if len(self._runs) > _MAX_GROUPS:
            self._runs = dict(list(self._runs.items())[_MAX_GROUPS // 2 :])

    def note_wait(self, wait_s: float, now: float) -> None:
        if wait_s > self._remembered_wait_s(now):
            self._longest_wait_s, self._longest_at = wait_s, now

    def shift_s(
        self, user: object, limit_s: float | None, cpus: float, share: float, now: float
    ) -> float:
        """`share` is the fraction of its queue that the job takes."""
        most_s = max(limit_s or _NO_LIMIT_S, _BOUND_S)
        rate, mean_s = 1 / min(most_s, 100), most_s / 2
        for group in (user, limit_s), (user, limit_s, cpus):
            weight, inverse, total_s = self._runs.get(group, _NO_RUNS)
            rate, mean_s = (inverse + rate) / (weight + 1), (total_s + mean_s) / (weight + 1)
        # Smith's rule: what the job costs others, over what each second of waiting costs the job.
        cost = max(_BOUND_S, min(mean_s, most_s)) * share * min(1 / rate, most_s)
        size: float = (cost / 100**2) ** 0.75
        # A wide job is slow to gather its room, so it is moved back less.
        backward = (1 - 0.75 * share) * size / (1 + size)
        return (_BASE_SPAN_S + 0.75 * self._remembered_wait_s(now)) * (backward - 0.25)

    def _remembered_wait_s(self, now: float) -> float:
        decay: float = 0.5 ** (max(0.0, now - self._longest_at) / _HALF_LIFE_S)
        return self._longest_wait_s * decay
