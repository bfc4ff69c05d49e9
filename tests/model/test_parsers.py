"""Lengths of time, memory, indexes, host lists, job ids and dependencies."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model import hostlist
from rota.model.dependency import parse_dependency
from rota.model.errors import Refused
from rota.model.indexes import Indexes
from rota.model.selector import Selector, split_list
from rota.model.units import (
    format_duration,
    format_memory,
    parse_duration,
    parse_memory,
    parse_time_limit,
)

MINUTE, HOUR, DAY = 60, 3600, 86400
index_sets = st.sets(st.integers(0, 60), min_size=1)


def indexes_of(numbers):
    return Indexes.parse(",".join(map(str, numbers)))


def test_time_limits_are_read_as_slurm_reads_them():
    table = {
        "5": 5 * MINUTE, "4:00": 4 * MINUTE, "5:30": 6 * MINUTE, "0:01": MINUTE, "1:99": 3 * MINUTE,
        "0:3600": HOUR, "0:10:0": 10 * MINUTE, "1:02:03": 63 * MINUTE, "100:00:00": 100 * HOUR,
        "2-12": 60 * HOUR, "1-": DAY, "0-1": HOUR, "1-2:3": 26 * HOUR + 3 * MINUTE,
        "1-2:3:4": 26 * HOUR + 4 * MINUTE,
        "0": None, "0:0": None, "-1": None, "UNLIMITED": None, "infinite": None,
        "2s": 2, "90m": 90 * MINUTE, "1.5h": 90 * MINUTE, "1D12H": 36 * HOUR,
    }  # fmt: skip
    assert {text: parse_time_limit(text) for text in table} == table


def test_memory_is_read_and_printed_in_powers_of_1024():
    table = {
        "100": "100M", "100m": "100M", "100MB": "100M", "1g": "1G", "1GB": "1G", "1024": "1G",
        "1500": "1500M", "1536M": "1.50G", "1K": "1M", "1500K": "2M", "2048k": "2M", "1t": "1T",
        "0": "0", "1.5G": "1.50G", "1GiB": "1G", "1Gi": "1G", "64000": "62.50G",
    }  # fmt: skip
    assert {text: format_memory(parse_memory(text)) for text in table} == table


def test_indexes_are_sorted_merged_and_printed_as_slurm_prints_them():
    table = {
        "0-15:4": "0,4,8,12", "1,3,5,7,9": "1,3,5,7,9", "1-3,7,9-11": "1-3,7,9-11", "5": "5",
        "3,1,2": "1-3", "1,1": "1", "[1-3]": "1-3", "1-5,3-9": "1-9", "1-9:2,2-8:2": "1-9",
        "1-11:2": "1,3,5,7,9,11", "1-13:2": "1-13:2", "0-4000000": "0-4000000",
        "0,4-4000000:2": "0,4-4000000:2",
    }  # fmt: skip
    assert {text: str(Indexes.parse(text)) for text in table} == table


def test_host_lists_keep_their_order_and_padding():
    hosts = " ".join(hostlist.expand("n[01-03,7],g[1-2]x[1-2]"))
    assert hosts == "n01 n02 n03 n7 g1x1 g1x2 g2x1 g2x2"
    assert hostlist.compress(["n1", "n2", "n3", "n5", "n04"]) == "n[1-3,5,04]"
    assert hostlist.compress(["n1"]) == "n1"


def test_a_long_list_of_scattered_hosts_reads_back():
    hosts = [f"n{number}" for number in range(0, 40_000, 2)]
    assert hostlist.expand(hostlist.compress(hosts)) == hosts


def test_dependencies_are_printed_as_slurm_prints_them():
    table = {
        "7": "afterany:7(unfulfilled)",
        "AfterOK:7:8_2": "afterok:7(unfulfilled),afterok:8_2(unfulfilled)",
        "afterok:7,8": "afterok:7(unfulfilled),afterok:8(unfulfilled)",
        "after:7+5?singleton": "after:7+5(unfulfilled)?singleton(unfulfilled)",
    }
    assert {text: str(parse_dependency(text)) for text in table} == table
    assert all(str(parse_dependency(text)) == text for text in table.values())


def test_lists_of_ids_are_split_outside_brackets():
    found = map(Selector.parse, split_list("7,8_[1,3-4%2], 9_2.batch,10.0"))
    assert list(map(str, found)) == ["7", "8_[1,3-4]", "9_2.batch", "10.0"]


OVERLAPPING = ",".join(f"{n}-4000000:2" for n in range(999))
BAD = {
    parse_time_limit: ["", "abc", "1.5", "1:2:3:4", "-5", "1h30", "9" * 18, "9" * 5000],
    parse_memory: ["", "-1", "100B", "1 G", "G", "1,5G", "9" * 18 + "P"],
    Indexes.parse: ["", "5-1", "1-5:0", "1,", "4000001", OVERLAPPING],
    hostlist.expand: ["node]1-2[", "n[1", "n[]", "n[a]", "n[2-1]", "n[0-999999999]", "n" * 300],
    Selector.parse: ["", "0", "abc", "7_", "7_[", "7.", "-7", "7_[0-4000000:4]"],
    parse_dependency: ["bogus:1", "afterok", "afterok:", "afterok:0", "singleton:1", "1,2?3"],
}  # fmt: skip


@pytest.mark.parametrize("parse", BAD, ids=lambda parse: parse.__qualname__)
def test_unreadable_or_oversized_input_is_refused(parse):
    for text in BAD[parse]:
        with pytest.raises(Refused):
            parse(text)


PIECES = [*"0179-:,.[]_%*+?()dhmsGn \n\udcff²٣", "afterok", "singleton", "batch", "9" * 20]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_is_read_or_refused(text):
    for parse in BAD:
        with suppress(Refused):
            parse(text)


@given(st.integers(0, 10**9), st.integers(0, 2**30))
def test_times_and_memory_read_back(seconds, megabytes):
    assert parse_duration(format_duration(seconds)) == seconds
    assert parse_memory(format_memory(megabytes)) == megabytes


@given(index_sets, st.builds(range, st.integers(0, 20), st.integers(21, 60), st.integers(1, 5)))
def test_indexes_behave_as_sets(numbers, run):
    plain, strided = indexes_of(numbers), Indexes.of([run])
    for one, other in ((plain, strided), (strided, plain)):
        assert list(Indexes.parse(str(one))) == list(one)
        taken, left = one.partition(other)
        assert list(taken) == sorted(set(one) & set(other))
        assert list(left) == sorted(set(one) - set(other))
    assert (list(plain), len(plain)) == (sorted(numbers), len(numbers))


@given(st.lists(st.from_regex(r"(n|gpu-|a1b)[019]{0,3}", fullmatch=True), max_size=8))
def test_host_lists_read_back(hosts):
    assert hostlist.expand(hostlist.compress(hosts)) == hosts
