"""Convergence to the shares: the real engine, a made-up clock, and users who always have work."""

import random
from collections import Counter
from heapq import heappop, heappush

from tests.engine.world import World, machine

DEFINITIONS = (
    "add account phys fairshare=6",
    "add account chem fairshare=3",
    "add account bio fairshare=1",
    "add user ana account=phys fairshare=2",
    "add user raj account=phys fairshare=1",
    "add user mei,idle1,idle2,idle3 account=chem",
    "add user tom account=bio",
)
SHARES = {"ana": 0.4, "raj": 0.2, "mei": 0.3, "tom": 0.1}
# The one with the fewest shares keeps the most jobs waiting, and the largest.
WAITING = {"ana": 8, "raj": 8, "mei": 8, "tom": 60}
WIDTHS = {"ana": [1, 2], "raj": [1, 4], "mei": [1, 2, 4], "tom": [4, 8]}


def simulate(days: float, cpus: int) -> dict[str, float]:
    """Each user's fraction of the CPU time."""
    rng, world = random.Random(0), World(machine("n1", cpus))
    world.manage(*DEFINITIONS)
    until, ends, started, used = world.now + days * 86400, [], set(), Counter[str]()

    def submit(user: str) -> None:
        world.submit(spec={"user": user}, cpus_per_task=rng.choice(WIDTHS[user]), time=4 * 3600)

    for user in reversed(WAITING):
        for _ in range(WAITING[user]):
            submit(user)
    while world.now < until:
        while fresh := world.cluster.ledger.running.keys() - started:
            for job in map(world.job, sorted(fresh)):
                started.add(job.id)
                run_s = rng.uniform(600, 4 * 3600)
                used[job.spec.user] += min(run_s, until - world.now) * job.run.shares[0].cpus
                heappush(ends, (world.now + run_s, job.id))
                submit(job.spec.user)
        world.now, job_id = heappop(ends)
        world.end(job_id)
    return {user: used[user] / used.total() for user in SHARES}


def main() -> None:
    print(f"\n| Part of 64 CPUs' time | {' | '.join(SHARES)} |\n|---{'|---' * len(SHARES)}|")
    for name, parts in [
        ("Shares", SHARES),
        *((f"After {d} days", simulate(d, 64)) for d in (1, 3, 14)),
    ]:
        print(f"| {name} | {' | '.join(f'{part:.1%}' for part in parts.values())} |")
