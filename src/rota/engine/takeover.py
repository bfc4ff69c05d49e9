"""A member joins its gang, and takes a placeholder's room."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import inf

from msgspec.structs import asdict, replace

from rota.engine import lifecycle, starting
from rota.engine.cluster import Cluster
from rota.engine.scheduling.shape import Shape
from rota.engine.scheduling.vectors import fits
from rota.model.errors import Refused
from rota.model.gang import Gang, GangState
from rota.model.job import Job, Share, State
from rota.model.spec import Request, Spec
from rota.model.units import counted, format_duration, format_memory

# A member that names any one of these gets none of them from its group.
_ALTERNATIVES = (
    ("tasks", "tasks_per_node", "tasks_per_gpu", "cpus_per_task", "cpus_per_gpu", "min_cpus"),
    ("memory_mb", "memory_per_cpu_mb", "memory_per_gpu_mb"),
    ("gpus", "gpus_per_node", "gpus_per_task"),
)


def join(cluster: Cluster, gang: Gang, group_name: str, spec: Spec) -> Spec:
    """The spec as a member's: with its gang's queue and account, and by default its shape."""
    groups = {group.name: group.spec for group in gang.groups}
    group_name = group_name or (gang.groups[0].name if len(groups) == 1 else "")
    if group_name not in groups:
        hint = f"its groups are {', '.join(groups)}"
        raise Refused(f"the gang {gang.name!r} has no group {group_name!r}", hint)
    if gang.is_cancelled or gang.state is GangState.FAILED:
        raise Refused(
            f"the gang {gang.name!r} {'was cancelled' if gang.is_cancelled else 'has failed'}"
        )
    model = groups[group_name]
    for name, own, theirs in (
        ("queue", spec.queues, model.queues),
        ("account", spec.account, model.account),
        ("QOS", spec.qos, model.qos),
    ):
        if own and str(own).lower() != str(theirs).lower():
            raise Refused(f"a member has its gang's {name}", "leave that option out")
    given = {k: v for k, v in asdict(spec.request).items() if v != getattr(Request(), k)}
    others = {key: None for keys in _ALTERNATIVES if given.keys() & keys for key in keys}
    spec = replace(
        spec,
        request=replace(model.request, **others | given),
        time_limit_s=spec.time_limit_s or model.time_limit_s,
        queues=model.queues,
        account=model.account,
        qos=model.qos,
        gang=(gang.id, group_name),
    )
    if gang.state in (GangState.RESERVING, GangState.RUNNING):
        _check_size(cluster, spec, model, f"{gang.name}:{group_name}")
    return spec


def _check_size(cluster: Cluster, spec: Spec, model: Spec, name: str) -> None:
    own, theirs = (cluster.queues.terms(each, model.queues[0]) for each in (spec, model))
    (cpus, memory_mb, gpus), most = own.shapes[0].smallest_total, theirs.shapes[0].smallest_total
    for asked, limit, show in (
        (own.shapes[0].fewest_nodes, 1, lambda n: counted(n, "node")),
        (cpus, most.cpus, lambda n: counted(n, "CPU")),
        (gpus, most.gpus, lambda n: counted(n, "GPU")),
        (memory_mb, most.memory_mb, lambda n: f"{format_memory(n)} of memory"),
        (own.time_limit_s or 0, theirs.time_limit_s or inf, format_duration),
    ):
        if asked > limit:
            problem = f"you asked for {show(asked)}, but members of {name} have {show(limit)}"
            raise Refused(problem, "ask for less, or make the gang larger")


def seat(cluster: Cluster, members: Iterable[Job], placeholders: Mapping[int, Job]) -> None:
    """Start the members that are ready, for as long as placeholders last."""
    for member in members:
        while member.id in cluster.waiting.jobs and cluster.waiting.allowed_tasks(member):
            if not _seat_one(cluster, member, placeholders):
                break


def _seat_one(cluster: Cluster, member: Job, placeholders: Mapping[int, Job]) -> bool:
    terms = cluster.queues.terms(member.spec, member.spec.queues[0])
    if terms.breach:
        return False
    shape = terms.shapes[0]
    timeline, placeholder, must_wait = cluster.hosts.timeline, None, False
    has_licences = all(fits(need, timeline.free[node]) for node, need in shape.licences.items())
    for placeholder in (job for job in placeholders.values() if job.state is State.RUNNING):
        assert placeholder.run
        if share := _within(cluster, shape, placeholder.run.shares[0]):
            if not (has_licences and timeline.usable >> cluster.hosts.named[share.node].index & 1):
                must_wait = True
                continue
            queue, left_s = placeholder.run.queue, (placeholder.deadline or inf) - cluster.now
            job = starting.take_from_line(cluster, member, queue)
            # Other jobs were planned to start when the gang's time is up.
            if left_s < (job.spec.time_limit_s or inf):
                job.spec = replace(job.spec, time_limit_s=max(1, round(left_s)))
            placeholder.detail = f"job {job.label} took its place"
            lifecycle.conclude(cluster, placeholder, State.COMPLETED, 0)
            lifecycle.start(cluster, job, queue, (share,))
            return True
    if must_wait and member.spec.gang:
        cluster.gangs.stalled[member.spec.gang[0]] = None
    elif placeholder and not member.has_yielded:
        # It must queue as an ordinary job, and would otherwise wait for its own gang's room.
        member.has_yielded = True
        cluster.record(member)
        placeholder.detail = f"job {member.label} cannot use it"
        lifecycle.wind_up(cluster, placeholder, State.COMPLETED)
    return False


def _within(cluster: Cluster, shape: Shape, held: Share) -> Share | None:
    host = cluster.hosts.named[held.node]
    usable = shape.among(shape.required or -1)
    if not usable >> host.index & 1 or shape.fewest_nodes > 1:
        return None
    demand = shape.demand(cluster.hosts.timeline.kind[host.index], shape.tasks)
    suitable = (gpu for gpu in host.gpus if shape.request.gpu_type in (None, gpu.type))
    gpus = [gpu.index for gpu in suitable if gpu.index in held.gpus]
    share = starting.share_of(shape.request, host, shape.tasks, demand, gpus)
    is_smaller = (
        share.cpus <= held.cpus and share.memory_mb <= held.memory_mb and len(gpus) >= demand.gpus
    )
    if not is_smaller or Counter(dict(share.extras)) - Counter(dict(held.extras)):
        return None
    return share
