"""For planning far ahead: when a job's caps will have room for it.

This errs on the late side, since a planned job counts against a cap from now until its end.
"""

from collections import defaultdict
from functools import cached_property
from heapq import heapify, heappop, heappush
from math import inf

from rota.engine import gate
from rota.engine.accounting.caps import Cap
from rota.engine.accounting.ledger import Standing
from rota.engine.accounting.tally import Tally
from rota.engine.cluster import Cluster
from rota.engine.memo import Memo
from rota.engine.scheduling.timeline import FOREVER
from rota.model.job import Job
from rota.model.limits import Span


class Outlook:
    """One cap's room from `at` on, and the later ends that add to it."""

    def __init__(self, room: float, ends: list[tuple[float, float]]) -> None:
        self.room, self.at, self.ends = room, -inf, ends
        heapify(ends)

    def from_when(self, wanted: float) -> float:
        if wanted > self.room and not self.ends:
            return inf
        while wanted > self.room and self.ends:
            end, amount = heappop(self.ends)
            self.at, self.room = max(self.at, end), self.room + amount
        return self.at


class Headroom:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._outlooks = Memo(self._outlook)

    def from_when(self, job: Job, queue: str) -> float:
        times = (self._outlooks[cap].from_when(wanted) for cap, wanted in self._charges(job, queue))
        return max(times, default=-inf)

    def take(self, job: Job, queue: str, end: float) -> None:
        for cap, wanted in self._charges(job, queue):
            outlook = self._outlooks[cap]
            outlook.room -= wanted
            if cap.rule.span is not Span.EVER:
                heappush(outlook.ends, (end, wanted))

    def _charges(self, job: Job, queue: str) -> gate.Charges:
        standing = self._cluster.ledger.standing(job.spec, queue)
        if not (standing.gate or job.leader):
            return ()
        return gate.charges(standing, self._cluster.waiting.terms(job, queue))

    @cached_property
    def _standings(self) -> dict[Tally, list[Standing]]:
        """Those that have running jobs, by the tallies that count them."""
        found = defaultdict(list)
        for standing in dict.fromkeys(self._cluster.ledger.running.values()):
            for tally in standing.tallies:
                found[tally].append(standing)
        return found

    def _outlook(self, cap: Cap) -> Outlook:
        now, rule, ends = self._cluster.now, cap.rule, []
        last_on: dict[int, float] = {}
        for standing in () if rule.span is Span.EVER else self._standings[cap.tally]:
            for job_id, entry in standing.entries.items():
                end = max(now, self._cluster.jobs[job_id].deadline or FOREVER)
                if rule.is_distinct:
                    last_on |= {node: max(end, last_on.get(node, end)) for node in entry.nodes}
                else:
                    minutes = (end - now) / 60 if rule.span is Span.AHEAD else 1
                    ends.append((end, entry.amount(rule.counts) * minutes))
        return Outlook(cap.room(now), ends + [(end, 1) for end in last_on.values()])
