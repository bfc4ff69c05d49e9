"""Seeded runs of the engine and store under crashes, lost orders and reboots."""

import random
from contextlib import suppress

import pytest
from msgspec.structs import replace

from rota.engine import control
from rota.model.dependency import Verdict
from rota.model.errors import Refused
from rota.model.job import LIVE, Cause
from rota.store.history import History
from rota.store.store import Store
from tests.engine.world import World, machine

KINDS = ("after", "afterok", "afternotok", "afterany", "aftercorr")


def submit(world, rng):
    parent = rng.randrange(1, world.cluster.next_id + 1)
    return world.submit(
        tasks=rng.choice([None, 1, 2, 5]),
        nodes=rng.choice([None, None, 1, 2]),
        gpus=rng.choice([None, None, 1, 3]),
        memory_mb=rng.choice([None, 6000]),
        time=rng.choice([None, 50, 500]),
        array=rng.choice(["", "", "0-4", "1-9:2%2"]),
        after=rng.choice(["", "", "singleton", f"{rng.choice(KINDS)}:{parent}"]),
        held=rng.random() < 0.1,
    )


def meddle(world, rng):
    job = rng.randrange(1, world.cluster.next_id + 1)
    action, arguments = rng.choice(
        [
            (control.cancel, {"uid": 0}),
            (control.requeue, {}),
            (control.hold, {"by": "JobHeldUser"}),
            (control.update, {"changes": {"nice": rng.randrange(9), "time_limit_s": 90}}),
            (control.update, {"changes": {"name": rng.choice(["job", "other"])}}),
        ]
    )
    world.act(rng.choice([job, f"{job}_[1-3]"]), action, **arguments)


def end_a_step(world, rng):
    if steps := sorted((node, step) for node, running in world.running.items() for step in running):
        cause = rng.choice([Cause.EXITED] * 8 + [Cause.DECLINED, Cause.LOST])
        world.end_steps([rng.choice(steps)], rng.choice([0, 0, 1]), cause)


def crash(world, rng):
    world.loses_orders = True
    rng.choice([end_a_step, meddle])(world, rng)
    world.loses_orders = False
    world.crash()
    end_a_step(world, rng)
    if rng.random() < 0.2:
        world.running["n1"].clear()
        world.machines["n1"] = replace(world.machines["n1"], boot_id=str(rng.random()))
    world.connect()


@pytest.mark.parametrize("seed", range(40))
def test_accepted_jobs_survive_crashes_and_finish(seed, tmp_path):
    rng = random.Random(seed)
    store = Store(tmp_path / "db")
    store.db.run("PRAGMA synchronous = OFF")
    world = World(machine("n1", gpus=("a", "b")), machine("n2", 3, gpus=("a",)), store=store)
    world.history = History(tmp_path / "db")
    accepted = []
    for _ in range(250):
        move = rng.choice([submit, submit, meddle, end_a_step, end_a_step, end_a_step, crash])
        with suppress(Refused):
            accepted += filter(None, [move(world, rng)])
        world.wait(rng.choice([0, 1, 200]))
        world.check()

    def live():
        return [job for job in world.cluster.jobs.values() if job.state in LIVE]

    while jobs := live():
        before = world.launches.total(), len(jobs)
        world.wait(60)  # A job that nodes keep declining backs off for up to a minute.
        for job in jobs:
            if job.dependency and job.dependency.verdict is Verdict.NEVER and job.state in LIVE:
                world.do(control.cancel, job, 0)
            elif job.hold and job.state in LIVE:
                world.do(control.hold, job, None)
        while any(world.running.values()):
            end_a_step(world, rng)
            world.check()
        assert (world.launches.total(), len(live())) != before, live()

    assert len(accepted) == len(set(accepted))
    for job_id in accepted:
        records = world.history.jobs([job_id])
        tasks = [task for job in records for task in job.indexes or [job.task]]
        assert not any(job.state in LIVE for job in records)
        assert len(set(tasks)) == len(tasks) == (5 if records[0].spec.array else 1)
    world.wait(1000)
    cluster = world.cluster
    assert not (cluster.jobs or cluster.families or cluster.dependents)
    assert not any(cluster._by_name.values())
