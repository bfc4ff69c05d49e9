"""What a job that is in line lacks, and which jobs have it."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from rota.engine import gate
from rota.engine.cluster import Cluster
from rota.engine.forecast import Estimate, Estimates
from rota.engine.hosts import Promised
from rota.engine.scheduling.plan import Plan
from rota.engine.scheduling.shape import Shape
from rota.engine.scheduling.timeline import FOREVER
from rota.engine.scheduling.vectors import CPU, GPU, GUARDS, MEMORY, ONE_CPU, amount, fits, members
from rota.model import hostlist
from rota.model.dependency import Kind, Verdict
from rota.model.job import ACTIVE, Job, StepId
from rota.model.units import counted, format_memory

_DESCRIBE: dict[int, Callable[[int], str]] = {
    GPU: lambda count: counted(count, "GPU"),
    MEMORY: lambda megabytes: f"{format_memory(megabytes) if megabytes else 'no'} memory",
    CPU: lambda millionths: counted(millionths // 1000 * 1000 / ONE_CPU, "CPU"),
}


class Blockers(NamedTuple):
    cause: str = ""  # in plain words
    holding: tuple[int, ...] = ()  # running jobs that must end first
    ahead: tuple[int, ...] = ()  # waiting jobs that go first, or that it depends on
    cleaning: tuple[int, ...] = ()  # finished jobs whose housekeeping must end first


def of(cluster: Cluster, job: Job, estimates: Estimates) -> Blockers:
    job = cluster.stand_in(job) if job.eligible_at else job
    if job.hold:
        return Blockers()
    if job.eligible_at is None:
        return Blockers(ahead=_awaited(cluster, job))
    if job.array_id and not cluster.waiting.allowed_tasks(job):
        siblings = cluster.families[job.array_id].records.values()
        return Blockers(holding=tuple(other.id for other in siblings if other.state in ACTIVE))
    if job.promise:
        held = (cluster.hosts.named[share.node].shares for share in job.promise.shares)
        others = {owner for shares in held for owner in shares if isinstance(owner, int)}
        runs = ((other, cluster.jobs[other].run) for other in sorted(others))
        return Blockers(holding=tuple(other for other, run in runs if run and run.preemption))
    own, place = estimates.get(job.id), cluster.waiting.place(job)
    tickets = (t for t in cluster.waiting.tickets(job) if not own or own.queue in ("", t.queue))
    ticket = next(tickets, None)
    if not (place and ticket and ticket.shape.fits_when_idle(cluster.hosts.timeline.usable)):
        return Blockers()
    standing = cluster.ledger.standing(job.spec, ticket.queue)
    charges = gate.charges(standing, cluster.waiting.terms(job, ticket.queue))
    if stop := gate.stop(charges, cluster.now):
        running = cluster.ledger.running.items()
        counted_jobs = (other for other, theirs in running if stop[0].tally in theirs.tallies)
        return Blockers(holding=tuple(sorted(counted_jobs)))

    shape, timeline = ticket.shape, cluster.hosts.timeline
    start = own.start if own and not own.is_bound else inf
    nodes = set(own.nodes if own and start < FOREVER else members(shape.nodes & timeline.usable))
    lacks, lanes = _shortage(cluster, shape)
    line = cluster.scheduler.lines[ticket.line]
    considered = cluster.waiting.backlog.first_in(ticket.line, line.depth)
    is_considered = any(other[2] == job.id for other in considered)
    # What is free now, it could have on any node but for the jobs that start there soon.
    kept = set() if lacks else set(members(shape.nodes))
    licences = {
        node for node, need in shape.licences.items() if not fits(need, timeline.free[node])
    }

    def is_in_the_way(other: Job, task: Estimate) -> bool:
        takes_its_place = not (
            nodes.isdisjoint(task.nodes)
            and dict(job.spec.request.licences).keys().isdisjoint(dict(other.spec.request.licences))
            and (task.queue != ticket.queue or is_considered)
        )
        is_soon = task.start < cluster.now + ticket.duration_s
        return (takes_its_place and task.start <= start) or (
            is_soon and not kept.isdisjoint(task.nodes)
        )

    ahead = [
        other
        for other, estimate in estimates.items()
        if other != job.id
        and (earlier := cluster.waiting.jobs.get(other))
        and (cluster.waiting.place(earlier) or place) < place
        and any(is_in_the_way(earlier, task) for task in estimate.tasks.values() or [estimate])
    ]
    owners = tuple(
        owner
        for owner, (end, amounts) in timeline.claims.items()
        if (end <= start or start >= FOREVER)
        and any(
            node in licences
            or (node in nodes and any(amount(GUARDS + held, lane) for lane in lanes))
            for node, held in amounts.items()
        )
    )
    holding = sorted(
        o if isinstance(o, int) else o.job for o in owners if isinstance(o, int | Promised)
    )
    cleaning = sorted({owner.job for owner in owners if isinstance(owner, StepId)})
    if lacks:
        cause = f"it needs {lacks}{_scope(cluster, shape)}"
    elif is_considered:
        cause = "what it needs is free now, but is kept for jobs ahead of it"
    elif line.depth == 1:
        cause = "what it needs is free now, but its queue starts jobs strictly in order"
    else:
        cause = f"what it needs is free now, but only the first {line.depth} in its queue may start"
    return Blockers(cause, tuple(holding), tuple(ahead), tuple(cleaning))


def _awaited(cluster: Cluster, job: Job) -> tuple[int, ...]:
    conditions = job.dependency.conditions if job.dependency else []
    ids = [c.job for c in conditions if c.verdict is not Verdict.MET and c.job]
    if any(c.kind is Kind.SINGLETON and c.verdict is Verdict.WAITING for c in conditions):
        namesakes = cluster.namesakes(job.spec.uid, job.work.name)
        ids += sorted(other.id for other in namesakes if other.id < job.id or other.state in ACTIVE)
    return tuple(dict.fromkeys(ids))


def _scope(cluster: Cluster, shape: Shape) -> str:
    def names(nodes: int) -> str:
        return hostlist.compress(host.name for host in cluster.hosts.among(nodes))

    if shape.required:
        return f", and must have {names(shape.required)}"
    is_limited = shape.nodes.bit_count() < len(cluster.hosts.named)
    return f", and can use only {names(shape.nodes)}" if is_limited else ""


def _shortage(cluster: Cluster, shape: Shape) -> tuple[str, list[int]]:
    """What is not free for it now, in words and as lanes."""
    timeline = cluster.hosts.timeline
    nodes = list(members(shape.nodes & timeline.usable))
    wanted_lanes = [
        lane for lane, size in zip((CPU, MEMORY, GPU), shape.total, strict=True) if size
    ]
    if shape.parts:
        if Plan(timeline, cluster.now).fit_now(shape, cluster.now, 0):
            return "", wanted_lanes
        cpus = counted(shape.total.cpus, "CPU")
        return (
            f"room for {counted(len(shape.parts), 'part')} at once, with {cpus} in all",
            wanted_lanes,
        )
    offers = [(shape.room(timeline.kind[node], timeline.free[node]), 1 << node) for node in nodes]
    if shape.lay_out([offer for offer in offers if offer[0]]):
        return "", wanted_lanes
    if shape.request.exclusive:
        return counted(shape.fewest_nodes, "whole node"), [CPU]
    count, gpu_type = shape.min_nodes, shape.request.gpu_type
    needs = {node: GUARDS + shape.need(timeline.kind[node], shape.least) for node in nodes}
    texts, lanes = [], []
    for lane, describe in _DESCRIBE.items():
        free, wanted = {}, {}
        for node in nodes:
            own = timeline.kind[node].gpu_lane(gpu_type) if lane == GPU and gpu_type else lane
            free[node], wanted[node] = (
                max(0, amount(timeline.free[node], own)),
                amount(needs[node], lane),
            )
        enough = sum(free[node] >= wanted[node] for node in nodes)
        if enough < count:
            lanes.append(lane)
            text = describe(min(wanted.values())) + f" of type {gpu_type}" * (
                lane == GPU and bool(gpu_type)
            )
            if count > 1:
                texts.append(f"{text} on each of {count} nodes (free on {enough} now)")
            else:
                texts.append(
                    f"{text} on one node (the most free now is {describe(max(free.values()))})"
                )
    if not lanes or (shape.is_flexible and lanes == [CPU]):
        where = f" on {count} nodes" * (count > 1)
        tasks, cpus = counted(shape.tasks, "task"), counted(shape.total.cpus, "CPU")
        return f"room for {tasks}{where}, with {cpus} in all", wanted_lanes
    return " and ".join(texts), lanes
