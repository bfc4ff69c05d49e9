"""The variables that tell a task about its job, under Slurm's names."""

import re
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rota.controller.call import decode, printable
from rota.model import filenames, hostlist
from rota.model.chore import Chore, ChoreKind
from rota.model.job import Job, Run, Share, Step
from rota.model.node import PRIVATE_TMP_PREFIX
from rota.model.spec import Program, Spec
from rota.model.units import exit_text, wait_status

if TYPE_CHECKING:
    from rota.engine.cluster import Cluster

_OF_PART = re.compile("SLURM_(JOB_(?![GU])|CPUS_PER|GPUS(?!_ON)|MEM_|NPROCS|NTASKS|TASKS)")

_CONTEXTS = {ChoreKind.PROLOG: "prolog_slurmd", ChoreKind.HOUSEKEEPING: "epilog_slurmd"}

# What a job's processes must not pass on to the jobs and steps that they submit.
DESCRIPTIVE_PREFIXES = (
    b"GPU_DEVICE_ORDINAL=",
    b"ROCR_VISIBLE_DEVICES=",
    b"ZE_AFFINITY_MASK=",
    b"SLURM_ARRAY_",
    b"SLURM_CPUS_",
    b"SLURM_DISTRIBUTION=",
    b"SLURM_GPU",
    b"SLURM_HET_",
    b"SLURM_JOB",
    b"SLURM_MEM_PER_",
    b"SLURM_NPROCS=",
    b"SLURM_NTASKS",
    b"SLURM_OPEN_MODE=",
    b"SLURM_RESTART_COUNT=",
    b"SLURM_STEP",
    b"SLURM_TASK",
    b"SLURM_THREADS_PER_CORE=",
    b"PMI_FD=",
    b"PMI_RANK=",
    b"PMI_SIZE=",
    b"TMPDIR=" + PRIVATE_TMP_PREFIX.encode(),
    b"ROTA_JOB_ID=",
    b"ROTA_STEP=",
)

Variables = dict[str, Any]  # None leaves the variable out


def of_job(cluster_name: str, job: Job, run: Run, share: Share) -> Variables:
    return of_likes(cluster_name, job.spec, run.queue, run.shares, share) | of_itself(job)


def of_itself(job: Job) -> Variables:
    return {
        "ROTA_JOB_ID": job.id,
        "SLURM_ARRAY_JOB_ID": job.array_id,
        "SLURM_ARRAY_TASK_ID": job.task,
        "SLURM_JOBID": job.id,
        "SLURM_JOB_ID": job.id,
        "SLURM_JOB_NAME": job.work.name,
        "SLURM_RESTART_COUNT": len(job.earlier_runs) or None,
    }


def of_likes(
    cluster_name: str, spec: Spec, queue: str, shares: tuple[Share, ...], share: Share
) -> Variables:
    """What is the same for all jobs of one template that run in one place."""
    request, nodes = spec.request, hostlist.compress([each.node for each in shares])
    asked_for_tasks = request.tasks or request.tasks_per_node or request.tasks_per_gpu
    tasks = sum(each.tasks for each in shares) if asked_for_tasks else None
    variables = {
        "SLURM_CLUSTER_NAME": cluster_name,
        "SLURM_CPUS_ON_NODE": share.cpus,
        "SLURM_CPUS_PER_GPU": request.cpus_per_gpu,
        "SLURM_CPUS_PER_TASK": request.cpus_per_task,
        "SLURM_GPUS": request.gpus,
        "SLURM_GPUS_ON_NODE": len(share.gpus) or None,
        "SLURM_GPUS_PER_NODE": request.gpus_per_node or None,
        "SLURM_GPUS_PER_TASK": request.gpus_per_task,
        "SLURM_JOB_ACCOUNT": spec.account or spec.user,
        "SLURM_JOB_CPUS_PER_NODE": _repeats([int(each.cpus) for each in shares]),
        "SLURM_JOB_GID": spec.gid,
        "SLURM_JOB_GPUS": _listed(share.gpus) or None,
        "SLURM_JOB_NODELIST": nodes,
        "SLURM_JOB_NUM_NODES": len(shares),
        "SLURM_JOB_PARTITION": queue,
        "SLURM_JOB_QOS": spec.qos or "normal",
        "SLURM_JOB_RESERVATION": request.reservation,
        "SLURM_JOB_UID": spec.uid,
        "SLURM_JOB_USER": spec.user,
        "SLURM_MEM_PER_CPU": request.memory_per_cpu_mb,
        "SLURM_MEM_PER_GPU": request.memory_per_gpu_mb,
        "SLURM_MEM_PER_NODE": None if request.memory_mb is None else share.memory_mb,
        "SLURM_NNODES": len(shares),
        "SLURM_NODELIST": nodes,
        "SLURM_NPROCS": tasks,
        "SLURM_NTASKS": tasks,
        "SLURM_NTASKS_PER_GPU": request.tasks_per_gpu,
        "SLURM_NTASKS_PER_NODE": request.tasks_per_node,
        "SLURM_OPEN_MODE": {True: "a", False: "t", None: None}[spec.program.append],
        "SLURM_PRIO_PROCESS": 0,
        "SLURM_SUBMIT_DIR": spec.program.submit_directory,
        "SLURM_SUBMIT_HOST": spec.submit_host,
        "SLURM_TASKS_PER_NODE": _repeats([each.tasks for each in shares]),
        "SLURM_TOPOLOGY_ADDR": share.node,
        "SLURM_TOPOLOGY_ADDR_PATTERN": "node",
        "SLURMD_NODENAME": share.node,
    }
    if spec.array:
        variables |= {
            "SLURM_ARRAY_TASK_COUNT": spec.array.count,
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


def about(cluster_name: str, job: Job, node: str = "") -> Variables:
    """For the site's hooks and mailer. They may run as root, so users' text is made printable."""
    spec, run = job.spec, job.run or Run(0, job.spec.queues[0], (Share(""),), 0)
    share = next((share for share in run.shares if share.node == node), run.shares[0])
    stdin, stdout, stderr = filenames.of_job(job)
    variables = of_job(cluster_name, job, run, share) | {
        "ROTA_JOB_UID": spec.uid,
        "ROTA_JOB_USER": spec.user,
        "SLURM_JOB_COMMENT": job.work.comment,
        "SLURM_JOB_CONSTRAINTS": spec.request.constraint,
        "SLURM_JOB_RESTART_COUNT": sum(each.attempt < run.attempt for each in job.earlier_runs),
        "SLURM_JOB_STDERR": stderr or None,
        "SLURM_JOB_STDIN": stdin or None,
        "SLURM_JOB_STDOUT": stdout or None,
        # An allocation's own process runs in /, which no clean-up must be told is the job's.
        "SLURM_JOB_WORK_DIR": spec.program.submit_directory
        if spec.is_allocation
        else spec.program.directory,
        "SLURM_UID": spec.uid,
    }
    if node and share.gpus:
        variables |= _of_gpus(share.gpus)
    if run.outcome:
        variables |= {
            "SLURM_JOB_DERIVED_EC": wait_status(run.worst_step_code),
            "SLURM_JOB_EXIT_CODE": wait_status(run.code),
            "SLURM_JOB_EXIT_CODE2": exit_text(run.code),
        }
    return {name.decode(): printable(decode(value)) for name, value in encode(variables).items()}


def of_chore(cluster_name: str, chore: Chore, node: str) -> Variables:
    return (about(cluster_name, chore.job, node) if chore.job else {}) | {
        "ROTA_NODE": node,
        "SLURMD_NODENAME": node,
        "SLURM_CLUSTER_NAME": cluster_name,
        "SLURM_SCRIPT_CONTEXT": _CONTEXTS.get(chore.kind),
    }


def of_script(share: Share) -> Variables:
    return {
        "ENVIRONMENT": "BATCH",
        "HOSTNAME": share.node,
        "SLURM_GTIDS": 0,
        "SLURM_NODEID": 0,
        "SLURM_NODE_ALIASES": "(null)",
    }


def of_step(step: Step, program: Program, position: int, ranks: range, umask: int) -> Variables:
    share, tasks = step.shares[position], sum(step.world or (each.tasks for each in step.shares))
    layout = _repeats([each.tasks for each in step.shares])
    variables = {
        "SLURM_GTIDS": _listed(ranks),
        "SLURM_LAUNCH_NODE_IPADDR": "127.0.0.1",
        "SLURM_NODEID": position,
        "SLURM_STEPID": step.id.number,
        "SLURM_STEP_GPUS": _listed(share.gpus) or None,
        "SLURM_STEP_ID": step.id.number,
        "SLURM_STEP_NODELIST": hostlist.compress(each.node for each in step.shares),
        "SLURM_STEP_NUM_NODES": len(step.shares),
        "SLURM_STEP_NUM_TASKS": tasks,
        "SLURM_STEP_TASKS_PER_NODE": layout,
        "SLURM_UMASK": f"{umask:04o}",
    }
    if not program.keeps_job_counts:
        variables |= dict.fromkeys(("SLURM_NPROCS", "SLURM_NTASKS"), tasks)
        variables |= {"SLURM_NNODES": len(step.shares), "SLURM_TASKS_PER_NODE": layout}
    if tasks > 1:
        variables["SLURM_DISTRIBUTION"] = "block"
    if step.spec and step.spec.request.cpus_per_task:
        variables["SLURM_CPUS_PER_TASK"] = step.spec.request.cpus_per_task
    return variables


def of_task(rank: int, local_rank: int, gpus: tuple[int, ...]) -> Variables:
    # Set even when empty: unset would mean every device.
    variables = {"SLURM_PROCID": rank, "SLURM_LOCALID": local_rank, "CUDA_VISIBLE_DEVICES": ""}
    return variables | _of_gpus(gpus) if gpus else variables


def _of_gpus(gpus: tuple[int, ...]) -> Variables:
    names = "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
    return dict.fromkeys(names, _listed(gpus)) | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def encode(variables: Variables) -> dict[bytes, bytes]:
    return {
        name.encode(): value if isinstance(value, bytes) else str(value).encode()
        for name, value in variables.items()
        if value is not None
    }


def as_entries(variables: Variables) -> bytes:
    """To go at the end of an environment."""
    return b"".join([b"\0%s=%s" % entry for entry in encode(variables).items()])


def _listed(numbers: tuple[int, ...] | range) -> str:
    return ",".join(map(str, numbers))


def _repeats(counts: list[int]) -> str:
    """4,4,2 as `4(x2),2`."""
    runs = ((count, len(list(same))) for count, same in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
