"""Jobs given a planned start each second, on a full cluster with a long and mixed queue."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import quantiles

from bench import peers, report
from bench.bystander import bystander
from bench.light_agents import light_agents

NODES, CPUS, JOBS, ROUNDS = 1000, 32, 10_000, 5
# The fastest settings found that look at every job. The window cannot be longer than 30 days.
BACKFILL = (
    "SchedulerParameters=bf_resolution=600,bf_running_job_reserve,bf_window=43200,bf_interval=5,"
    "bf_max_job_test=100000,bf_max_time=1200,bf_node_space_size=200000,bf_yield_interval=10000000,"
    "bf_yield_sleep=1,bf_continue,batch_sched_delay=0"
)


def _fill(commands: peers.Commands) -> list[str]:
    """Submit the running jobs, and then the waiting ones on hold. Returns the ids of those."""
    rng = random.Random(1)

    def submit(options: list[str]) -> str:
        fixed = "--parsable", "--output=/dev/null", "--wrap=exec sleep 7200"
        return commands.run("sbatch", *fixed, *options).strip()

    def size() -> list[str]:
        if rng.random() < 0.5:
            return [f"--ntasks={rng.randint(1, 16)}", "--nodes=1"]
        return [f"--nodes={rng.randint(1, 64)}", "--exclusive"]

    running = [["--exclusive", f"--time={rng.randint(120, 1440)}"] for _ in range(NODES)]
    waiting = [["--hold", *size(), f"--time={rng.randint(10, 1440)}"] for _ in range(JOBS)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(submit, running))
    peers.wait_until(lambda: commands.run("squeue", "-ht", "R").count("\n") == NODES)
    return [submit(options) for options in waiting]


def _planned(listing: str) -> int:
    return len(re.findall(r"^\d{4}-", listing, re.MULTILINE))


def with_rota() -> list[float]:
    """The whole of `squeue --start`, after a change that makes Rota plan again."""
    with peers.rota_controller() as commands:
        home = Path(commands.environment["ROTA_HOME"])
        with light_agents(home, NODES, CPUS):
            peers.wait_until(lambda: commands.run("sinfo", "-ho", "%D %t") == f"{NODES} idle\n")
            ids = _fill(commands)
            commands.run("scontrol", "release", ",".join(ids))

            def plan(minutes: int) -> float:
                commands.run("scontrol", "update", f"JobId={ids[0]}", f"TimeLimit={minutes}")
                start = time.perf_counter()
                listing = commands.run("squeue", "--start", "-ho", "%S")
                rate = JOBS / (time.perf_counter() - start)
                assert _planned(listing) == JOBS
                return rate

            rates = [plan(20 + number) for number in range(ROUNDS)]
            with bystander(commands, job=1) as other:
                for number in range(ROUNDS):
                    plan(40 + number)
                waits = other.waits_ms()
            slow = f"99% of {len(waits):,} small requests took {quantiles(waits, n=100)[-1]:.0f} ms"
            print(f"\nWhile Rota planned, {slow} or less, and the slowest {max(waits):.0f} ms.")
            return rates


def with_slurm() -> list[float]:
    """Its own timing of its fastest backfill cycle that covered the queue."""
    with peers.slurm(CPUS, "--nodes", str(NODES), "--set", BACKFILL) as commands:
        ids = _fill(commands)
        commands.run("scontrol", "update", "PartitionName=main", "State=DOWN")
        commands.run("scontrol", "release", ",".join(ids))
        commands.run("scontrol", "update", "PartitionName=main", "State=UP")

        def last_cycle() -> tuple[int, float]:
            text = commands.run("sdiag").partition("Backfilling stats")[2]
            depth, microseconds = (
                int(re.findall(rf"{name}:\s+(\d+)", text)[0])
                for name in ("Last depth cycle", "Last cycle")
            )
            return depth, microseconds / 1e6

        def covered() -> bool:
            time.sleep(5)
            cycles.append(last_cycle())
            return cycles[-1][0] >= JOBS and cycles[-1][1] > 0

        cycles: list[tuple[int, float]] = []
        peers.wait_until(covered, timeout_s=1500)
        planned = _planned(commands.run("squeue", "--start", "-ho", "%S"))
        print(f"Slurm planned {planned:,} of {JOBS:,} jobs in {cycles[-1][1]:.0f} s")
        return [cycles[-1][0] / cycles[-1][1]]


def main() -> None:
    rates = {"Rota": with_rota(), "Slurm": with_slurm()}
    report.table(f"Planning {JOBS:,} jobs on {NODES:,} full nodes", "jobs/s", rates, "Slurm")
