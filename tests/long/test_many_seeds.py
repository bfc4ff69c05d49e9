"""The engine's seeded properties, on many more seeds than `make test` has time for."""

import pytest

from rota.model.config import Policy
from tests.engine import test_planner as planner
from tests.simulation.simulation import Simulation

pytestmark = pytest.mark.parametrize("seed", range(100, 300))


def test_plans(seed):
    planner.test_each_reservation_is_the_earliest_and_books_nothing_twice(seed)
    planner.test_easy_is_the_textbook_algorithm(seed)


@pytest.mark.parametrize("policy", list(Policy))
def test_policies(seed, policy):
    planner.test_no_reservation_is_delayed_and_every_job_starts(seed, policy)
    planner.test_estimates_come_true_when_jobs_run_to_their_limits(seed, policy)
    planner.test_every_job_in_line_is_told_a_cause_and_whom_it_waits_for(seed, policy)


def test_faults(seed):
    for each in range(seed * 5, seed * 5 + 5):
        Simulation(each).run()
