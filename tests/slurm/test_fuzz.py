"""Whole command lines of nonsense go to a real controller, which must answer each without fault."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rota.cli.daemons import ask_controller
from rota.client.request import Controller, RequestFailed
from rota.model.errors import Refused
from rota.slurm.commands import SLURM_COMMANDS

COMMANDS = {command.name: command for command in SLURM_COMMANDS}
PIECES = [*"0129-+:/.,%@=[]#|_ \n²", "now", "gpu", "n1", "all", "%i", "%.9j", "JobID", "9" * 30]
values = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
many = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


def options_of(name):
    waits = ("iterate", "wait", "nodefile", "test-only")
    known = [o for o in COMMANDS[name].grammar.options if o.takes_value and o.key not in waits]
    word = st.builds("--{}={}".format, st.sampled_from([option.key for option in known]), values)
    return st.lists(word, min_size=1, max_size=2)


@pytest.mark.parametrize("name", ["squeue", "sinfo", "sacct"])
@many
@given(data=st.data())
def test_listings(cluster, name, data):
    try:
        ask_controller(cluster.home, name, *data.draw(options_of(name)))
    except Refused as refusal:
        assert "internal error" not in str(refusal)


@many
@given(words=options_of("sbatch"))
def test_submissions(cluster, words):
    try:
        Controller(str(cluster.home)).submit(["--hold", *words, "--wrap=true"], {})
    except RequestFailed as refusal:
        assert "internal error" not in str(refusal) and "Rota failed" not in str(refusal)
