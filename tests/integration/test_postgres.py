"""The store's tests, on a real PostgreSQL."""

import pytest

from rota.model.errors import Refused
from rota.model.records import Changes
from rota.store.connection import connect
from rota.store.database import Deposed
from rota.store.lease import Lease
from rota.store.store import Store
from tests.integration.postgres import postgres  # noqa: F401
from tests.store.test_store import *  # noqa: F403


@pytest.fixture
def location(postgres):  # noqa: F811
    return postgres.new_database()


def test_a_writer_that_froze_in_a_transaction_holds_nobody_up(location):
    old = Store(location)
    old.db.run("BEGIN")
    old.db.run("UPDATE cluster SET next_job = 99")
    new = Store(location)
    with pytest.raises(Deposed):
        old.db.run("COMMIT")
    assert new.load(0).next_id == 1
    new.commit(Changes(next_id=2), {})


def test_one_session_has_the_lease_until_it_lapses(location):
    first, second, db = Lease(location), Lease(location), connect(location)
    assert [first.claim(), db.run("UPDATE lease SET expires_at = 'infinity'")] == [True, 1]
    assert not second.claim()
    db.run("UPDATE lease SET expires_at = '-infinity'")
    assert second.claim()


@pytest.mark.parametrize("form", ["a:hush%zz@/d", "a:x@hush@/d", "a:x/hush@/d", "/d?hush"])
def test_a_mistyped_address_is_not_quoted(form):
    with pytest.raises(Refused, match="is not of the form") as caught:
        connect(f"postgresql://{form}")
    assert "hush" not in str(caught.value)
