"""The scheduling pass: start jobs in order, and later ones only where they delay nobody."""

from collections import deque

from rota.engine import dependencies, lifecycle
from rota.engine.cluster import Cluster
from rota.engine.hosts import Host
from rota.engine.plan import Plan
from rota.engine.shape import Layout, Shape
from rota.engine.timeline import FOREVER
from rota.engine.vectors import amount
from rota.model.hostlist import natural_order
from rota.model.indexes import Indexes
from rota.model.job import Job, Share, State


def advance(cluster: Cluster, start_jobs: bool = True) -> None:
    """Do whatever follows from the changes so far and from the time."""
    dependencies.settle(cluster)
    cluster.pass_time()
    while start_jobs and cluster.needs_pass:
        Pass(cluster).run()
        # Starts may satisfy `after` dependencies, which call for another pass.
        cluster.needs_pass = False
        dependencies.settle(cluster)


def duration_of(job: Job) -> float:
    return job.spec.time_limit_s or 2 * FOREVER


class Pass:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.plan = Plan(cluster.hosts.timeline, cluster.hosts.usable, cluster.now)
        self.examined = dict.fromkeys(cluster.config.queues, 0)
        self.reserved = dict.fromkeys(cluster.config.queues, 0)
        # A reservation matters only to a later job that fits now, so it is made only then.
        self.owed: deque[Job] = deque()
        self.misfits: dict[Shape, float] = {}  # the shortest duration that did not fit

    def run(self) -> None:
        cluster, vacancies = self.cluster, self.cluster.hosts.timeline.vacancies
        budget = sum(queue.queue_depth for queue in cluster.config.queues.values())
        for job in cluster.in_order():
            if not vacancies or not budget:
                break
            cluster.culprit = job.id
            while job.state is State.PENDING and not cluster.is_throttled(job):
                if not any(self._try_start(job, queue) for queue in self._open_queues(job)):
                    for queue in self._open_queues(job):
                        self.examined[queue] += 1
                        budget -= 1
                    self.owed.append(job)
                    break
        cluster.culprit = None

    def _open_queues(self, job: Job) -> list[str]:
        queues = self.cluster.config.queues
        return [
            q for q in job.spec.queues if q in queues and self.examined[q] < queues[q].queue_depth
        ]

    def _try_start(self, job: Job, queue: str) -> bool:
        cluster, duration_s = self.cluster, duration_of(job)
        shape = cluster.shape(job.spec.request, queue)
        if self.misfits.get(shape, 3 * FOREVER) <= duration_s:
            return False
        layout = self.plan.fit_now(shape, duration_s)
        if layout and self.owed:
            self._reserve_owed()
            cluster.culprit = job.id
            layout = self.plan.fit_now(shape, duration_s)
        shares = layout and self._shares(shape, layout, duration_s)
        if not shares:
            self.misfits[shape] = duration_s
            return False
        task = cluster.carve(job, Indexes.only(job.indexes.first)) if job.indexes else job
        lifecycle.start(cluster, task, queue, shares)
        self.plan.note_start(cluster.now + duration_s, self.plan.timeline.claims[task.id].amounts)
        return True

    def _reserve_owed(self) -> None:
        queues = self.cluster.config.queues
        while self.owed:
            job = self.owed.popleft()
            self.cluster.culprit = job.id
            options = [
                (placement, shape, queue)
                for queue in job.spec.queues
                if queue in queues and self.reserved[queue] < queues[queue].reservation_depth
                for shape in [self.cluster.shape(job.spec.request, queue)]
                if (placement := self.plan.earliest(shape, duration_of(job)))
            ]
            if options:
                placement, shape, queue = min(options, key=lambda option: option[0].start)
                self.plan.reserve(shape, placement)
                self.reserved[queue] += 1

    def _shares(self, shape: Shape, layout: Layout, duration_s: float) -> tuple[Share, ...] | None:
        hosts, shares = [self.cluster.hosts.indexed[node] for node in layout], []
        if len(hosts) > 1:
            hosts.sort(key=lambda host: natural_order(host.name))
        # --gpus is a total, which may not divide evenly among the nodes.
        surplus = 0 if shape.request.exclusive else -(shape.request.gpus or 0) % len(hosts)
        for position, host in enumerate(hosts, start=1):
            tasks = layout[host.index]
            cpus, memory_mb, count = shape.demand(self.plan.timeline.kind[host.index], tasks)
            if position > len(hosts) - surplus and not shape.request.gpus_per_task:
                count -= 1
            gpus = self._pick_gpus(host, shape, count, duration_s) if count else ()
            if len(gpus) < count:
                return None
            shares.append(Share(host.name, tasks, cpus, memory_mb, gpus))
        return tuple(shares)

    def _pick_gpus(
        self, host: Host, shape: Shape, count: int, duration_s: float
    ) -> tuple[int, ...]:
        """The first free devices whose type no reservation needs meanwhile."""
        kind, now = self.plan.timeline.kind[host.index], self.cluster.now
        stocks = self.plan.profiles[host.index].during(now, now + duration_s)
        spare = {t: min(amount(s, kind.gpu_lane(t)) for s in stocks) for t in set(kind.gpu_types)}
        picked = []
        for gpu in host.free_gpus():
            if shape.request.gpu_type in (None, gpu.type) and spare[gpu.type] > 0:
                spare[gpu.type] -= 1
                picked.append(gpu.index)
        return tuple(picked[:count])
