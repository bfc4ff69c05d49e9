"""srun: run a command as a job of its own, or as a step of the job that we are in."""

import asyncio
import os.path
from functools import partial

from rota.controller.attendance import attending, require_own
from rota.controller.call import Call
from rota.engine import control
from rota.engine.cluster import Cluster
from rota.model.job import EXTERN_STEP, State, Step
from rota.model.units import counted
from rota.slurm import hetjob
from rota.slurm.command import UNREACHABLE, Arguments, Command, Failure
from rota.slurm.getopt import Values
from rota.slurm.options import PASSED_ON, SRUN_OPTIONS
from rota.slurm.srun_steps import BUSY, follow, read_step, report, run_steps
from rota.slurm.submission import Submission, reporting
from rota.wire.spool import MARK

_FAILED = "Unable to allocate resources"


async def srun(call: Call, args: Arguments) -> int:
    if args.get("mpi") == "list":
        call.say("MPI plugin types are...", "        none", "        pmi")
        return 0
    parts = hetjob.commands(args)
    if not parts[-1].operands:
        raise Failure(f"{args.command.program}: fatal: No command given to execute.")
    host_job = _enclosing_job(call, args)
    inherited = _inherited(call, args, host_job)
    parts = [Arguments(args.command, inherited | part, part.operands) for part in parts]
    with attending(call, host_job):
        if host_job and "test-only" not in args:
            return await run_steps(call, _by_job(call, host_job, parts))
        if "het-group" in args:
            raise args.command.error("--het-group is for steps inside a heterogeneous job")
        return await (_run_parts(call, parts) if parts[1:] else _run_job(call, parts[0]))


def _by_job(call: Call, host_job: int, parts: list[Arguments]) -> dict[int, Arguments]:
    """The job in which each part of the command line runs."""
    require_own(call, host_job)
    job, chosen = call.service.cluster.jobs.get(host_job), dict[int, Arguments]()
    if not job or not (parts[1:] or "het-group" in parts[0]):
        return {host_job: parts[0]}
    first, count = (job.leader or job.id, job.spec.parts) if job.spec.parts else (job.id, 1)
    for position, part in enumerate(parts):
        for number in part.get("het-group", [position]):
            if number >= count or first + number in chosen:
                problem = f"job {first} has {counted(count, 'part')}, and each can run one command"
                raise part.command.error(problem, f"Invalid --het-group specification: {number}")
            chosen[first + number] = part
    return chosen


async def _run_parts(call: Call, parts: list[Arguments]) -> int:
    """A heterogeneous job: allocate it, and then run a step in each part."""
    args, submission = parts[0], Submission(call, parts[0])
    if call.token:
        job_id = int(call.token)
    else:
        with reporting(args, _FAILED):
            draft = await submission.allocation(os.path.basename(args.operands[0]))
            drafts = await submission.with_parts(draft, parts[1:])
            if "test-only" in args:
                await submission.report_start(*drafts)
                return 0
            job_id = (await submission.submit(*drafts)).id
        await call.persist(job_id)
    queued = f"job {job_id} queued and waiting for resources"
    if not await await_start(call, args, job_id, EXTERN_STEP, _FAILED, queued):
        raise await revoked(call, args, job_id)
    status = await run_steps(call, dict(enumerate(parts, start=job_id)))
    await call.change(partial(control.relinquish, job_id=job_id, code=status))
    return status


def _enclosing_job(call: Call, args: Arguments) -> int | None:
    environment, service = call.environment, call.service
    # Rota may itself be running inside a job of some other cluster.
    if MARK in environment:
        is_ours = environment[MARK].startswith(service.store.identity)
    else:
        is_ours = environment.get("SLURM_CLUSTER_NAME") in (None, service.config.cluster.name)
    text = environment.get("SLURM_JOB_ID") or environment.get("SLURM_JOBID") or ""
    return args.get("jobid") or (int(text[:15]) if is_ours and text.isdecimal() else None)


def _inherited(call: Call, args: Arguments, host_job: int | None) -> Values:
    environment, grammar = call.environment, args.command.grammar
    # Inside any job, variables such as SLURM_GPUS describe that job and ask nothing of us.
    describes_a_job = host_job or "SLURM_JOB_ID" in environment
    passed_on = {name: environment.get(name, "") for name in PASSED_ON.values()}
    values = grammar.from_environment(passed_on if describes_a_job else environment, "SLURM")
    for option, variable in (("export", "SLURM_EXPORT_ENV"), ("open-mode", "SLURM_OPEN_MODE")):
        if environment.get(variable):
            values[option] = environment[variable]
    if export := environment.get("SRUN_EXPORT_ENV"):
        values["export"] = export
    return values | grammar.from_environment(environment, "SRUN")


async def _run_job(call: Call, args: Arguments) -> int:
    service = call.service
    if call.token:
        job_id = int(call.token)
    else:
        submission = Submission(call, args)
        with reporting(args, _FAILED):
            draft = await submission.draft(*read_step(submission))
            if "test-only" in args:
                await submission.report_start(draft)
                return 0
            job_id = (await submission.submit(draft)).id
        await call.persist(job_id)

    while service.cluster.is_live(job_id):
        queued = f"job {job_id} queued and waiting for resources"
        if step := await await_start(call, args, job_id, 0, _FAILED, queued):
            job = service.cluster.jobs[job_id]
            await follow(call, args, [step], job.work, job.spec.program)
        await service.until(job_id, lambda cluster: not _is_completing(cluster, job_id))

    require_own(call, job_id)
    job, *_ = await call.stored_jobs([job_id])
    stored = await service.stored_steps(job_id)
    ran = [step for step in stored if job.run and step.id[1:] == (job.run.attempt, 0)]
    if not ran:
        raise await revoked(call, args, job_id)
    return report(call, args, ran[0]) or int(job.state is not State.COMPLETED)


async def await_start(
    call: Call, args: Arguments, job_id: int, number: int, failed: str, *announcements: str
) -> Step | None:
    """The job's leading step once it has been launched, or None if the job ended instead."""
    service, name = call.service, args.command.program
    require_own(call, job_id)

    def leading_step(cluster: Cluster) -> Step | None:
        return cluster.steps.get(job_id, {}).get(number)

    def is_waiting(cluster: Cluster) -> bool:
        return job_id in cluster.jobs and cluster.jobs[job_id].state is State.PENDING

    announces = is_waiting(service.cluster) and not call.token and "quiet" not in args
    if "immediate" in args:
        try:
            wait_s = max(0.1, args["immediate"])
            await asyncio.wait_for(service.until(job_id, lambda c: not is_waiting(c)), wait_s)
        except TimeoutError:
            raise args.command.error(f"{failed}: {BUSY}") from None
    elif announces:
        call.warn(*(f"{name}: {line}" for line in announcements))
        call.send_now()
    await service.until(
        job_id, lambda cluster: leading_step(cluster) or not cluster.is_live(job_id)
    )
    if announces and leading_step(service.cluster):
        call.warn(f"{name}: job {job_id} has been allocated resources")
    return leading_step(service.cluster)


async def revoked(call: Call, args: Arguments, job_id: int) -> Failure:
    details = [job.detail for job in await call.stored_jobs([job_id]) if job.detail]
    return args.command.error(f"Job allocation {job_id} has been revoked", *details)


def _is_completing(cluster: Cluster, job_id: int) -> bool:
    return job_id in cluster.jobs and cluster.jobs[job_id].state is State.COMPLETING


SRUN = Command(
    "srun",
    "Run a command on the cluster, with its input and output here",
    "COMMAND [ARGUMENT...]",
    SRUN_OPTIONS,
    srun,
    notes="Inside a job, the command runs as a step on that job's resources.\n"
    "Ctrl-C goes to the command; a second within a second kills it.",
    is_slurm=True,
    stop_at_operand=True,
    usage_status=255,
    unreachable=f"srun: error: {_FAILED}: {UNREACHABLE}",
)
