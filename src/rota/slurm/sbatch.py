"""sbatch: submit a script."""

import os.path

from rota.controller.attendance import require_own
from rota.controller.call import Call, decode
from rota.model.errors import Refused
from rota.model.job import Job, State
from rota.slurm import hetjob
from rota.slurm import script as scripts
from rota.slurm.command import UNREACHABLE, Arguments, Command, Failure
from rota.slurm.getopt import Values
from rota.slurm.options import SBATCH_OPTIONS
from rota.slurm.submission import Submission, reporting, wrapped

_FAILED = "Batch job submission failed"


async def sbatch(call: Call, args: Arguments) -> int:
    if call.token:
        return await _wait(call, int(call.token))
    grammar = args.command.grammar
    given, operands = hetjob.split(grammar, args, args.operands)
    given[0] = grammar.from_environment(call.environment, "SBATCH") | given[0]
    args = Arguments(args.command, [*hetjob.merged(given)][-1], operands)
    name, script = await _read_script(call, args)
    directives = [] if "wrap" in args else _directives(call, args, name, script)
    first, *others = hetjob.merged(directives, given)
    # These are for the whole job, wherever they were written.
    first |= {
        key: True for key in ("wait", "parsable", "quiet", "json", "test-only") if key in args
    }
    args = Arguments(args.command, first, operands)

    submission = Submission(call, args)
    with reporting(args, _FAILED):
        argv = [os.path.join(decode(call.directory), p) for p in args.operands[:1]]
        argv = (argv or [""]) + args.operands[1:]
        draft = await submission.batch(os.path.basename(name), argv, script)
        drafts = await submission.with_parts(draft, others)
        if "test-only" in args:
            await submission.report_start(*drafts)
            return 0
        job = await submission.submit(*drafts)

    job_id = job.array_id or job.id
    if "json" in args:
        call.say(f'{{"id": {job_id}}}')
    elif "parsable" in args:
        call.say(str(job_id))
    elif "quiet" not in args:
        call.say(f"Submitted batch job {job_id}")
    return await _wait(call, job_id) if "wait" in args else 0


async def _read_script(call: Call, args: Arguments) -> tuple[str, bytes]:
    if "wrap" in args:
        if args.operands:
            raise args.command.error("Script arguments not permitted with --wrap option")
        return "wrap", wrapped(args["wrap"])
    path = args.operands[0] if args.operands else ""
    try:
        return path or "sbatch", scripts.clean(await call.read_file(path))
    except OSError:
        raise args.command.error(f"Unable to open file {path}") from None
    except scripts.BadScript as error:
        raise args.command.error(*error.args) from None


def _directives(call: Call, args: Arguments, name: str, script: bytes) -> list[Values]:
    command = args.command
    try:
        header = scripts.read_header(script)
    except Refused as refusal:
        raise Failure(f"{command.program}: fatal: {name}: {refusal}") from None
    for warning in header.warnings:
        call.warn(f"{command.program}: warning: {name}: {warning}")
    grammar = command.grammar
    parts, operands = hetjob.split(grammar, *grammar.parse(header.words), ("hetjob", "packjob"))
    if operands:
        raise command.error(f"Invalid directive found in batch script: {operands[0]}", status=255)
    if header.foreign and "ignore-pbs" not in args | parts[0]:
        parts[0] = grammar.parse(header.foreign)[0] | parts[0]
    return parts


async def _wait(call: Call, job_id: int) -> int:
    require_own(call, job_id)
    await call.persist(job_id)
    await call.service.until(job_id, lambda cluster: not cluster.is_live(job_id))
    jobs = await call.stored_jobs([job_id])
    return max((exit_status(job) for job in jobs if not job.spec.is_allocation), default=1)


def exit_status(job: Job) -> int:
    """The job's exit code, or 1 if it failed without one."""
    return 0 if job.state is State.COMPLETED else max(1, job.run.code if job.run else 1)


SBATCH = Command(
    "sbatch",
    "Submit a batch script",
    "[SCRIPT [ARGUMENT...]]",
    SBATCH_OPTIONS,
    sbatch,
    notes="The script comes from standard input if none is named. The command line beats\n"
    "SBATCH_* variables, which beat the script's own #SBATCH lines.",
    is_slurm=True,
    stop_at_operand=True,
    usage_status=255,
    unreachable=f"sbatch: error: {_FAILED}: {UNREACHABLE}",
)
