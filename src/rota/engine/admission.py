"""Accepting jobs. One that could never run is refused, with the value and the limit."""

from msgspec.structs import replace

from rota.engine import dependencies
from rota.engine.cluster import Cluster
from rota.engine.shape import Shape
from rota.engine.vectors import NodeKind
from rota.model import hostlist
from rota.model.dependency import Dependency
from rota.model.errors import Code, Refused
from rota.model.indexes import Indexes
from rota.model.job import BASE_PRIORITY, Job
from rota.model.spec import Request, Spec
from rota.model.units import counted, format_duration, format_memory

HELD_BY_USER = "JobHeldUser"
HELD_BY_ADMIN = "JobHeldAdmin"


def submit(
    cluster: Cluster,
    spec: Spec,
    key: bytes = b"",
    *,
    indexes: Indexes | None = None,
    dependency: Dependency | None = None,
    held: bool = False,
    priority: int | None = None,
) -> Job:
    if key in cluster.keyed:
        return cluster.jobs[cluster.keyed[key]]
    spec = admit(cluster, spec)
    dependencies.check(cluster, dependency)
    job = Job(
        cluster.new_id(),
        spec,
        cluster.now,
        key,
        priority=priority or priority_for(spec.nice),
        hold=HELD_BY_USER if held else None,
    )
    if indexes:
        job.array_id, job.indexes = job.id, indexes
    cluster.file(job, "submit")
    if dependency:
        dependencies.attach(cluster, job, dependency)
    return job


def priority_for(nice: int) -> int:
    return max(1, BASE_PRIORITY - nice)


def admit(cluster: Cluster, spec: Spec) -> Spec:
    """The spec with its queues' defaults filled in, and only the queues that could run it."""
    queues = spec.queues or (cluster.config.default_queue,)
    for name in queues:
        if name not in cluster.config.queues:
            hint = f"the queues are {', '.join(cluster.config.queues)}"
            raise Refused(f"invalid partition specified: {name}", hint, Code.UNKNOWN_QUEUE)
    _check_node_names(cluster, spec.request)
    refusals = {name: _refusal(cluster, spec, name) for name in queues}
    able = tuple(name for name, refusal in refusals.items() if refusal is None)
    if not able:
        raise next(filter(None, refusals.values()))
    limits = [cluster.config.queues[name].max_time for name in able]
    limit_s = spec.time_limit_s or min(map(int, filter(None, limits)), default=None)
    return replace(spec, queues=able, time_limit_s=limit_s)


def _check_node_names(cluster: Cluster, request: Request) -> None:
    named = cluster.hosts.named
    if unknown := [n for n in request.required_nodes + request.excluded_nodes if n not in named]:
        known = hostlist.compress(sorted(named, key=hostlist.natural_order))
        problem = f"there is no node named {hostlist.compress(unknown[:100])}"
        raise Refused(problem, f"the nodes are {known}", Code.UNKNOWN_NODE)
    if request.constraint:
        raise Refused(f"no node has the features {request.constraint!r}", code=Code.UNKNOWN_FEATURE)


def _refusal(cluster: Cluster, spec: Spec, queue: str) -> Refused | None:
    max_time_s = cluster.config.queues[queue].max_time
    if max_time_s and (spec.time_limit_s or 0) > max_time_s:
        return Refused(
            f"you asked for {format_duration(spec.time_limit_s or 0)}, "
            f"but jobs in {queue!r} may run for at most {format_duration(max_time_s)}",
            "ask for less time, or choose another queue",
            Code.TIME_LIMIT,
        )
    shape = cluster.shape(spec.request, queue)
    if fits_when_idle(cluster, shape, shape.nodes):
        return None
    hint = "ask for less, or choose another queue"
    return Refused(_shortfall(cluster, shape, queue), hint, Code.NEVER_FITS)


def fits_when_idle(cluster: Cluster, shape: Shape, nodes: int) -> bool:
    offers = [
        (shape.room[kind][kind.stock], among)
        for kind, alike in cluster.hosts.timeline.kinds.items()
        if (among := alike & nodes & shape.nodes)
    ]
    return shape.lay_out(offers) is not None


def _shortfall(cluster: Cluster, shape: Shape, queue: str) -> str:
    request, in_queue = shape.request, cluster.queue_nodes(queue)
    kinds: dict[NodeKind, int] = {
        kind: (nodes & in_queue).bit_count()
        for kind, nodes in cluster.hosts.timeline.kinds.items()
        if nodes & in_queue
    }
    if not kinds:
        return f"{queue!r} has no nodes"
    if shape.required & ~in_queue:
        return f"you asked for nodes that are not in {queue!r}"
    gpu = f"{request.gpu_type} GPU" if request.gpu_type else "GPU"
    gpus = {kind: sum(request.gpu_type in (None, t) for t in kind.gpu_types) for kind in kinds}
    if request.gpu_type and not any(gpus.values()):
        types = ", ".join(sorted({t for kind in kinds for t in kind.gpu_types if t})) or "none"
        return f"you asked for {gpu}s, but the GPU types in {queue!r} are: {types}"

    asked = shape.demand(min(kinds), shape.least)
    total_cpus = sum(kind.cpus * count for kind, count in kinds.items())
    total_gpus = sum(gpus[kind] * count for kind, count in kinds.items())
    all_cpus = 0 if request.overcommit else shape.tasks * (request.cpus_per_task or 1)
    in_all, on_one = f", but {queue!r} has", f" on one node, but nodes in {queue!r} have at most"
    for wanted, limit, noun, where in (
        (request.gpus or 0, total_gpus, gpu, in_all),
        (shape.min_nodes, in_queue.bit_count(), "node", in_all),
        (all_cpus if shape.tasks > 1 else 0, total_cpus, "CPU", in_all),
        (asked.gpus, max(gpus.values()), gpu, on_one),
        (asked.cpus, max(kind.cpus for kind in kinds), "CPU", on_one),
    ):
        if wanted > limit:
            return f"you asked for {counted(wanted, noun)}{where} {limit}"
    if asked.memory_mb > (most_mb := max(kind.memory_mb for kind in kinds)):
        memory, most = format_memory(asked.memory_mb), format_memory(most_mb)
        return f"you asked for {memory} of memory{on_one} {most}"
    return (
        f"you asked for {counted(shape.tasks, 'task')} on {counted(shape.min_nodes, 'node')}, but "
        f"the nodes that it may use in {queue!r} cannot hold that with its CPUs, memory and GPUs"
    )
