import sqlite3

import pytest

from rota.model.errors import Refused
from rota.model.job import Job
from rota.model.records import Changes
from rota.model.spec import Spec
from rota.store import schema
from rota.store.store import Deposed, Store

JOB = Job(1, Spec("name", "user"), submitted_at=5.0)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "odd ?#% name.db"
    store = Store(path)
    store.commit(Changes(next_id=2, jobs={1: JOB}), {})
    store.close()
    return path


def version(path):
    return sqlite3.connect(path).execute("PRAGMA user_version").fetchone()[0]


def test_a_migration_keeps_the_jobs_and_a_backup(path, monkeypatch):
    old = len(schema.MIGRATIONS)
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE added (x)"])
    store = Store(path)
    assert store.load(0).jobs == [JOB]
    store.close()
    backup = f"{path}.format-{old}.backup"
    assert (version(backup), version(path)) == (old, old + 1)
    assert sqlite3.connect(backup).execute("SELECT id FROM jobs").fetchall() == [(1,)]


def test_a_failed_migration_changes_nothing(path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(sqlite3.Error):
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM jobs; NONSENSE"])
        Store(path)
    assert Store(path).load(0).jobs == [JOB]


def test_a_newer_format_is_refused(path):
    sqlite3.connect(path).execute("PRAGMA user_version = 999").connection.close()
    with pytest.raises(Refused, match="has format 999"):
        Store(path)


def test_only_the_holder_of_the_lease_can_write(path):
    old, new = Store(path), Store(path)
    with pytest.raises(Deposed):
        old.commit(Changes(next_id=99), {})
    assert new.load(0).next_id == 2
