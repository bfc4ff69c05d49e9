"""A long queue of separate jobs: accepting it, listing it, holding it and starting with it."""

import os
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path
from statistics import quantiles

import psutil

from bench import peers, report
from bench.bystander import bystander
from rota.client.home import SOCKET

JOBS = int(os.environ.get("BENCH_JOBS", 100_000))
BATCH, LOOPS, POLLERS, POLLING_S, ROUNDS = 10_000, 4, 20, 10, 5
DIFFERENT, ALIKE, SLURM = "Rota", "Rota, all with one script", "Slurm, tuned"


def _fill_rota(commands: peers.Commands, line: str) -> None:
    client = commands.client()
    for first in range(0, JOBS, BATCH):
        client.submit_many([line.format(n) for n in range(first, first + BATCH)], time=10)


def _fill_slurm(commands: peers.Commands) -> None:
    def loop(first: int) -> None:
        for n in range(first, JOBS, LOOPS):
            commands.time_ms("sbatch", "--time=10", f"--wrap=echo {n}")

    with ThreadPoolExecutor(LOOPS) as pool:
        list(pool.map(loop, range(LOOPS)))


def _controller(commands: peers.Commands) -> psutil.Process:
    if "SLURM_CONF" not in commands.environment:
        return commands.daemons()[0]
    home = Path(commands.environment["SLURM_CONF"]).parent
    return psutil.Process(int((home / "pids" / "slurmctld").read_text().split()[0]))


def _start_ms(commands: peers.Commands, restarted: ExitStack) -> float:
    """From the birth of a new controller until it answers for the last job.

    Neither is asked until it listens, since Slurm's commands would wait a second to try again.
    """
    if conf := commands.environment.get("SLURM_CONF"):
        commands.run(peers.SLURM_PEER, "restart-ctld", os.path.dirname(conf))
        # The script returns as soon as it has started the daemon.
        start, controller = time.perf_counter(), _controller(commands)
        peers.wait_until(controller.net_connections, pause_s=0.02)
    else:
        (old := _controller(commands)).terminate()
        peers.wait_until(lambda: not old.is_running() or old.status() == psutil.STATUS_ZOMBIE)
        socket = Path(commands.environment["ROTA_HOME"], SOCKET)
        start, argv, stale = time.perf_counter(), [peers.ROTA, "controller"], socket.stat()
        new = subprocess.Popen(argv, env=commands.environment, stderr=subprocess.DEVNULL)
        restarted.callback(new.wait)
        peers.wait_until(lambda: socket.stat() != stale, pause_s=0.02)
    assert commands.run("squeue", f"-hj{JOBS}", "-o%T") == "PENDING\n"
    return (time.perf_counter() - start) * 1000


def _polling_ms(commands: peers.Commands) -> float:
    """The 99th percentile, among clients that each ask for one job after another."""
    with ExitStack() as stack:
        ids = range(1, JOBS, JOBS // POLLERS)
        pollers = [stack.enter_context(bystander(commands, job, pause_s=0)) for job in ids]
        for poller in pollers:
            poller.waits_ms()
        time.sleep(POLLING_S)
        return quantiles([ms for poller in pollers for ms in poller.waits_ms()], n=100)[-1]


def main() -> None:
    fills = {
        DIFFERENT: (peers.rota, lambda commands: _fill_rota(commands, "echo {}")),
        ALIKE: (peers.rota, lambda commands: _fill_rota(commands, "echo")),
        SLURM: (peers.slurm, _fill_slurm),
    }
    figures: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    with peers.scratch() as work, chdir(work), ExitStack() as restarted, ExitStack() as clusters:
        systems = {}
        for name, (cluster, fill) in fills.items():
            commands = systems[name] = clusters.enter_context(cluster(16))
            node = commands.run("sinfo", "-ho%N").strip()
            commands.run("scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=bench")
            figures["Accepted, jobs/s"][name].append(JOBS / peers.ms(fill, commands) * 1000)
            figures["Memory, MB"][name].append(_controller(commands).memory_info().rss / 1e6)
            assert commands.run("squeue", "-ht", "PD").count("\n") == JOBS
            if name == DIFFERENT:
                polling_ms = _polling_ms(commands)
        for _ in range(ROUNDS):
            for name, commands in systems.items():
                figures["`squeue`, ms"][name].append(commands.time_ms("squeue"))
        for _ in range(ROUNDS):
            for name, commands in systems.items():
                figures["Start-up, ms"][name].append(_start_ms(commands, restarted))
                megabytes = _controller(commands).memory_info().rss / 1e6
                figures["Memory after that, MB"][name].append(megabytes)
    for label, samples in figures.items():
        what, unit = label.split(", ")
        report.table(f"{what}, with {JOBS:,} pending", unit, samples, SLURM)
    print(f"\nWith {POLLERS} clients polling Rota, 99% were answered in {polling_ms:.0f} ms.")
