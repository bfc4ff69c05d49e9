"""Short jobs a second: from the submission until the submitter knows that all have finished."""

import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from bench import peers, report

JOBS, CPUS, ROUNDS = 3000, 16, 5


def _array(commands: peers.Commands, work: Path) -> float:
    options = "--wait", f"--array=1-{JOBS}", "--output=%a.out"
    start = time.perf_counter()
    commands.run("sbatch", *options, "--wrap=echo $SLURM_ARRAY_TASK_ID", cwd=work)
    return time.perf_counter() - start


def with_rota(work: Path) -> float:
    with peers.rota(CPUS) as commands:
        return _array(commands, work)


def with_slurm(work: Path) -> float:
    with peers.slurm(CPUS) as commands:
        return _array(commands, work)


def with_hyperqueue(work: Path) -> float:
    # Its server runs on threads of the caller, so it gets a process that can take them away.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_hyperqueue, work).result()


def _hyperqueue(work: Path) -> float:
    os.environ["RUST_LOG"] = "error"
    for fd in (1, 2):  # It prints a banner and a progress bar.
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    with peers.scratch() as home, LocalCluster(str(home), WorkerConfig(cores=CPUS)) as cluster:
        client, warm_up, job = cluster.client(), Job(), Job()
        warm_up.program(["true"], stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(warm_up)])
        for n in range(1, JOBS + 1):
            job.program(["/bin/sh", "-c", f"echo {n}"], stdout=f"{work}/{n}.out", stderr=None)
        start = time.perf_counter()
        client.wait_for_jobs([client.submit(job)])
        return time.perf_counter() - start


def main() -> None:
    rates = defaultdict(list)
    rounds = [("Rota", with_rota), ("HyperQueue", with_hyperqueue)] * ROUNDS
    for name, run in [*rounds, ("Slurm, tuned", with_slurm)]:
        with peers.scratch() as work:
            os.sync()
            rates[name].append(JOBS / run(work))
            for n in range(1, JOBS + 1):
                assert (work / f"{n}.out").read_text() == f"{n}\n", f"{name} skipped job {n}"
    report.table(f"{JOBS:,} shell jobs on {CPUS} declared CPUs", "jobs/s", rates, "HyperQueue")
