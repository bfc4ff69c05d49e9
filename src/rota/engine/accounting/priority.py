"""A waiting job's priority: its own, plus age, fair share, QOS, queue and size.

Age grows at one rate for all jobs, so it never changes their order. Fair share, QOS and queue are
the same for all jobs of a standing. So a job's place among those never has to be worked out again.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from math import inf, log2
from typing import NamedTuple

from rota.engine.accounting.ledger import Ledger, Standing
from rota.engine.queues import Queues
from rota.model.accounts import Association, ScopeId
from rota.model.config import Config
from rota.model.job import Job

# The fair-share factor falls from 1 to 0 over this many doublings of use for each share.
_DOUBLINGS = 100
_LEAST_USAGE_S = 1


class Parts(NamedTuple):
    own: float
    age: float = 0
    fair_share: float = 0
    size: float = 0
    queue: float = 0
    qos: float = 0


def place_of(job: Job) -> tuple[float, float]:
    """When it arrived. An array's single tasks go before those that wait together."""
    time, arrival = job.place or (job.submitted_at, job.array_id or job.id)
    return time, arrival + 0.5 if job.indexes else arrival


class Priorities:
    def __init__(self, config: Config, ledger: Ledger, queues: Queues) -> None:
        self._config, self._ledger, self._queues = config, ledger, queues
        self.weights = config.priority
        self._age_rate = self.weights.age / 86400
        self._pars: dict[ScopeId, float] = {}  # by parent: the least strain of a waiting child

    def from_rank(self, rank: float, now: float) -> int:
        return max(1, round(self._age_rate * now - rank))

    def parts(self, job: Job, queue: str, now: float) -> Parts:
        if job.is_pinned:
            return Parts(job.priority)
        standing = self._ledger.standing(job.spec, queue)
        fair_share, of_queue, of_qos = self._of_standing(standing, now)
        age = self._age_rate * (now - place_of(job)[0])
        return Parts(job.priority, age, fair_share, self._size(job, queue), of_queue, of_qos)

    def rank(self, job: Job, queue: str) -> float:
        """The job's own part of its rank, which is lower for those that go first."""
        if job.is_pinned:
            return -job.priority
        time = job.place[0] if job.place else job.submitted_at
        return self._age_rate * time - job.priority - (self.weights.size and self._size(job, queue))

    def lead(self, standing: Standing, is_pinned: bool, now: float) -> float:
        """What to take off that. A pinned priority does not age, so the others gain on it."""
        return -self._age_rate * now if is_pinned else sum(self._of_standing(standing, now))

    def _size(self, job: Job, queue: str) -> float:
        if not self.weights.size:
            return 0
        cpus = self._queues.terms(job.spec, queue).shapes[0].total.cpus
        in_all = sum(kind.cpus * count for kind, count in self._queues.kinds(queue).items())
        return self.weights.size * min(1, cpus / (in_all or 1))

    def _of_standing(self, standing: Standing, now: float) -> tuple[float, float, float]:
        weights, (top_queue, top_qos) = self.weights, self._tops
        queue = self._config.queue(standing.queue)
        return (
            weights.fair_share and weights.fair_share * self.fair_share(standing.lineage, now),
            weights.queue * queue.priority / top_queue,
            weights.qos * standing.qos.priority / top_qos,
        )

    @cached_property
    def _tops(self) -> tuple[int, int]:
        lists = self._config.queues.values(), self._ledger.accounts.qos.values()
        queue, qos = (max(each.priority for each in records) or 1 for records in lists)
        return queue, qos

    def follow_definitions(self) -> None:
        vars(self).pop("_tops", None)

    def fair_share(self, lineage: Iterable[Association], now: float) -> float:
        """One half for the waiting user with the best claim in the account with the best claim.

        So accounts compete by their own use alone, however it is spread among their users.
        """
        doublings = sum(
            strain - self._pars.get(parent, 0) for parent, strain in self._strains(lineage, now)
        )
        return min(1, max(0, 0.5 - doublings / _DOUBLINGS))

    def review(self, waiting: Iterable[Standing], able: Iterable[Standing], now: float) -> None:
        """`able` are those that no limit holds. The others set a par only where there are none."""
        self._pars = {}
        for standings in (waiting, able):
            pars: dict[ScopeId, float] = {}
            for standing in standings:
                for parent, strain in self._strains(standing.lineage, now):
                    if strain < pars.get(parent, inf):
                        pars[parent] = strain
            self._pars |= pars

    def _strains(
        self, lineage: Iterable[Association], now: float
    ) -> Iterator[tuple[ScopeId, float]]:
        """At each level, the parent, and the logarithm of the child's use for each share."""
        strain = None
        for link in lineage:
            if link.shares is None:
                continue
            if strain is not None:
                yield link.id, strain
            usage = self._ledger.tallies[link.id].usage(now, self.weights.half_life)
            strain = log2((usage + _LEAST_USAGE_S) / link.shares) if link.shares else inf
