import pytest

from rota.engine import control, lifecycle, nodes
from rota.engine.reasons import Reasons
from rota.model.errors import Refused
from rota.model.job import Cause, Exit, State, StepId
from rota.model.node import Drain, Health
from tests.engine.world import World, machine


def reason(world, job):
    return Reasons(world.cluster).of(world.job(job)).word


def layout(world, job):
    return {share.node: share.tasks for share in world.job(job).run.shares}


@pytest.mark.parametrize(
    ("asked", "at_once"),
    [
        ({}, 4),
        ({"cpus_per_task": 2}, 2),
        ({"memory_mb": 5000}, 3),
        ({"memory_mb": 0}, 1),
        ({"cpus_per_task": 2, "memory_per_cpu_mb": 4500}, 1),
        ({"gpus": 1}, 2),
        ({"gpus_per_node": 1, "gpu_type": "a100"}, 1),
        ({"gpus": 1, "cpus_per_gpu": 3}, 1),
        ({"exclusive": True}, 1),
        ({"tasks": 9, "overcommit": True}, 4),
    ],
)
def test_jobs_share_a_node_by_cpus_memory_and_gpus(asked, at_once):
    world = World(machine("n1", gpus=("t4", "a100")))
    jobs = [world.submit(**asked) for _ in range(6)]
    assert world.active() == [str(job) for job in jobs[:at_once]]
    world.check()


def test_order_is_priority_then_arrival():
    world = World(machine("n1", cpus=1))
    first, nice, plain, urgent = (world.submit(spec={"nice": n}) for n in (0, 5, 0, -5))
    assert [reason(world, job) for job in (nice, plain, urgent)] == ["Priority"] * 2 + ["Resources"]
    for job in (first, urgent, plain, nice):
        assert world.active() == [str(job)]
        world.end(job)


def test_jobs_without_limits_cannot_starve_a_wide_one():
    world = World()
    small, wide, later = world.submit(), world.submit(cpus_per_task=4), world.submit()
    assert world.state(later) is State.PENDING
    world.end(small)
    assert world.active() == [str(wide)]


def test_a_job_waiting_for_a_gpu_does_not_hold_up_cpu_work():
    world = World(machine("n1", gpus=("t4",)))
    first, _, cpu_only = world.submit(gpus=1), world.submit(gpus=1), world.submit()
    assert world.active() == [str(first), str(cpu_only)]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"tasks": 3}, {"n1": 3}),
        ({"tasks": 7}, {"n3": 7}),
        ({"tasks": 12}, {"n1": 4, "n3": 8}),
        ({"tasks": 6, "nodes": 2}, {"n1": 3, "n2": 3}),
        ({"nodes": 3}, {"n1": 1, "n2": 1, "n3": 1}),
        ({"tasks": 5, "tasks_per_node": 2}, {"n1": 2, "n2": 2, "n3": 1}),
        ({"required_nodes": ("n2", "n3")}, {"n2": 1, "n3": 1}),
        ({"excluded_nodes": ("n1",)}, {"n2": 1}),
    ],
)
def test_tasks_go_on_as_few_nodes_as_will_do(asked, expected):
    world = World(machine("n1"), machine("n2"), machine("n3", cpus=8))
    assert layout(world, world.submit(**asked)) == expected


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"cpus_per_task": 99}, "99 CPUs on one node, but nodes in 'main' have at most 4"),
        ({"tasks": 999}, "999 CPUs, but 'main' has 4"),
        ({"tasks": 2**31 - 1}, "2147483647 CPUs, but 'main' has 4"),
        ({"nodes": 2}, "2 nodes, but 'main' has 1"),
        ({"memory_mb": 2**20}, "1T of memory on one node, but nodes in 'main' have at most 16000M"),
        ({"gpus": 2}, "2 GPUs, but 'main' has 1"),
        ({"gpus": 1, "gpu_type": "h100"}, "h100 GPUs, but the GPU types in 'main' are: t4"),
        ({"time": 7200}, "2h, but jobs in 'main' may run for at most 1h"),
        ({"after": "afterok:77"}, "job 77, which was never submitted"),
    ],
)
def test_a_job_that_can_never_run_is_refused_with_the_value_and_the_limit(asked, words):
    world = World(machine("n1", gpus=("t4",)), config='[queues.main]\nmax_time = "1h"')
    with pytest.raises(Refused, match=words):
        world.submit(**asked)
    assert world.submit() == 1


def test_cancelling_a_job_that_waits_for_a_drained_node_leaves_nothing_behind():
    world = World(machine("n1"), machine("n2"))
    world.do(nodes.set_drain, ["n2"], Drain("disk", "root", 0))
    wide = world.submit(nodes=2, exclusive=True)
    assert reason(world, wide) == "ReqNodeNotAvail"
    assert world.state(world.submit()) is State.RUNNING
    assert world.cancel(wide) == []
    assert world.state(wide) is State.CANCELLED
    assert not world.cluster.waiting.jobs
    world.check()


def test_resources_return_only_when_the_node_confirms():
    world = World(machine("n1", cpus=1))
    first, second = world.submit(time=10), world.submit()
    world.wait(100)
    world.cancel(first)
    assert (world.state(first), world.state(second)) == (State.COMPLETING, State.PENDING)
    world.end(first, code=-9)
    assert (world.state(first), world.state(second)) == (State.CANCELLED, State.RUNNING)


def test_a_gpu_in_use_elsewhere_is_skipped_until_it_is_free():
    world = World(machine("n1", gpus=("t4", "t4")))
    world.do(nodes.on_health, "n1", Health(foreign_gpus=((0, "in use"),)))
    first, second = world.submit(gpus=1), world.submit(gpus=1)
    assert world.job(first).run.shares[0].gpus == (1,)
    assert reason(world, second) == "GpuInUseOutsideRota"
    world.do(nodes.on_health, "n1", Health())
    assert world.job(second).run.shares[0].gpus == (0,)


def test_a_declined_launch_waits_again_and_is_not_a_restart():
    world = World(machine("n1"), machine("n2"))
    job = world.submit()
    world.do(nodes.on_health, "n1", Health(fault="no spool"))
    world.end(job, cause=Cause.DECLINED)
    assert layout(world, job) == {"n2": 1}
    assert world.job(job).earlier_runs == ()


def test_an_old_runs_report_does_not_end_the_new_run():
    world = World()
    job = world.submit()
    world.act(job, control.requeue)
    world.end(job, code=-15)
    world.do(lifecycle.on_exit, "n1", StepId(job, 0, -1), Exit(world.now, (-9,)))
    assert (world.state(job), world.job(job).run.attempt) == (State.RUNNING, 1)


def test_a_million_tasks_are_one_record_until_they_start():
    world = World()
    array = world.submit(array="1-1000000%2")
    assert [job.label for job in world.jobs(array)] == ["1_[3-1000000%2]", "1_1", "1_2"]
    world.cancel("1_[4-999999]")
    world.end("1_1")
    world.end("1_2")
    assert sorted(world.active()) == ["1_1000000", "1_3"]
    assert world.job("1_1000000").id == array
