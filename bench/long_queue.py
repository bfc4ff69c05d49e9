"""A long queue of separate jobs: accepting it, listing it, holding it and starting with it."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from json import loads
from statistics import median, quantiles

import psutil

import rota
from bench import peers

JOBS, BATCH, POLLERS, POLLS = 100_000, 10_000, 20, 50


def _accept_s(commands: peers.Commands) -> float:
    os.environ["ROTA_HOME"] = commands.environment["ROTA_HOME"]
    client, start = rota.Client(), time.perf_counter()
    for first in range(0, JOBS, BATCH):
        jobs = [rota.JobSpec(f"echo {n}") for n in range(first, first + BATCH)]
        assert len(client.submit_many(jobs, time=10)) == BATCH
    return time.perf_counter() - start


def _memory_mb(commands: peers.Commands) -> float:
    pid = loads(commands.run(peers.ROTA, "status", "--json"))["controller"]["pid"]
    return psutil.Process(pid).memory_info().rss / 1e6


def _start_s(commands: peers.Commands) -> float:
    commands.run(peers.ROTA, "down")
    start = time.perf_counter()
    commands.run(peers.ROTA, "up")
    return time.perf_counter() - start


def _poll_ms() -> list[float]:
    def poll(job: int) -> float:
        start = time.perf_counter()
        assert client.job(job).state == "PENDING"
        return (time.perf_counter() - start) * 1000

    client = rota.Client()
    with ThreadPoolExecutor(POLLERS) as pool:
        return list(pool.map(poll, range(1, JOBS, JOBS // (POLLERS * POLLS))))


def main() -> None:
    with peers.rota(16) as commands:
        commands.run(peers.ROTA, "nodes", "drain", commands.run("sinfo", "-ho%N").strip(), "bench")
        rows = {"Accepted by API, jobs/s": JOBS / _accept_s(commands)}
        rows["The controller then, MB"] = _memory_mb(commands)
        assert commands.run("squeue", "-h").count("\n") == JOBS
        for argv in ("squeue",), ("squeue", "-j5"), ("sinfo",), ("sacct", "-j5"):
            times = [peers.time_ms(commands.argv(*argv), commands.environment) for _ in range(3)]
            rows[f"`{' '.join(argv)}`, ms"] = median(times)
        rows[f"{POLLERS} clients polling, 99th percentile, ms"] = quantiles(_poll_ms(), n=100)[-1]
        rows["`rota up`, ms"] = median(_start_s(commands) for _ in range(3)) * 1000
        rows["The controller then, after a start, MB"] = _memory_mb(commands)
    print(f"\n| {JOBS:,} pending jobs | Rota |\n|---|---|")
    for name, value in rows.items():
        print(f"| {name} | {value:,.0f} |")
