"""Moab's commands are stand-ins here, and so is the ssh that reaches them."""

import json

import pytest

from tests.cluster import eventually, is_alive

SSH = """#!/bin/sh
while case $1 in -o) shift 2;; -*) shift;; *) false;; esac; do :; done
echo "$1" >>calls
case $1 in
    refuses) printf 'Permission denied \\033[2J' >&2; exit 255;;
    hangs) sleep 600 & echo $! >sleeper; wait;;
esac
echo 'Welcome <all> & sundry'
exec sh -c "$2"
"""
CHECKJOB = '#!/bin/sh\nexec cat "job-$3.xml"\n'
CHECKNODE = "#!/bin/sh\nexec cat nodes.xml\n"

NODES = """<Data>
<node NODEID="a" NODESTATE="Busy" RCPROC="8" RAPROC="0" RCMEM="1024" LOAD="0.500000"/>
<node NODEID="b" NODESTATE="Busy" RCPROC="16" RAPROC="0" LOAD="16.000000"></node>
<node NODEID="hot" NODESTATE="Running" RCPROC="8" RAPROC="4" LOAD="9.700000"/>
<node NODEID="dead" NODESTATE="Down" RCPROC="8" LOAD="30.000000"/>
</Data><Data><node NODEID="quiet" NODESTATE="Drained" RCPROC="8"/></Data>"""


def job(job_id, nodes="a", tasks="4", each="1", inside="", **attributes):
    usual = {"State": "Running", "User": "u", "JobName": "n", "StartTime": "1500000000"}
    usual |= {"AWDuration": "1000", "ReqAWDuration": "3600", "StatPSUtl": "4000.000"}
    written = " ".join(f'{k}="{v}"' for k, v in (usual | attributes).items() if v is not None)
    where = f'AllocNodeList="{nodes}"' if nodes else ""
    request = f'<req {where} TCReqMin="{tasks}" ReqProcPerTask="{each}"/>'
    return f'<job JobID="{job_id}" {written}>{request}{inside}<Messages/><tx/></job>'


def array(job_id, *states):
    children = (f'<child Name="{job_id}[{n}]" State="{s}"/>' for n, s in enumerate(states, 1))
    return job(job_id, RM="internal", inside=f"<ArrayInfo>{''.join(children)}</ArrayInfo>")


JOBS = [
    job(1, "a:2,b:2,hot,quiet", StatPSUtl="4040.5", IWD="/w", SubmitArgs="-l a=1 x.sh"),
    job(2, tasks="2*", each="2*", StatPSUtl="200", ReqAWDuration="00:10:00"),
    job(3, "a:8,b:16", "2", "-1", StatPSUtl="12000"),
    job(4, None, "2", "-1"),
    job(5, AWDuration=None, StatPSUtl="0.000"),
    job(6, "dead", StatPSUtl=None, Flags="RESTARTABLE,INTERACTIVE"),
    job(7, "b", StatPSUtl="0", JobName="[red]\x1b[2J&#27;R&D\udce9"),
    job(8, State="Idle", Hold="Batch", StartTime="0", AWDuration=None),
    job(9, State="BatchHold", StartTime="0"),
    job(10, State="Completed"),
    array(11, "Running", "Idle", "Completed", "Running", "Running"),
    array("12;touch hacked;", "Running"),
]


@pytest.fixture
def site(fresh):
    for name, text in {"ssh": SSH, "checkjob": CHECKJOB, "checknode": CHECKNODE}.items():
        (fresh.work / name).write_text(text)
        (fresh.work / name).chmod(0o755)
    fresh.env["PATH"] = f"{fresh.work}:{fresh.env['PATH']}"
    (fresh.work / "nodes.xml").write_text(NODES)
    put(fresh, "ALL", *JOBS)
    for child in ("11[1]", "11[4]"):  # The fifth has just ended.
        put(fresh, child, job(child, StatPSUtl="3000"))
    return fresh


def put(site, name, *jobs):
    text = f"<Data>{''.join(jobs)}</Data>"
    (site.work / f"job-{name}.xml").write_text(text, errors="surrogateescape")


def test_every_trap_in_moabs_output(site):
    rows = site.json("top", "--moab=h")
    assert [(r["id"], r["cpus"], r["cpu_efficiency"], r["remaining_s"]) for r in rows] == [
        ("7", 4, 0, 2600),
        ("2", 4, 5, -400),
        ("3", 24, 50, 2600),
        ("11[1]", 4, 75, 2600),
        ("11[4]", 4, 75, 2600),
        ("1", 4, 101.01, 2600),
        ("4", None, None, 2600),
        ("5", 4, None, 3600),
        ("6", 4, None, 2600),
    ]
    assert {row["cluster"] for row in rows} == {"h"}
    assert site.read("calls") == "h\n" * 3
    assert not (site.work / "hacked").exists()
    pending = site.json("top", "--moab=h", "--tab=pending")
    reasons = {row["id"]: row["reason"] for row in pending if row["start_time"] is None}
    assert reasons == {"8": "BatchHold", "9": "BatchHold", "11[2]": "Idle"}


def test_a_remote_jobs_page(site):
    (site.work / "script-1").write_text("#PBS -l x\necho \x1b[2J\n")
    argv = "top", "--moab=h", "--script-command=cat script-{id}"
    page = site.json(*argv, 1)
    loads = [page[f"load_{which}"]["node"] for which in ("minimum", "median", "maximum")]
    assert loads == ["a", "hot", "b"]
    assert (page["directory"], page["submit_arguments"]) == ("/w", "-l a=1 x.sh")
    details = [(node["cpus"], node["memory_bytes"], node["load"]) for node in page["node_details"]]
    assert details == [(8, 2**30, 0.5), (16, None, 16), (8, None, 9.7), (8, None, None)]
    assert "#PBS -l x\necho \\x1b[2J\n" in site.ok("rota", *argv, 1)
    assert "cat script-4" in (text := site.ok("rota", *argv, 4)) and "no nodes" in text
    assert "interactive job" in site.json(*argv, 6)["script_notice"]


def test_clusters_that_fail_say_how_and_the_others_still_show(site):
    done = site.run("rota", "top", "--moab=refuses,h", "--slurm=hangs", "--timeout=3s")
    assert done.returncode == 1 and "\x1b" not in done.stdout + done.stderr
    assert "`ssh refuses checkjob -v --xml ALL` failed with status 255: Permission" in done.stderr
    assert "squeue" in done.stderr and "timed out after 3s" in done.stderr
    assert r"[red]\x1b[2J\x1bR&D\xe9" in done.stdout and "unknown" in done.stdout
    eventually(lambda: not is_alive(site.read("sleeper")))

    (site.work / "job-ALL.xml").write_text(f"<Data>{JOBS[0]}")
    assert "cannot be read" in site.run("rota", "top", "--moab=h").stderr
    assert "not a host" in site.run("rota", "top", "--moab=-oProxyCommand=x").stderr


def test_more_array_tasks_than_a_command_line_holds(site):
    put(site, "ALL", array("1" * 200, *["Running"] * 600))
    put(site, last := f"{'1' * 200}[600]", job(last))
    assert [row["id"] for row in site.json("top", "--moab=h")] == [last]


def test_warnings_follow_the_rules_and_come_once(site):
    def warned(*flags):
        done = site.run("rota", "warn", "--json", "--moab=h", *flags)
        return {row["id"]: list(row["problems"]) for row in json.loads(done.stdout)}

    # 7 has used no CPU time, but its node is busy. 6 is on a node whose load is stale.
    assert warned() == {"1": ["overload"], "2": ["idle"]}
    assert site.ok("rota", "warn", "--moab=h") == ""
    (site.work / "job-ALL.xml").unlink()
    assert warned() == {}
    put(site, "ALL", *JOBS, job(20, StatPSUtl="1"), job(21, StatPSUtl="1", AWDuration="600"))
    assert warned() == {"20": ["idle"]}
    assert set(warned("--all", "--threshold=60")) == {"1", "2", "3", "20"}
