"""From a place in the plan to a running job."""

from collections.abc import Container, Hashable

from msgspec.structs import replace

from rota.engine import lifecycle
from rota.engine.cluster import Cluster
from rota.engine.hosts import Host
from rota.engine.scheduling.line import Ticket
from rota.engine.scheduling.plan import Plan
from rota.engine.scheduling.shape import Layout
from rota.engine.scheduling.vectors import amount
from rota.model.hostlist import natural_order
from rota.model.indexes import Indexes
from rota.model.job import Job, Share
from rota.model.node import Gpu


def start(cluster: Cluster, ticket: Ticket, layout: Layout, plan: Plan) -> int | None:
    shares = shares_of(cluster, ticket, layout, plan.of(ticket.shape))
    if shares is None:
        return None
    queue = ticket.queue
    job = take_from_line(cluster, cluster.jobs[ticket.job], queue)
    lifecycle.start(cluster, job, queue, shares)
    cluster.waiting.update(cluster.now)
    return job.id


def take_from_line(cluster: Cluster, job: Job, queue: str) -> Job:
    """The job, or an array's next task, withdrawn and with its queue's defaults filled in."""
    if job.indexes:
        job = cluster.split(job, Indexes.only(job.indexes.first))
    else:
        cluster.withdraw(job)
    request, limit_s, *_ = cluster.queues.terms(job.spec, queue)
    if (request, limit_s) != (job.spec.request, job.spec.time_limit_s):
        job.spec = replace(job.spec, request=request, time_limit_s=limit_s)
    return job


def shares_of(
    cluster: Cluster,
    ticket: Ticket,
    layout: Layout,
    plan: Plan | None = None,
    leaving: Container[Hashable] = (),
) -> tuple[Share, ...] | None:
    """None if a node's GPUs are of the wrong types. Those of `leaving` owners count as free."""
    shape, request = ticket.shape, ticket.shape.request
    hosts, shares = [cluster.hosts.indexed[node] for node in layout], []
    if len(hosts) > 1:
        hosts.sort(key=lambda host: natural_order(host.name))
    # --gpus is a total, which may not divide evenly among the nodes.
    surplus = 0 if request.exclusive or request.gpus_per_task else -(request.gpus or 0) % len(hosts)
    for position, host in enumerate(hosts, start=1):
        tasks = layout[host.index]
        cpus, memory_mb, count = shape.demand(cluster.hosts.timeline.kind[host.index], tasks)
        count -= position > len(hosts) - surplus
        gpus = []
        if count:
            gpus = [gpu for gpu in host.free_gpus(leaving) if request.gpu_type in (None, gpu.type)]
            gpus = _unreserved(gpus, host, plan, cluster.now, ticket.duration_s) if plan else gpus
            if len(gpus) < count:
                return None
        indexes = tuple([gpu.index for gpu in gpus[:count]])
        shares.append(Share(host.name, tasks, cpus, memory_mb, indexes))
    return tuple(shares)


def _unreserved(
    gpus: list[Gpu], host: Host, plan: Plan, now: float, duration_s: float
) -> list[Gpu]:
    """The devices whose type no reservation needs meanwhile."""
    kind = plan.timeline.kind[host.index]
    stocks = plan.profiles[host.index].during(now, now + duration_s)
    spare = {
        t: min(amount(stock, kind.gpu_lane(t)) for stock in stocks) for t in set(kind.gpu_types)
    }
    picked = []
    for gpu in gpus:
        if spare[gpu.type] > 0:
            spare[gpu.type] -= 1
            picked.append(gpu)
    return picked
