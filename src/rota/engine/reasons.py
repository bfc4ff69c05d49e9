"""Why jobs are not running, in Slurm's word and in plain words. Worked out only when asked."""

from typing import NamedTuple

from rota.engine.admission import fits_when_idle
from rota.engine.cluster import Cluster, earliest_begin
from rota.engine.shape import Memo, Shape
from rota.engine.vectors import members
from rota.model import hostlist
from rota.model.dependency import Verdict
from rota.model.job import Job, State
from rota.model.units import format_duration


class Reason(NamedTuple):
    word: str
    detail: str = ""


_PRIORITY = Reason("Priority", "jobs ahead of it go first")
_RESOURCES = Reason("Resources", "it is next, once running jobs free enough")


class Reasons:
    """Reasons for one listing. It remembers what it has worked out, so do not keep it."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._obstacles = Memo(self._obstacle)
        self._heads = Memo(self._head)

    def of(self, job: Job) -> Reason:
        cluster = self.cluster
        if job.state is not State.PENDING:
            return Reason(job.reason or "None", job.detail)
        if job.hold:
            return Reason(job.hold, job.detail or f"held until `scontrol release {job.label}`")
        if job.dependency and job.dependency.verdict is Verdict.NEVER:
            return Reason("DependencyNeverSatisfied", f"it needed {job.dependency}")
        if job.eligible_at is None:
            begin_at = earliest_begin(job)
            if begin_at is None:
                return Reason("Dependency", f"it waits for {job.dependency}")
            word = "BeginTime" if begin_at == job.spec.begin_at else "Dependency"
            return Reason(
                word, f"it may begin in {format_duration(max(0, begin_at - cluster.now))}"
            )
        if cluster.is_throttled(job):
            return Reason("JobArrayTaskLimit", "the array has as many tasks running as it allows")
        if obstacle := self._obstacle_of(job):
            return obstacle
        return _RESOURCES if any(self._heads[q] == job.id for q in job.spec.queues) else _PRIORITY

    def _obstacle_of(self, job: Job) -> Reason | None:
        shapes = (self.cluster.shape(job.spec.request, queue) for queue in job.spec.queues)
        obstacles = [self._obstacles[shape] for shape in shapes]
        return obstacles[0] if all(obstacles) else None

    def _head(self, queue: str) -> int | None:
        for job in self.cluster.in_order():
            waits = not self.cluster.is_throttled(job) and not self._obstacle_of(job)
            if waits and queue in job.spec.queues:
                return job.id
        return None

    def _obstacle(self, shape: Shape) -> Reason | None:
        """What keeps a request from running, apart from the cluster's own jobs."""
        hosts = self.cluster.hosts
        if not fits_when_idle(self.cluster, shape, shape.nodes):
            return Reason("PartitionConfig", "its queue no longer has nodes that could run it")
        if not fits_when_idle(self.cluster, shape, hosts.usable):
            down = [hosts.indexed[node] for node in members(shape.nodes & ~hosts.usable)]
            faults = "".join(f" ({host.health.fault})" for host in down[:3] if host.health.fault)
            names = hostlist.compress(host.name for host in down)
            return Reason("ReqNodeNotAvail", f"it needs {names}, which cannot take work{faults}")
        holders = [
            f"GPU {index} on {host.name} is {user}"
            for host in hosts.indexed
            if host.withheld and shape.nodes >> host.index & 1
            for kind in [hosts.timeline.kind[host.index]]
            if shape.demand(kind, shape.least).gpus > len(host.free_gpus())
            for index, user in host.foreign_gpus().items()
        ]
        return Reason("GpuInUseOutsideRota", "; ".join(holders)) if holders else None
