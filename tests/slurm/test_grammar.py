"""Dates and the getopt grammar."""

from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model.errors import Refused
from rota.slurm.clock import Clock
from rota.slurm.commands import SLURM_COMMANDS
from rota.slurm.getopt import BadValue, UsageError
from rota.slurm.squeue import COLUMNS

PIECES = [*"019-+:/.,%@=[]# T\udcff²", "now", "pm", "gpu", "days", "2027", "0001-01-01", "9" * 30]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


def at_noon_on_june_15():
    clock = Clock({})
    clock.show(0)  # This enters the clock's zone.
    clock.now = datetime(2027, 6, 15, 12).timestamp()
    return clock


def test_dates_are_read_as_slurm_reads_them():
    clock = at_noon_on_june_15()
    table = {
        "now+90": "2027-06-15T12:01:30", "now+2hours": "2027-06-15T14:00:00",
        "16:00": "2027-06-15T16:00:00", "8:30am": "2027-06-16T08:30:00",
        "teatime": "2027-06-15T16:00:00", "midnight": "2027-06-16T00:00:00",
        "tomorrow": "2027-06-16T00:00:00", "2028-03-01T08:30": "2028-03-01T08:30:00",
        "07/04": "2027-07-04T00:00:00", "0104": "2028-01-04T00:00:00",
        "07/04/28-10:00": "2028-07-04T10:00:00",
    }  # fmt: skip
    assert {text: clock.show(clock.parse(text)) for text in table} == table
    assert clock.show(clock.parse("12/24", past=True)) == "2026-12-24T00:00:00"


@pytest.mark.parametrize("text", ["", "junk", "16", "25:00", "now+1fortnight", "0001-01-01"])
def test_what_is_not_a_date_is_refused(text):
    with pytest.raises(Refused):
        at_noon_on_june_15().parse(text)


@given(texts)
def test_any_value_of_any_option_is_read_or_refused(text):
    with suppress(Refused):
        at_noon_on_june_15().parse(text)
    for parse in (COLUMNS.parse_short, COLUMNS.parse_long):
        assert all(cell.width is None or cell.width <= 4096 for cell in parse(text, len))
    for command in SLURM_COMMANDS:
        for option in command.grammar.options:
            with suppress(UsageError, BadValue):
                command.grammar.parse([f"--{option.key}={text}", f"-{text}"])
