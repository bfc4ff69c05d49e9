"""Each feature through each interface, on a small cluster and on a large and busy one."""

import os
import random
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from itertools import count
from statistics import median
from typing import NamedTuple

import rota
from bench import peers
from bench.bystander import bystander
from bench.pretenders import pretenders

ROUNDS, CPUS, BATCH = 3, 8, 10_000


class Size(NamedTuple):
    nodes: int
    finished: int
    waiting: int


SIZES = {"Small": Size(2, 20, 20), "Large": Size(1000, 50_000, 100_000)}

# {done}, {running} and {waiting} are ids; {new} is a job submitted for the purpose; {n} counts.
COMMANDS = """
    sbatch --wrap=true
    sbatch --array=1-1000000 --hold --wrap=true
    sbatch --dependency=afterok:{waiting} --wrap=true
    sbatch --test-only --wrap=true
    squeue
    squeue -j {waiting}
    squeue -t running
    squeue --name=j7
    squeue --start
    scancel {new}
    scancel --name=none
    sinfo
    sinfo -N -l
    sacct -j {done}
    sacct -X
    scontrol show job {waiting}
    scontrol show node n1
    scontrol show nodes
    scontrol show partition
    scontrol update JobId={new} TimeLimit=7
    scontrol hold {new}
    scontrol show assoc_mgr
    sacctmgr -i add account a{n}
    sacctmgr show assoc
    sshare -a
    sprio
    sprio -j {waiting}
    sstat -j {running}
    seff {done}
    rota submit --wrap=true
    rota jobs
    rota jobs --json
    rota jobs {waiting}
    rota cancel {new}
    rota wait {done}
    rota events {done}
    rota why {waiting}
    rota report {done}
    rota nodes
    rota nodes drain n1 test{n}
    rota queue list
    rota housekeeping list
    rota gang create g{n} --group workers:2:cpus=1
    rota limits
    rota usage
    rota top --once
    rota warn
    rota status
    rota reload
    rota backup {n}.db
"""
CALLS: dict[str, Callable[[rota.Client, dict[str, int]], object]] = {
    "submit()": lambda client, _: client.submit("true"),
    "submit_many(), 1,000": lambda client, _: client.submit_many(["true"] * 1000),
    "job()": lambda client, ids: client.job(ids["waiting"]),
    "jobs()": lambda client, _: client.jobs(),
    "wait()": lambda client, ids: client.wait(ids["done"]),
    "cancel()": lambda client, ids: client.cancel(ids["new"]),
    "nodes()": lambda client, _: client.nodes(),
}
PATHS = """
    /api/v1/jobs /api/v1/jobs?limit=1000 /api/v1/jobs?state=running /api/v1/jobs/{waiting}
    /api/v1/jobs/{done}/events /api/v1/running /api/v1/nodes /api/v1/queues /api/v1/limits /metrics
    / /jobs /jobs/{running} /running /nodes /timeline
"""


def _fill(commands: peers.Commands, size: Size) -> dict[str, int]:
    rng, client = random.Random(2), commands.client()

    def submit(command: str, total: int, cpus: Callable[[], int]) -> list[int]:
        jobs = [
            rota.JobSpec(
                f"{command} # {n}", name=f"j{n}", cpus=cpus(), time=30 * rng.randint(1, 48)
            )
            for n in range(total)
        ]
        batches = (jobs[at : at + BATCH] for at in range(0, total, BATCH))
        return [job for batch in batches for job in client.submit_many(batch)]

    done = submit("true", size.finished, lambda: 1)
    client.wait(done[-BATCH:])
    running = submit("sleep", size.nodes * 2, lambda: CPUS // 2)
    waiting = submit("sleep", size.waiting, lambda: rng.randint(1, CPUS))
    peers.wait_until(lambda: commands.run("squeue", "-ht", "R").count("\n") == len(running))
    return {"done": done[0], "running": running[0], "waiting": waiting[len(waiting) // 2]}


def _probes(
    commands: peers.Commands, get: Callable[[str], bytes]
) -> Iterator[tuple[str, Callable[[dict[str, int]], object]]]:
    def command(line: str, ids: dict[str, int]) -> None:
        commands.time_ms(*shlex.split(line.format(**ids)))

    for line in map(str.strip, COMMANDS.strip().splitlines()):
        yield line, partial(command, line)
    for name, call in CALLS.items():
        yield f"Client.{name}", partial(call, commands.client())
    for path in PATHS.split():
        yield f"GET {path}", lambda ids, path=path: get(path.format(**ids))


def measure(size: Size) -> Iterator[tuple[str, float, float]]:
    """Each probe's time, and the longest that it made another user wait."""
    with (
        peers.scratch() as work,
        chdir(work),
        peers.rota_controller() as commands,
        pretenders(commands, size.nodes, CPUS),
        peers.web(commands) as get,
    ):
        ids, client, numbers = _fill(commands, size), commands.client(), count()
        with bystander(commands, ids["running"]) as other:
            for name, probe in _probes(commands, get):
                if os.environ.get("BENCH_PROBES", "") not in name:
                    continue
                times, waits = [], []
                for _ in range(ROUNDS):
                    ids |= {"new": client.submit("sleep"), "n": next(numbers)}
                    other.waits_ms()
                    times.append(peers.ms(probe, ids))
                    waits.append(max(other.waits_ms(), default=0))
                yield name, median(times), median(waits)


def main() -> None:
    rows = defaultdict(list)
    for size in SIZES.values():
        for name, *figures in measure(size):
            rows[name].append(figures)
    print("\n| Median, ms | Small | Large | Another's longest wait |\n|---|---|---|---|")
    for name, ((small, _), (large, wait)) in rows.items():
        print(f"| `{name}` | {small:,.0f} | {large:,.0f} | {wait:,.0f} |")
