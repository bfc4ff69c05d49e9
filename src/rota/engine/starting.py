"""From a place in the plan to a running job."""

from collections.abc import Callable, Container
from functools import lru_cache, partial

from msgspec.structs import replace

from rota.engine import lifecycle
from rota.engine.cluster import Cluster
from rota.engine.hosts import Host
from rota.engine.scheduling.bundle import Layouts
from rota.engine.scheduling.line import Ticket
from rota.engine.scheduling.plan import Plan
from rota.engine.scheduling.shape import Demand, Layout, Shape, extras_of
from rota.engine.scheduling.vectors import amount
from rota.model.hostlist import natural_order
from rota.model.indexes import Indexes
from rota.model.job import Job, Share
from rota.model.node import Gpu
from rota.model.spec import Request, Spec


def start(cluster: Cluster, ticket: Ticket, layout: Layout, plan: Plan) -> list[int]:
    leader, shape, plan = cluster.jobs[ticket.job], ticket.shape, plan.of(ticket.shape)
    placed = [(leader, ticket.queue, shape, layout)]
    if isinstance(layout, Layouts):
        crew = zip(cluster.crew_of(leader), shape.parts, layout.parts, strict=True)
        placed = [(job, job.spec.queues[0], part, own) for job, part, own in crew]
        placed.sort(key=lambda each: not each[2].request.gpu_type)  # Any type will do for the rest.
    taken: set[tuple[str, int]] = set()
    starts = []
    for job, queue, part, own in placed:
        spare = partial(_unreserved, plan, cluster.now, ticket.duration_s, taken)
        if (shares := shares_of(cluster, part, own, spare)) is None:
            return []
        taken.update([(share.node, gpu) for share in shares for gpu in share.gpus])
        starts.append((job, queue, shares))
    started = []
    for job, queue, shares in starts:
        lifecycle.start(cluster, job := take_from_line(cluster, job, queue), queue, shares)
        started.append(job.id)
    cluster.waiting.update(cluster.now)
    return started


def take_from_line(cluster: Cluster, job: Job, queue: str) -> Job:
    """The job, or an array's next task, withdrawn and with its queue's defaults filled in."""
    if job.indexes:
        job = cluster.split(job, Indexes.only(job.indexes.first))
    else:
        cluster.withdraw(job)
    request, limit_s, *_ = cluster.queues.terms(job.spec, queue)
    job.spec = _filled_in(job.spec, request, limit_s)
    return job


@lru_cache(256)
def _filled_in(spec: Spec, request: Request, limit_s: int | None) -> Spec:
    """Like jobs go on sharing one."""
    return replace(spec, request=request, time_limit_s=limit_s)


def shares_of(
    cluster: Cluster, shape: Shape, layout: Layout, spare: Callable[[Host], list[Gpu]]
) -> tuple[Share, ...] | None:
    """None if a node's `spare` GPUs are too few, or of the wrong types."""
    request = shape.request
    hosts, shares = [cluster.hosts.indexed[node] for node in layout], []
    if len(hosts) > 1:
        hosts.sort(key=lambda host: natural_order(host.name))
    # --gpus is a total, which may not divide evenly among the nodes.
    surplus = 0 if request.exclusive or request.gpus_per_task else -(request.gpus or 0) % len(hosts)
    for position, host in enumerate(hosts, start=1):
        tasks = layout[host.index]
        cpus, memory_mb, count = shape.demand(cluster.hosts.timeline.kind[host.index], tasks)
        count -= position > len(hosts) - surplus
        gpus = [g.index for g in spare(host) if request.gpu_type in (None, g.type)] if count else []
        if len(gpus) < count:
            return None
        shares.append(share_of(request, host, tasks, Demand(cpus, memory_mb, count), gpus))
    return tuple(shares)


def share_of(request: Request, host: Host, tasks: int, demand: Demand, gpus: list[int]) -> Share:
    cpus, memory_mb, count = demand
    extras, ports = extras_of(request, memory_mb), request.pod.ports if request.pod else ()
    return Share(host.name, tasks, cpus, memory_mb, tuple(gpus[:count]), extras, ports)


def _unreserved(
    plan: Plan, now: float, duration_s: float, taken: Container[tuple[str, int]], host: Host
) -> list[Gpu]:
    """The free devices whose type no reservation needs meanwhile."""
    kind = plan.timeline.kind[host.index]
    stocks = plan.profiles[host.index].during(now, now + duration_s)
    spare = {
        t: min(amount(stock, kind.gpu_lane(t)) for stock in stocks) for t in set(kind.gpu_types)
    }
    picked = []
    for gpu in host.free_gpus():
        if spare[gpu.type] > 0:
            spare[gpu.type] -= 1
            picked += [gpu] * ((host.name, gpu.index) not in taken)
    return picked
