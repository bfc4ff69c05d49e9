"""Changes that would start a job sooner. Each is guessed from a plan, then tried for real."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine import admission, control, forecast
from rota.engine.cluster import Cluster
from rota.engine.scheduling.scheduler import Pass
from rota.engine.scheduling.shape import ceil_divide
from rota.model.errors import Refused
from rota.model.indexes import Indexes
from rota.model.spec import Draft, Spec

# A suggestion must still hold when it is followed this much later, and gain at least as much.
MARGIN_S = 60
_WEEK_MINUTES = 7 * 24 * 60  # the longest limit that is offered to a job without one
_MEMORY_STEP_MB = 256

_COUNTS = {
    "gpus": "gpus",
    "gpus_per_node": "gpus-per-node",
    "gpus_per_task": "gpus-per-task",
    "nodes": "nodes",
    "tasks": "ntasks",
    "tasks_per_node": "ntasks-per-node",
    "cpus_per_task": "cpus-per-task",
}
_AMOUNTS = {
    "memory_mb": "mem",
    "memory_per_cpu_mb": "mem-per-cpu",
    "memory_per_gpu_mb": "mem-per-gpu",
}


class Variant(NamedTuple):
    options: tuple[str, ...]  # for sbatch, after the job's own
    spec: Spec


Make = Callable[[int], Variant]


def guess(cluster: Cluster, job_id: int, current_start: float) -> list[Variant]:
    """This uses up `cluster`, which must be a copy."""
    job = cluster.jobs[job_id]
    spec = job.spec
    control.cancel(cluster, job, spec.uid)
    cluster.waiting.update(cluster.now)
    while cluster.waiting.backlog.feed_before(None):
        pass
    ahead = Pass(cluster.scheduler, cluster.now)
    ahead.reserve_all()

    def start_of(variant: Variant) -> float:
        starts = [inf]
        with suppress(Refused):
            for queue in admission.admit(cluster, variant.spec).queues:
                terms = cluster.queues.terms(variant.spec, queue)
                placements = (
                    ahead.plan.earliest(s, terms.duration_s + MARGIN_S) for s in terms.shapes
                )
                starts += [
                    p.start for p in placements if p and cluster.queues.states[queue].started
                ]
        return min(starts)

    def least_change(make: Make, sizes: range) -> Variant | None:
        """The largest size that does as well as the smallest that could run at all."""
        sizes = sizes[bisect_left(sizes, True, key=lambda n: start_of(make(n)) < inf) :]
        if not sizes:
            return None
        best = start_of(make(sizes[0]))
        return make(sizes[bisect_left(sizes, True, key=lambda n: start_of(make(n)) > best) - 1])

    limit_s = cluster.queues.terms(spec, spec.queues[0]).time_limit_s
    minutes = range(1, ceil_divide(limit_s, 60) if limit_s else _WEEK_MINUTES + 1)
    shorter = least_change(partial(_with_time, Variant((), spec)), minutes)
    variants = [*_alternatives(cluster, spec), *filter(None, [shorter])]
    for make, sizes in _reductions(spec):
        smaller = least_change(make, sizes)
        # Two changes are offered only where they gain over each alone.
        brief = least_change(partial(_briefly, make), sizes)
        both = brief and least_change(partial(_with_time, brief), minutes)
        alone = min((start_of(variant) for variant in (shorter, smaller) if variant), default=inf)
        variants += filter(None, [smaller, both if both and start_of(both) < alone else None])
    return [variant for variant in variants if start_of(variant) + MARGIN_S < current_start]


def try_out(
    cluster: Cluster, job_id: int, variant: Variant, has_time: forecast.HasTime
) -> float | None:
    """When the job would start, were it cancelled and submitted again. This uses up `cluster`."""
    job = cluster.jobs[job_id]
    indexes = job.indexes or (None if job.task is None else Indexes.only(job.task))
    control.cancel(cluster, job, job.spec.uid)
    try:
        again = admission.submit(cluster, Draft(variant.spec, job.work), indexes=indexes)
    except Refused:
        return None
    estimate = forecast.full(cluster, has_time).get(again.id)
    return estimate.start if estimate and estimate.is_known else None


def _alternatives(cluster: Cluster, spec: Spec) -> Iterator[Variant]:
    for queue in (name for name in cluster.queues.states if name not in spec.queues):
        # A queue that would cut the job's time short is offered only with that spelled out.
        before, after = (
            cluster.queues.terms(spec, q).time_limit_s for q in (spec.queues[0], queue)
        )
        minutes = (cluster.config.queues[queue].max_time or after or 0) // 60
        variant = Variant((f"--partition={queue}",), replace(spec, queues=(queue,)))
        if (
            after
            and (after < (before or inf) or cluster.queues.terms(spec, queue).breach)
            and minutes
        ):
            wanted = ceil_divide(before, 60) if before else _WEEK_MINUTES
            variant = _with_time(variant, min(minutes, wanted))
        yield variant
    if spec.begin_at and spec.begin_at > cluster.now:
        yield Variant(("--begin=now",), replace(spec, begin_at=None))


def _with_time(variant: Variant, minutes: int) -> Variant:
    others = (option for option in variant.options if not option.startswith("--time="))
    return Variant((*others, f"--time={minutes}"), replace(variant.spec, time_limit_s=minutes * 60))


def _briefly(make: Make, size: int) -> Variant:
    return _with_time(make(size), 1)


def _reductions(spec: Spec) -> Iterator[tuple[Make, range]]:
    """Ways to ask for less: how to make each size, and the smaller sizes in ascending order."""
    request = spec.request

    def with_licences(name: str, count: int) -> Variant:
        licences = tuple((dict(request.licences) | {name: count}).items())
        option = "--licenses=" + ",".join(f"{name}:{count}" for name, count in licences)
        return Variant((option,), replace(spec, request=replace(request, licences=licences)))

    def with_field(field: str, option: str, show: Callable[[int], object]) -> Make:
        return lambda size: Variant(
            (f"--{option}={show(size)}",), replace(spec, request=replace(request, **{field: size}))
        )

    for name, count in request.licences:
        yield partial(with_licences, name), range(1, count)
    for field, option in _COUNTS.items():
        prefix = f"{request.gpu_type}:" if request.gpu_type and field.startswith("gpus") else ""
        yield (
            with_field(field, option, f"{prefix}{{}}".format),
            range(1, getattr(request, field) or 0),
        )
    for field, option in _AMOUNTS.items():
        sizes = range(_MEMORY_STEP_MB, getattr(request, field) or 0, _MEMORY_STEP_MB)
        yield with_field(field, option, "{}M".format), sizes
