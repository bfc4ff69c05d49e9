import pytest

from tests.simulation.simulation import Simulation


@pytest.mark.parametrize("seed", range(40))
def test_promises_hold_under_seeded_faults(seed):
    assert Simulation(seed).run().acknowledged


def test_a_seed_always_gives_the_same_run():
    first, second = (Simulation(7).run() for _ in range(2))
    assert (first.rng.getstate(), first.launches) == (second.rng.getstate(), second.launches)
