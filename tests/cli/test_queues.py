import os
import signal
import time

import pytest

from tests.cluster import eventually

QUEUES = """
[queues.main]
nodes = "n1"
[queues.spare]
nodes = "n2"
"""


def test_queues_open_and_close_and_stay_so_across_a_restart(fresh):
    fresh.up("--nodes=2", config=QUEUES)
    fresh.ok("rota", "queue", "stop", "main")
    fresh.ok("scontrol", "update", "PartitionName=spare", "State=DRAIN")
    fresh.ok("rota", "restart")
    assert fresh.ok("sinfo", "-ho", "%P %a") == "main* down\nspare drain\n"
    assert "not accepting jobs" in fresh.run("sbatch", "-p", "spare", "--wrap", "true").stderr
    job = fresh.submit("true")
    assert fresh.job(job)["reason"] == "PartitionDown"
    assert [(q["name"], q["pending"]) for q in fresh.json("queue")] == [("main", 1), ("spare", 0)]
    fresh.ok("rota", "queue", "start", "--all")
    assert fresh.finish(job)["nodes"] == ["n1"]


def test_configuration_reloads_and_a_bad_file_changes_nothing(fresh):
    fresh.up("--nodes=2", "--cpus=1", config=QUEUES)
    running, waiting = fresh.submit("sleep 600"), fresh.submit("true")
    config, daemons = fresh.home / "rota.toml", fresh.daemons()
    config.write_text('[queues.main]\nnodes = "n[1-2]"\npolicy = "best"\n')
    refusal = fresh.run("scontrol", "reconfigure")
    assert refusal.returncode == 1 and "line 3" in refusal.stderr
    assert fresh.ok("sinfo", "-ho", "%R %N") == "main n1\nspare n2\n"

    config.write_text("")
    fresh.ok("rota", "reload")
    assert fresh.finish(waiting)["nodes"] == ["n2"]
    config.write_text("[queues.third]")
    os.kill(daemons["controller"], signal.SIGHUP)
    eventually(lambda: "third" in fresh.ok("sinfo"))
    assert (fresh.job(running)["state"], fresh.daemons()) == ("RUNNING", daemons)


def test_every_pending_job_has_an_estimate_or_a_cause(cluster):
    running = cluster.submit("sleep 600", "-c4", "-t10")
    begin = cluster.job(running)["start_time"]
    queued = [cluster.submit("true", "-c4", "-t10") for _ in range(70)]
    endless, stuck, held = (cluster.submit("true", "-c4", *flags) for flags in ([], [], ["-H"]))
    assert cluster.job(queued[0])["start_estimate"] == pytest.approx(begin + 600)

    rows = cluster.ok("squeue", "--start", "-ho", "%i %S %Y", env={"SLURM_TIME_FORMAT": "%s"})
    expected = [f"{job} {int(begin + 600 * n)} n1" for n, job in enumerate([*queued, endless], 1)]
    assert rows.splitlines() == [*expected, f"{stuck} N/A (null)", f"{held} N/A (null)"]
    assert "no time limit" in cluster.job(stuck)["no_estimate_because"]
    assert "held" in cluster.job(held)["no_estimate_because"]
    assert cluster.job(running)["start_estimate"] is None


def test_test_only_says_when_and_submits_nothing(cluster):
    running = cluster.submit("sleep 600", "-c4", "-t10")
    when = int(cluster.job(running)["start_time"] + 600)
    done = cluster.run(
        "sbatch", "--test-only", "-c2", "--wrap=true", env={"SLURM_TIME_FORMAT": "%s"}
    )
    words = f"to start at {when} using 2 processors on nodes n1 in partition main"
    assert (done.returncode, done.stderr) == (0, f"sbatch: Job {running + 1} {words}\n")
    assert len(cluster.json("jobs")) == 1


@pytest.mark.parametrize(
    ("asked", "suggested", "words"),
    [
        (
            ["-c2", "--gpus=2", "-t5"],
            ["--gpus=1"],
            "2 GPUs on one node (the most free now is 1 GPU)",
        ),
        (["-c2", "-t2:00:00"], ["--time=28"], "kept for jobs ahead of it"),
        (["-c3", "-t5"], ["--cpus-per-task=2"], "3 CPUs on one node"),
    ],
)
def test_why_names_the_blockers_and_its_suggestions_come_true(cluster, asked, suggested, words):
    running = cluster.submit("sleep 600", "-c2", "--gpus=1", "-t30")
    wide = cluster.submit("true", "-c4", "-t30")
    job = cluster.submit("sleep 600", *asked)
    answer = cluster.json("why", job)
    assert words in answer["explanation"] and words in cluster.ok("rota", "why", job)
    assert wide in answer["blocked_by"] and (running in answer["blocked_by"] or "kept" in words)
    assert answer["start_estimate"] == pytest.approx(cluster.job(running)["start_time"] + 3600)
    assert [suggestion["options"] for suggestion in answer["suggestions"]] == [suggested]
    assert answer["suggestions"][0]["start_estimate"] <= time.time()

    cluster.ok("scancel", job)
    assert cluster.job(cluster.submit("sleep 600", *asked, *suggested))["state"] == "RUNNING"


def test_why_suggests_another_queue_and_names_dependencies(fresh):
    fresh.up("--nodes=2", "--cpus=1", config=QUEUES + 'max_time = "1h"')
    running, job = fresh.submit("sleep 600"), fresh.submit("true")
    answer = fresh.json("why", job)
    assert (answer["blocked_by"], answer["start_estimate"]) == ([running], None)
    assert [s["options"] for s in answer["suggestions"]] == [["--partition=spare", "--time=60"]]
    child = fresh.json("why", fresh.submit("true", "-d", f"afterok:{job}"))
    assert (child["reason"], child["blocked_by"]) == ("Dependency", [job])
    assert "waits for nothing" in fresh.ok("rota", "why", running)


def test_reprioritising_many_jobs_takes_effect_at_once(cluster):
    running, *waiting = (cluster.submit("sleep 600", "-c4") for _ in range(4))

    def order():
        return [int(word) for word in cluster.ok("squeue", "-ht", "PD", "-o", "%i").split()]

    cluster.ok("scontrol", "top", waiting[2])
    assert order() == [waiting[2], waiting[0], waiting[1]]
    done = cluster.run("scontrol", "update", f"JobId={running},999999,{waiting[2]}", "Nice=5")
    assert done.returncode == 1 and f"job {running}" in done.stderr and "job 999999" in done.stderr
    assert order() == waiting


@pytest.mark.parametrize(
    ("ahead", "asked", "words", "suggested"),
    [
        (["-N2 -t5", "--exclusive -t120", "-N2 --exclusive -t240"], "-t30", "kept", "--time=3"),
        (["--exclusive -t60"], "-N3 -n6 -t10", "6 tasks on 3 nodes", "--nodes=2"),
        (
            ["-N3 --gres=gpu:1 -t60", "-N3 --exclusive -t60"],
            "--gpus=2 -t120",
            "2 GPUs",
            "--gpus=1 --time=58",
        ),
        (["-L ansys:2 -t60"], "-L ansys:2 -t60", "licence ansys", "--licenses=ansys:1"),
        (["-N3 -t60"], "--exclusive", "1 whole node", None),
        (["-w n2 -c4 -t60"], "-w n2", "must have n2", None),
        ([], "-a 1-6%2 -t10", "as many tasks running", None),
    ],
)
def test_why_on_several_nodes(fresh, ahead, asked, words, suggested):
    fresh.up("--nodes=3", "--cpus=4", "--gpus=2", config="[licenses]\nansys = 3\n[queues.other]")
    job = [fresh.submit("sleep 600", *flags.split()) for flags in (*ahead, asked)][-1]
    answer = fresh.json("why", job)
    assert words in answer["explanation"] and answer["blocked_by"]
    offers = [" ".join(suggestion["options"]) for suggestion in answer["suggestions"]]
    assert suggested in offers if suggested else not offers


def test_reload_warns_of_nodes_that_the_cluster_lacks(fresh):
    fresh.up("--nodes=2")
    (fresh.home / "rota.toml").write_text('[queues.x]\nnodes = "n[2-4]"\n[nodes.nn1]')
    assert "names n[3-4],nn1," in fresh.run("rota", "reload").stderr
