"""Why a request could not run even on idle nodes, with the value and the limit."""

from rota.engine.cluster import Cluster
from rota.engine.scheduling.shape import Shape
from rota.model import hostlist
from rota.model.spec import Spec
from rota.model.units import counted, format_memory


def shortfall(cluster: Cluster, spec: Spec, shape: Shape, queue: str) -> str:
    request, in_queue = shape.request, cluster.queues.nodes[queue]
    kinds = cluster.queues.kinds(queue)
    if not kinds:
        return f"{queue!r} has no nodes"
    if not in_queue & (cluster.hosts.for_pods if request.pod else ~cluster.hosts.for_pods):
        return f"the nodes of {queue!r} run {'no' if request.pod else 'only'} containers"
    if request.pod and not in_queue & cluster.hosts.admitting[request.pod.rules]:
        return (
            f"no node in {queue!r} has the labels that it needs, and only taints that it tolerates"
        )
    for resource, count in request.pod.extras if request.pod else ():
        if resource != "memory" and not any(kind.has(((resource, count),)) for kind in kinds):
            return f"you asked for {count} of {resource}, but no node in {queue!r} has that much"
    if name := request.reservation:
        names = hostlist.compress(cluster.reservations[name].nodes)
        return f"the reservation {name!r} has only {names}, which cannot hold that in {queue!r}"
    barred = cluster.hosts.barred_to(spec.uid)
    if shape.required & barred or not in_queue & ~barred:
        names = hostlist.compress(host.name for host in cluster.hosts.among(in_queue & barred))
        return f"{names} will not run jobs of {spec.user}"
    if shape.required & ~in_queue:
        return f"you asked for nodes that are not in {queue!r}"
    gpu = f"{request.gpu_type} GPU" if request.gpu_type else "GPU"
    gpus = {kind: kind.gpus_of(request.gpu_type) for kind in kinds}
    if request.gpu_type and not any(gpus.values()):
        types = ", ".join(sorted({t for kind in kinds for t in kind.gpu_types if t})) or "none"
        return f"you asked for {gpu}s, but the GPU types in {queue!r} are: {types}"

    asked = shape.demand(min(kinds, key=lambda kind: kind.cpus), shape.least)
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
