"""How long one command takes, from its start to its exit."""

import os
import sys
from collections import defaultdict

from bench import peers, report

ROUNDS, QUEUED = 100, 10
BARE = "python -c pass"
COMMANDS = {
    "sbatch": ("sbatch", "--hold", "job.sh"),
    "squeue": ("squeue", "--name=listed"),
    "sinfo": ("sinfo",),
    "sacct -j": ("sacct", "-j", "1"),
    "srun true": ("srun", "true"),
}


def main() -> None:
    with peers.scratch() as work, peers.rota(2) as rota, peers.slurm(2) as slurm:
        os.chdir(work)
        (work / "job.sh").write_text("#!/bin/sh\n#SBATCH --time=10\n#SBATCH --mem=100M\ntrue\n")
        # An empty environment, since packages beside Rota could only slow this down.
        rota.run(sys.executable, "-m", "venv", "--without-pip", "empty")
        runs = {BARE: (["empty/bin/python", "-c", "pass"], rota.environment)}
        for label, commands in (("Rota", rota), ("Slurm", slurm)):
            for _ in range(QUEUED):
                commands.run("sbatch", "--hold", "--job-name=listed", "job.sh")
            for name, argv in COMMANDS.items():
                if (label, argv[0]) != ("Slurm", "sacct"):
                    runs[f"{label} `{name}`"] = commands.argv(*argv), commands.environment
        times = defaultdict(list)
        for _ in range(ROUNDS):
            for name, run in runs.items():
                times[name].append(peers.time_ms(*run))
        os.chdir("/")
    report.table("One command", "ms", times, BARE)
