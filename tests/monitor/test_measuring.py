"""Real jobs of known load."""

import json
import sys

import pytest

from tests.cluster import eventually

# It says what share of a core it has had, which is all of one unless the machine is crowded.
BUSY = """
import os, time
began, log = time.monotonic(), open("shares", "w", buffering=1)
while not os.path.exists("stop"):
    until = time.monotonic() + 0.05
    while time.monotonic() < until: pass
    wall_s = time.monotonic() - began
    print(wall_s, time.process_time() / wall_s, file=log)
"""
BURN = "import time\nwhile time.process_time() < 1: pass"
# Four processes share 100 MiB, and then each takes 50 MiB of its own.
FORKS = """
import os, time
shared = b"x" * 100 * 2**20
os.fork(), os.fork()
own = b"x" * 50 * 2**20
time.sleep(600)
"""


def python(cluster, name, code):
    (cluster.work / name).write_text(code)
    return f"{sys.executable} -S {name}"


def page(cluster, job):
    return cluster.json("top", job)


def test_one_busy_process_on_two_cpus_reads_half(cluster):
    job = cluster.submit(python(cluster, "busy.py", BUSY), "-c2", "--time=10", "--mem=2G")
    live = eventually(lambda: len((found := page(cluster, job))["history"]) > 1 and found)
    (cluster.work / "stop").touch()
    cluster.finish(job)
    shares = [tuple(map(float, line.split())) for line in cluster.read("shares").splitlines()]

    def expected(elapsed_s):
        return 50 * min(shares, key=lambda share: abs(share[0] - elapsed_s))[1]

    assert live["cpu_efficiency"] == pytest.approx(
        expected(live["history"][-1]["elapsed_s"]), abs=5
    )
    assert 500 < live["remaining_s"] < 600
    assert live["load_median"]["node"] == "n1"
    report = cluster.json("report", job)
    assert report["cpu_efficiency"] == pytest.approx(expected(report["elapsed_s"]), abs=5)
    options = [line.split()[1] for line in report["advice"]]
    assert options[:2] == ["--cpus-per-task=1", "--mem=100M"]
    assert f"CPU Efficiency: {report['cpu_efficiency']:.2f}% of " in cluster.ok("seff", job)
    assert len(page(cluster, job)["history"]) > 1

    (cluster.work / "next.sh").write_text("\n".join(["#!/bin/sh", *report["advice"], "true\n"]))
    again = cluster.job(cluster.ok("sbatch", "--parsable", "next.sh").strip())
    assert (again["cpus"], again["memory_bytes"]) == (1, 100 * 2**20)


def test_use_adds_up_over_processes_steps_and_nodes_and_survives_restarts(fresh):
    fresh.up("--nodes=2", "--cpus=4", "--gpus=1")
    burn = python(fresh, "burn.py", BURN)
    fresh.finish(fresh.submit(burn, "-wn1"))  # The next job has this one's shepherd.
    ended = fresh.submit(f"{burn}; srun {burn}; echo; sleep 600", "-N2", "--gres=gpu:1")
    forks = fresh.submit(python(fresh, "forks.py", FORKS), "--mem=1G")
    fresh.read(f"slurm-{ended}.out")

    def cpu_s():
        return fresh.json("report", ended)["cpu_time_s"] or 0

    def megabytes():
        return (page(fresh, forks)["memory_used_bytes"] or 0) / 2**20

    eventually(lambda: 2.9 < cpu_s() < 3.7 and 300 < megabytes() < 360)
    assert page(fresh, ended)["gpu_percent"] is None  # A made-up GPU cannot be asked.
    step, kilobytes = fresh.ok("sstat", "-nP", "-j", forks, "-o", "JobID,MaxRSS").split("|")
    assert step == f"{forks}.batch" and 300 < int(kilobytes.strip("K\n")) / 1024 < 700
    assert float(fresh.ok("sinfo", "-hNn", "n1", "-o", "%O")) >= 0

    before = page(fresh, forks)["history"]
    fresh.ok("rota", "restart")
    history = eventually(lambda: len(now := page(fresh, forks)["history"]) > len(before) and now)
    assert history[: len(before)] == before
    assert 2.9 < eventually(cpu_s) < 3.7

    fresh.ok("scancel", forks)
    fresh.finish(forks)
    fresh.kill("controller")
    assert fresh.up().json("report", forks)["memory_peak_bytes"] > 300 * 2**20


def test_what_has_not_run_is_unknown(cluster):
    job = cluster.submit("true", "--hold", "--job-name=\x1b[31m[bold]")
    report = cluster.json("report", job)
    assert (report["cpu_efficiency"], report["memory_peak_bytes"], report["advice"]) == (
        None,
        None,
        [],
    )
    assert "has not run" in cluster.ok("rota", "report", job)
    assert "No steps running" in cluster.run("sstat", "-j", job).stderr
    assert cluster.run("seff", 99999).returncode == 2
    for argv in (["--tab=pending"], [job]):
        assert r"\x1b[31m[bold]" in cluster.ok("rota", "top", *argv)
    assert json.loads(cluster.ok("rota", "top", "--json")) == []


def test_a_timeout_is_named_with_what_to_raise(cluster):
    job = cluster.submit("sleep 60", "--time=1s", "--array=1-2")
    cluster.run("rota", "wait", job)
    text = cluster.ok("rota", "report", job)
    assert "2 TIMEOUT" in text and "#SBATCH --time=00:01:00  # a task hit its time limit" in text
