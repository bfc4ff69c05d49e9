"""A submission that has been read, and is ready for the engine."""

from typing import NamedTuple

from rota.engine import admission, gangs, takeover
from rota.engine.cluster import Cluster
from rota.model.dependency import Dependency
from rota.model.errors import Refused
from rota.model.indexes import Indexes
from rota.model.job import Job
from rota.model.spec import Draft


class Order(NamedTuple):
    draft: Draft
    dependency: Dependency | None
    followers: tuple[Draft, ...]
    indexes: Indexes | None
    is_held: bool
    priority: int | None
    gang: str | None  # NAME:GROUP

    def place(self, cluster: Cluster, key: bytes) -> Job:
        """The cluster must have recalled the finished jobs that it depends on."""
        spec, work = self.draft
        if self.gang is not None and key not in cluster.keyed:
            name, _, group = self.gang.partition(":")
            if self.followers:
                raise Refused("a heterogeneous job is a gang already, and cannot join one")
            spec = takeover.join(cluster, gangs.named(cluster, spec.user, name), group, spec)
        return admission.submit(
            cluster,
            Draft(spec, work),
            key,
            indexes=self.indexes,
            dependency=self.dependency,
            held=self.is_held,
            priority=self.priority,
            followers=self.followers,
        )
