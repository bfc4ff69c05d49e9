"""How long one command takes, from its start to its exit, on a cluster with real jobs."""

import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import rota
from bench import peers, report

ROUNDS, ROUNDS_OF_WAITING, QUEUED = 100, 15, 10
BARE = "python -c pass"
_RANDOM = random.Random(1)
Run = Callable[[], float]


def _held(commands: peers.Commands, *options: str) -> str:
    return commands.run("sbatch", "--parsable", "--hold", *options, "job.sh").strip()


def _commands(commands: peers.Commands, accounted: peers.Commands) -> dict[str, Run]:
    for _ in range(QUEUED):
        _held(commands, "--job-name=listed")
    job = _held(accounted)
    peers.wait_until(lambda: job in accounted.run("sacct", "-nj", job))
    return {
        "sbatch": partial(commands.time_ms, "sbatch", "--hold", "job.sh"),
        "squeue": partial(commands.time_ms, "squeue", "--name=listed"),
        "sinfo": partial(commands.time_ms, "sinfo"),
        "scancel": lambda: commands.time_ms("scancel", _held(commands)),
        "sacct -j": partial(accounted.time_ms, "sacct", "-j", job),
    }


def _first_instruction_ms(commands: peers.Commands) -> float:
    stamp = Path("stamp")
    stamp.write_text("")
    time.sleep(_RANDOM.random())  # Slurm looks once a second, and must be met at any moment of it.
    start = time.time()
    commands.time_ms("sbatch", "--output=stamp", "stamp.sh")
    peers.wait_until(stamp.read_text)
    return (float(stamp.read_text()) - start) * 1000


_WHOLE_JOBS: dict[str, Callable[[peers.Commands], float]] = {
    "Submit to the first instruction": _first_instruction_ms,
    "`srun true`": lambda commands: commands.time_ms("srun", "true"),
    "`salloc true`": lambda commands: commands.time_ms("salloc", "true"),
    "`sbatch -W`": lambda commands: commands.time_ms("sbatch", "-W", "job.sh"),
}


def _own(commands: peers.Commands, executor: rota.Executor) -> dict[str, Run]:
    client = commands.client()
    job = client.wait(client.submit("echo"))[0].label
    lines = "run true", "jobs", f"logs {job}", "doctor", "status", "restart"
    return {
        **{f"`rota {n}`": partial(commands.time_ms, peers.ROTA, *n.split()) for n in lines},
        "`Client.submit`, then `wait`": lambda: peers.ms(
            lambda: client.wait(client.submit("true"))
        ),
        "`Executor.submit(...).result`": lambda: peers.ms(
            lambda: executor.submit(abs, -1).result()
        ),
    }


def _in_turn(runs: dict[str, Run], rounds: int) -> dict[str, list[float]]:
    times = defaultdict(list)
    for _ in range(rounds):
        for name, run in runs.items():
            times[name].append(run())
    return times


def main() -> None:
    with (
        peers.scratch() as work,
        chdir(work),
        peers.rota(2) as ours,
        peers.slurm(2) as slurm,
        peers.slurm(2, "--accounting") as accounted,
    ):
        Path("job.sh").write_text("#!/bin/sh\n#SBATCH --time=10\n#SBATCH --mem=100M\ntrue\n")
        Path("stamp.sh").write_text("#!/bin/bash\necho $EPOCHREALTIME\n")
        for title, run in _WHOLE_JOBS.items():
            runs = {"Rota": partial(run, ours), "Slurm": partial(run, slurm)}
            report.table(title, "ms", _in_turn(runs, ROUNDS_OF_WAITING), "Slurm")
        # An empty environment, since packages beside Rota could only slow this down.
        ours.run(sys.executable, "-m", "venv", "--without-pip", "empty")
        runs = {BARE: partial(peers.time_ms, ["empty/bin/python", "-c", "pass"], ours.environment)}
        with rota.Executor(ours.client()) as executor:
            own = _in_turn(runs | _own(ours, executor), ROUNDS_OF_WAITING)
        report.table("Rota's own interfaces", "ms", own, BARE)
        for label, *both in ("Rota", ours, ours), ("Slurm", slurm, accounted):
            runs |= {f"{label} `{name}`": run for name, run in _commands(*both).items()}
        report.table("One command", "ms", _in_turn(runs, ROUNDS), BARE)
