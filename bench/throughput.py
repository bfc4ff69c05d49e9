"""Short jobs a second: from the submission until the last output was written.

The peers' own waits look only now and then, so to time those would be unfair to them. Each way of
running the work returns the time at which it submitted.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, chdir
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import rota
from bench import peers, report

ROUNDS = int(os.environ.get("BENCH_ROUNDS", 5))
SLOW_S = 30  # What takes longer sits every other round out.


class Work(NamedTuple):
    jobs: int
    cpus: int
    is_chain: bool = False

    def line(self, n: int) -> str:
        """A link of a chain fails unless the one before has written its output."""
        return f"test -s {n - 1}.out && " * (self.is_chain and n > 1) + f"echo {n}"


def as_array(cluster: Callable[[int], AbstractContextManager[peers.Commands]], work: Work) -> float:
    options = "--wait", f"--array=1-{work.jobs}", "--output=%a.out"
    with cluster(work.cpus) as commands:
        start = time.time()
        commands.run("sbatch", *options, "--wrap=echo $SLURM_ARRAY_TASK_ID")
        return start


def by_api(work: Work) -> float:
    jobs: list[rota.JobSpec] = []
    for n in range(1, work.jobs + 1):
        jobs.append(rota.JobSpec(work.line(n), after=jobs[-1:] * work.is_chain, output=f"{n}.out"))
    with peers.rota(work.cpus) as commands:
        client, start = commands.client(), time.time()
        client.wait(client.submit_many(jobs))
        return start


def with_hyperqueue(work: Work) -> float:
    # Its server runs on threads of the caller, so it gets a process that can take them away.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_hyperqueue, work).result()


def _hyperqueue(work: Work) -> float:
    """As the tasks of one job, with no journal and no file for errors, which is its fastest."""
    for fd in (1, 2):  # It prints a banner and a progress bar.
        os.dup2(os.open(os.devnull, os.O_WRONLY), fd)
    with peers.scratch() as home:
        os.environ.update(RUST_LOG="error", TMPDIR=str(home))
        from hyperqueue import Job, LocalCluster
        from hyperqueue.cluster import WorkerConfig

        with LocalCluster(str(home), WorkerConfig(cores=work.cpus)) as cluster:
            client, warm_up, job, before = cluster.client(), Job(), Job(), []
            warm_up.program(["true"], stdout=None, stderr=None)
            client.wait_for_jobs([client.submit(warm_up)])
            for n in range(1, work.jobs + 1):
                argv, output = ["/bin/sh", "-c", work.line(n)], os.path.abspath(f"{n}.out")
                task = job.program(argv, stdout=output, stderr=None, deps=before)
                before = [task] * work.is_chain
            start = time.time()
            client.wait_for_jobs([client.submit(job)])
            return start


SLURM, HYPERQUEUE = "Slurm, tuned", "HyperQueue"
_FAST = {
    "Rota, an array": partial(as_array, peers.rota),
    "Rota, separate jobs by API": by_api,
    HYPERQUEUE: with_hyperqueue,
}
_SLURM = {SLURM: partial(as_array, peers.slurm)}
# The work, the systems that do it, and the one that they are compared with.
CASES: dict[str, tuple[Work, dict[str, Callable[[Work], float]], str]] = {
    "3,000 shell jobs on 16 declared CPUs": (Work(3000, 16), _FAST | _SLURM, HYPERQUEUE),
    "The same on 2 CPUs": (Work(3000, 2), _FAST, HYPERQUEUE),
    "A chain of 1,000": (
        Work(1000, 16, is_chain=True),
        {"Rota": by_api, HYPERQUEUE: with_hyperqueue},
        HYPERQUEUE,
    ),
    "3,000 shell jobs under `--multi-user`": (
        Work(3000, 16),
        {"Rota, with cgroups": partial(as_array, peers.rota_multi_user)} | _SLURM,
        SLURM,
    ),
}


def rate(name: str, run: Callable[[Work], float], work: Work, parent: Path) -> float:
    with chdir(mkdtemp(dir=parent)):
        os.sync()
        start, outputs = run(work), {n: Path(f"{n}.out") for n in range(1, work.jobs + 1)}
        for n, output in outputs.items():
            assert output.read_text() == f"{n}\n", f"{name} skipped job {n}"
        return work.jobs / (max(output.stat().st_mtime for output in outputs.values()) - start)


def main() -> None:
    # Nothing is deleted before the end: ext4 is slow to make files where others have just gone.
    with peers.scratch() as parent:
        for title, (work, systems, baseline) in CASES.items():
            rates = defaultdict[str, list[float]](list)
            for number in range(ROUNDS):
                for name, run in systems.items():
                    if number % 2 == 0 or work.jobs / rates[name][0] < SLOW_S:
                        rates[name].append(rate(name, run, work, parent))
            report.table(title, "jobs/s", rates, baseline)
