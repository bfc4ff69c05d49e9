"""`rota simulate`, start to finish, on the logs in the folder BENCH_LOGS, or on made-up ones."""

import json
import os
import random
import subprocess
import time
from math import prod
from pathlib import Path

from bench import peers

MADE_UP_JOBS = 100_000


def _make_up(path: Path, processors: int) -> Path:
    """Jobs of 1 processor to an eighth of the machine, arriving fast enough to fill 85% of it."""
    rng, jobs, now = random.Random(1), [], 0.0
    for _ in range(MADE_UP_JOBS):
        limit = rng.choice([1800, 4 * 3600, 12 * 3600, 86400])
        width = 2 ** int(rng.random() ** 2 * (processors // 8).bit_length())
        jobs.append((width, limit, max(1, int(limit * rng.random() ** 2))))
    gap_s = sum(width * run for width, _, run in jobs) / (0.85 * processors * len(jobs))
    with open(path, "w") as file:
        file.write(f"; MaxProcs: {processors}\n")
        for number, (width, limit, run) in enumerate(jobs, start=1):
            now += rng.expovariate(1 / gap_s)
            file.write(
                f"{number} {now:.0f} -1 {run} {width} -1 -1 {width} {limit} -1 1 {number % 50}\n"
            )
    return path


def _simulate(log: Path, policy: str) -> tuple[dict[str, float], float]:
    start = time.perf_counter()
    argv = [peers.ROTA, "simulate", str(log), f"--policy={policy}", "--json"]
    figures = json.loads(subprocess.check_output(argv, stderr=subprocess.DEVNULL))
    return figures, figures["jobs"] / (time.perf_counter() - start)


def main() -> None:
    print(
        "\n| Log | Processors | Jobs/s, easy | Slowdown, easy | Slowdown, responsive "
        "| Mean wait | Longest wait |"
    )
    print("|---" * 7 + "|")
    gains = []
    with peers.scratch() as work:
        logs = sorted(Path(os.environ.get("BENCH_LOGS", work)).glob("*.swf*"))
        for log in logs or [_make_up(work / f"made-up-{n}.swf", n) for n in (800, 8000, 80_000)]:
            (easy, rate), (responsive, _) = (_simulate(log, p) for p in ("easy", "responsive"))
            slowdowns = [each["mean_bounded_slowdown"] for each in (easy, responsive)]
            waits = [f"{responsive[key] / easy[key]:.2f}x" for key in ("mean_wait_s", "max_wait_s")]
            gains.append(slowdowns[0] / slowdowns[1])
            cells = [
                log.name,
                f"{easy['processors']:,}",
                f"{rate:,.0f}",
                *(f"{s:.2f}" for s in slowdowns),
                *waits,
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean gain in slowdown: {prod(gains) ** (1 / len(gains)):.2f}")
