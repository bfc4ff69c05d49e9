"""Finished jobs that leave memory early are still shown, and can be requeued."""

import subprocess
import sys

import rota
from rota.engine import finished
from rota.model.job import State
from tests.cluster import eventually
from tests.engine.world import World, machine

CONTROLLER = """
from rota.client.relay import main
from rota.controller import retention
from rota.engine import finished
finished.MOST_AT_HAND, retention._PERIOD_S = 2, 1
main(["controller"])
"""


def test_memory_holds_only_so_many_finished_jobs(monkeypatch):
    monkeypatch.setattr(finished, "MOST_AT_HAND", 5)
    world = World(machine("n1", cpus=64))
    array = world.submit(array="0-49")
    child = world.submit(after=f"afternotok:{array}")
    world.end("1_0", code=1)
    world.end(*(f"1_{task}" for task in range(1, 49)))
    assert len(world.cluster.jobs) == 5 + 3  # and the failed task, the last, and the child
    world.end("1_49")
    assert world.state(child) is State.RUNNING


def test_shelved_jobs_are_listed_and_can_be_requeued(fresh):
    fresh.up("--cpus=1").kill("controller")
    with fresh.spawn(sys.executable, "-c", CONTROLLER, stderr=subprocess.DEVNULL) as controller:
        try:
            eventually(lambda: fresh.run("sinfo", "-ho%t").stdout == "idle\n")
            client, options = rota.Client(fresh.home), {"chdir": fresh.work, "output": "%j.out"}
            first = client.submit_many(["true", "echo $WORD"], env={"WORD": "kept"}, **options)
            ids = first + client.submit_many(["true"] * 4 + ["sleep 2"], **options)
            client.wait(ids)
            assert sorted(map(int, fresh.ok("squeue", "-t", "all", "-ho%i").split())) == ids
            assert fresh.ok("squeue", "-hj2") == ""
            assert fresh.ok("squeue", "-hj2", "-tcd", "-o%i %T") == "2 COMPLETED\n"
            assert "JobState=COMPLETED" in fresh.ok("scontrol", "show", "job", "2")
            fresh.ok("scontrol", "requeue", "2")
            assert client.wait(2)[0].restarts == 1
            assert fresh.read("2.out").split() == ["kept", "kept"]
        finally:
            controller.terminate()
