import pytest

from bench.shares import SHARES, simulate
from rota.engine import control
from rota.model.job import State
from tests.engine.world import World, machine

ANA, RAJ = {"user": "ana", "uid": 1}, {"user": "raj", "uid": 2}


@pytest.mark.parametrize("array", ["", "1-100000"])
def test_a_flood_does_not_lock_out_a_later_user(array):
    world = World(machine("n1", 2))
    for _ in range(1 if array else 1500):
        world.submit(spec=ANA, array=array)
    world.wait(5)
    late = world.submit(spec=RAJ)
    world.end(world.active()[0])
    assert world.state(late) is State.RUNNING


def test_use_converges_to_the_shares_at_each_level():
    fractions = simulate(days=10, cpus=16)
    assert fractions == pytest.approx(SHARES, abs=0.015)


def test_old_use_decays():
    world = World(machine("n1", 1), config='[priority]\nhalf_life = "1h"')
    for spec, run_s, pause_s in ((ANA, 3600, 36000), (RAJ, 60, 0)):
        job = world.submit(spec=spec)
        world.wait(run_s)
        world.end(job)
        world.wait(pause_s)
    world.submit()
    raj, ana = world.submit(spec=RAJ), world.submit(spec=ANA)
    world.wait(1)
    assert world.line() == [ana, raj]


def test_each_part_of_the_priority_orders_the_line():
    config = "[priority]\nsize = 4000\n[queues.main]\ndefault = true\n[queues.vip]\npriority = 3"
    world = World(config=config)
    world.manage("add qos half priority=5", "add qos full priority=10")
    world.submit(tasks=4)
    old = world.submit()
    world.wait(86400)
    new, wide, half = world.submit(), world.submit(tasks=3), world.submit(spec={"qos": "half"})
    vip = world.submit(spec={"queues": ("vip",)})
    assert world.line() == [half, wide, old, new]
    parts = world.cluster.waiting.priorities.parts
    assert parts(world.job(old), "main", world.now)[1:] == pytest.approx(
        (100, 5e5, 1000, 0, 0), abs=2
    )
    assert parts(world.job(half), "main", world.now).qos == 500_000
    world.end(1)
    assert world.state(vip) is world.state(half) is State.RUNNING


def test_a_priority_that_an_administrator_sets_stays_as_it_is():
    world = World(machine("n1", 1))
    _, first, second = world.submit(), world.submit(), world.submit()
    shown = world.cluster.waiting.priority
    world.act(
        second,
        control.update,
        changes={},
        priority=shown(world.job(first), "main", world.now) + 50,
    )
    assert world.line() == [second, first]
    world.wait(86400)
    assert world.line() == [first, second]
