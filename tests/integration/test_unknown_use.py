"""Figures that cannot be known. Waiting for one to go stale is too slow for the quick suite."""

import os
import signal

from tests.cluster import eventually


def figures(cluster):
    (job,) = cluster.json("top")
    (node,) = cluster.json("top", "--tab=nodes")
    return job["cpu_efficiency"], job["memory_used_bytes"], node["load"]


def test_a_silent_nodes_figures_become_unknown_and_then_return(fresh):
    fresh.up("--nodes=1").reach(fresh.submit("sleep 600"), "RUNNING")
    eventually(lambda: None not in figures(fresh))
    agent = fresh.daemons()["n1"]
    os.kill(agent, signal.SIGSTOP)
    try:
        eventually(lambda: figures(fresh) == (None, None, None))
        assert fresh.ok("sinfo", "-ho", "%O") == "N/A\n"
    finally:
        os.kill(agent, signal.SIGCONT)
    eventually(lambda: None not in figures(fresh))


def test_a_job_that_holds_a_node_without_a_step_has_no_figures(fresh):
    fresh.up("--nodes=1", config='[prolog]\ncommand = ["sleep", "600"]\n')
    fresh.reach(job := fresh.submit("true"), "RUNNING")
    eventually(lambda: fresh.json("top", job)["elapsed_s"] > 5)
    assert figures(fresh)[:2] == (None, None)
    fresh.ok("scancel", job)
    fresh.finish(job)
    report = fresh.json("report", job)
    assert (report["cpu_efficiency"], report["memory_peak_bytes"]) == (None, None)
    assert "CPU Efficiency: unknown" in fresh.ok("seff", job)
