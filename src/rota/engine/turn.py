"""What follows from a turn's changes: dependents are told, and jobs are started."""

from functools import partial
from math import inf

from msgspec.structs import replace

from rota.engine import chores, dependencies, lifecycle, nodes
from rota.engine.cluster import Cluster
from rota.engine.hosts import Host
from rota.engine.scheduling.line import Ticket
from rota.engine.scheduling.plan import Plan
from rota.engine.scheduling.shape import Layout
from rota.engine.scheduling.vectors import amount
from rota.model.hostlist import natural_order
from rota.model.indexes import Indexes
from rota.model.job import Share


def advance(cluster: Cluster, effort: float = inf) -> None:
    """With `effort` 0 no job starts. If it runs out, `cluster.scheduler.is_settled` stays false."""
    for chore in chores.pass_time(cluster):
        lifecycle.after_chore(cluster, chore)
    nodes.finish_removals(cluster)
    dependencies.settle(cluster)
    cluster.pass_time()
    cluster.waiting.update()
    while effort > 0 and not cluster.scheduler.is_settled:
        effort = cluster.scheduler.run(cluster.now, partial(_start, cluster), effort)
        # Starts may have met `after` dependencies.
        dependencies.settle(cluster)
        cluster.waiting.update()
    cluster.scheduler.focus = None


def next_wake_at(cluster: Cluster) -> float | None:
    return min(filter(None, (cluster.next_wake_at(), chores.next_wake_at(cluster))), default=None)


def _start(cluster: Cluster, ticket: Ticket, layout: Layout, plan: Plan) -> int | None:
    shares = _shares(cluster, ticket, layout, plan)
    if shares is None:
        return None
    job = cluster.jobs[ticket.job]
    if job.indexes:
        job = cluster.split(job, Indexes.only(job.indexes.first))
    else:
        cluster.withdraw(job)
    request, limit_s, *_ = cluster.queues.terms(job.spec, ticket.queue)
    if (request, limit_s) != (job.spec.request, job.spec.time_limit_s):
        job.spec = replace(job.spec, request=request, time_limit_s=limit_s)
    lifecycle.start(cluster, job, ticket.queue, shares)
    cluster.waiting.update()
    return job.id


def _shares(
    cluster: Cluster, ticket: Ticket, layout: Layout, plan: Plan
) -> tuple[Share, ...] | None:
    shape, request = ticket.shape, ticket.shape.request
    hosts, shares = [cluster.hosts.indexed[node] for node in layout], []
    if len(hosts) > 1:
        hosts.sort(key=lambda host: natural_order(host.name))
    # --gpus is a total, which may not divide evenly among the nodes.
    surplus = 0 if request.exclusive or request.gpus_per_task else -(request.gpus or 0) % len(hosts)
    for position, host in enumerate(hosts, start=1):
        tasks = layout[host.index]
        cpus, memory_mb, count = shape.demand(plan.timeline.kind[host.index], tasks)
        count -= position > len(hosts) - surplus
        gpus = _pick_gpus(host, ticket, plan, cluster.now)[:count] if count else ()
        if len(gpus) < count:
            return None
        shares.append(Share(host.name, tasks, cpus, memory_mb, gpus))
    return tuple(shares)


def _pick_gpus(host: Host, ticket: Ticket, plan: Plan, now: float) -> tuple[int, ...]:
    """The free devices whose type no reservation needs meanwhile."""
    kind = plan.timeline.kind[host.index]
    stocks = plan.profiles[host.index].during(now, now + ticket.duration_s)
    spare = {
        t: min(amount(stock, kind.gpu_lane(t)) for stock in stocks) for t in set(kind.gpu_types)
    }
    picked = []
    for gpu in host.free_gpus():
        if ticket.shape.request.gpu_type in (None, gpu.type) and spare[gpu.type] > 0:
            spare[gpu.type] -= 1
            picked.append(gpu.index)
    return tuple(picked)
