"""srun: run a command as a job of its own, or as a step of the job that we are in."""

import asyncio
import os.path
import signal
from collections import defaultdict
from functools import partial

from rota.controller.attendance import attend, attending, require_own
from rota.controller.call import Call
from rota.engine import steps
from rota.engine.cluster import Cluster
from rota.model.errors import Code
from rota.model.indexes import Indexes
from rota.model.job import ACTIVE, Cause, State, Step, StepSpec, shell_status
from rota.model.spec import Program
from rota.slurm.command import SLURM_ERRORS, UNREACHABLE, Arguments, Command, Failure
from rota.slurm.getopt import Values
from rota.slurm.options import SRUN_OPTIONS
from rota.slurm.submission import Submission, reporting
from rota.slurm.values import label
from rota.wire.relay import Field
from rota.wire.spool import MARK

_FAILED = "Unable to allocate resources"
_BUSY = "Requested nodes are busy"
_STEP_ERRORS = SLURM_ERRORS | {Code.NEVER_FITS: "More processors requested than permitted"}


async def srun(call: Call, args: Arguments) -> int:
    if args.get("mpi") == "list":
        call.say("MPI plugin types are...", "        none", "        pmi")
        return 0
    if not args.operands:
        raise Failure(f"{args.command.program}: fatal: No command given to execute.")
    host_job = _enclosing_job(call, args)
    args = Arguments(args.command, _inherited(call, args, host_job) | args, args.operands)
    with attending(call, host_job):
        if "test-only" in args or not host_job:
            return await _run_job(call, args)
        return await _run_step(call, args, host_job)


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
    values = {} if describes_a_job else grammar.from_environment(environment, "SLURM")
    for option, variable in (("export", "SLURM_EXPORT_ENV"), ("open-mode", "SLURM_OPEN_MODE")):
        if environment.get(variable):
            values[option] = environment[variable]
    if export := environment.get("SRUN_EXPORT_ENV"):
        values["export"] = export
    return values | grammar.from_environment(environment, "SRUN")


def _program(submission: Submission) -> Program:
    call, args = submission.call, submission.args
    rank = int(args.pop("input")[:9]) if args.get("input", "").isdecimal() else None
    rows, columns = map(int, call.fields.get(Field.TERMINAL, b"24 80").split())
    return submission.program(
        args.operands,
        stdin_rank=0 if "pty" in args else rank,
        label="label" in args,
        unbuffered="unbuffered" in args,
        terminal=(rows, columns) if "pty" in args else None,
        serves_pmi=args.get("mpi", "pmi").startswith("pmi"),
        kill_on_bad_exit=args.get("kill-on-bad-exit", False),
    )


async def _run_job(call: Call, args: Arguments) -> int:
    service = call.service
    if call.token:
        job_id = int(call.token)
    else:
        submission = Submission(call, args)
        with reporting(args, _FAILED):
            request = await submission.request()
            spec = submission.spec(
                os.path.basename(args.operands[0]), request, _program(submission)
            )
            if "test-only" in args:
                await submission.report_start(spec)
                return 0
            job_id = (await submission.submit(spec)).id
        await call.persist(job_id)

    while service.cluster.is_live(job_id):
        queued = f"job {job_id} queued and waiting for resources"
        if step := await await_start(call, args, job_id, 0, _FAILED, queued):
            await attend(call, step, service.cluster.jobs[job_id].spec.program)
        await service.until(job_id, lambda cluster: not _is_completing(cluster, job_id))

    require_own(call, job_id)
    (job,) = await call.stored_jobs([job_id])
    stored = await service.stored_steps(job_id)
    ran = [step for step in stored if job.run and step.id[1:] == (job.run.attempt, 0)]
    if not ran:
        raise await revoked(call, args, job_id)
    return _report(call, args, ran[0]) or int(job.state is not State.COMPLETED)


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
            raise args.command.error(f"{failed}: {_BUSY}") from None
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


async def _run_step(call: Call, args: Arguments, job_id: int) -> int:
    step = await _find_step(call, job_id) if call.is_retry else None
    if step is None:
        _confirm(call, args, job_id)
        with reporting(args, f"Unable to create step for job {job_id}", _STEP_ERRORS):
            step = await _create_step(call, args, job_id)
    assert step.spec
    await call.persist(job_id)
    await attend(call, step, step.spec.program)
    # The engine changes its steps in place, unless it has been loaded again meanwhile.
    return _report(call, args, step if step.ended_at else await _find_step(call, job_id) or step)


def _confirm(call: Call, args: Arguments, job_id: int) -> None:
    job, name = call.service.cluster.jobs.get(job_id), args.command.program
    require_own(call, job_id)
    if job and job.state in ACTIVE:
        return
    problem = f"Slurm job {job_id} has expired"
    if not job or job.state is State.PENDING:
        words = SLURM_ERRORS[Code.NOT_RUNNING if job else Code.UNKNOWN_JOB]
        problem = f"Unable to confirm allocation for job {job_id}: {words}"
    raise Failure(
        f"{name}: error: {problem}",
        f"{name}: Check SLURM_JOB_ID environment variable. Expired or invalid job {job_id}",
    )


async def _find_step(call: Call, job_id: int) -> Step | None:
    stored = await call.service.stored_steps(job_id)
    return next((step for step in stored if step.spec and step.spec.key == call.key), None)


async def _create_step(call: Call, args: Arguments, job_id: int) -> Step:
    service, submission = call.service, Submission(call, args)
    # A step that starts another would wait for ever for the CPUs that it holds itself.
    nested = "SLURM_STEP_ID" in call.environment or "SLURM_EXTERNAL_LAUNCHER" in call.environment
    spec = StepSpec(
        args.get("job-name") or label(os.path.basename(args.operands[0])),
        _program(submission),
        call.key,
        await submission.request(),
        args.get("time"),
        overlap=nested or bool(args.keys() & {"overlap", "external-launcher"}),
        submit_line=submission.command_line,
    )
    create, name = partial(steps.create, job_id=job_id, spec=spec), args.command.program
    has_waited = False
    while not (step := await call.change(create, submission.blobs)):
        if "immediate" in args:
            raise args.command.error(f"Unable to create step for job {job_id}: {_BUSY}")
        if not has_waited and "quiet" not in args:
            call.warn(
                f"{name}: Job {job_id} step creation temporarily disabled, retrying ({_BUSY})"
            )
            has_waited = True
        await call.persist(job_id)
        await service.until(job_id, partial(steps.is_decidable, job_id=job_id, spec=spec))
    if has_waited:
        call.warn(f"{name}: Step created for job {job_id}")
    return step


def _report(call: Call, args: Arguments, step: Step) -> int:
    name, rank, lines = args.command.program, 0, []
    for share in step.shares:
        exit = step.exits[share.node]
        if exit.cause not in (Cause.EXITED, Cause.TIMED_OUT) and (
            exit.cause is not Cause.LAUNCH_FAILED or exit.codes == (1,)
        ):
            lines.append(
                f"{name}: error: {share.node}: {exit.detail or 'the step was not started'}"
            )
        by_code = defaultdict(list)
        for local, code in enumerate(exit.codes):
            by_code[code].append(range(rank + local, rank + local + 1))
        rank += share.tasks
        for code, ranks in by_code.items():
            tasks = f"task{'s' if len(ranks) > 1 else ''} {Indexes.of(ranks)}"
            if code > 0:
                lines.append(f"{name}: error: {share.node}: {tasks}: Exited with exit code {code}")
            elif 0 < -code < signal.NSIG and exit.cause is not Cause.LAUNCH_FAILED:
                lines.append(f"{name}: error: {share.node}: {tasks}: {signal.strsignal(-code)}")
    causes = {exit.cause for exit in step.exits.values()}
    if step.code < 0 and causes == {Cause.EXITED} and "quiet" not in args:
        lines.append(f"{name}: Force Terminated StepId={step.id.job}.{step.id.number}")
    call.warn(*lines)
    if Cause.LAUNCH_FAILED in causes:
        return max(1, step.code)
    return shell_status(step.code) or int(causes != {Cause.EXITED})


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
