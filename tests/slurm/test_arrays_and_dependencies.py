"""Arrays and dependencies, through the commands."""

import pytest

from tests.cluster import eventually
from tests.slurm.helpers import accounted, listed

NEVER = "PD DependencyNeverSatisfied"


def until(name):
    return f"until [ -e {name} ]; do sleep 0.05; done"


def test_pending_tasks_share_one_row(cluster):
    for text, label in {"1-100%5": "1-100%5", "5": "5", "1-9:2%2": "1,3,5,7,9%2"}.items():
        job = cluster.submit("true", "-H", "-a", text)
        assert cluster.ok("squeue", "-ho%i", "-n", "wrap").split()[-1] == f"{job}_[{label}]"


def test_single_tasks_can_be_cancelled(cluster):
    job = cluster.submit("true", "-H", "-a1-6")
    cluster.ok("scancel", f"{job}_3", f"{job}_[5-6]")
    assert cluster.ok("squeue", "-ho%i").split() == [f"{job}_[1-2,4]"]
    assert cluster.ok("squeue", "-hr", "-o%i:%F:%K").split() == [
        f"{job}_{task}:{job}:{task}" for task in (1, 2, 4)
    ]
    assert accounted(cluster, f"{job}_2", "jobid,state") == [f"{job}_2|PENDING"]


def test_a_throttle_holds_tasks_back_until_it_is_raised(cluster):
    job = cluster.submit("exec sleep 99", "-a1-9%2")
    rows = [f"{job}_[3-9%2] JobArrayTaskLimit", f"{job}_1 None", f"{job}_2 None"]
    assert listed(cluster, job, "%i %r").splitlines() == rows
    cluster.ok("scontrol", "update", f"JobId={job}", "ArrayTaskThrottle=3")
    assert listed(cluster, job, "%t").split() == ["PD", "R", "R", "R"]


@pytest.mark.parametrize(("code", "met", "unmet"), [(0, "ok", "notok"), (1, "notok", "ok")])
def test_dependencies_follow_how_the_parent_ends(cluster, code, met, unmet):
    parent, other = (
        cluster.submit(f"{until('go')}; exit {code}", "-H"),
        cluster.submit("true", "-H"),
    )
    expected = {
        f"after:{parent}": "CD None",
        f"afterany:{parent}": "CD None",
        f"afterburstbuffer:{parent}": "CD None",
        f"after{met}:{parent}": "CD None",
        f"afterok:{other}?after{met}:{parent}": "CD None",
        f"afterok:{other},after{met}:{parent}": "PD Dependency",
        f"after:{parent}+5": "PD Dependency",
        f"after{unmet}:{parent}": NEVER,
    }
    jobs = {text: cluster.submit("true", "-d", text) for text in expected}
    doomed = cluster.submit("true", f"-dafter{unmet}:{parent}", "--kill-on-invalid-dep=yes")
    assert set(listed(cluster, ",".join(map(str, jobs.values())), "%r").split()) == {"Dependency"}

    cluster.ok("scontrol", "release", parent)
    cluster.finish(jobs[f"after:{parent}"])
    assert listed(cluster, jobs[f"afterany:{parent}"], "%E") == f"afterany:{parent}(unfulfilled)"
    (cluster.work / "go").touch()
    cluster.ok("rota", "wait", *(jobs[text] for text in expected if expected[text] == "CD None"))
    assert {text: listed(cluster, job, "%t %r") for text, job in jobs.items()} == expected
    assert listed(cluster, doomed, "%t") == "CA"
    assert cluster.run("sbatch", "-W", f"-dafter{met}:{parent}", "--wrap=true").returncode == 0


def test_an_arrays_id_stands_for_all_its_tasks(cluster):
    array = cluster.submit("touch done$SLURM_ARRAY_TASK_ID", "-H", "-a0-2")
    job = cluster.submit("cat done0 done1 done2", f"-dafterok:{array}")
    assert listed(cluster, job, "%E") == f"afterok:{array}_*(unfulfilled)"
    cluster.ok("scontrol", "release", array)
    assert cluster.finish(job)["state"] == "COMPLETED"


def test_aftercorr_pairs_tasks_by_index(cluster):
    first = cluster.submit("exit $SLURM_ARRAY_TASK_ID", "-H", "-a0-2")
    second = cluster.submit("true", "-a0-2", f"-daftercorr:{first}")
    cluster.ok("scontrol", "release", f"{first}_[0-1]")
    rows = ["0 CD None", f"1 {NEVER}", "2 PD Dependency"]
    eventually(lambda: sorted(listed(cluster, second, "%K %t %r").splitlines()) == rows)


def test_singletons_of_one_name_run_in_turn(cluster):
    first, second, other = (
        cluster.submit(until("go"), "-dsingleton", "-J", name) for name in ("a", "a", "b")
    )
    assert [listed(cluster, job, "%t") for job in (first, second, other)] == ["R", "PD", "R"]
    (cluster.work / "go").touch()
    assert cluster.finish(second)["state"] == "COMPLETED"
