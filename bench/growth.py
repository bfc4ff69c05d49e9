"""The engine's CPU time for one job, from submission to end, as the queue and cluster grow."""

import gc
import time
from collections.abc import Callable

from msgspec.structs import replace

from rota.engine import admission, lifecycle, turn
from rota.engine.cluster import Start
from rota.model.dependency import parse_dependency
from rota.model.job import Exit
from rota.model.spec import Draft, Request, Spec
from tests.engine.world import World, machine

JOBS, QUEUES = 1500, (10_000, 100_000, 1_000_000)
_PLAIN, _SINGLETON = (Spec("u", is_batch=True, time_limit_s=600) for _ in range(2))


def _varied(n: int) -> Spec:
    request = Request(cpus_per_task=1 + n % 7, memory_mb=1 + n % 3989)
    return replace(_PLAIN, request=request, time_limit_s=600 + n)


# The nodes, the definitions, the n-th job that waits, and the n-th that is timed.
Case = tuple[int, tuple[str, ...], Callable[[int], Spec], Callable[[int], Spec]]
CASES: dict[str, Case] = {
    "All alike": (10, (), lambda n: _PLAIN, lambda n: _PLAIN),
    "All alike, 10,000 nodes": (
        10_000,
        (),
        *[lambda n: replace(_PLAIN, request=Request(tasks=16))] * 2,
    ),
    "Every shape different": (10, (), _varied, _varied),
    "Singletons": (10, (), *[lambda n: _SINGLETON] * 2),
    "2,000 users": (10, (), *[lambda n: replace(_PLAIN, user=f"u{n % 2000}")] * 2),
    "2,000 users at a group's cap": (
        10,
        ("modify qos normal set GrpTRES=cpu=50",),
        *[lambda n: replace(_PLAIN, user=f"u{n % 2000}")] * 2,
    ),
    "Blocked by a limit, every shape different": (
        10,
        ("add qos held MaxJobsPU=1",),
        lambda n: replace(_varied(n), qos="held"),
        lambda n: _PLAIN,
    ),
}


def cost_us(case: Case, waiting: int) -> float:
    nodes, definitions, backlog, timed = case
    world = World(*(machine(f"n{n}", 16) for n in range(nodes)))
    world.manage(*definitions)
    cluster, steps = world.cluster, []

    def submit(spec: Spec) -> None:
        # One user can have only so many unfinished jobs.
        dependency = parse_dependency("singleton" * (spec is _SINGLETON))
        admission.submit(
            cluster, Draft(spec).changed(uid=cluster.next_id % 4), dependency=dependency
        )

    def take_turn() -> None:
        cluster.now += 0.002
        turn.advance(cluster)
        turn.next_wake_at(cluster)
        steps.extend(e.step for _, e in cluster.take_output().effects if isinstance(e, Start))

    for n in range(waiting):
        submit(backlog(n))
    take_turn()
    gc.freeze()
    start = time.process_time()
    for n in range(JOBS):
        submit(timed(waiting + n))
        take_turn()
        step = steps.pop(0)
        for share in step.shares:
            lifecycle.on_exit(cluster, share.node, step.id, Exit(cluster.now, (0,)))
        take_turn()
    spent_s = time.process_time() - start
    gc.unfreeze()
    return spent_s / JOBS * 1e6


def main() -> None:
    print(f"\n| µs for one job | {' | '.join(f'{n:,} waiting' for n in QUEUES)} |")
    print("|---" * (len(QUEUES) + 1) + "|")
    for name, case in CASES.items():
        print(f"| {name} | {' | '.join(f'{cost_us(case, n):,.0f}' for n in QUEUES)} |", flush=True)
