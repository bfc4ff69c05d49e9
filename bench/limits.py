"""What limits cost: the full report beside Slurm's, and the throughput of short jobs."""

import os
import random
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench import peers, report
from rota.engine import admission
from rota.engine.cluster import Cluster
from rota.model.config import Config
from rota.model.spec import Draft, Request, Spec
from rota.store.store import Store

USERS, ACCOUNTS, QOS = 2000, 200, 20
JOBS, CPUS, ROUNDS = 3000, 16, 7
_QOS_LIMITS = "MaxJobsPU=12 MaxSubmitJobsPU=90000 MaxTRESPU=cpu=64,node=4 GrpTRES=cpu=4000"
_ACCOUNT_LIMITS = "GrpJobs=500 GrpTRES=cpu=400 GrpTRESMins=cpu=100000000 MaxWall=1-0"


def definitions(qos_limits: str = _QOS_LIMITS) -> Iterator[str]:
    yield f"add qos {','.join(f'q{n}' for n in range(QOS))} {qos_limits}"
    for qos in range(QOS):
        names = ",".join(f"a{n}" for n in range(qos, ACCOUNTS, QOS))
        yield f"add account {names} qos=q{qos} {_ACCOUNT_LIMITS}"
    for account in range(ACCOUNTS):
        names = ",".join(f"u{n}" for n in range(account, USERS, ACCOUNTS))
        yield f"add user {names} account=a{account} MaxJobs=100"
    yield "add user root account=a0"


def define(commands: peers.Commands, lines: Iterator[str]) -> None:
    text, argv = "\n".join([*lines, "quit\n"]), commands.argv("sacctmgr", "-i")
    subprocess.run(argv, input=text, env=commands.environment, text=True, stdout=-3, check=True)


def fill(commands: peers.Commands, jobs: int) -> None:
    """Write the jobs of 2,000 users to the store, since they are not users of this machine."""
    commands.run(peers.ROTA, "down")
    store = Store(Path(commands.environment["ROTA_HOME"]) / "rota.db")
    cluster = Cluster(Config(), store.load(0), time.time())
    rng = random.Random(jobs)
    for n in range(jobs):
        # The node is drained, so they all wait.
        request = Request(cpus_per_task=1 + n // USERS % 4)
        user = int(USERS * rng.random() ** 2)  # Some have many more than others.
        admission.submit(cluster, Draft(Spec(f"u{user}", 9000 + user, 0, request, is_batch=True)))
    store.commit(cluster.take_output().changes, {})
    store.close()
    commands.run(peers.ROTA, "up")


def report_ms(commands: peers.Commands) -> list[float]:
    argv = commands.argv("scontrol", "show", "assoc_mgr")
    assert commands.run("scontrol", "show", "assoc_mgr").count("u1999") >= 1
    return [peers.time_ms(argv, commands.environment) for _ in range(41)]


def reports() -> None:
    times = {}
    with peers.rota(CPUS) as commands:
        define(commands, definitions())
        commands.run(peers.ROTA, "nodes", "drain", commands.run("sinfo", "-ho%N").strip(), "bench")
        for name, more in (("10,000", 10_000), ("100,000", 90_000)):
            fill(commands, more)
            times[f"Rota, {name} jobs"] = report_ms(commands)
        assert "GrpSubmitJobs=N(100000)" in commands.run("scontrol", "show", "assoc_mgr")
    with peers.slurm(CPUS, "--accounting") as commands:
        define(commands, definitions())
        peers.wait_until(lambda: "u1999" in commands.run("scontrol", "show", "assoc_mgr"))
        times["Slurm, no jobs"] = report_ms(commands)
    report.table("scontrol show assoc_mgr", "ms", times, "Rota, 10,000 jobs")


def throughput(has_limits: bool, work: Path) -> float:
    with peers.rota(CPUS) as commands:
        if has_limits:
            define(commands, definitions(_QOS_LIMITS.replace("=12", f"={CPUS - 1}")))
            fill(commands, 0)
        else:
            (Path(commands.environment["ROTA_HOME"]) / "rota.toml").write_text(
                "[priority]\nfair_share=0"
            )
            commands.run(peers.ROTA, "reload")
        os.sync()
        start = time.perf_counter()
        commands.run("sbatch", "-W", f"-a1-{JOBS}", "-o%a.out", "--wrap=echo ran", cwd=work)
        rate = JOBS / (time.perf_counter() - start)
    assert all((work / f"{n}.out").read_text() == "ran\n" for n in range(1, JOBS + 1))
    return rate


def main() -> None:
    reports()
    rates = defaultdict(list)
    for name, has_limits in [("None", False), ("Limits and fair share", True)] * ROUNDS:
        with peers.scratch() as work:
            rates[name].append(throughput(has_limits, work))
    report.table(f"{JOBS:,} shell jobs", "jobs/s", rates, "None")
