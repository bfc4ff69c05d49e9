import gzip
import io
import json
from xml.etree import ElementTree

import pytest

from rota.model.errors import Refused
from rota.simulate import logs

# On 4 processors, job 3 can backfill while job 2 waits for job 1.
SWF = """\
; MaxProcs: 4
1 0 -1 100 3 -1 -1 3 100 -1 1 7 -1 -1 -1 -1 -1 -1
2 10 -1 50 4 -1 -1 4 60 -1 1 7 -1 -1 -1 -1 -1 -1
3 20 -1 5 1 -1 -1 -1 30 -1 1 8 -1 -1 -1 -1 -1 -1
4 30 -1 -1 1 -1 -1 1 30 -1 5 8 -1 -1 -1 -1 -1 -1
5 40 -1 10 9 -1 -1 9 30 -1 1 8 -1 -1 -1 -1 -1 -1
6 oops
"""
SACCT = """\
JobID|User|Submit|Start|End|NCPUS|Timelimit
1|ana|2027-01-01T00:00:00|2027-01-01T00:00:00|2027-01-01T00:01:40|3|00:01:40
1.batch||2027-01-01T00:00:00|2027-01-01T00:00:00|2027-01-01T00:01:40|3|
2_1|raj|2027-01-01T00:00:10|2027-01-01T00:01:40|2027-01-01T00:02:30|4|UNLIMITED
3|raj|2027-01-01T00:00:20|None|2027-01-01T00:00:30|0|1-00:00:00
"""


def read(data):
    return logs.read(io.BufferedReader(io.BytesIO(data)))


def test_policies_side_by_side_with_unusable_rows_reported(fresh):
    (fresh.work / "log.gz").write_bytes(gzip.compress(SWF.encode()))
    done = fresh.run(
        "rota", "simulate", "log.gz", "--policy=fcfs", "--policy=easy", "--json", "--plot=a.svg"
    )
    fcfs, easy = json.loads(done.stdout)
    assert (fcfs["jobs"], fcfs["max_wait_s"], easy["max_wait_s"], easy["mean_wait_s"]) == (
        3,
        130,
        90,
        30,
    )
    assert easy["mean_bounded_slowdown"] == pytest.approx((1 + 140 / 50 + 1) / 3)
    assert easy["utilization"] == pytest.approx(505 / 600)
    assert easy["skipped"] == {"no run time": 1, "wider than the machine": 1, "unreadable": 1}
    assert "1 row (unreadable), the first on line 7" in done.stderr
    assert len(ElementTree.parse(fresh.work / "a.svg").findall("{*}polyline")) == 4


def test_the_schedule_is_a_log_with_the_waits_in_field_3(fresh):
    table = fresh.ok("rota", "simulate", "-", "--policy=easy", "--schedule=out.swf", input=SWF)
    assert "Longest wait           1m30s" in table
    rows = [line.split() for line in fresh.read("out.swf").splitlines() if line[0] != ";"]
    assert [(row[0], row[2], len(row)) for row in rows] == [
        ("1", "0", 18),
        ("2", "90", 18),
        ("3", "0", 18),
    ]


def test_sacct_output_gives_jobs_but_not_steps():
    log = read(SACCT.encode())
    assert [job[2:] for job in log.jobs] == [(100, 3, 100, "ana"), (50, 4, None, "raj")]
    assert (log.skipped, log.busiest()) == ({"never started": 1}, 4)


@pytest.mark.parametrize(
    ("clean", "change"),
    [
        (SWF, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")),
        (SWF, lambda text: text.replace(" ", "\t")),
        (SWF, lambda text: text[:14] + text[14:].replace(" ", ",")),
        (SACCT, lambda text: "Jobs of January\n\n" + text.replace("\n", "|\r\n")),
        (
            SACCT,
            lambda text: text.replace("|", ";").replace("NCPUS", "ncpus").replace("1T0", "1 0"),
        ),
    ],
)
def test_a_log_as_people_save_it_reads_as_a_clean_one(clean, change):
    assert read(change(clean).encode()).jobs == read(clean.encode()).jobs != []


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "neither rows"),
        (b"JobID|State\n1|FAILED\n", "no column submit"),
        (gzip.compress(SWF.encode())[:-20], "damaged"),
        (SWF.encode("utf-16"), "save the log as UTF-8"),
        (b"x" * 100_000, "longer than the limit"),
    ],
    ids=range(5),
)
def test_a_log_that_cannot_be_read_says_why(data, words):
    with pytest.raises(Refused, match=words):
        read(data)


def test_the_clusters_own_history_replays(fresh):
    fresh.up("--cpus=3").ok("sbatch", "-W", "-a", "1-5", "--wrap", "true")
    assert fresh.json("simulate", "--history").items() >= {"jobs": 5, "processors": 3}.items()
    exported = fresh.ok("sacct", "-P", "-o", "JobID,Submit,Elapsed,AllocCPUS")
    assert json.loads(fresh.ok("rota", "simulate", "-", "--json", input=exported))["jobs"] == 5
