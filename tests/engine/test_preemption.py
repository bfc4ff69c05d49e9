import random
from itertools import combinations

import pytest

from rota.engine import control, forecast, nodes, reservations
from rota.model.errors import Refused
from rota.model.job import State
from rota.model.node import Drain
from rota.model.reservation import Reservation
from rota.store.store import Store
from tests.engine.world import World, machine

LOW, HIGH = {"qos": "low"}, {"qos": "high"}


def site(count=2, low="", high="", gpus=(), **options):
    world = World(*(machine(f"n{n + 1}", gpus=gpus) for n in range(count)), **options)
    world.manage(f"add qos low {low}", f"add qos high preempt=low priority=1 {high}")
    return world


def stopping(world):
    return sorted(
        {step.job for step in world.stops if step in set().union(*world.running.values())}
    )


def test_idle_and_preemptable_nodes_count_together():
    world = site()
    victim = world.submit(spec=LOW, cpus_per_task=4)
    job = world.submit(spec=HIGH, nodes=2, cpus_per_task=4)
    assert (stopping(world), world.state(job)) == ([victim], State.PENDING)
    thief = world.submit(spec={"nice": -(10**6)})
    world.end(victim, code=-15)
    assert [world.state(each) for each in (job, victim, thief)] == ["RUNNING", "PENDING", "PENDING"]
    assert [run.outcome for run in world.job(victim).earlier_runs] == [State.PREEMPTED]


def test_freed_room_goes_to_the_preemptor_and_an_impossible_job_preempts_nobody():
    world = site(1)
    victim = world.submit(spec=LOW)
    world.submit()
    world.submit(spec=HIGH, cpus_per_task=4)
    assert not stopping(world)
    job = world.submit(spec=HIGH, cpus_per_task=3)
    world.end(*stopping(world), code=-15)
    world.wait(100)
    assert (world.state(job), world.job(victim).attempts, stopping(world)) == ("RUNNING", 1, [])


def test_a_job_that_a_limit_holds_preempts_nobody():
    world = site(high="MaxJobsPU=1")
    for _ in range(2):
        world.submit(spec=LOW, cpus_per_task=4)
    world.submit(spec=HIGH, cpus_per_task=4, array="1-2")
    assert stopping(world) == [2]


@pytest.mark.parametrize("seed", range(40))
def test_the_victims_are_the_fewest(seed):
    rng, world = random.Random(seed), site(3)
    for _ in range(9):
        spec = LOW if rng.random() < 0.85 else {}
        world.submit(spec=spec, nodes=rng.choice([1, 1, 2]), cpus_per_task=rng.choice([1, 1, 2, 3]))
    for job in [job for job in world.cluster.jobs.values() if job.state is State.PENDING]:
        world.do(control.hold, job, "JobHeldUser")
    running = [job for job in world.cluster.jobs.values() if job.run]
    count, cpus = rng.randint(1, 3), rng.randint(1, 4)

    def fits(gone):
        held = [share for job in running if job not in gone for share in job.run.shares]
        free = (4 - sum(s.cpus for s in held if s.node == node) for node in world.machines)
        return sum(room >= cpus for room in free) >= count

    prey = [job for job in running if job.spec.qos == "low"]
    sizes = (n for n in range(len(prey) + 1) if any(map(fits, combinations(prey, n))))
    fewest = next(sizes, None)
    job = world.submit(spec=HIGH, nodes=count, cpus_per_task=cpus)
    assert len(stopping(world)) == (fewest or 0)
    world.end(*stopping(world), code=-15)
    assert (world.state(job) is State.RUNNING) == (fewest is not None)


def test_one_wide_victim_is_found_among_many_small_ones():
    world = site(120)
    for _ in range(110 * 2):
        world.submit(spec=LOW, cpus_per_task=2)
    wide = world.submit(spec=LOW, nodes=10, cpus_per_task=4)
    world.submit(spec=HIGH, nodes=12, cpus_per_task=4)
    assert len(stopping(world)) == 5 and wide in stopping(world)


def test_grace_time_and_the_promise_outlast_a_restart(tmp_path):
    world = site(1, "GraceTime=60 PreemptMode=cancel", gpus=["a"], store=Store(tmp_path / "db"))
    victim, job = world.submit(spec=LOW, gpus=1), world.submit(spec=HIGH, gpus=1)
    assert forecast.near(world.cluster)[job].start == world.now + 60
    world.wait(59)
    world.crash()
    world.connect()
    assert not stopping(world) and world.job(job).promise
    world.wait(1)
    world.end(*stopping(world), code=-15)
    assert (world.state(victim), world.job(job).run.shares[0].gpus) == (State.PREEMPTED, (0,))


def test_a_victim_may_finish_in_its_grace_time_or_be_spared():
    world = site(1, "GraceTime=60")
    victim, job = world.submit(spec=LOW, tasks=4), world.submit(spec=HIGH)
    world.cancel(job)
    world.wait(60)
    assert world.state(victim) is State.RUNNING
    job = world.submit(spec=HIGH)
    world.end(victim)
    assert (world.state(victim), world.state(job)) == (State.COMPLETED, State.RUNNING)


def test_a_preemptor_waits_for_housekeeping_and_takes_no_second_victim():
    world = site(config='[housekeeping]\ncommand = ["clean"]')
    for _ in range(2):
        world.submit(spec=LOW, tasks=4)
    job = world.submit(spec=HIGH, tasks=4)
    world.end(2, code=-15)
    assert (world.state(job), stopping(world)) == (State.PENDING, [])
    world.end(2)
    assert world.state(job) is State.RUNNING


def test_a_preemptor_whose_node_drains_looks_again():
    world = site(low="GraceTime=10")
    for _ in range(2):
        world.submit(spec=LOW, tasks=4)
    job = world.submit(spec=HIGH, tasks=4)
    world.do(nodes.set_drain, ["n2"], Drain("bad", "root", 0))
    assert [share.node for share in world.job(job).promise.shares] == ["n1"]


def test_one_queue_preempts_another():
    config = '[queues.main]\npreempts = ["spare"]\n[queues.spare]\npreempt_mode = "cancel"'
    world = World(config=config)
    victim = world.submit(spec={"queues": ("spare",)}, tasks=4)
    world.submit()
    world.end(*stopping(world), code=-15)
    assert (world.state(victim), world.active()) == (State.PREEMPTED, ["2"])


def reserve(world, start_s, length_s, hosts=("n1",), **fields):
    start = world.now + start_s
    return world.do(reservations.put, Reservation("r", start, start + length_s, hosts, **fields))


def test_jobs_run_up_to_maintenance_and_resume_after_it():
    world = World()
    reserve(world, 100, 50, flags=("MAINT",))
    long, short = world.submit(time=101), world.submit(time=100)
    assert world.active() == [str(short)]
    assert world.reason(long).word == "ReqNodeNotAvail, Reserved for maintenance"
    assert forecast.near(world.cluster)[long].start == world.now + 150
    world.wait(149)
    assert world.state(long) is State.PENDING
    world.wait(1)
    assert world.state(long) is State.RUNNING and not world.cluster.reservations


def test_a_reservation_is_for_its_users_and_they_block_nobody():
    world = World(machine("n1"), machine("n2"), config='[queues.main]\npolicy = "fcfs"')
    reserve(world, 100, 1000, users=("u",))
    with pytest.raises(Refused, match="is not for ana"):
        world.submit(spec={"user": "ana"}, reservation="r")
    inside = [world.submit(reservation="r", tasks=4) for _ in range(2)]
    outside = [world.submit(tasks=4) for _ in range(2)]
    assert world.reason(inside[0]).word == "Reservation"
    assert forecast.near(world.cluster)[inside[0]].start == world.now + 100
    world.wait(100)
    assert [world.job(job).run.nodes for job in (inside[0], outside[0])] == [["n1"], ["n2"]]
    with pytest.raises(Refused, match="is in the reservation"):
        world.do(reservations.delete, "r")
    world.end(*inside[:1])
    assert world.active() == [str(inside[1]), str(outside[0])]


def test_a_reservation_over_running_jobs_must_say_so():
    world = World()
    world.submit(time=200)
    with pytest.raises(Refused, match="jobs may still be running on n1"):
        reserve(world, 100, 50, users=("u",))
    assert reserve(world, 200, 50, users=("u",))
    assert reserve(world, 100, 50, users=("u",), flags=("IGNORE_JOBS",))


def test_a_preemptor_that_is_changed_during_the_grace_time_keeps_its_turn():
    world = site(1, "GraceTime=60")
    victim, job = world.submit(spec=LOW, tasks=4), world.submit(spec=HIGH)
    world.act(job, control.update, changes={"comment": "new"})
    world.wait(60)
    assert stopping(world) == [victim]


def test_a_job_preempts_nobody_if_the_grace_time_would_take_it_into_maintenance():
    world = site(1, "GraceTime=600")
    world.submit(spec=LOW, tasks=4, time=900)
    reserve(world, 1000, 50, flags=("MAINT",))
    assert not world.job(world.submit(spec=HIGH, time=900)).promise


def test_a_promise_lapses_when_its_queue_stops():
    world = site(1)
    victim, job = world.submit(spec=LOW, tasks=4), world.submit(spec=HIGH)
    world.do(control.set_queue_state, ["main"], {"started": False})
    world.end(victim, code=-15)
    assert world.reason(job).word == "PartitionDown"


def test_a_qos_does_not_preempt_in_a_queue_that_has_its_own_order():
    world = site(1, config='[queues.main]\n[queues.b]\npreempts = ["main"]\n[queues.c]')
    world.submit(spec=LOW | {"queues": ("b",)}, tasks=4)
    world.submit(spec=HIGH | {"queues": ("c",)})
    assert not stopping(world)


def test_an_overlapping_reservation_does_not_let_jobs_into_maintenance():
    world = World()
    world.do(reservations.put, Reservation("m", 1100, 1200, ("n1",), flags=("MAINT",)))
    reserve(world, 0, 500, users=("u",), flags=("OVERLAP",))
    assert [bool(world.job(world.submit(reservation="r", time=t)).run) for t in (101, 100)] == [
        False,
        True,
    ]
