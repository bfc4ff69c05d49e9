"""rota shell."""

from rota.cli.selection import look_up
from rota.controller.call import Call, decode
from rota.model.errors import Refused
from rota.model.job import State
from rota.model.selector import Selector
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError, Values
from rota.slurm.srun import SRUN, srun
from rota.wire.relay import Field


async def shell(call: Call, args: Arguments) -> int:
    if not args.operands:
        raise UsageError("name a job")
    text, *command = args.operands
    jobs = await look_up(call, [Selector.parse(text)])
    job = next((job for job in jobs if job.state is State.RUNNING), jobs[0])
    if job.state is not State.RUNNING and not call.token:
        raise Refused(f"job {job.label} is {job.state.lower()}, not running")
    options: Values = {
        "jobid": int(call.token or job.id),
        "overlap": True,
        "ntasks": 1,
        "mpi": "none",
    }
    options["nodelist"] = args.get("node") or (job.run.shares[0].node if job.run else "")
    options["chdir"] = decode(
        job.spec.program.submit_directory if job.spec.is_allocation else job.spec.program.directory
    )
    options |= {"pty": True} if Field.TERMINAL in call.fields else {}
    command = command[command[:1] == ["--"] :] or [
        call.environment.get("SHELL") or call.account.pw_shell
    ]
    return await srun(call, Arguments(SRUN, options, command))


SHELL = Command(
    "shell",
    "Open a shell inside a running job",
    "ID [COMMAND [ARGUMENT...]]",
    [Option("-w --node=NODE", "on this node of the job, instead of its first")],
    shell,
    "It shares the job's CPUs, memory and GPUs, and starts in the job's directory.",
    stop_at_operand=True,
)
