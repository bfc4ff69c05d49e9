"""`scontrol show job --json`, which came after 22.05: the fields that tools read, as in 24.05."""

import json
from collections.abc import Iterable

from rota.controller.call import Call
from rota.slurm.facts import Facts
from rota.slurm.table import print_lines


def _number(value: float | None, infinite: bool = False) -> dict[str, object]:
    return {"set": value is not None, "infinite": infinite, "number": int(value or 0)}


def _job(row: Facts) -> dict[str, object]:
    job, spec, request, limit_s = row.job, row.spec, row.spec.request, row.time_limit_s
    allocation = [
        {
            "index": index,
            "name": share.node,
            "cpus": {"count": share.cpus, "used": 0},
            "memory": {"allocated": share.memory_mb, "used": 0},
        }
        for index, share in enumerate(row.shares)
    ]
    nodes = {"count": len(allocation), "list": row.node_list, "allocation": allocation}
    return {
        "job_id": job.id,
        "array_job_id": _number(job.array_id or 0),
        "array_task_id": _number(job.task),
        "name": row.name,
        "user_name": spec.user,
        "user_id": spec.uid,
        "account": row.account,
        "partition": row.queue,
        "qos": row.qos,
        "job_state": [job.state],
        "state_reason": row.reason.word,
        "exit_code": {"return_code": _number(max(0, row.code))},
        "nodes": row.node_list,
        "node_count": _number(row.node_count),
        "cpus": _number(row.resources.cpus),
        "tasks": _number(row.task_count),
        "memory_per_cpu": _number(request.memory_per_cpu_mb),
        "memory_per_node": _number(request.memory_mb),
        "threads_per_core": _number(None),
        "time_limit": _number(limit_s and -(-limit_s // 60), infinite=limit_s is None),
        "submit_time": _number(job.submitted_at),
        "start_time": _number(row.expected_start or 0),
        "end_time": _number(row.expected_end or 0),
        "current_working_directory": row.directory,
        "standard_output": row.stream(1),
        "standard_error": row.stream(2),
        "job_resources": {"cpus": row.resources.cpus, "nodes": nodes} if allocation else {},
    }


async def print_jobs(call: Call, rows: Iterable[Facts]) -> None:
    call.write('{"jobs": [')
    await print_lines(
        call, (f"{',' if at else ''}\n{json.dumps(_job(row))}" for at, row in enumerate(rows))
    )
    call.write('\n], "errors": [], "warnings": []}\n')
