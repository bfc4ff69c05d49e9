"""What follows from a turn's changes: dependents are told, and jobs are started."""

from functools import partial
from math import inf

from rota.engine import (
    budgets,
    chores,
    dependencies,
    gangs,
    lifecycle,
    nodes,
    preemption,
    reservations,
    starting,
)
from rota.engine.cluster import Cluster


def advance(cluster: Cluster, effort: float = inf) -> None:
    """With `effort` 0 no job starts. If it runs out, `cluster.scheduler.is_settled` stays false."""
    for chore in chores.pass_time(cluster):
        lifecycle.after_chore(cluster, chore)
    reservations.pass_time(cluster)
    budgets.enforce(cluster)
    nodes.finish_removals(cluster)
    dependencies.settle(cluster)
    cluster.pass_time()
    cluster.post.pass_time()
    _settle(cluster, may_start=effort > 0)
    cluster.waiting.review(cluster.now)
    while effort > 0 and not cluster.scheduler.is_settled:
        start, preempt = partial(starting.start, cluster), partial(preemption.preempt, cluster)
        effort = cluster.scheduler.run(cluster.now, start, effort, preempt)
        _settle(cluster, may_start=True)
    cluster.scheduler.focus = None


def _settle(cluster: Cluster, may_start: bool) -> None:
    """Any start or end may meet a dependency, and so bring a gang a member."""
    if may_start:
        preemption.settle(cluster)
    while True:
        dependencies.settle(cluster)
        if may_start:
            gangs.settle(cluster)
        if not cluster.stirred:
            break
    cluster.waiting.update(cluster.now)


def next_change_at(cluster: Cluster) -> float:
    """When the mere passing of time next changes what may run."""
    times = (
        cluster.next_begin_at(),
        cluster.ledger.budgets_due_at,
        reservations.next_wake_at(cluster),
        preemption.next_wake_at(cluster),
        *(due_at for due_at, _ in cluster.gangs.timers[:1]),
    )
    return min(filter(None, times), default=inf)


def next_wake_at(cluster: Cluster) -> float | None:
    others = (
        cluster.finished.next_wake_at(),
        cluster.post.next_wake_at(),
        chores.next_wake_at(cluster),
        cluster.waiting.next_review_at(),
    )
    wake_at = min(next_change_at(cluster), *filter(None, others), inf)
    return wake_at if wake_at < inf else None
