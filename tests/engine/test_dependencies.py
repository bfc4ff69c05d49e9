import pytest

from rota.engine import control, dependencies
from rota.model.dependency import Verdict, parse_dependency
from rota.model.job import State
from rota.store.history import History
from rota.store.store import Store
from tests.engine.world import World, machine


@pytest.fixture
def world(tmp_path):
    world = World(machine("n1", cpus=64), store=Store(tmp_path / "db"))
    world.history = History(tmp_path / "db")
    return world


def fate(world, job):
    found = world.job(job)
    if found.state is not State.PENDING:
        return "runs"
    return "never" if found.dependency.verdict is Verdict.NEVER else "waits"


@pytest.mark.parametrize("long_ago", [False, True])
@pytest.mark.parametrize("array", ["", "0-2"])
@pytest.mark.parametrize(
    ("kind", "code", "expected"),
    [
        ("afterok", 0, "runs"),
        ("afterok", 1, "never"),
        ("afternotok", 0, "never"),
        ("afternotok", 1, "runs"),
        ("afterany", 1, "runs"),
    ],
)
def test_the_parents_end_decides(world, kind, code, expected, array, long_ago):
    parent = world.submit(array=array)
    child = None if long_ago else world.submit(after=f"{kind}:{parent}")
    if array:
        # The one task that may fail leaves the queue long before the others.
        world.end("1_0", code=code)
        world.wait(1000)
        world.crash()
        world.connect()
    assert long_ago or fate(world, child) == "waits"
    world.end(parent, code=0 if array else code)
    world.wait(1000 * long_ago)
    assert fate(world, child or world.submit(after=f"{kind}:{parent}")) == expected


def test_aftercorr_pairs_tasks_by_index(world):
    world.submit(array="0-3")
    world.end("1_3")
    child = world.submit(array="0-4", after="aftercorr:1")
    world.end("1_0", code=1)
    world.end("1_1")
    fates = [fate(world, f"{child}_{task}") for task in range(5)]
    assert fates == ["never", "runs", "waits", "runs", "waits"]


def test_after_waits_for_the_start_and_then_the_delay(world):
    parent = world.submit(held=True)
    prompt, delayed = world.submit(after="after:1"), world.submit(after="after:1+2")
    world.act(parent, control.hold, by=None)
    world.wait(119)
    assert (fate(world, prompt), fate(world, delayed)) == ("runs", "waits")
    world.wait(1)
    assert fate(world, delayed) == "runs"


def test_singletons_of_one_name_run_in_turn(world):
    jobs = [world.submit(after="singleton") for _ in range(3)]
    other = world.submit(after="singleton", name="other")
    for job in jobs:
        assert sorted(world.active()) == [str(job), str(other)]
        world.end(job)


def test_commas_need_all_and_question_marks_need_one(world):
    world.submit(), world.submit()
    both, either = (world.submit(after=f"afterok:1{joint}afterok:2") for joint in ",?")
    world.end(1, code=1)
    assert (fate(world, both), fate(world, either)) == ("never", "waits")
    world.end(2)
    assert fate(world, either) == "runs"


def test_requeueing_a_failed_parent_revives_its_dependents(world):
    world.submit()
    child = world.submit(after="afterok:1")
    world.end(1, code=1)
    world.act(1, control.requeue)
    world.end(1)
    assert fate(world, child) == "runs"


def test_a_long_doomed_chain_is_cancelled_whole(world):
    world.submit()
    for parent in range(1, 1500):
        world.submit(after=f"afterok:{parent}", spec={"cancel_if_doomed": True})
    world.end(1, code=1)
    assert world.state(1500) is State.CANCELLED


def test_a_cycle_is_refused(world):
    world.submit(held=True)
    world.submit(after="afterok:1")
    [(_, refusal)] = world.act(1, control.update, changes={}, dependency=[parse_dependency("2")])
    assert "would then wait for itself" in str(refusal)


def test_a_task_stays_free_after_its_counterpart_has_left_memory(world):
    world.submit(array="0-1")
    child = world.submit(array="0-1", after="aftercorr:1", held=True)
    world.end("1_0")
    world.wait(1000)
    world.end("1_1", code=1)
    world.act(child, control.hold, by=None)
    assert [fate(world, f"{child}_{task}") for task in range(2)] == ["runs", "never"]


def test_a_task_without_a_counterpart_waits_for_the_whole_array(world):
    world.submit(array="0-1")
    child, held = (world.submit(array="5", after="aftercorr:1", held=h) for h in (False, True))
    world.end("1_0")
    assert fate(world, child) == "waits"
    world.end("1_1")
    assert fate(world, child) == "runs"
    world.act("1_0", control.requeue)
    world.end("1_0", code=1)
    assert fate(world, held) == "never"


def test_a_free_singleton_waits_again_when_older_namesakes_come_back(world):
    older = [world.submit() for _ in range(3)]
    world.end(*older)
    last = world.submit(after="singleton", held=True)
    assert world.job(last).dependency.verdict is Verdict.MET
    world.do(lambda cluster: [control.requeue(cluster, world.job(job)) for job in older])
    world.act(last, control.hold, by=None)
    assert fate(world, last) == "waits"
    world.end(*older)
    assert fate(world, last) == "runs"


@pytest.mark.parametrize("kind", ["singleton", "aftercorr"])
def test_an_end_is_judged_only_by_those_whom_it_may_concern(world, kind, monkeypatch):
    if kind == "singleton":
        ending = min(world.submit(after=kind) for _ in range(50))
    else:
        world.submit(array="0-50"), world.submit(array="0-50", after="aftercorr:1", held=True)
        world.end(*(f"1_{task}" for task in range(49)))
        ending = "1_49"
    judged, judge = [], dependencies._judge
    monkeypatch.setattr(dependencies, "_judge", lambda *a, **k: judged.append(judge(*a, **k)))
    world.end(ending)
    assert 0 < len(judged) <= 3


@pytest.mark.parametrize("last_code", [0, 1])
def test_a_job_that_waits_for_many_is_not_stored_again_as_each_ends(world, last_code):
    *first, last = parents = [world.submit() for _ in range(20)]
    job = world.submit(after="afterok:" + ":".join(map(str, parents)))

    def stored():
        return world.store.db.row("SELECT record FROM jobs WHERE id = ?", job)

    before = stored()
    for parent in first:
        world.end(parent)
        if parent % 7 == 0:
            world.wait(10_000)  # Those that have ended leave memory.
            world.crash()
            world.connect()
    assert (stored(), str(world.job(job).dependency)) == (before, f"afterok:{last}(unfulfilled)")
    world.end(last, code=last_code)
    world.crash()
    assert fate(world, job) == ("never" if last_code else "runs")
    assert world.store.load(0).rulings == []


def test_a_new_dependency_has_none_of_the_old_ones_verdicts(world):
    one, two, three = (world.submit() for _ in range(3))
    job = world.submit(after=f"afterok:{one}:{two}")
    world.end(one)
    world.act(job, control.update, changes={}, dependency=[parse_dependency(f"afterok:{three}")])
    world.crash()
    assert fate(world, job) == "waits"
