"""The variables that tell a task about its job, under Slurm's names."""

import re
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rota.model import hostlist
from rota.model.chore import Chore
from rota.model.job import Job, Run, Share, Step
from rota.model.node import PRIVATE_TMP_PREFIX

if TYPE_CHECKING:
    from rota.engine.cluster import Cluster

_OF_PART = re.compile("SLURM_(JOB_(?![GU])|CPUS_PER|GPUS(?!_ON)|MEM_|NPROCS|NTASKS|TASKS)")

# What a job's processes must not pass on to the jobs and steps that they submit.
DESCRIPTIVE_PREFIXES = (
    b"GPU_DEVICE_ORDINAL=",
    b"ROCR_VISIBLE_DEVICES=",
    b"ZE_AFFINITY_MASK=",
    b"SLURM_ARRAY_",
    b"SLURM_CPUS_",
    b"SLURM_DISTRIBUTION=",
    b"SLURM_GPUS",
    b"SLURM_HET_",
    b"SLURM_JOB",
    b"SLURM_MEM_PER_",
    b"SLURM_NPROCS=",
    b"SLURM_NTASKS",
    b"SLURM_OPEN_MODE=",
    b"SLURM_RESTART_COUNT=",
    b"SLURM_STEP",
    b"SLURM_TASK",
    b"PMI_FD=",
    b"PMI_RANK=",
    b"PMI_SIZE=",
    b"TMPDIR=" + PRIVATE_TMP_PREFIX.encode(),
    b"ROTA_JOB_ID=",
    b"ROTA_STEP=",
)

Variables = dict[str, Any]  # None leaves the variable out


def of_job(cluster_name: str, job: Job, run: Run, share: Share) -> Variables:
    spec, request = job.spec, job.spec.request
    nodes = hostlist.compress(run.nodes) if len(run.shares) > 1 else share.node
    asked_for_tasks = request.tasks or request.tasks_per_node or request.tasks_per_gpu
    tasks = sum(each.tasks for each in run.shares) if asked_for_tasks else None
    variables = {
        "ROTA_JOB_ID": job.id,
        "SLURM_CLUSTER_NAME": cluster_name,
        "SLURM_CPUS_ON_NODE": share.cpus,
        "SLURM_CPUS_PER_GPU": request.cpus_per_gpu,
        "SLURM_CPUS_PER_TASK": request.cpus_per_task,
        "SLURM_GPUS": request.gpus,
        "SLURM_GPUS_ON_NODE": len(share.gpus) or None,
        "SLURM_GPUS_PER_NODE": request.gpus_per_node or None,
        "SLURM_GPUS_PER_TASK": request.gpus_per_task,
        "SLURM_JOBID": job.id,
        "SLURM_JOB_ACCOUNT": spec.account or spec.user,
        "SLURM_JOB_CPUS_PER_NODE": _repeats([int(each.cpus) for each in run.shares]),
        "SLURM_JOB_GID": spec.gid,
        "SLURM_JOB_GPUS": _listed(share.gpus) or None,
        "SLURM_JOB_ID": job.id,
        "SLURM_JOB_NAME": spec.name,
        "SLURM_JOB_NODELIST": nodes,
        "SLURM_JOB_NUM_NODES": len(run.shares),
        "SLURM_JOB_PARTITION": run.queue,
        "SLURM_JOB_QOS": spec.qos or "normal",
        "SLURM_JOB_UID": spec.uid,
        "SLURM_JOB_USER": spec.user,
        "SLURM_MEM_PER_CPU": request.memory_per_cpu_mb,
        "SLURM_MEM_PER_GPU": request.memory_per_gpu_mb,
        "SLURM_MEM_PER_NODE": None if request.memory_mb is None else share.memory_mb,
        "SLURM_NNODES": len(run.shares),
        "SLURM_NODELIST": nodes,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS": tasks,
        "SLURM_NTASKS_PER_NODE": request.tasks_per_node,
        "SLURM_OPEN_MODE": {True: "a", False: "t", None: None}[spec.program.append],
        "SLURM_PRIO_PROCESS": 0,
        "SLURM_RESTART_COUNT": len(job.earlier_runs) or None,
        "SLURM_SUBMIT_DIR": spec.program.submit_directory,
        "SLURM_SUBMIT_HOST": spec.submit_host,
        "SLURM_TASKS_PER_NODE": _repeats([each.tasks for each in run.shares]),
        "SLURM_TOPOLOGY_ADDR": share.node,
        "SLURM_TOPOLOGY_ADDR_PATTERN": "node",
        "SLURMD_NODENAME": share.node,
    }
    if spec.array:
        variables |= {
            "SLURM_ARRAY_JOB_ID": job.array_id,
            "SLURM_ARRAY_TASK_COUNT": spec.array.count,
            "SLURM_ARRAY_TASK_ID": job.task,
            "SLURM_ARRAY_TASK_MAX": spec.array.last,
            "SLURM_ARRAY_TASK_MIN": spec.array.first,
            "SLURM_ARRAY_TASK_STEP": spec.array.step,
        }
    return variables


def of_allocation(cluster_name: str, job: Job, run: Run) -> Variables:
    """salloc's command runs on none of the job's nodes."""
    of_a_node = ("SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURMD_NODENAME")
    return of_job(cluster_name, job, run, run.shares[0]) | dict.fromkeys(of_a_node)


def of_parts(cluster: "Cluster", job: Job) -> Variables:
    """What each part of a heterogeneous job has."""
    variables: Variables = {"SLURM_HET_SIZE": job.spec.parts or None}
    for part in cluster.crew_of(job) if job.spec.parts else ():
        own = of_job("", part, part.run, part.run.shares[0]) if part.run else {}
        suffix = f"_HET_GROUP_{part.id - (job.leader or 0)}"
        variables |= {name + suffix: value for name, value in own.items() if _OF_PART.match(name)}
    return variables


def of_chore(cluster_name: str, chore: Chore, node: str) -> Variables:
    """These run as root, so they get no text that a user has chosen."""
    variables: Variables = {
        "ROTA_NODE": node,
        "SLURMD_NODENAME": node,
        "SLURM_CLUSTER_NAME": cluster_name,
    }
    if chore.id.job:
        variables |= dict.fromkeys(("ROTA_JOB_ID", "SLURM_JOB_ID", "SLURM_JOBID"), chore.id.job)
        variables |= dict.fromkeys(("ROTA_JOB_USER", "SLURM_JOB_USER"), chore.user)
        variables |= dict.fromkeys(("ROTA_JOB_UID", "SLURM_JOB_UID"), chore.uid)
    return variables


def of_script(share: Share) -> Variables:
    return {
        "ENVIRONMENT": "BATCH",
        "HOSTNAME": share.node,
        "SLURM_GTIDS": 0,
        "SLURM_NODEID": 0,
        "SLURM_NODE_ALIASES": "(null)",
    }


def of_step(step: Step, position: int, ranks: range, umask: int) -> Variables:
    share, tasks = step.shares[position], sum(step.world or (each.tasks for each in step.shares))
    layout = _repeats([each.tasks for each in step.shares])
    variables = {
        "SLURM_GTIDS": _listed(ranks),
        "SLURM_LAUNCH_NODE_IPADDR": "127.0.0.1",
        "SLURM_NNODES": len(step.shares),
        "SLURM_NODEID": position,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS": tasks,
        "SLURM_STEPID": step.id.number,
        "SLURM_STEP_GPUS": _listed(share.gpus) or None,
        "SLURM_STEP_ID": step.id.number,
        "SLURM_STEP_NODELIST": hostlist.compress(each.node for each in step.shares),
        "SLURM_STEP_NUM_NODES": len(step.shares),
        "SLURM_STEP_NUM_TASKS": tasks,
        "SLURM_STEP_TASKS_PER_NODE": layout,
        "SLURM_TASKS_PER_NODE": layout,
        "SLURM_UMASK": f"{umask:04o}",
    }
    if tasks > 1:
        variables["SLURM_DISTRIBUTION"] = "block"
    if step.spec and step.spec.request.cpus_per_task:
        variables["SLURM_CPUS_PER_TASK"] = step.spec.request.cpus_per_task
    return variables


def of_task(rank: int, local_rank: int, gpus: tuple[int, ...]) -> Variables:
    devices = _listed(gpus)
    # Set even when empty: unset would mean every device.
    variables = {"SLURM_PROCID": rank, "SLURM_LOCALID": local_rank, "CUDA_VISIBLE_DEVICES": devices}
    if gpus:
        variables |= dict.fromkeys(
            ("GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"), devices
        )
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    return variables


def encode(variables: Variables) -> dict[bytes, bytes]:
    return {
        name.encode(): value if isinstance(value, bytes) else str(value).encode()
        for name, value in variables.items()
        if value is not None
    }


def _listed(numbers: tuple[int, ...] | range) -> str:
    return ",".join(map(str, numbers))


def _repeats(counts: list[int]) -> str:
    """4,4,2 as `4(x2),2`."""
    runs = ((count, len(list(same))) for count, same in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
