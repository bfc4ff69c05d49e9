"""More of the simulation than `make test` has time for."""

import inspect
import sys
import textwrap

import pytest

from rota.agent.flock import Flock
from rota.engine import admission, lifecycle, nodes
from rota.engine.accounting.caps import Cap
from rota.engine.hosts import Hosts
from rota.store.store import Store
from tests.simulation.simulation import Simulation

# The function, a piece of its source, and what to put there instead.
BUGS = {
    "a retry makes a second job": (admission, "submit", "key in cluster.keyed", "False"),
    "writes are not fenced": (Store, "_fenced", "WHERE epoch = ?", "WHERE epoch >= ?"),
    "held jobs are not stored": (
        Store,
        "commit",
        "job_rows(jobs)",
        "job_rows(job for job in jobs if not job.hold)",
    ),
    "CPUs are booked twice": (Hosts, "_vector", "vector(share.cpus", "vector(0"),
    "a cap is one too high": (Cap, "room", "return ", "return 1 + "),
    "a run is not charged": (lifecycle, "_close", "cluster.ledger.charge(", "("),
    "a repeated launch runs": (Flock, "obey", "not in self._forgotten", "not in ()"),
    "a reboot goes unnoticed": (nodes, "on_inventory", "rebooted = ", "rebooted = False and "),
    "a lost launch is not sent again": (
        nodes,
        "_resume",
        "cluster.send(host.name, Start",
        "(Start",
    ),
}


@pytest.mark.parametrize("seed", range(40, 300))
def test_promises_hold_under_seeded_faults(seed):
    assert Simulation(seed).run().acknowledged


def test_a_crash_at_every_commit_boundary_loses_nothing():
    boundaries = Simulation(0, crash_at=0).run().boundaries
    assert boundaries > 50
    for boundary in range(1, boundaries + 1):
        assert Simulation(0, crash_at=boundary).run().acknowledged


def plant(monkeypatch, owner, name, old, new):
    source, planted = textwrap.dedent(inspect.getsource(getattr(owner, name))), {}
    assert old in source
    module = owner if inspect.ismodule(owner) else sys.modules[owner.__module__]
    exec(source.replace(old, new), vars(module), planted)
    monkeypatch.setattr(owner, name, planted[name])


@pytest.mark.parametrize("bug", BUGS)
def test_it_catches_a_planted_bug(bug, monkeypatch):
    plant(monkeypatch, *BUGS[bug])
    with pytest.raises(AssertionError):
        for seed in range(300):
            Simulation(seed).run()
