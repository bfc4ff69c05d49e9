"""`srun -N32 true`, from its start to its exit, on real agents and on as many slurmd."""

import os
from collections import defaultdict

from bench import peers, report

NODES, ROUNDS = int(os.environ.get("BENCH_NODES", 32)), int(os.environ.get("BENCH_ROUNDS", 30))
CPUS, WIDE = 2, f"-N{NODES}"


def _await_idle(commands: peers.Commands) -> None:
    peers.wait_until(lambda: commands.run("sinfo", "-ho", "%D %t") == f"{NODES} idle\n")


def main() -> None:
    with (
        peers.rota_cluster(NODES, CPUS) as rota,
        peers.slurm(CPUS, "--nodes", str(NODES)) as slurm,
    ):
        systems, times = {"Rota": rota, "Slurm": slurm}, defaultdict(list)
        for name, commands in systems.items():  # This warms both up, too.
            reached = commands.run("srun", WIDE, "printenv", "SLURMD_NODENAME").split()
            assert len(set(reached)) == NODES, f"{name} ran on {reached}"
        for _ in range(ROUNDS):
            for name, commands in systems.items():
                # Neither should pay for the clean-up after the run before.
                for each in systems.values():
                    _await_idle(each)
                argv = commands.argv("srun", WIDE, "true")
                times[name].append(peers.time_ms(argv, commands.environment))
    report.table(f"`srun {WIDE} true`", "ms", times, "Slurm")
