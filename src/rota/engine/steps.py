"""Steps that srun starts inside a running job. They share out the job's resources."""

from collections.abc import Mapping
from itertools import cycle, islice

from msgspec.structs import replace

from rota.engine import lifecycle
from rota.engine.cluster import Cluster
from rota.engine.scheduling.shape import MAX_TASKS_PER_NODE, demand
from rota.engine.scheduling.vectors import EMPTY_NODE
from rota.model.errors import Code, Refused
from rota.model.job import LIVE, Job, Share, State, Step, StepId, StepSpec
from rota.model.spec import Request
from rota.model.units import counted, format_memory


def create(cluster: Cluster, specs: Mapping[int, StepSpec]) -> list[Step]:
    """Start a step in each of these jobs or, while other steps hold what any needs, in none."""
    steps = [step for job_id, spec in specs.items() if (step := _prepare(cluster, job_id, spec))]
    if len(steps) < len(specs):
        return []
    world, rank = tuple(share.tasks for step in steps for share in step.shares), 0
    for step in (step for step in steps if step.id.number not in cluster.steps[step.id.job]):
        job = cluster.jobs[step.id.job]
        assert job.run
        if len(steps) > 1:
            step.world, step.first_rank = world, rank
            rank += sum(share.tasks for share in step.shares)
        job.run.steps_started += 1
        cluster.record(job)
        lifecycle.start_step(cluster, job, step)
    return steps


def _prepare(cluster: Cluster, job_id: int, spec: StepSpec) -> Step | None:
    job = cluster.jobs.get(job_id)
    if job is None:
        raise Refused(f"there is no job {job_id}", code=Code.UNKNOWN_JOB)
    cluster.require_owner(job)
    if job.state is not State.RUNNING or job.run is None:
        code = Code.NOT_RUNNING if job.state in LIVE else Code.FINISHED
        raise Refused(f"job {job.label} is {job.state.lower()}, not running", code=code)
    if job.spec.request.pod:
        raise Refused(f"job {job.label} runs on Kubernetes, where it can have no steps")
    if job.spec.is_placeholder:
        raise Refused(f"job {job.label} is a placeholder", "join its gang with --gang")
    if lifecycle.prolog_of(cluster, job):
        return None
    live = list(cluster.steps[job_id].values())
    if again := next((step for step in live if step.spec and step.spec.key == spec.key), None):
        return again

    spec = _completed(job, spec)
    if _place(job, spec.request, []) is None:
        cpus = counted(sum(share.cpus for share in job.run.shares), "CPU")
        gpus = counted(sum(len(share.gpus) for share in job.run.shares), "GPU")
        raise Refused(
            f"the step needs more than the {cpus} and {gpus} "
            f"on {counted(len(job.run.shares), 'node')} that job {job.label} has",
            "ask for less, or submit a larger job",
            Code.NEVER_FITS,
        )
    booked_mb = min(share.memory_mb for share in job.run.shares)
    if booked_mb and (spec.request.memory_mb or 0) > booked_mb:
        problem = f"job {job.label} has only {format_memory(booked_mb)} of memory on a node"
        raise Refused(problem, "ask for less, or submit a larger job", Code.STEP_MEMORY)
    if (shares := _place(job, spec.request, _rivals(cluster, job, spec))) is None:
        return None
    return Step(StepId(job.id, job.run.attempt, job.run.steps_started), shares, cluster.now, spec)


def is_decidable(cluster: Cluster, job_id: int, spec: StepSpec) -> bool:
    """Whether `create` would now do anything but wait."""
    job = cluster.jobs.get(job_id)
    if job is None or job.state is not State.RUNNING:
        return True
    if lifecycle.prolog_of(cluster, job):
        return False
    spec = _completed(job, spec)
    return _place(job, spec.request, _rivals(cluster, job, spec)) is not None


def _completed(job: Job, spec: StepSpec) -> StepSpec:
    """A step's tasks keep the GPUs that the job booked for each, if there are enough."""
    if job.spec.request.gpus_per_task and not _names_gpus(spec.request) and not spec.overlap:
        request = replace(spec.request, gpus_per_task=job.spec.request.gpus_per_task)
        if _place(job, request, []):
            return replace(spec, request=request)
    return spec


def _rivals(cluster: Cluster, job: Job, spec: StepSpec) -> list[Step]:
    steps = () if spec.overlap else cluster.steps[job.id].values()
    return [step for step in steps if step.spec and not step.spec.overlap]


def _names_gpus(request: Request) -> bool:
    return (request.gpus, request.gpus_per_node, request.gpus_per_task) != (None, None, None)


def _place(job: Job, request: Request, rivals: list[Step]) -> tuple[Share, ...] | None:
    assert job.run
    spare = {
        share.node: _spare(share, rivals)
        for share in job.run.shares
        if share.node not in request.excluded_nodes
        and share.node in (request.required_nodes or (share.node,))
    }
    # A step that keeps the job's tasks also keeps the CPUs that the job booked for each.
    keeps_tasks = not (request.tasks or request.tasks_per_node)
    cpus_per_task = request.cpus_per_task or (keeps_tasks and job.spec.request.cpus_per_task) or 1
    wanted_nodes = request.nodes or min(len(spare), request.tasks or len(spare))
    overcommit = request.overcommit or job.spec.request.overcommit
    rooms = {
        node: min(room, request.tasks_per_node or room)
        for node, share in spare.items()
        if (room := MAX_TASKS_PER_NODE if overcommit else int(share.cpus) // cpus_per_task)
    }
    if not rooms or len(rooms) < (request.nodes or len(request.required_nodes)):
        return None
    if not request.tasks and len(rooms) < wanted_nodes:
        return None
    nodes = sorted(rooms, key=lambda node: -rooms[node])[:wanted_nodes]
    tasks = request.tasks or sum(request.tasks_per_node or spare[node].tasks for node in nodes)
    if not request.nodes and sum(rooms[node] for node in nodes) < tasks:
        nodes = list(rooms)
    if sum(rooms[node] for node in nodes) < tasks:
        return None

    counts = dict.fromkeys((node for node in rooms if node in nodes), 0)
    for node in islice((node for node in cycle(counts) if counts[node] < rooms[node]), tasks):
        counts[node] += 1
    shares = []
    for node, count in counts.items():
        share = spare[node]
        gpus = next(whole.gpus for whole in job.run.shares if whole.node == node)
        if _names_gpus(request):
            wanted = demand(request, EMPTY_NODE, count, len(counts)).gpus
            if wanted > len(share.gpus):
                return None
            gpus = share.gpus[:wanted]
        cpus = min(share.cpus, count * cpus_per_task)
        shares.append(Share(node, count, cpus, request.memory_mb or share.memory_mb, gpus))
    return tuple(share for share in shares if share.tasks)


def _spare(share: Share, rivals: list[Step]) -> Share:
    cpus, gpus = share.cpus, share.gpus
    for step in rivals:
        for held in step.shares:
            if held.node == share.node and held.node not in step.exits:
                cpus -= held.cpus
                if step.spec and _names_gpus(step.spec.request):
                    gpus = tuple(gpu for gpu in gpus if gpu not in held.gpus)
    return Share(share.node, share.tasks, max(0, cpus), share.memory_mb, gpus)
