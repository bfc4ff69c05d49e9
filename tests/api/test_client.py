"""rota.Client, on the cluster that the commands use."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import rota
from rota import JobSpec


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.chdir(cluster.work)
    monkeypatch.setenv("ROTA_HOME", str(cluster.home))
    return rota.Client()


def test_a_job_gets_this_process_as_it_is_now(client, monkeypatch, tmp_path):
    monkeypatch.setenv("SET_LATE", "a")
    options = {"name": "it's", "cpus": 2, "mem": "1G", "time": timedelta(seconds=90)}
    job = client.submit("echo $SET_LATE $ADDED; umask", env={"ADDED": "b,c"}, **options)
    (done,) = client.wait(job)
    assert (done.name, done.cpus, done.memory_bytes, done.time_limit_s) == ("it's", 2, 2**30, 90)
    assert client.logs(done) == f"a b,c\n{subprocess.getoutput('umask')}\n"
    assert done.succeeded and done.directory == str(tmp_path)
    assert client.logs(*client.wait(client.submit(["echo", "$HOME; x", 1]))) == "$HOME; x 1\n"

    (tmp_path / "job.sh").write_text('#!/bin/sh\n#SBATCH -J mine -c3\nexit "$1"\n')
    (done,) = client.wait(client.submit_script("job.sh", 3, cpus=1))
    assert (done.name, done.cpus, done.state, done.exit_code) == ("mine", 1, "FAILED", 3)


def test_many_jobs_keep_their_own_options_and_their_order(client, tmp_path):
    chain = []
    for n in range(20):
        own = {"output": f"out/{n}", "cpus": n % 2 + 1}
        chain.append(JobSpec(f"echo {n} | tee -a all; [ {n} != 17 ]", after=chain[-1:], **own))
    jobs = client.wait(client.submit_many(chain, name="link"))
    assert [job.state for job in jobs] == ["COMPLETED"] * 17 + ["FAILED"] + ["CANCELLED"] * 2
    assert [(job.name, job.cpus) for job in jobs] == [("link", 1), ("link", 2)] * 10
    assert (tmp_path / "all").read_text().split() == [str(n) for n in range(18)]
    assert (tmp_path / "out/7").read_text() == "7\n"
    assert client.wait(client.submit("true", after=[jobs[0].id]))[0].succeeded
    assert client.submit_many([]) == client.wait([]) == client.jobs([]) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cpus": 99}, "99 CPUs"),
        ({"mem": "junk"}, "not an amount of memory"),
        ({"bogus": 1}, "--bogus"),
        ({"output": "a\0b"}, "NUL"),
        ({"wait": True}, "--wait is not for a list"),
        ({"after": [10**9]}, "never submitted"),
    ],
)
def test_one_refusal_leaves_none_submitted(client, options, words):
    before = client.submit("true", hold=True)
    jobs = [JobSpec("true", after=[before]), JobSpec("true", array="1-3"), JobSpec("x", **options)]
    with pytest.raises(rota.RequestFailed, match=rf"{words}.*entry 2"):
        client.submit_many(jobs)
    assert [job.id for job in client.jobs()] == [before]
    assert client.cancel(before) and client.submit("true", hold=True) == before + 1


def test_a_script_is_not_taken_for_a_command(client):
    with pytest.raises(rota.RequestFailed, match="submit_script"):
        client.submit("#!/bin/bash\n#SBATCH --gpus=1\ntrue")


def test_waiting_cancelling_and_asking_why(client):
    hog, blocked = client.submit_many([JobSpec("sleep 600", cpus=4, time="1h"), "true"])
    why = client.why(blocked)
    assert (why.reason, why.blocked_by) == ("Resources", [hog]) and why.start_estimate
    with pytest.raises(TimeoutError):
        client.wait([hog, blocked], timeout=0.05)
    assert client.wait_any([hog, blocked], timeout=0.05) == []
    assert not client.cancel(hog, only_pending=True)

    ending = client.as_completed([hog, blocked])
    assert client.cancel(blocked) and next(ending).id == blocked
    assert client.cancel(hog) and [job.state for job in ending] == ["CANCELLED"]
    with pytest.raises(rota.RequestFailed, match="no job 999999"):
        client.job(999999)
    assert [(node.name, node.cpus) for node in client.nodes()] == [("n1", 4)]


def test_events_come_as_they_happen_and_only_once(client, cluster):
    array = client.submit("true", array="1-2", hold=True)
    events = client.events(array, follow=True)
    assert next(events).name == "submit"
    cluster.ok("scontrol", "release", array)
    rest = [(event.name, event.time) for event in events]
    assert sorted(name for name, _ in rest) == ["finish", "finish", "release", "start", "start"]
    assert sorted(rest) == sorted((event.name, event.time) for event in client.events(array))[:5]
    assert client.job(f"{array}_2").task == 2


def test_a_wait_outlasts_a_restart_and_a_submission_starts_the_cluster(fresh, monkeypatch):
    monkeypatch.chdir(fresh.work)
    client = rota.Client(fresh.home)
    with pytest.raises(rota.Unavailable, match="not running"):
        client.jobs()
    job = client.submit("until [ -e go ]; do sleep 0.05; done")
    events = client.events(job, follow=True)
    assert next(events).name == "submit"
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.wait, job)
        fresh.ok("sh", "-c", "rota restart; touch go")
        assert waiting.result()[0].succeeded
    assert [event.name for event in events] == ["start", "finish"]


def test_the_commands_import_none_of_it():
    code = "import sys, rota.client.relay; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rota.api", "rota.client.request", "json"} & set(loaded)


@pytest.mark.rota(nodes=2, gpus=1, config='[cluster]\nname = "mine"')
def test_the_fixture_has_slurms_commands_on_its_path(rota_cluster, tmp_path):
    command = ["srun", "-N2", "--gpus-per-node=1", "printenv", "SLURM_CLUSTER_NAME"]
    assert subprocess.check_output(command, cwd=tmp_path) == b"mine\nmine\n"
    assert rota.Client().home == rota_cluster.home
    rota_cluster.submit("trap '' TERM; sleep 600", chdir=tmp_path)


def test_a_local_cluster_leaves_nothing_behind():
    before = dict(os.environ)
    with pytest.raises(rota.RequestFailed, match="no such key"), rota.LocalCluster(config="a=1"):
        pass
    with rota.LocalCluster() as cluster:
        assert len(cluster.nodes()) == 1
    assert os.environ == before and not cluster.home.exists()


def test_a_list_that_is_sent_again_gets_the_same_ids(client, monkeypatch):
    array = client.submit("true", array="0-1")
    client.wait(array)
    # The tasks of the first take ids of their own at once, since their counterparts have ended.
    jobs = [JobSpec("true", array="0-2", dependency=f"aftercorr:{array}"), "true", "true"]
    monkeypatch.setattr(os, "urandom", lambda size: b"k" * size)
    first, again = (client.submit_many(jobs, hold=True, name="twice") for _ in range(2))
    assert first == again and first[1] > first[0] + 1
    assert max(job.id for job in client.jobs()) == first[-1]
    client.cancel(first)


def test_a_long_queue_is_listed_whole_and_planned_as_far_as_is_asked(fresh):
    client = rota.Client(fresh.up("--cpus=1").home)
    ids = client.submit_many(["sleep 600"] * 2500, time=10, chdir=fresh.work)
    started = fresh.reach(str(ids[0]), "RUNNING")["start_time"]
    assert client.why(ids[7]).start_estimate == pytest.approx(started + 7 * 600, abs=1)
    assert [job.id for job in client.jobs()] == ids
    assert fresh.ok("squeue", "-ho%i", "-S-i").split() == list(map(str, reversed(ids)))
    assert fresh.json("queue")[0]["pending"] == 2499


@pytest.mark.parametrize("qos", ["few", "FEW"])
def test_each_of_a_lists_like_jobs_counts_against_a_limit(rota_cluster, qos):
    subprocess.check_output(["sacctmgr", "-i", "add", "qos", "few", "MaxSubmitJobsPU=3"])
    with pytest.raises(rota.RequestFailed, match="entry 3"):
        rota_cluster.submit_many(["true"] * 5, hold=True, qos=qos)
    assert len(rota_cluster.submit_many(["true"] * 3, hold=True, qos=qos)) == 3
