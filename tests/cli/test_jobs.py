import json

import pytest


def test_a_job_from_submit_to_logs(cluster):
    job = json.loads(cluster.ok("rota", "submit", "--json", "--wrap", "echo out; exit 3"))["id"]
    waited = cluster.run("rota", "wait", job)
    assert waited.returncode == 3 and "FAILED (exit code 3)" in waited.stderr
    assert cluster.ok("rota", "logs", job) == "out\n"
    assert [event["name"] for event in cluster.json("events", job)] == ["submit", "start", "finish"]
    expected = {"id": job, "name": "wrap", "queue": "main", "state": "FAILED", "nodes": ["n1"]}
    assert cluster.job(job).items() >= (expected | {"housekeeping_nodes": []}).items()
    assert cluster.json("jobs") == []


def test_logs_follow_a_job_from_the_queue_to_its_end(cluster):
    job = cluster.submit("echo one; until [ -e go ]; do sleep 0.05; done; echo two", "--hold")
    with cluster.spawn("rota", "logs", "-f", job, stdout=-1) as follower:
        cluster.ok("scontrol", "release", job)
        assert follower.stdout.readline() == "one\n"
        (cluster.work / "go").touch()
        assert (follower.stdout.read(), follower.wait()) == ("two\n", 0)


def test_array_tasks_have_their_own_logs_and_events(cluster):
    array = cluster.submit("echo $SLURM_ARRAY_TASK_ID", "-a", "1-3")
    cluster.ok("rota", "wait", array)
    assert cluster.ok("rota", "logs", array) == "1\n2\n3\n"
    assert cluster.ok("rota", "logs", f"{array}_2") == "2\n"
    names = [event["name"] for event in cluster.json("events", f"{array}_1")]
    assert names == ["submit", "start", "finish"]


def test_wait_does_not_hang_on_a_job_that_can_never_run(cluster):
    child = cluster.submit("true", "-d", f"afterok:{cluster.submit('false')}")
    done = cluster.run("rota", "wait", child)
    assert done.returncode == 1 and "DependencyNeverSatisfied" in done.stderr


def test_wait_gives_up_when_told_to(cluster):
    assert (
        cluster.run("rota", "wait", "--timeout=1s", cluster.submit("true", "-H")).returncode == 124
    )


def test_cancel_reports_unknown_jobs_and_still_cancels_the_rest(cluster):
    job = cluster.submit("true", "--hold")
    done = cluster.run("rota", "cancel", 999999, job)
    assert done.returncode == 1 and "there is no job 999999" in done.stderr
    assert cluster.job(job)["state"] == "CANCELLED"


def test_cancel_refuses_all_together_with_an_id(cluster):
    named, other = (cluster.submit("true", "--hold") for _ in range(2))
    done = cluster.run("rota", "cancel", "--all", named)
    assert done.returncode == 1 and "not both" in done.stderr
    assert cluster.job(other)["state"] == "PENDING"
    cluster.ok("rota", "cancel", named, other)


@pytest.mark.parametrize("command", ["jobs", "logs", "wait", "events"])
def test_an_unknown_job_is_an_error(cluster, command):
    done = cluster.run("rota", command, 999999)
    assert (done.returncode, done.stdout) == (1, "") and "there is no job 999999" in done.stderr


def test_names_stay_text(cluster):
    job = cluster.submit("true", "-H", "-J", "a\x1b[31m\nb")
    assert cluster.job(job)["name"] == "a\x1b[31m\nb"
    assert r"a\x1b[31m\nb" in cluster.ok("rota", "jobs")


def test_a_stopped_cluster_is_an_error_not_an_empty_list(fresh):
    done = fresh.run("rota", "jobs", "--json")
    assert (done.returncode, done.stdout) == (1, "") and "is not running" in done.stderr


def test_the_history_names_only_the_jobs_that_are_still_awaited(cluster):
    gone, held = (cluster.submit("true", "--hold") for _ in range(2))
    job = cluster.submit("true", f"--dependency=afterany:{gone}:{held}")
    cluster.ok("scancel", gone)
    (listed,) = (each for each in cluster.json("jobs", "--all") if each["id"] == job)
    assert f"afterany:{held}" in str(listed) and f"afterany:{gone}" not in str(listed)
    cluster.ok("scancel", job, held)
