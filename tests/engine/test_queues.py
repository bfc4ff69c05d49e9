import weakref

import pytest

from rota.engine import admission, control, forecast, nodes, reservations, turn
from rota.engine.reasons import Reasons
from rota.model.config_file import parse_config
from rota.model.errors import Refused
from rota.model.job import State
from rota.model.node import Drain, Health
from rota.model.reservation import Reservation
from rota.model.selector import Selector
from rota.model.spec import Draft, Request, Spec
from rota.store.store import Store
from tests.engine.world import World, machine

FOUR = [machine(f"n{n}") for n in range(1, 5)]


def reason(world, job):
    return Reasons(world.cluster).of(world.job(job)).word


def where(world, job):
    return world.job(job).run.nodes


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('policy = "fcfs"', []),
        ('policy = "easy"', ["long", "short"]),
        ('policy = "hybrid"', ["short"]),
        ('policy = "hybrid"\nreservation_depth = 1', ["long", "short"]),
        ('policy = "conservative"', ["short"]),
        ('policy = "easy"\nqueue_depth = 2', []),
    ],
)
def test_policies_differ_in_whom_they_protect(settings, expected):
    world = World(*FOUR, config=f"[queues.main]\n{settings}")
    for name, count, time in (
        ("running", 2, 100),
        ("first", 3, 100),
        ("second", 4, 100),
        ("long", 1, 500),
        ("short", 1, 50),
    ):
        world.submit(nodes=count, exclusive=True, time=time, name=name)
    assert [world.job(job).work.name for job in world.active()] == ["running", *expected]


@pytest.mark.parametrize("policy", ["fcfs", "easy", "hybrid", "conservative", "responsive"])
def test_a_wide_job_does_not_starve_even_by_another_queues_jobs(policy):
    world = World(*FOUR, config=f'[queues.main]\npolicy = "{policy}"\n[queues.other]')
    small = {"exclusive": True, "time": 100, "spec": {"queues": ("other",)}}
    for _ in FOUR:
        world.submit(**small)
        world.wait(10)
    wide = world.submit(nodes=4, exclusive=True, time=100)
    for _ in range(10_000):
        if world.state(wide) is State.RUNNING:
            break
        world.submit(**small)
        world.now = world.job(oldest := world.active()[0]).deadline
        world.end(oldest)
    assert world.state(wide) is State.RUNNING and (policy == "responsive" or world.now == 1130)


def test_two_jobs_that_each_need_every_node_run_in_turn():
    world = World(*FOUR)
    wide = Draft(Spec("u", request=Request(nodes=4, exclusive=True)))
    world.do(lambda cluster: [admission.submit(cluster, wide) for _ in range(2)])
    assert (len(where(world, 1)), world.job(2).run) == (4, None)
    world.end(1)
    assert len(where(world, 2)) == 4


@pytest.mark.parametrize("policy", ["fcfs", "easy"])
def test_a_job_that_needs_a_drained_node_blocks_nobody_and_starts_when_it_returns(policy):
    world = World(*FOUR, config=f'[queues.main]\npolicy = "{policy}"')
    world.do(nodes.set_drain, ["n4"], Drain("disk", "root", 0))
    cancelled, wide, small = world.submit(nodes=4), world.submit(nodes=4), world.submit()
    assert world.active() == [str(small)] and world.cancel(cancelled) == []
    world.do(nodes.set_drain, ["n4"], None)
    assert (world.state(cancelled), world.state(wide)) == (State.CANCELLED, State.RUNNING)


def test_small_jobs_are_packed_and_spare_the_gpu_node():
    world = World(machine("g1", gpus=("t4",)), machine("n1"), machine("n2"))
    assert [where(world, world.submit())[0] for _ in range(9)] == ["n1"] * 4 + ["n2"] * 4 + ["g1"]


def test_backfill_does_not_take_a_type_of_gpu_that_is_reserved():
    world = World(machine("n1", gpus=("a100", "a100", "t4")))
    world.submit(gpus=1, gpu_type="a100", time=100)
    world.submit(gpus=2, gpu_type="a100", time=100)
    assert world.job(world.submit(gpus=1, time=500)).run.shares[0].gpus == (2,)


def test_a_range_of_nodes_takes_what_is_free():
    world = World(*FOUR)
    world.submit(exclusive=True)
    assert where(world, world.submit(nodes=2, max_nodes=4)) == ["n2", "n3", "n4"]


FEATURES = """
[nodes."n[1-2]"]
features = ["fast", "rack1"]
[nodes."n[3-4]"]
features = ["rack2"]
[nodes.n3]
features = ["fast"]
"""


@pytest.mark.parametrize(
    ("constraint", "count", "expected"),
    [
        ("fast&rack2", 1, ["n3"]),
        ("!fast", 1, ["n4"]),
        ("rack1|rack2", 3, ["n2", "n3", "n4"]),
        ("fast&(rack1|rack2)", 2, ["n2", "n3"]),
        ("[rack1|rack2]", 2, ["n3", "n4"]),
    ],
)
def test_constraints_choose_nodes(constraint, count, expected):
    world = World(*FOUR, config=FEATURES)
    world.submit(exclusive=True)
    assert where(world, world.submit(nodes=count, constraint=constraint)) == expected


@pytest.mark.parametrize("text", ["slow", "fast&", "(fast", "fast*2", "rack1&rack2", "(" * 999])
def test_a_constraint_that_cannot_be_met_is_refused(text):
    with pytest.raises(Refused):
        World(*FOUR, config=FEATURES).submit(constraint=text)


def test_licences_are_booked_and_reserved_like_anything_else():
    world = World(*FOUR, config="[licenses]\nsim = 3")
    asks = (2, 100), (3, 100), (1, 500), (1, 50)
    first, whole, long, short = (world.submit(licences=(("sim", n),), time=t) for n, t in asks)
    assert world.active() == [str(first), str(short)] and reason(world, whole) == "Licenses"
    assert [forecast.near(world.cluster)[job].start for job in (whole, long)] == [1100, 1200]
    with pytest.raises(Refused, match="4 of the licence 'sim', but the cluster has 3"):
        world.submit(licences=(("sim", 4),))


TWO_QUEUES = """
[queues.short]
default = true
nodes = "n1"
max_time = "1h"
default_time = "10m"
max_cpus = 2
default_mem_per_cpu = "1G"
[queues.long]
nodes = "n[1-2]"
max_time = "7d"
default_cpus_per_gpu = 3
default_mem_per_gpu = "5G"
"""


def test_a_job_gets_the_defaults_of_the_queue_that_runs_it():
    world = World(machine("n1", 2), machine("n2", 8, gpus=("t4",)), config=TWO_QUEUES)
    both = {"queues": ("short", "long")}
    jobs = [world.submit(cpus_per_task=2, spec=both) for _ in range(2)] + [
        world.submit(gpus=1, spec=both)
    ]
    got = [
        (j.run.queue, j.spec.time_limit_s, j.run.shares[0].cpus, j.run.shares[0].memory_mb)
        for j in map(world.job, jobs)
    ]
    assert got == [("short", 600, 2, 2048), ("long", 604800, 2, 0), ("long", 604800, 3, 5120)]


def test_a_queues_limits_bind_whole_nodes_too():
    with pytest.raises(Refused, match="4 CPUs, but jobs in 'short' may have at most 2"):
        World(*FOUR, config=TWO_QUEUES).submit(exclusive=True)


def test_running_jobs_stay_booked_when_their_queue_is_removed(tmp_path):
    world = World(*FOUR[:2], config=TWO_QUEUES, store=Store(tmp_path / "db"))
    old = {"nodes": 2, "exclusive": True, "spec": {"queues": ("long",)}}
    running, orphan = world.submit(**old), world.submit(**old)
    world.config = parse_config(b"")
    world.crash()
    world.connect()
    new = world.submit()
    assert (world.active(), reason(world, orphan)) == ([str(running)], "PartitionInactive")
    world.end(running)
    assert world.active() == [str(new)]


def test_top_reorders_one_users_jobs_and_passes_nobody_else():
    world = World(machine("n1", 1))
    for uid in (1, 1, 2, 1, 1):
        world.submit(spec={"uid": uid})
    failures = world.do(control.move_to_top, [Selector(5), Selector(1), Selector(99)])
    assert [selector.job for selector, _ in failures] == [1, 99]
    assert world.line() == [5, 3, 2, 4]


def test_users_can_only_lower_a_priority():
    world = World()
    job = world.submit(held=True)
    world.cluster.actor = 0
    assert world.act(job, control.update, changes={"nice": 10}) == []
    for raising in ({"changes": {"nice": 0}}, {"changes": {}, "priority": 2**30}):
        [(_, refusal)] = world.act(job, control.update, **raising)
        assert "only an administrator" in str(refusal)
    with pytest.raises(Refused, match="only an administrator"):
        admission.submit(world.cluster, Draft(Spec(nice=-1)))
    world.cluster.actor = None
    assert world.act(job, control.update, changes={}, priority=2**30) == []


def test_a_pass_that_pauses_ends_as_one_that_does_not():
    def outcome(effort):
        world = World(*FOUR, config='[queues.main]\npolicy = "conservative"')
        for n in range(40):
            request = Request(nodes=1 + n % 4, cpus_per_task=1 + n % 3)
            admission.submit(world.cluster, Draft(Spec(request=request, time_limit_s=500 - 12 * n)))
        world.cluster.waiting.update(world.now)
        turns = 0
        while not world.cluster.scheduler.is_settled:
            turn.advance(world.cluster, effort)
            turns += 1
        return turns, sorted(world.active())

    (many, paused), (one, whole) = outcome(2), outcome(1e9)
    assert paused == whole and one == 1 < 5 < many


def test_jobs_behind_more_than_can_be_planned_get_a_bound():
    world = World()
    world.submit(array="1-100000", time=100)
    last = world.submit(cpus_per_task=4, time=100)
    allowance = iter(range(400))
    estimate = forecast.full(world.cluster, lambda: next(allowance, None) is not None)[last]
    assert estimate.is_bound and estimate.start == 1000 + 101 * 100


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[queues.a]\n\npolicy = "best"', "line 3: queues.a.policy: .*the policies are fcfs"),
        ("[queues.a]\n[queues.b]\r\nmax_time = 5", "line 3: queues.b.max_time: 5 must be text"),
        ("[queues.a]\nqueue_depth = 0\n", "line 2: queues.a.queue_depth"),
        ('[queues.a]\nnodes = "n[1-"', "line 2: queues.a.nodes: the host list"),
        ("[queues.a]\ndefault = true\n[queues.b]\ndefault = true", "line 4: .*'a' is the default"),
        ("# note\n[queue.a]", "line 2: queue: there is no such key"),
        ('[nodes.n1]\nfeatures = [\n"a",\n]\ngpus = 1', "line 5: nodes.n1.gpus"),
        ("[cluster]\nname = x", "line 2"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_line(text, words):
    with pytest.raises(Refused, match=words):
        parse_config(text.encode())


def test_responsive_learns_who_is_quick_but_priority_still_rules():
    world = World(machine("n1", 8), config='[queues.main]\npolicy = "responsive"')

    def submit(uid, nice=0):
        return world.submit(cpus_per_task=5, time=86400, spec={"uid": uid, "nice": nice})

    for uid, run_s in [(1, 80_000), (2, 5)] * 5:
        job = submit(uid)
        world.wait(run_s)
        world.end(job)
    submit(1)
    slow, quick, urgent = submit(1), submit(2), submit(1, nice=-1000)
    world.wait(86400)
    late = submit(2)
    order = world.line()
    assert order == [urgent, quick, slow, late]


@pytest.mark.parametrize(
    ("limit", "asked", "count"),
    [
        ("max_nodes = 1", {"nodes": 1, "max_nodes": 4}, 1),
        ("max_cpus = 2", {"nodes": 1, "max_nodes": 4}, 2),
        ("max_gpus = 3", {"nodes": 1, "max_nodes": 4, "gpus_per_node": 1}, 3),
        ("max_nodes = 3", {"tasks": 4}, 0),
        ("max_nodes = 4", {"tasks": 4}, 4),
        ('max_mem = "2G"', {"tasks": 2, "memory_mb": 2048}, 0),
        ("max_gpus = 1", {"tasks": 2, "gpus_per_node": 1}, 0),
    ],
)
def test_a_job_cannot_spread_or_grow_past_its_queues_limits(limit, asked, count):
    machines = [machine(f"n{n}", gpus=["a100"]) for n in range(1, 5)]
    world = World(*machines, config=f"[queues.small]\n{limit}")
    world.submit(nodes=4, cpus_per_task=3)
    run = world.job(world.submit(spec={"queues": ("small",)}, **asked)).run
    assert len(run.nodes if run else ()) == count


def test_taking_back_a_nice_value_restores_the_first_priority():
    world = World()
    job = world.submit(held=True)
    first = world.job(job).priority
    for nice in (2 * first, 0):
        world.act(job, control.update, changes={"nice": nice})
    assert world.job(job).priority == first


@pytest.mark.parametrize("size", [12, 600])
def test_each_task_of_an_array_has_its_own_estimate(size):
    world = World(*FOUR)
    array = world.submit(array=f"1-{size}", cpus_per_task=4, time=600)
    record = forecast.full(world.cluster, lambda: True)[array]
    starts = [record.of_task(task).start - world.now for task in (5, 8, 9, size)]
    assert starts == [600, 600, 1200, 600 * (size // 4 - 1)]


def test_a_long_chain_of_singletons_has_estimates():
    world = World()
    jobs = [world.submit(after="singleton", time=60) for _ in range(510)]
    assert forecast.near(world.cluster)[jobs[2]].start == world.now + 120
    assert forecast.full(world.cluster, lambda: True)[jobs[-1]].start == world.now + 509 * 60


def test_a_fault_of_a_node_is_notified_once():
    cluster = World().cluster
    for fault in ("/data is not mounted", "/data is not mounted", ""):
        nodes.on_health(cluster, "n1", Health(fault))
    assert cluster.output.notices == [("drained", "n1", "/data is not mounted")]


@pytest.mark.parametrize("name", ["_a", "a" * 65])
def test_a_name_of_allowed_characters_is_told_the_rule_that_it_breaks(name):
    world, rule = World(), "up to 64 .* begins with a letter or digit"
    with pytest.raises(Refused, match=rule):
        parse_config(f"[queues.{name}]".encode())
    with pytest.raises(Refused, match=rule):
        world.do(reservations.put, Reservation(name, world.now, world.now + 60, ("n1",)))
    with pytest.raises(Refused, match=rule):
        world.manage(f"add account {name}")


def test_what_a_listing_remembers_is_freed_without_a_collection():
    world = World(machine("n1"))
    jobs = [world.submit(exclusive=True) for _ in range(2)]
    reasons = Reasons(world.cluster)
    assert reasons.of(world.job(jobs[1])).word == "Resources"
    kept = weakref.ref(reasons)
    del reasons
    assert kept() is None
