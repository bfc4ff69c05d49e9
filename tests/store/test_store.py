"""What the store does on any database. An integration test runs these on PostgreSQL too."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.job import Event, Job, Run, Share, State, Step, StepId
from rota.model.records import Changes
from rota.model.spec import Program, Spec, Work
from rota.store import backup, schema
from rota.store.connection import connect
from rota.store.database import Deposed, StoreError
from rota.store.lookups import Lookups, Search
from rota.store.rows import Unstorable
from rota.store.store import Store
from tests.store import sample

TRICKY = "'); DROP TABLE jobs; -- %s ? \0 é"
SPEC = Spec("user", program=Program(context=b"env"), is_batch=True)
JOB = Job(1, SPEC, Work(TRICKY, script=b"sh"), submitted_at=5.0)


@pytest.fixture
def location(tmp_path):
    return tmp_path / "odd ?#% name.db"


@pytest.fixture
def store(location):
    with closing(Store(location)) as store:
        store.commit(Changes(next_id=2, jobs={1: JOB}), {b"env": b"SECRET=1", b"sh": b"true"})
        yield store


def test_a_migration_keeps_the_jobs(store, location, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE new (x BLOB)"])
    newer = Store(location)
    assert (newer.load(0).jobs, newer.db.row("SELECT count(*) FROM new")) == ([JOB], (0,))
    assert schema.version(newer.db) == len(schema.MIGRATIONS)


def test_a_failed_migration_changes_nothing(store, location, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM jobs; NONSENSE"])
        Store(location)
    assert Store(location).load(0).jobs == [JOB]


def test_a_newer_format_is_refused(store, location):
    store.db.run("INSERT INTO format VALUES (999)")
    with pytest.raises(Refused, match="has format 999"):
        Store(location)


def test_only_the_latest_epoch_can_write(store, location):
    new = Store(location)
    with pytest.raises(Deposed):
        store.commit(Changes(next_id=99), {})
    with pytest.raises(Deposed):
        store.keep_only_environments(())
    assert (new.load(0).next_id, new.blob(b"env")) == (2, b"SECRET=1")


def test_a_commit_is_all_or_nothing_and_names_a_job_that_cannot_be_stored(store):
    jobs = {2: replace(JOB, id=2), 3: replace(JOB, id=3, detail="\ud800")}
    with pytest.raises(Unstorable) as caught:
        store.commit(Changes(next_id=4, jobs=jobs), {})
    assert (caught.value.job_id, store.load(0)[:3]) == (3, (2, [], [JOB]))


def test_history_answers_queries_and_text_stays_text(store, location):
    task = replace(JOB, id=2**40, array_id=7, state=State.FAILED, ended_at=1e9 + 0.25)
    events = [Event(1, 6.5, "hold", TRICKY + "\udcff")]
    store.commit(Changes(2**41, {task.id: task}, events=events), {})
    lookups = Lookups(location)
    assert (lookups.jobs([1, 7]), lookups.jobs([]), lookups.jobs([2**70])) == ([JOB, task], [], [])
    assert lookups.jobs_since(1e9 + 0.25) == [JOB, task]
    assert (lookups.jobs_since(1e9 + 0.5), lookups.jobs_since(0, uid=2**32 - 2)) == ([JOB], [])
    assert lookups.events([1]) == [Event(1, 6.5, "hold", TRICKY + "\\udcff")]
    assert lookups.newest_jobs(Search(), offset=1, limit=5) == ([JOB], 2)
    assert lookups.newest_jobs(Search(0, "FAILED", 7, 2**50), 0, 5) == ([task], 1)
    assert (lookups.blob_start(b"sh", 2), lookups.tokens("' OR ''='")) == (b"tr", {})


def test_only_environments_that_are_not_needed_are_deleted(store):
    store.commit(Changes(next_id=2), {b"other": b"A=1"})
    store.keep_only_environments({b"other"})
    assert (store.blob(b"sh"), store.blob(b"other")) == (b"true", b"A=1")
    with pytest.raises(Refused, match="environment has been deleted"):
        store.blob(b"env")


@pytest.mark.parametrize(("table", "key"), [("jobs", "id"), ("steps", "job")])
def test_a_damaged_record_sets_its_job_aside(store, location, table, key):
    shares = (Share("n1"),)
    running = replace(JOB, id=2, state=State.RUNNING, run=Run(0, "main", shares, 6.0))
    step = Step(StepId(2, 0, -1), shares, 6.0)
    store.commit(Changes(3, {2: running}, {step.id: step}), {})
    (record,) = store.db.row(f"SELECT record FROM {table} WHERE {key} = 2")
    store.db.run(f"UPDATE {table} SET record = ? WHERE {key} = 2", record.replace(b"n1", b"n3"))
    snapshot = store.load(0)
    assert (snapshot.jobs, snapshot.steps, store.damaged) == ([JOB], [], {2})
    assert Lookups(location).jobs([1, 2]) == [JOB]


def test_a_backup_carries_every_table_there_and_back(store, location, tmp_path):
    with backup.opened(sample.FOLDER / "format-1.db", tmp_path) as fixture:
        backup.restore(fixture, location)
        backup.write(location, tmp_path / "again.db")
        tables = fixture.db.rows("SELECT name FROM sqlite_schema WHERE type = 'table'")
        again = connect(tmp_path / "again.db")
        for table in {name for (name,) in tables} - {"format", "cluster"}:
            assert sorted(again.scan(table)) == sorted(fixture.db.scan(table)) != [], table
        assert Store(location).secret_key == fixture.secret_key
    with pytest.raises(Deposed):
        store.commit(Changes(next_id=99), {})


def test_like_jobs_share_a_template_on_disk_and_in_memory(store):
    def like(n):
        work = Work(argv=(b"a", b"\xff"), stdout=b"%d" % n, comment=str(n))
        return replace(JOB, id=n, spec=replace(SPEC), work=work)

    jobs = {n: like(n) for n in (2, 3)} | {4: replace(JOB, id=4)}
    store.commit(Changes(5, jobs), {})
    loaded = store.load(0).jobs
    assert (loaded, store.db.row("SELECT count(*) FROM templates")) == ([JOB, *jobs.values()], (1,))
    assert len({id(job.spec) for job in loaded}) == 1


@pytest.mark.parametrize("tables", ["templates", "spare_templates", "templates spare_templates"])
@pytest.mark.parametrize("damage", ["DELETE FROM {}", "UPDATE {} SET spec = ?"])
def test_jobs_are_set_aside_only_if_both_copies_of_a_template_are_damaged(store, damage, tables):
    (spec,) = store.db.row("SELECT spec FROM templates")
    for table in tables.split():
        store.db.run(damage.format(table), *[spec.replace(b"env", b"any")] * damage.count("?"))
    assert (store.load(0).jobs, store.damaged) == (([], {1}) if " " in tables else ([JOB], set()))


def test_a_just_finished_task_comes_with_its_arrays_older_failures(store, location):
    ends = {2: (State.FAILED, 10.0), 3: (State.COMPLETED, 10.0), 4: (State.COMPLETED, 30.0)}
    jobs = {n: replace(JOB, id=n, array_id=2, state=s, ended_at=at) for n, (s, at) in ends.items()}
    store.commit(Changes(5, jobs), {})
    for ids in [2], [4]:
        assert Lookups(location).finished_since(20, ids) == [jobs[2], jobs[4]]
    assert Lookups(location).finished_since(20) == [jobs[4]]
    assert Lookups(location).finished_since(40, [1, 2]) == []


def test_a_spec_that_cannot_be_stored_is_not_held_against_its_likes(store):
    bad = replace(JOB, id=2, spec=Spec("another"), work=Work("\ud800"))
    with pytest.raises(Unstorable):
        store.commit(Changes(3, {2: bad}), {})
    store.commit(Changes(3, {2: (good := replace(bad, work=Work("fine")))}), {})
    assert store.load(0).jobs == [JOB, good]
