import pytest

from rota.engine import control, forecast
from rota.engine.accounting import report
from rota.model.errors import Refused
from rota.model.job import State
from rota.model.limits import RULES
from rota.store.store import Store
from tests.engine.world import World, machine

FOUR = [machine(f"n{n}", gpus=["a100"] * 2) for n in range(1, 5)]
ANA, RAJ = {"user": "ana", "uid": 1}, {"user": "raj", "uid": 2}


def lab(*commands, config="", **options):
    world = World(*FOUR, config=config, **options)
    world.manage("add account lab", "add user ana,raj account=lab", *commands)
    return world


def used(world, name, qos="normal", user=""):
    (section,) = (s for s in report.sections(world.cluster.ledger, world.now) if s.scope.qos == qos)
    found = (
        next(row[2] for row in section.members if row[0].user == user) if user else section.group
    )
    return {gauge.rule.key: gauge.used for some in found.values() for gauge in some}[name]


def test_with_nothing_defined_accounts_and_qos_are_only_labels():
    world = World()
    job = world.job(world.submit(spec={"account": "Any", "qos": "thing"}))
    assert (job.state, job.spec.account, job.spec.qos) == (State.RUNNING, "Any", "thing")


def test_a_user_with_no_association_has_the_default_account_unless_one_is_required():
    world = lab("add account guests MaxJobs=1", config='[accounting]\ndefault_account = "guests"')
    first, second = world.submit(), world.submit()
    assert world.job(first).spec.account == "guests"
    assert world.reason(second).word == "AssocMaxJobsLimit"
    for spec in ({"account": "lab"}, ANA | {"account": "guests"}, ANA | {"account": "root"}):
        with pytest.raises(Refused, match="has no association"):
            world.submit(spec=spec)
    with pytest.raises(Refused, match="u has no association"):
        lab(config="[accounting]\nrequire_association = true").submit()


def test_a_qos_is_only_for_those_who_were_given_it():
    world = lab("add qos fast", "modify user ana set qos+=fast")
    assert world.job(world.submit(spec=ANA | {"qos": "FAST"})).spec.qos == "fast"
    held = world.submit(spec=RAJ, held=True)
    world.cluster.actor = 2
    for spec in (RAJ, {"user": "guest"}):
        with pytest.raises(Refused, match="may not use the QOS 'fast'"):
            world.submit(spec=spec | {"qos": "fast"})
    assert world.act(held, control.update, changes={"qos": "fast"})


def test_starts_in_one_pass_count_and_limits_load_with_the_jobs(tmp_path):
    world = lab("modify user ana set MaxJobs=2", store=Store(tmp_path / "db"))
    world.do(control.set_queue_state, ["main"], {"started": False})
    jobs = [world.submit(spec=ANA) for _ in range(3)] + [world.submit(spec=ANA, array="1-9")]
    world.crash()
    world.connect()
    world.do(control.set_queue_state, ["main"], {"started": True})
    assert world.active() == ["1", "2"]
    assert world.reason(jobs[2]) == (
        "AssocMaxJobsLimit",
        "MaxJobs allows user ana in account lab at most 2 running jobs; "
        "the use is 2, and this job needs 1",
    )
    world.end(1, 2)
    assert world.active() == ["3", "4_1"]
    world.manage("modify user ana set MaxJobs=-1")
    assert len(world.active()) == 10


@pytest.mark.parametrize("rule", [r for r in RULES.values() if not r.is_floor], ids=lambda r: r.key)
def test_a_cap_of_zero_is_real_and_minus_one_clears_it(rule):
    target = "qos normal" if rule.limit.qos_reason else "account lab"
    setting = f"modify {target} set {rule.name}={f'{rule.resource}=' * bool(rule.resource)}"
    world = lab(setting + "0")
    with pytest.raises(Refused, match=rule.name) as refusal:
        world.submit(spec=ANA, gpus=1)
    assert refusal.value.reason == rule.reason(bool(rule.limit.qos_reason))
    if rule.resource == "gres/gpu":
        assert world.state(world.submit(spec=ANA)) is State.RUNNING
    world.manage(setting + "-1")
    assert world.state(world.submit(spec=ANA, gpus=1)) is State.RUNNING


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
@pytest.mark.parametrize("limit", ["MaxJobs=1", "GrpTRES=cpu=16", "GrpTRES=node=4"])
def test_a_job_held_by_a_limit_reserves_nothing_and_blocks_nobody(policy, limit):
    config = f'[queues.main]\npolicy = "{policy}"\nqueue_depth = 3'
    world = World(*FOUR, machine("n5"), config=config)
    world.manage("add account lab", f"add user ana account=lab {limit}")
    world.submit(spec=ANA, time=100)
    for _ in range(5):
        world.submit(spec=ANA, nodes=4, cpus_per_task=4, time=100)
    assert world.state(world.submit(spec=RAJ, nodes=4, cpus_per_task=4)) is State.RUNNING


def test_a_small_job_passes_a_large_one_that_the_cap_stops():
    world = lab("modify account lab set GrpTRES=cpu=5")
    for cpus in (3, 3, 2):
        world.submit(spec=ANA, cpus_per_task=cpus)
    assert world.active() == ["1", "3"]


def test_two_jobs_on_one_node_use_one_node_for_each_user_and_for_the_group():
    world = lab()
    for spec, node in ((ANA, "n1"), (ANA, "n1"), (RAJ, "n1"), (RAJ, "n2")):
        world.submit(spec=spec, required_nodes=(node,))
    counts = [used(world, "MaxTRESPU:node", user=user) for user in ("ana", "raj")]
    assert (counts, used(world, "GrpTRES:node")) == ([1, 2], 2)
    world.end(1, 4)
    assert (used(world, "MaxTRESPU:node", user="ana"), used(world, "GrpTRES:node")) == (1, 1)


def test_a_job_that_fits_on_its_groups_nodes_is_not_stopped_by_the_node_cap():
    world = lab("modify qos normal set GrpTRES=node=2")
    world.submit(spec=ANA, nodes=2, required_nodes=("n3", "n4"), cpus_per_task=2)
    wide, small = world.submit(spec=RAJ, cpus_per_task=3), world.submit(spec=RAJ, nodes=2)
    assert world.reason(wide).word == "QOSGrpNodeLimit"
    assert world.job(small).run.nodes == ["n3", "n4"]
    world.end(1)
    assert world.job(wide).run.nodes == ["n3"]


def test_a_job_at_a_node_cap_starts_when_others_leave_its_groups_node():
    world = lab("modify user ana set GrpTRES=node=1")
    world.submit(spec=ANA, required_nodes=("n2",))
    other = world.submit(spec=RAJ, required_nodes=("n2",), cpus_per_task=3)
    job = world.submit(spec=ANA)
    assert world.state(job) is State.PENDING
    world.end(other)
    assert world.job(job).run.nodes == ["n2"]


@pytest.mark.parametrize(
    ("limit", "asked", "count"),
    [
        ("GrpTRES=node=3", {"nodes": 1, "max_nodes": 4}, 3),
        ("MaxTRES=cpu=2", {"nodes": 1, "max_nodes": 4}, 2),
        ("MaxTRES=node=3", {"tasks": 4}, 0),
        ("GrpTRES=mem=2G", {"tasks": 2, "memory_mb": 2048}, 0),
        ("GrpTRES=gres/gpu=2", {"tasks": 2, "gpus_per_node": 1}, 2),
    ],
)
def test_a_job_cannot_spread_or_grow_past_a_cap(limit, asked, count):
    world = lab(f"modify user ana set {limit}")
    world.submit(spec=RAJ, nodes=4, cpus_per_task=3)
    run = world.job(world.submit(spec=ANA, **asked)).run
    assert len(run.nodes if run else ()) == count


def test_a_job_gets_the_longest_time_that_its_limits_allow():
    world = lab(
        "modify user ana set MaxWall=30",
        "modify user raj set MaxTRESMins=cpu=40",
        "add qos long MaxWall=600 Flags=PartitionTimeLimit",
        "modify account lab set qos+=long",
        config='[queues.main]\nmax_time = "1h"',
    )
    jobs = [world.submit(spec=spec, tasks=4) for spec in (ANA, RAJ, ANA | {"qos": "long"})]
    assert [world.job(job).spec.time_limit_s for job in jobs] == [1800, 600, 36000]


def test_a_lowered_cap_holds_waiting_jobs_and_shows_as_over():
    world = lab()
    world.submit(spec=ANA, nodes=4, cpus_per_task=4)
    job = world.submit(spec=ANA, tasks=4, time=600)
    world.manage("modify account lab set MaxWall=5 GrpTRES=cpu=8")
    (section,) = (s for s in report.sections(world.cluster.ledger, 0) if s.scope.account == "lab")
    assert [gauge.rule.key for gauge in section.group["GrpTRES"] if gauge.is_over] == [
        "GrpTRES:cpu"
    ]
    world.end(1)
    assert world.reason(job).word == "AssocMaxWallDurationPerJobLimit"


def test_a_budget_is_never_overspent_and_outlasts_a_restart(tmp_path):
    world = lab("modify account lab set GrpTRESMins=cpu=100", store=Store(tmp_path / "db"))
    first, second = (world.submit(spec=ANA, tasks=2, time=1800) for _ in range(2))
    assert world.reason(second).word == "AssocGrpCPUMinutesLimit"
    world.wait(600)
    world.end(first)  # That used 20 minutes, and the second may use 60.
    world.crash()
    world.connect()
    endless = world.submit(spec=RAJ, tasks=4)
    world.wait(299)
    assert world.active() == [str(second), str(endless)]
    world.wait(1)
    assert world.job(endless).run.outcome is State.TIMEOUT
    world.end(endless)
    last = world.submit(spec=RAJ)
    assert world.state(last) is State.PENDING
    world.manage("modify account lab set RawUsage=0")
    assert world.state(last) is State.RUNNING


def test_running_minutes_ease_as_time_passes():
    world = lab("modify account lab set GrpTRESRunMins=cpu=15")
    world.submit(spec=ANA, time=600)
    job = world.submit(spec=ANA, time=600)
    world.wait(290)
    assert world.state(job) is State.PENDING and world.cluster.waiting.next_review_at()
    world.wait(11)
    assert world.state(job) is State.RUNNING


def test_an_arrays_tasks_count_as_submitted_jobs():
    world = lab("modify user ana set MaxSubmitJobs=30")
    array = world.submit(spec=ANA, array="1-30")
    with pytest.raises(Refused, match="at most 30 submitted jobs; the use is 30"):
        world.submit(spec=ANA)
    assert world.act(array, control.update, changes={"time_limit_s": 60}) == []
    world.cancel(f"{array}_[29-30]")
    assert world.submit(spec=ANA, array="1-2")


def test_a_queues_qos_holds_only_in_that_queue():
    config = '[queues.main]\ndefault = true\n[queues.debug]\nqos = "brief"'
    world = lab(config=config)
    with pytest.raises(Refused, match="QOS 'brief' does not exist"):
        world.submit(spec=ANA | {"queues": ("debug",)})
    world.manage("add qos brief MaxJobsPU=1")
    jobs = [world.submit(spec=ANA | {"queues": ("debug", "main")}) for _ in range(2)]
    assert [world.job(job).run.queue for job in jobs] == ["debug", "main"]


@pytest.mark.parametrize("size", [5, 600])
def test_estimates_keep_to_the_caps(size):
    world = lab("modify user ana set MaxJobs=2")
    jobs = [world.submit(spec=ANA, time=100) for _ in range(size)]
    estimates = forecast.full(world.cluster, lambda: True)
    assert [estimates[job].start - world.now for job in jobs[2:5]] == [100, 100, 200]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("delete account lab", "has jobs"),
        ("delete user ana", "has jobs"),
        ("delete account top", "is beneath"),
        ("delete qos normal", "built in"),
        ("delete user", "name what"),
        ("modify account top set parent=sub", "beneath itself"),
        ("modify qos a set preempt=b", "circle"),
        ("add account x,y parent=nope", "no account 'nope'"),
        ("add user eve account=lab qos=nope", "no QOS 'nope'"),
        ("modify user ana set DefaultQOS=a", "not one that"),
        ("modify user ana set DefaultAccount=top", "not one of those"),
        ("modify qos a set GrpTRES=billing=3", "cannot limit 'billing'"),
        ("modify qos a set MaxJobs=lots", "not a whole number"),
        ("modify qos a set Max=1", "could be"),
    ],
)
def test_a_bad_definition_is_refused_and_changes_nothing(command, words):
    world = lab("add account top", "add account sub parent=top", "add qos a", "add qos b preempt=a")
    world.submit(spec=ANA)
    accounts = world.cluster.ledger.accounts
    before = dict(accounts.associations), dict(accounts.qos)
    with pytest.raises(Refused, match=words):
        world.manage(command)
    assert (accounts.associations, accounts.qos) == before and not world.cluster.output.changes


def test_giving_a_running_job_a_time_limit_does_not_dodge_its_budget():
    world = lab("modify account lab set GrpTRESMins=cpu=2")
    job = world.submit(spec=ANA)
    [(_, refusal)] = world.act(job, control.update, changes={"time_limit_s": 3600})
    assert refusal.reason == "AssocGrpCPUMinutesLimit"
    assert world.act(job, control.update, changes={"time_limit_s": 100}) == []


def test_an_uneven_layout_keeps_to_the_cap_on_each_node():
    world = lab("modify user ana set MaxTRESPerNode=cpu=2")
    world.submit(spec=RAJ, required_nodes=("n1",), tasks=3)
    assert not world.job(world.submit(spec=ANA, required_nodes=("n1", "n2"), tasks=4)).run


def test_a_finished_job_is_requeued_only_within_the_limits():
    world = lab("modify user ana set MaxSubmitJobs=1")
    world.end(job := world.submit(spec=ANA))
    world.submit(spec=ANA)
    [(_, refusal)] = world.act(job, control.requeue)
    assert refusal.reason == "AssocMaxSubmitJobLimit"


def test_a_job_reserves_only_a_layout_that_its_caps_allow():
    world = lab("modify user ana set MaxTRES=node=1")
    world.submit(spec=RAJ, nodes=4, cpus_per_task=2, time=3600)
    job = world.submit(spec=ANA, tasks=4, time=600)
    assert forecast.near(world.cluster)[job].start == world.now + 3600
    assert world.job(world.submit(spec=RAJ, nodes=4, cpus_per_task=2, time=60)).run


def test_a_user_reserves_for_no_more_jobs_than_could_run_at_once():
    world = lab("modify user ana set MaxJobs=1")
    world.submit(spec=RAJ, nodes=4, cpus_per_task=2, time=100)
    world.submit(spec=ANA, cpus_per_task=4, time=600, array="1-4")
    assert world.job(world.submit(spec=RAJ, nodes=3, time=600)).run


def test_a_waiting_job_loses_a_qos_that_is_taken_away():
    world = lab("add qos fast", "modify user ana set qos+=fast")
    blocker, job = world.submit(nodes=4, exclusive=True), world.submit(spec=ANA | {"qos": "fast"})
    world.manage("modify user ana set qos=normal")
    world.end(blocker)
    assert world.reason(job).word == "InvalidQOS"
    world.manage("modify user ana set qos+=fast")
    assert world.state(job) is State.RUNNING
