"""Changes that would start a job sooner. Each is guessed from a plan, then tried for real."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine import admission, control, forecast
from rota.engine.cluster import Cluster
from rota.engine.scheduling.scheduler import Pass
from rota.model.errors import Refused
from rota.model.indexes import Indexes
from rota.model.spec import Spec

# A suggestion must still hold when it is followed this much later, and gain at least as much.
MARGIN_S = 60
_LONGEST_MINUTES = 365 * 24 * 60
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


def guess(cluster: Cluster, job_id: int, current_start: float) -> list[Variant]:
    """This uses up `cluster`, which must be a copy."""
    job = cluster.jobs[job_id]
    spec = job.spec
    control.cancel(cluster, job, spec.uid)
    cluster.waiting.update()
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

    variants = [*_alternatives(cluster, spec)]
    for make, sizes in _reductions(cluster, spec):
        # The largest size that does as well as the smallest.
        if sizes and (best := start_of(make(sizes[0]))) < inf:
            variants.append(
                make(sizes[bisect_left(sizes, True, key=lambda n: start_of(make(n)) > best) - 1])
            )
    return [variant for variant in variants if start_of(variant) + MARGIN_S < current_start]


def try_out(
    cluster: Cluster, job_id: int, variant: Variant, has_time: forecast.HasTime
) -> float | None:
    """When the job would start, were it cancelled and submitted again. This uses up `cluster`."""
    job = cluster.jobs[job_id]
    indexes = job.indexes or (None if job.task is None else Indexes.only(job.task))
    control.cancel(cluster, job, job.spec.uid)
    again = admission.submit(cluster, variant.spec, indexes=indexes)
    estimate = forecast.full(cluster, has_time).get(again.id)
    return estimate.start if estimate and estimate.is_known else None


def _alternatives(cluster: Cluster, spec: Spec) -> Iterator[Variant]:
    for queue in cluster.queues.states.keys() - set(spec.queues):
        # A queue that would cut the job's time short is offered only with that spelled out.
        before, after = (
            cluster.queues.terms(spec, q).time_limit_s for q in (spec.queues[0], queue)
        )
        minutes = (cluster.config.queues[queue].max_time or after or 0) // 60
        if (
            after
            and (after < (before or inf) or cluster.queues.terms(spec, queue).breach)
            and minutes
        ):
            minutes = min(minutes, -(-(before or _LONGEST_MINUTES * 60) // 60))
            shorter = replace(spec, queues=(queue,), time_limit_s=minutes * 60)
            yield Variant((f"--partition={queue}", f"--time={minutes}"), shorter)
        else:
            yield Variant((f"--partition={queue}",), replace(spec, queues=(queue,)))
    if spec.begin_at and spec.begin_at > cluster.now:
        yield Variant(("--begin=now",), replace(spec, begin_at=None))


def _reductions(cluster: Cluster, spec: Spec) -> Iterator[tuple[Callable[[int], Variant], range]]:
    """Ways to ask for less: how to make each size, and the smaller sizes in ascending order."""
    request, terms = spec.request, cluster.queues.terms(spec, spec.queues[0])

    def with_time(minutes: int) -> Variant:
        return Variant((f"--time={minutes}",), replace(spec, time_limit_s=minutes * 60))

    def with_field(
        field: str, option: str, show: Callable[[int], object]
    ) -> Callable[[int], Variant]:
        return lambda size: Variant(
            (f"--{option}={show(size)}",), replace(spec, request=replace(request, **{field: size}))
        )

    yield with_time, range(1, -(-(terms.time_limit_s or _LONGEST_MINUTES * 60) // 60))
    for field, option in _COUNTS.items():
        prefix = f"{request.gpu_type}:" if request.gpu_type and field.startswith("gpus") else ""
        yield (
            with_field(field, option, f"{prefix}{{}}".format),
            range(1, getattr(request, field) or 0),
        )
    for field, option in _AMOUNTS.items():
        sizes = range(_MEMORY_STEP_MB, getattr(request, field) or 0, _MEMORY_STEP_MB)
        yield with_field(field, option, "{}M".format), sizes
