"""Node states, and the site's own commands, on real processes."""

import os
import signal

import pytest

from tests.agent.support import wait_for
from tests.cluster import eventually


def hook(cluster, section, script, *settings):
    path = cluster.work / section
    path.write_text(f"#!/bin/sh\ncd {cluster.work}\n{script}\n")
    path.chmod(0o755)
    return "\n".join([f"[{section}]", f'command = ["{path}"]', *settings, ""])


def nodes(cluster):
    return {node["name"]: node for node in cluster.json("nodes")}


GATED = f"echo $ROTA_JOB_ID $ROTA_JOB_USER >> ran.$ROTA_NODE; {wait_for('go.$ROTA_NODE')}"


def test_states_overlap_and_a_drain_outlasts_a_restart(fresh):
    tell = f"echo $ROTA_EVENT $ROTA_NODE $ROTA_REASON >> {fresh.work}/told"
    config = f'[cluster]\nexclude = "n4"\nnotify = ["sh", "-c", "{tell}"]'
    fresh.up("--nodes=4", config=config)
    job = fresh.submit("sleep 600", "-w", "n1")
    fresh.ok("rota", "nodes", "drain", "n[1-2]", "bad", "disk")
    eventually(
        lambda: (
            sorted(fresh.read("told").splitlines()) == [f"drained n{n} bad disk" for n in (1, 2)]
        )
    )
    fresh.ok("rota", "restart")
    found = nodes(fresh)
    assert [node["states"] for node in found.values()] == [
        ["allocated", "draining"],
        ["drained"],
        ["avail"],
        ["exclude"],
    ]
    assert found["n1"]["drain_time"] and fresh.job(job)["state"] == "RUNNING"
    assert [
        line.split()[:3]
        for line in fresh.ok("rota", "nodes", "-s", "avail,torpid").splitlines()[1:]
    ] == [["avail", "1", "n3"], ["torpid", "0", "-"]]
    assert fresh.ok("sinfo", "-hNo", "%t %E").splitlines()[:3] == [
        "drng bad disk",
        "drain bad disk",
        "idle none",
    ]
    fresh.ok("rota", "nodes", "undrain", "n2")
    assert [node["name"] for node in fresh.json("nodes", "-s", "avail")] == ["n2", "n3"]


def test_a_frozen_agent_is_torpid_until_it_is_heard_again(fresh):
    fresh.up("--nodes=2", config='[cluster]\ntorpid_after = "2s"')
    os.kill(pid := fresh.daemons()["n1"], signal.SIGSTOP)
    try:
        eventually(lambda: nodes(fresh)["n1"]["states"] == ["torpid"])
        assert fresh.finish(fresh.submit("true"))["nodes"] == ["n2"]
    finally:
        os.kill(pid, signal.SIGCONT)
    eventually(lambda: nodes(fresh)["n1"]["states"] == ["avail"])


@pytest.mark.parametrize(
    ("setting", "held"),
    [("", ["n1", "n2"]), ('release_after = "0s"', ["n2"]), ('release_after = "1s"', ["n2"])],
)
def test_housekeeping_holds_nodes_after_the_result_is_final(fresh, setting, held):
    fresh.up("--nodes=2", "--cpus=1", config=hook(fresh, "housekeeping", GATED, setting))
    job = fresh.submit("exit 3", "-N2")
    assert fresh.finish(job)["exit_code"] == 3
    assert fresh.read("ran.n2") == f"{job} {fresh.job(job)['user']}\n"
    (fresh.work / "go.n1").touch()
    eventually(
        lambda: (
            [(h["nodes"], h["active_nodes"]) for h in fresh.json("housekeeping", "list")]
            == [(held, ["n2"])]
        )
    )
    assert [(j["state"], j["housekeeping_nodes"]) for j in fresh.json("jobs")] == [("FAILED", held)]
    (fresh.work / "go.n2").touch()
    eventually(lambda: fresh.json("jobs") == [])
    assert [event["name"] for event in fresh.json("events", job)][-3:] == [
        "finish",
        "housekeeping",
        "clean",
    ]


def test_a_node_being_cleaned_is_not_reused_after_a_timeout_a_reload_or_a_crash(fresh):
    fresh.up("--nodes=1", config=hook(fresh, "housekeeping", GATED))
    first, second = (
        fresh.submit("sleep 600", "--exclusive", "-t1s"),
        fresh.submit("true", "--exclusive"),
    )
    assert fresh.finish(first)["state"] == "TIMEOUT"
    fresh.read("ran.n1")
    (fresh.home / "rota.toml").write_text('[cluster]\nkeep_finished = "0s"\n[queues.other]')
    fresh.ok("rota", "reload")
    fresh.kill()
    answer = fresh.up().json("why", second)
    assert (answer["state"], answer["blocked_by"]) == ("PENDING", [first])
    assert f"housekeeping after job {first} on n1" in answer["explanation"]
    assert "It is next on n1." in fresh.ok("rota", "why", second)
    assert "housekeeping on n1" in fresh.ok("rota", "jobs")
    (fresh.work / "go.n1").touch()
    assert fresh.finish(second)["state"] == "COMPLETED" and fresh.read("ran.n1").count("\n") == 1


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("exit 4", "failed with exit code 4"),
        ("sleep 600", "timed out"),
        (None, "never started"),
        (GATED, "was killed"),
    ],
)
def test_a_clean_up_that_does_not_succeed_drains_the_node(fresh, script, words):
    timeout = 'timeout = "1s"' if words == "timed out" else ""
    fresh.up("--nodes=1", config=hook(fresh, "housekeeping", script, timeout))
    if script is None:
        (fresh.work / "housekeeping").unlink()
    job = fresh.finish(fresh.submit("true"))["id"]
    if script is GATED:
        fresh.read("ran.n1")
        fresh.ok("rota", "housekeeping", "kill", job)
    eventually(lambda: nodes(fresh)["n1"]["states"] == ["drained"])
    assert nodes(fresh)["n1"]["reason"].startswith(f"housekeeping of job {job} {words}")
    assert fresh.job(job)["state"] == "COMPLETED"


def test_a_failed_prolog_drains_its_node_and_the_job_runs_elsewhere(fresh):
    fails_once = "[ -e bad ] || { echo $ROTA_NODE > bad; exit 1; }; echo > ready"
    fresh.up("--nodes=2", config=hook(fresh, "prolog", fails_once))
    ready, good = fresh.ok("srun", "sh", "-c", "ls ready; echo $SLURMD_NODENAME").split()
    bad = fresh.read("bad").strip()
    assert (ready, {good, bad}) == ("ready", {"n1", "n2"})
    assert nodes(fresh)[bad]["reason"] == "prolog of job 1 failed with exit code 1"


def test_cancelling_during_the_prolog_blames_no_node(fresh):
    fresh.up("--nodes=1", config=hook(fresh, "prolog", GATED))
    job = fresh.submit("touch started")
    fresh.read("ran.n1")
    fresh.ok("scancel", job)
    assert fresh.finish(job)["state"] == "CANCELLED" and not (fresh.work / "started").exists()
    assert nodes(fresh)["n1"]["states"] == ["avail"]


def test_the_health_check_repeats_and_drains_a_sick_node(fresh):
    fresh.up(
        "--nodes=2",
        config=hook(
            fresh, "health_check", "echo >> n; [ ! -e sick.$ROTA_NODE ]", 'interval = "1s"'
        ),
    )
    eventually(lambda: len(fresh.read("n")) > 2)
    (fresh.work / "sick.n2").touch()
    eventually(
        lambda: [node["states"] for node in nodes(fresh).values()] == [["avail"], ["drained"]]
    )


def test_a_second_host_list_is_refused_and_not_dropped(cluster):
    name = next(iter(nodes(cluster)))
    assert name in cluster.ok("rota", "nodes", "list", name)
    done = cluster.run("rota", "nodes", "list", name, "other")
    assert done.returncode == 1 and "give one host list" in done.stderr
