"""What is said of jobs and nodes, whichever cluster has them. These are also the JSON.

None stands for a figure that cannot be known.
"""

from math import ceil, isnan
from typing import TypedDict

from rota.model.usage import percent, points

MAX_SCRIPT_BYTES = 2**16


class JobRow(TypedDict):
    cluster: str
    id: str
    user: str | None
    name: str | None
    queue: str | None
    state: str
    reason: str | None
    nodes: list[str]
    cpus: float | None
    gpus: int | None
    submit_time: float | None
    start_time: float | None
    start_estimate: float | None
    elapsed_s: float | None
    remaining_s: float | None  # negative when it is overdue
    cpu_efficiency: float | None
    memory_used_bytes: int | None
    gpu_percent: float | None
    gpu_means: list[float]


class NodeRow(TypedDict):
    cluster: str
    name: str
    state: str | None
    reason: str | None
    cpus: float | None
    booked_cpus: float | None
    load: float | None
    memory_bytes: int | None
    booked_memory_bytes: int | None
    gpus: int | None
    booked_gpus: int | None


class Submission(TypedDict):
    directory: str | None
    submit_arguments: str | None
    interactive: bool


class Load(TypedDict):
    node: str
    load: float


class Moment(TypedDict):
    """The stretch of a run that ends `elapsed_s` after its start."""

    elapsed_s: float
    cpu_percent: float | None
    memory_used_bytes: int | None
    gpu_percent: float | None


class JobPage(JobRow, Submission):
    node_details: list[NodeRow]
    load_minimum: Load | None
    load_median: Load | None
    load_maximum: Load | None
    history: list[Moment]
    script: str | None
    script_notice: str | None


def unknown_job(cluster: str, job_id: str, state: str) -> JobRow:
    unknown = dict.fromkeys(JobRow.__annotations__)
    known = {"cluster": cluster, "id": job_id, "state": state, "nodes": [], "gpu_means": []}
    return unknown | known  # type: ignore[return-value]


def unknown_node(cluster: str, name: str) -> NodeRow:
    unknown = dict.fromkeys(NodeRow.__annotations__)
    return unknown | {"cluster": cluster, "name": name}  # type: ignore[return-value]


def page_of(
    job: JobRow, submission: Submission, nodes: list[NodeRow], history: bytes, script: bytes | str
) -> JobPage:
    """`script` is its bytes, or the reason why there are none."""
    loads = [Load(node=n["name"], load=n["load"]) for n in nodes if n["load"] is not None]
    loads.sort(key=lambda each: each["load"])
    text, notice = None, None
    if isinstance(script, str):
        notice = "An interactive job has no script." if submission["interactive"] else script
    else:
        text = script[:MAX_SCRIPT_BYTES].decode(errors="backslashreplace")
        notice = "This is only the start of the script." if script[MAX_SCRIPT_BYTES:] else None
    return {
        **job,
        **submission,
        "node_details": nodes,
        "load_minimum": loads[0] if loads else None,
        "load_median": loads[len(loads) // 2] if loads else None,
        "load_maximum": loads[-1] if loads else None,
        "history": [
            Moment(
                elapsed_s=ceil(10 * point.until_s) / 10,
                cpu_percent=percent(point.busy_cpus, job["cpus"]),
                memory_used_bytes=None if isnan(point.memory_bytes) else int(point.memory_bytes),
                gpu_percent=None if isnan(point.gpu_percent) else round(point.gpu_percent, 1),
            )
            for point in points(history)
        ],
        "script": text,
        "script_notice": notice,
    }
