"""salloc: hold an allocation while a command runs on the caller's own host."""

import asyncio
import os.path
from functools import partial
from typing import Any

from rota.controller import environment
from rota.controller.attendance import attending
from rota.controller.call import Call, encode
from rota.engine import control
from rota.model.job import EXTERN_STEP, shell_status
from rota.slurm import hetjob
from rota.slurm.command import UNREACHABLE, Arguments, Command
from rota.slurm.getopt import Option, Values
from rota.slurm.options import ACCEPTED, ACCEPTED_FOR_BATCH, JOB, REFUSED, hidden, refused
from rota.slurm.srun import await_start, revoked
from rota.slurm.submission import Submission, passed_on, reporting
from rota.slurm.values import natural
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.relay import Field

_FAILED = "Job submit/allocate failed"
_NOT_FOR_ALLOCATIONS = {
    "input",
    "output",
    "error",
    "open-mode",
    "export",
    "propagate",
    "test-only",
    "get-user-env",
}


async def salloc(call: Call, args: Arguments) -> int:
    inherited = args.command.grammar.from_environment(call.environment, "SALLOC")
    given, operands = hetjob.split(args.command.grammar, inherited | args, args.operands)
    first, *others = hetjob.merged(given)
    args = Arguments(args.command, first, operands)
    with attending(call, None):
        job_id = int(call.token) if call.token else await _submit(call, args, others)
        if not call.has_command_running:
            queued = (
                f"Pending job allocation {job_id}",
                f"job {job_id} queued and waiting for resources",
            )
            if not await await_start(call, args, job_id, EXTERN_STEP, _FAILED, *queued):
                raise await revoked(call, args, job_id)
            _say(call, args, f"Granted job allocation {job_id}")
        return 0 if "no-shell" in args else await _run_command(call, args, job_id)


def _say(call: Call, args: Arguments, text: str) -> None:
    if "quiet" not in args:
        call.warn(f"salloc: {text}")
        call.send_now()


async def _submit(call: Call, args: Arguments, others: list[Values]) -> int:
    submission, name = Submission(call, args), "no-shell" if "no-shell" in args else "interactive"
    with reporting(args, _FAILED):
        draft = await submission.allocation(
            os.path.basename(args.operands[0]) if args.operands else name
        )
        drafts = await submission.with_parts(draft.changed(is_detached="no-shell" in args), others)
        job = await submission.submit(*drafts)
    await call.persist(job.id)
    return job.id


async def _run_command(call: Call, args: Arguments, job_id: int) -> int:
    service = call.service
    ended: asyncio.Future[int] = asyncio.get_running_loop().create_future()
    call.on_frame = lambda kind, body: (
        ended.set_result(int(body)) if kind == wire.ENDED and not ended.done() else None
    )
    job, variables = service.cluster.jobs.get(job_id), {}
    if job and job.run:
        variables = environment.of_allocation(service.config.cluster.name, job, job.run)
        variables |= environment.of_parts(service.cluster, job) | passed_on(args)
    argv = args.operands or [call.environment.get("SHELL") or call.account.pw_shell]
    fields = {
        Field.ARGV: b"\0".join(map(encode, argv)),
        Field.ENVIRONMENT: b"\0".join(
            b"%s=%s" % pair for pair in environment.encode(variables).items()
        ),
        Field.DIRECTORY: encode(args.get("chdir", ".")),
    }
    call.send(wire.SPAWN, b"".join(frames.pack(*field) for field in fields.items()))
    call.send_now()

    over = asyncio.ensure_future(service.until(job_id, lambda cluster: not cluster.is_live(job_id)))
    try:
        either: list[asyncio.Future[Any]] = [ended, over]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if over.done():
            # The command goes on, as a shell with work in it should, but the nodes are gone.
            call.warn(f"salloc: Job allocation {job_id} has been revoked.")
            call.send_now()
        else:
            _say(call, args, f"Relinquishing job allocation {job_id}")
            await call.change(partial(control.relinquish, job_id=job_id, code=ended.result()))
            await over
        return shell_status(await ended)
    finally:
        over.cancel()


SALLOC = Command(
    "salloc",
    "Allocate resources, and run a command or a shell here while they are held",
    "[COMMAND [ARGUMENT...]]",
    [
        Option("--no-shell", "return once granted, and hold the job until it is cancelled"),
        Option("-I --immediate[=SECONDS]", "give up unless it starts within this time", natural),
        *(option for option in JOB if option.key not in _NOT_FOR_ALLOCATIONS),
        *hidden(f"{ACCEPTED} {ACCEPTED_FOR_BATCH} --get-user-env[= --bell --no-bell"),
        *refused(f"{REFUSED} -K,--kill-command[= --x11[="),
    ],
    salloc,
    notes="Inside the command, srun starts steps on the allocation.",
    is_slurm=True,
    stop_at_operand=True,
    usage_status=255,
    unreachable=f"salloc: error: {_FAILED}: {UNREACHABLE}",
)
