import random
from contextlib import suppress

import pytest

from rota.engine import admission, control, forecast, gangs, lifecycle, nodes
from rota.model.errors import Refused
from rota.model.job import ACTIVE, LIVE, Cause, Exit, State
from rota.model.spec import Draft, Request, Spec
from rota.store.history import History
from rota.store.store import Store
from tests.engine.test_random_faults import crash, end_a_step, meddle, submit
from tests.engine.world import World, machine

TWO = machine("n1", gpus=["a", "a"]), machine("n2", gpus=["a", "b"])
WORKERS = 4, {"cpus_per_task": 2}


def state(world, gang):
    return world.cluster.gangs.by_id[gang].state


def events(world, gang):
    return [event.name for event in world.events if event.job == -gang]


def test_members_take_over_placeholders_and_extra_ones_queue():
    world = World(*TWO)
    gang = world.gang("g", (4, {"cpus_per_task": 2, "gpus_per_node": 1}))
    assert events(world, gang) == [
        "CreatingPlaceholders",
        *["PlaceholderAllocated"] * 4,
        "GangReservationComplete",
    ]
    outsider = world.submit()
    first, array = world.submit(gang=(gang, "a")), world.submit(gang=(gang, "a"), array="1-4")
    assert world.active() == [str(first), *(f"{array}_{task}" for task in (1, 2, 3))]
    assert world.job(first).run.shares[0].cpus == 2 and world.state(outsider) is State.PENDING
    world.check()
    world.end(first, f"{array}_[1-3]")
    world.end(f"{array}_4")
    assert state(world, gang) == "done"


def test_two_gangs_never_hold_a_part_each_and_short_jobs_backfill():
    world = World(*TWO)
    running = world.submit(time=100)
    first, second = (world.gang(name, WORKERS, time=500) for name in "gh")
    member = world.submit(gang=(second, "a"))
    long, short = world.submit(time=101), world.submit(time=100)
    assert world.active() == [str(running), str(short)]
    estimates = forecast.near(world.cluster)
    assert [estimates[job].start - world.now for job in (first, second, long)] == [100, 600, 1100]
    world.end(running, short)
    assert (state(world, first), state(world, second)) == ("running", "reserving")
    world.do(gangs.cancel, world.cluster.gangs.by_id[first], 0)
    assert world.state(member) is State.RUNNING


@pytest.mark.parametrize(
    ("sizes", "parts", "fits"),
    [
        ((4, 4), [3, 3, 2], False),
        ((4, 3), [2, 2, 3], True),
        ((7, 7), [3, 3, 2, 2, 2, 2], True),
        ((10, 10, 10), [5, 4, 4, 3, 3, 3, 3, 3, 2], True),
    ],
)
def test_a_gang_is_refused_only_if_no_packing_fits(sizes, parts, fits):
    world = World(*(machine(f"n{n}", cpus) for n, cpus in enumerate(sizes)))
    groups = [(parts.count(cpus), {"cpus_per_task": cpus}) for cpus in set(parts)]
    if fits:
        assert state(world, world.gang("g", *groups)) == "running"
    else:
        with pytest.raises(Refused, match="3 parts, with 8 CPUs in all, never fit"):
            world.gang("g", *groups)


@pytest.mark.parametrize(
    ("is_hard", "outcome", "of_member"), [(False, "resumed", "RUNNING"), (True, "failed", "FAILED")]
)
def test_a_timeout_counts_from_creation_across_a_restart(is_hard, outcome, of_member, tmp_path):
    world = World(*TWO, store=Store(tmp_path / "db"))
    world.submit()
    gang = world.gang("g", WORKERS, is_hard=is_hard, timeout_s=60)
    member = world.submit(gang=(gang, "a"))
    world.wait(59)
    world.crash()
    world.connect()
    assert (state(world, gang), world.state(member)) == ("reserving", "PENDING")
    world.wait(1)
    assert (state(world, gang), world.state(member)) == (outcome, of_member)
    assert events(world, gang) == [
        "CreatingPlaceholders",
        "PlaceholderTimeOut",
        "GangSchedulingFailed",
    ]


@pytest.mark.parametrize(("timeout_s", "claim_s"), [(None, 900), (60, 60)])
def test_unclaimed_placeholders_are_released(timeout_s, claim_s, tmp_path):
    world = World(*TWO, store=Store(tmp_path / "db"))
    blocker = world.submit()
    gang = world.gang("g", WORKERS, timeout_s=timeout_s)
    world.wait(10**6 if timeout_s is None else 30)
    world.end(blocker)
    member = world.submit(gang=(gang, "a"))
    world.wait(claim_s - 1)
    world.crash()
    world.connect()
    assert len(world.active()) == 4
    world.wait(1)
    assert world.active() == [str(member)] and events(world, gang)[-1] == "PlaceholderTimeOut"


def test_placeholders_count_against_limits_together():
    world = World(*TWO)
    world.manage("modify qos normal set GrpTRES=cpu=5,node=1 GrpSubmitJobs=4")
    with pytest.raises(Refused, match="at most 5 CPUs, and this job needs 6"):
        world.gang("g", (3, {"cpus_per_task": 2}))
    world.manage("modify qos normal set GrpTRES=cpu=4")
    job = world.submit(cpus_per_task=2, required_nodes=("n2",))
    gang = world.gang("g", (3, {}))
    assert world.reason(gang + 1).word == "QOSGrpCpuLimit"
    world.submit(gang=(gang, "a"), array="1-3")
    world.end(job)
    assert len(world.active()) == 3


def test_a_gang_at_a_node_cap_uses_the_counted_node():
    world = World(*TWO)
    world.manage("modify qos normal set GrpTRES=node=1")
    world.submit(required_nodes=("n2",))
    gang = world.gang("g", (3, {}))
    assert {world.job(gang + n).run.nodes[0] for n in range(3)} == {"n2"}


def test_a_member_may_be_smaller_but_not_larger():
    world = World(*TWO)
    gang = world.gang("g", WORKERS, time=600)
    with pytest.raises(Refused, match="3 CPUs, but members of g:a have 2 CPUs"):
        world.submit(gang=(gang, "a"), tasks=3)
    world.wait(100)
    small = world.submit(gang=(gang, "a"), tasks=1)
    assert world.job(small).spec.time_limit_s == 500
    assert world.state(world.submit()) is State.RUNNING


def het(world, *requests):
    first, *others = (Request(**request) for request in requests)
    leader = Draft(Spec("u", request=first, is_batch=True, parts=len(requests)))
    marks = {"is_allocation": True, "is_detached": True, "parts": len(requests)}
    followers = [Draft(Spec("u", request=request, **marks)) for request in others]
    return world.do(admission.submit, leader, followers=followers).id


def test_the_parts_of_a_heterogeneous_job_start_return_and_end_together():
    world = World(*TWO)
    blocker = world.submit(required_nodes=("n2",), tasks=4)
    job = het(world, {"tasks": 4, "gpus": 1}, {"gpus": 1, "gpu_type": "b"})
    assert world.active() == [str(blocker)]
    world.end(blocker)
    assert world.active() == ["2+0", "2+1"]
    world.running["n2"].clear()
    world.do(nodes.on_silence, "n2", True, True)
    world.end(f"{job}+0", code=-15)
    assert not world.active()
    world.connect()
    assert world.active() == ["2+0", "2+1"]
    world.end(f"{job}+0", code=3)
    world.end(f"{job}+1", code=-15)
    assert [part.state for part in world.jobs(job)] == [State.FAILED] * 2


def test_a_script_that_never_ran_is_not_completed_by_another_part():
    world = World(*TWO)
    job = het(world, {"tasks": 4}, {"tasks": 4})
    (first,), (second,) = world.running.values()

    def both(cluster):
        lifecycle.on_exit(cluster, "n1", first, Exit(world.now, cause=Cause.DECLINED))
        lifecycle.on_exit(cluster, "n2", second, Exit(world.now, (0,)))

    world.do(both)
    assert world.state(f"{job}+0") is State.CANCELLED


@pytest.mark.parametrize("seed", range(20))
def test_crews_are_whole_under_crashes_and_everything_ends(seed, tmp_path):
    rng, store = random.Random(seed), Store(tmp_path / "db")
    store.db.run("PRAGMA synchronous = OFF")
    world = World(*TWO, store=store)
    world.history = History(tmp_path / "db")

    def shape():
        return {"cpus_per_task": rng.randint(1, 3), "gpus_per_node": rng.choice([0, 0, 1])}

    def create(*_):
        groups = [(rng.randint(1, 2), shape()) for _ in range(rng.randint(1, 2))]
        options = {"is_hard": rng.random() < 0.3, "timeout_s": rng.choice([None, 300])}
        world.gang(rng.choice("ghij"), *groups, time=rng.choice([None, 400]), **options)

    def join(*_):
        for gang in rng.sample(sorted(ids := world.cluster.gangs.by_id), min(1, len(ids))):
            required = rng.choice([(), (), ("n1",)])
            world.submit(gang=(gang, "a"), array=rng.choice(["", "1-3%2"]), required_nodes=required)

    moves = [create, join, join, submit, meddle, crash, *[end_a_step] * 4]
    for _ in range(200):
        seen = len(world.events)
        with suppress(Refused):
            rng.choice([*moves, lambda *_: het(world, shape(), shape())])(world, rng)
        world.wait(rng.choice([0, 1, 100]))
        world.check()
        starts = {event.job for event in world.events[seen:] if event.name == "start"}
        for job in filter(None, map(world.cluster.jobs.get, starts)):
            gang = job.spec.is_placeholder and world.cluster.gangs.by_id.get(job.leader)
            size = gang.size if gang else job.spec.parts
            assert not size or starts >= set(range(job.leader, job.leader + size))
        for crew in world.cluster.crews.values():
            assert not {job.state for job in crew.values()} >= {State.PENDING, State.RUNNING}

    for _ in range(200):
        live = [job for job in world.cluster.jobs.values() if job.state in LIVE]
        for job in (
            j for j in live if j.state in LIVE and j.state not in ACTIVE and not j.eligible_at
        ):
            world.do(control.cancel, job, 0)
        while any(world.running.values()):
            end_a_step(world, rng)
        world.wait(86400)
    cluster = world.cluster
    assert not (cluster.jobs or cluster.crews or cluster.gangs.by_id or cluster.gangs.named)


def test_members_that_come_before_the_nodes_are_back_lose_no_placeholder(tmp_path):
    world = World(*TWO, store=Store(tmp_path / "db"))
    gang = world.gang("g", (2, {"cpus_per_task": 4}))
    world.submit(tasks=4)
    world.crash()
    members = world.submit(gang=(gang, "a"), array="1-2")
    world.connect()
    assert sorted(world.active()) == [f"{members}_1", f"{members}_2"]


def test_members_wait_for_their_licences():
    world = World(*TWO, config="[licenses]\nm = 1")
    gang = world.gang("g", WORKERS)
    first, second = (world.submit(gang=(gang, "a"), licences=(("m", 1),)) for _ in range(2))
    assert world.state(second) is State.PENDING
    world.end(first)
    assert world.state(second) is State.RUNNING


def test_a_gang_under_a_node_cap_takes_the_large_node():
    world = World(*(machine(f"n{n}", 2) for n in range(4)), machine("big", 8))
    world.manage("modify qos normal set GrpTRES=node=1")
    assert world.job(world.gang("g", WORKERS)).run.nodes == ["big"]
