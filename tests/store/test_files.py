"""What is particular to a store in a file."""

import json
import shutil

import pytest

from rota.engine.cluster import Cluster
from rota.model.config import Config
from rota.store import schema
from rota.store.connection import connect
from rota.store.store import Store
from tests.store import sample


def is_within(old, new):
    """A later release may add fields, but must keep every one that there was."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("number", range(1, len(schema.MIGRATIONS) + 1))
def test_a_store_of_every_format_opens_whole(number, tmp_path):
    fixture = sample.FOLDER / f"format-{number}.db"
    path = shutil.copyfile(fixture, tmp_path / "rota.db")
    written, read = json.loads(fixture.with_suffix(".json").read_text()), sample.contents(path)
    assert [part for part in written if not is_within(written[part], read[part])] == []
    cluster = Cluster(Config(), Store(path).load(0), now=0)
    assert (cluster.jobs[1].work.name, cluster.jobs[3].state) == ("naïve", "RUNNING")


def test_a_file_is_copied_before_it_is_migrated(tmp_path, monkeypatch):
    path, old = tmp_path / "rota.db", len(schema.MIGRATIONS)
    identity = Store(path).identity
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM jobs"])
    Store(path)
    copy = connect(tmp_path / f"rota.db.format-{old}.backup")
    assert (schema.version(copy), copy.row("SELECT identity FROM cluster")) == (old, (identity,))
