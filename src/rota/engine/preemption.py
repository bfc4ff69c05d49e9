"""Ending jobs to make room for others.

The room is promised to the preemptor at once, as a claim on top of its victims', and it counts
against the preemptor's limits. So nothing can come between: when the victims have gone, it starts.
"""

from collections.abc import Hashable
from signal import SIGTERM

from rota.engine import lifecycle, starting
from rota.engine.accounting.ledger import Standing
from rota.engine.cluster import Cluster
from rota.engine.hosts import Promised
from rota.engine.memo import Memo
from rota.engine.scheduling.line import Ticket
from rota.engine.scheduling.vectors import fits
from rota.engine.victims import Search
from rota.model.config import PreemptMode
from rota.model.job import Job, Preemption, Promise, State
from rota.model.messages import Signal
from rota.model.units import format_duration


def preempt(cluster: Cluster, ticket: Ticket) -> bool:
    job, shape, timeline = cluster.jobs[ticket.job], ticket.shape, cluster.hosts.timeline
    own = cluster.ledger.standing(job.spec, ticket.queue)
    is_prey = Memo[Standing, bool](lambda other: _outranks(cluster, own, other))
    leaving: list[Hashable] = [chore.id for chore in cluster.chores.values() if chore.held]
    candidates = []
    for other_id, standing in cluster.ledger.running.items():
        other = cluster.jobs[other_id]
        if other.run and (other.run.outcome or other.run.preemption):
            leaving.append(other_id)
        elif other.run and is_prey[standing]:
            # The least important go first, and then those that would lose the least work.
            candidates.append((standing.qos.priority, -other.run.started_at, -other_id))
    on_notice = [other for other in cluster.on_notice if is_prey[cluster.ledger.running[other]]]
    if not (candidates or on_notice):
        return False
    grace_s = max((_grace_s(cluster, other) for other, prey in is_prey.items() if prey), default=0)
    end = cluster.now + grace_s + cluster.config.cluster.kill_after + ticket.duration_s
    closed = timeline.closed(shape.request.reservation, cluster.now, end)
    search = Search(timeline, shape, shape.among(timeline.usable) & ~closed, leaving)
    victims = search.fewest([-candidate[2] for candidate in sorted(candidates)])
    if victims is None or not (layout := search.layout(victims)):
        return False
    # Without a promise, a job that is on notice for somebody else might yet be spared.
    if not victims and all(layout.keys().isdisjoint(timeline.claims[n].amounts) for n in on_notice):
        return False
    gone = {*leaving, *victims}
    shares = starting.shares_of(cluster, shape, layout, lambda host: host.free_gpus(gone))
    if shares is None:
        return False
    job = starting.take_from_line(cluster, job, ticket.queue)
    job.promise = Promise(ticket.queue, shares, cluster.now)
    cluster.file(job, "preempt", f"{len(victims)} to make room")
    for victim in victims:
        _give_notice(cluster, cluster.jobs[victim])
    cluster.waiting.update(cluster.now)
    return True


def _outranks(cluster: Cluster, one: Standing, other: Standing) -> bool:
    """Between queues that have a part in preemption, they alone decide. So there is no circle."""
    queues = cluster.config.queues
    ranked = {
        name for own, queue in queues.items() for prey in queue.preempts for name in (own, prey)
    }
    if one.queue != other.queue and ranked & {one.queue, other.queue}:
        return one.queue in queues and other.queue in queues[one.queue].preempts
    return other.qos.name in one.qos.preempts


def _grace_s(cluster: Cluster, standing: Standing) -> int:
    return standing.qos.grace_s or cluster.config.queue(standing.queue).grace_time


def _give_notice(cluster: Cluster, job: Job) -> None:
    assert job.run
    standing = cluster.ledger.running[job.id]
    queue = cluster.config.queue(job.run.queue)
    grace_s, mode = _grace_s(cluster, standing), standing.qos.preempt_mode or queue.preempt_mode
    requeues = mode is PreemptMode.REQUEUE and job.spec.can_rerun
    job.run.preemption = Preemption(cluster.now, cluster.now + grace_s, requeues)
    cluster.on_notice[job.id] = job
    cluster.record(job, "preempted", f"with {format_duration(grace_s)} of grace")
    if not grace_s:
        _end(cluster, job)
        return
    for step in (step for step in cluster.steps[job.id].values() if step.id.number >= 0):
        for share in step.shares:
            cluster.send(share.node, Signal(step.id, SIGTERM, to_children=True))


def _end(cluster: Cluster, job: Job) -> None:
    job.detail = lifecycle.PREEMPTED
    if job.spec.gang and job.spec.is_placeholder:
        cluster.record_event(-job.spec.gang[0], "PlaceholderPreempted", job.work.name)
    lifecycle.wind_up(cluster, job, State.PREEMPTED)


def settle(cluster: Cluster) -> None:
    """End the victims whose time is up, and start the jobs whose room is free."""
    for job in list(cluster.on_notice.values()):
        assert job.run and job.run.preemption
        if job.run.preemption.due_at > cluster.now:
            continue
        if job.run.steps_started or cluster.promised:
            _end(cluster, job)
        else:  # Nothing waits for its room any more, and it has felt nothing.
            job.run.preemption = None
            del cluster.on_notice[job.id]
            cluster.record(job, "reprieve")
            cluster.scheduler.start_afresh()
    for job in list(cluster.promised.values()):
        _keep_promise(cluster, job)


def _keep_promise(cluster: Cluster, job: Job) -> None:
    promise, timeline = job.promise, cluster.hosts.timeline
    assert promise
    hosts = [(cluster.hosts.named[share.node], set(share.gpus)) for share in promise.shares]
    # After a restart, nodes need a moment to come back.
    if any(
        not timeline.usable >> host.index & 1 and (host.online or host.is_lost) for host, _ in hosts
    ):
        cluster.withdraw(job)
        cluster.file(job, "update", "a node that was freed for it can take no work")
        return
    if not cluster.waiting.may_run(job, promise.queue):
        cluster.withdraw(job)
        cluster.file(job, "update", "its queue or its limits have changed")
        return
    is_free = all(
        host.online and gpus.isdisjoint(host.booked_gpus(but={Promised(job.id)}))
        for host, gpus in hosts
    ) and all(fits(0, timeline.free[node]) for node in timeline.claims[Promised(job.id)].amounts)
    if is_free:
        cluster.withdraw(job)
        lifecycle.start(cluster, job, promise.queue, promise.shares)


def next_wake_at(cluster: Cluster) -> float | None:
    notices = (job.run.preemption for job in cluster.on_notice.values() if job.run)
    return min((notice.due_at for notice in notices if notice), default=None)
