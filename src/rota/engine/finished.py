"""When finished jobs leave memory.

They stay for `keep_finished`. But short jobs can finish by the hundred thousand in that time, so
beyond a number the oldest are *shelved*, and whoever wants them asks the store.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from math import inf

from rota.model.job import Job

MOST_AT_HAND = 10_000
_LATE_S = 5  # so that one turn forgets many jobs

Ending = tuple[float, int]  # a time and an id


class Finished:
    def __init__(self, keep_s: float) -> None:
        self._keep_s = keep_s
        self._staying: list[Ending] = []
        self._shelvable: list[Ending] = []
        # The environments of shelved jobs, which may yet be requeued, and when each last ended.
        self._contexts: dict[bytes, float] = {}
        self._shelved_to = -inf

    def add(self, job: Job) -> None:
        # A retry finds its job by the key, and crews and pods are looked after for longer.
        stays = job.key or job.leader or job.spec.gang or job.spec.request.pod
        heappush(self._staying if stays else self._shelvable, (job.ended_at or 0.0, job.id))

    def leaving(self, now: float) -> Iterator[Ending]:
        horizon = now - self._keep_s
        for heap, most in (self._staying, inf), (self._shelvable, MOST_AT_HAND):
            while heap and (heap[0][0] < horizon or len(heap) > most):
                yield heappop(heap)

    def note_gone(self, job: Job, now: float) -> None:
        if job.ended_at and job.ended_at >= now - self._keep_s:
            self._shelved_to = max(self._shelved_to, job.ended_at)
            self._contexts[job.spec.program.context] = self._shelved_to

    def has_shelved(self, now: float) -> bool:
        return self._shelved_to >= now - self._keep_s

    def shelved_contexts(self, now: float) -> set[bytes]:
        self._contexts = {c: at for c, at in self._contexts.items() if at >= now - self._keep_s}
        return set(self._contexts)

    def next_wake_at(self) -> float | None:
        firsts = self._staying[:1] + self._shelvable[:1]
        return min(firsts)[0] + self._keep_s + _LATE_S if firsts else None
