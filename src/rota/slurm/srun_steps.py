"""srun inside a job: creating its steps, following them, and saying how their tasks ended."""

import asyncio
import os.path
import signal
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from rota.controller.attendance import attend, require_own
from rota.controller.call import Call
from rota.engine import lifecycle, steps
from rota.engine.cluster import Cluster
from rota.model.errors import Code
from rota.model.indexes import Indexes
from rota.model.job import ACTIVE, Cause, State, Step, StepSpec, shell_status
from rota.model.spec import Program, Work
from rota.slurm.command import SLURM_ERRORS, Arguments, Failure
from rota.slurm.submission import Submission, reporting
from rota.wire.relay import Field

BUSY = SLURM_ERRORS[Code.NODES_BUSY]
_LOOK_S = 0.25
_STEP_ERRORS = SLURM_ERRORS | {Code.NEVER_FITS: "More processors requested than permitted"}


def read_step(submission: Submission) -> tuple[Work, Program]:
    call, args = submission.call, submission.args
    rank = int(args.pop("input")[:9]) if args.get("input", "").isdecimal() else None
    rows, columns = map(int, call.fields.get(Field.TERMINAL, b"24 80").split())
    work = submission.work(os.path.basename(args.operands[0]), args.operands)
    return work, submission.program(
        stdin_rank=0 if "pty" in args else rank,
        label="label" in args,
        unbuffered="unbuffered" in args,
        terminal=(rows, columns) if "pty" in args else None,
        serves_pmi=args.get("mpi", "pmi").startswith("pmi"),
        kill_on_bad_exit=args.get("kill-on-bad-exit", False),
        gpu_binding=args.get("gpu-bind", ""),
        keeps_job_counts="preserve-env" in args,
    )


async def follow(
    call: Call, args: Arguments, running: list[Step], work: Work, program: Program
) -> None:
    """Attend the steps until they have ended."""
    wait_s = args.get("wait")
    timer = asyncio.create_task(_end_stragglers(call, running, wait_s)) if wait_s else None
    try:
        await attend(call, running, work, program)
    finally:
        if timer:
            timer.cancel()


async def _end_stragglers(call: Call, running: list[Step], wait_s: int) -> None:
    def live(cluster: Cluster) -> list[Step]:
        return [step for each in running if (step := cluster.live_step(each.id))]

    def kill(cluster: Cluster) -> None:
        for step in live(cluster):
            lifecycle.stop_step(cluster, step, grace_s=0)

    # A node reports when all its tasks have ended, which is why each may have only one.
    while sum(not step.exits for step in live(call.service.cluster)) == len(running):
        await asyncio.sleep(_LOOK_S)
    await asyncio.sleep(wait_s)
    call.warn(f"srun: First task exited {wait_s}s ago")
    await call.change(kill)


async def run_steps(call: Call, parts: Mapping[int, Arguments]) -> int:
    """Run one step in each of these jobs."""
    (job_id, args), *_ = parts.items()
    running = [step for job in parts if call.is_retry and (step := await _find_step(call, job))]
    if not running:
        for job in parts:
            _confirm(call, args, job)
        with reporting(args, f"Unable to create step for job {job_id}", _STEP_ERRORS):
            running = await _create_steps(call, parts)
    assert running[0].spec
    await call.persist(job_id)
    await follow(call, args, running, running[0].spec.work, running[0].spec.program)
    # The engine changes its steps in place, unless it has been loaded again meanwhile.
    ended = [s if s.ended_at else await _find_step(call, s.id.job) or s for s in running]
    return max(report(call, args, step) for step in ended)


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


async def _create_steps(call: Call, parts: Mapping[int, Arguments]) -> list[Step]:
    # A step that starts another would wait for ever for the CPUs that it holds itself.
    nested = "SLURM_STEP_ID" in call.environment or "SLURM_EXTERNAL_LAUNCHER" in call.environment
    specs, blobs = {}, dict[bytes, bytes]()
    for job_id, args in parts.items():
        submission = Submission(call, Arguments(args.command, args, args.operands), blobs)
        job = call.service.cluster.jobs.get(job_id)
        specs[job_id] = StepSpec(
            *read_step(submission),
            call.key,
            await submission.request(job.run.shares if job and job.run else ()),
            args.get("time"),
            overlap=nested or bool(args.keys() & {"overlap", "external-launcher"}),
        )
    (job_id, args), *_ = parts.items()
    name, has_waited = args.command.program, False
    while not (created := await call.change(partial(steps.create, specs=specs), blobs)):
        if "immediate" in args:
            raise args.command.error(f"Unable to create step for job {job_id}: {BUSY}")
        if not has_waited and "quiet" not in args:
            call.warn(f"{name}: Job {job_id} step creation temporarily disabled, retrying ({BUSY})")
            has_waited = True
        await call.persist(job_id)
        for part, spec in specs.items():
            await call.service.until(part, partial(steps.is_decidable, job_id=part, spec=spec))
    if has_waited:
        call.warn(f"{name}: Step created for job {job_id}")
    return created


def report(call: Call, args: Arguments, step: Step) -> int:
    name, rank, lines = args.command.program, step.first_rank, []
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
