"""Real daemons under kill -9."""

import os
import random
import signal
import threading
import time
from contextlib import suppress

import psutil
import pytest

from tests.cluster import eventually, is_alive

GATED = "echo $$ >> ran; until [ -e go ]; do sleep 0.05; done; exit 7"


def test_no_acknowledged_job_is_lost_and_no_id_reused(fresh):
    fresh.up("--cpus=4")
    acknowledged, refused, done = {}, [], threading.Event()

    def submit(worker):
        for number in range(10_000):
            name = f"{worker}-{number}"
            result = fresh.run("sbatch", "--parsable", "-J", name, "--wrap", f"echo {name} >> ran")
            if result.returncode:
                refused.append(result)
            else:
                acknowledged[name] = int(result.stdout)
            if done.is_set():
                return

    threads = [threading.Thread(target=submit, args=(worker,)) for worker in range(3)]
    for thread in threads:
        thread.start()
    try:
        rng = random.Random(1)
        for victims in (["controller"], [], ["controller"], [], ["controller"]):
            time.sleep(rng.uniform(0.1, 0.4))
            fresh.kill(*victims)
            fresh.up()
    finally:
        done.set()
        for thread in threads:
            thread.join()

    fresh.ok("rota", "wait", *acknowledged.values())
    stored = [(job["name"], job["id"]) for job in fresh.json("jobs", "--all")]
    ran = (fresh.work / "ran").read_text().split()
    assert len(acknowledged) > 10 and not refused
    assert sorted(stored) == sorted(acknowledged.items())
    assert sorted(ran) == sorted(acknowledged)


@pytest.mark.parametrize("ends_while_down", [False, True])
@pytest.mark.parametrize("victims", [["controller"], ["n1"], ["controller", "n1"]])
def test_a_running_job_survives_and_reports_its_true_exit(fresh, victims, ends_while_down):
    fresh.up("--nodes=1", "--cpus=1")
    job, waiting = fresh.submit(GATED), fresh.submit("true")
    pid = fresh.read("ran")
    fresh.kill(*victims)
    if not ends_while_down:
        fresh.up()
        assert [fresh.job(each)["state"] for each in (job, waiting)] == ["RUNNING", "PENDING"]
    (fresh.work / "go").touch()
    eventually(lambda: not is_alive(pid))
    fresh.up()
    assert fresh.finish(job)["exit_code"] == 7
    assert fresh.read("ran") == pid
    assert fresh.finish(waiting)["state"] == "COMPLETED"


def test_a_launch_that_a_dying_agent_never_read_is_sent_again(fresh):
    fresh.up("--nodes=1")
    os.kill(fresh.daemons()["n1"], signal.SIGSTOP)
    job = fresh.submit("echo once >> ran")
    fresh.reach(job, "RUNNING")
    fresh.kill("n1")
    fresh.up()
    assert (fresh.finish(job)["state"], fresh.read("ran")) == ("COMPLETED", "once\n")


def test_a_cancel_reaches_a_job_whose_agent_was_away(fresh):
    fresh.up("--nodes=1")
    job = fresh.submit(GATED)
    pid = fresh.read("ran")
    fresh.kill("n1")
    eventually(lambda: "*" in fresh.ok("sinfo", "-ho", "%t"))
    fresh.ok("scancel", job)
    fresh.up()
    assert fresh.finish(job)["state"] == "CANCELLED"
    assert not is_alive(pid)


def test_sbatch_waits_through_a_crash(fresh):
    fresh.up()
    with fresh.spawn("sbatch", "-W", "--wrap", GATED, stdout=-1) as waiter:
        assert waiter.stdout.readline() == "Submitted batch job 1\n"
        fresh.kill()
        fresh.up()
        (fresh.work / "go").touch()
        assert (waiter.wait(60), waiter.stdout.read()) == (7, "")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["power cut", "shutdown"])
def test_jobs_that_a_reboot_interrupted_are_requeued(fresh, number):
    fresh.up("--cpus=2")
    again = fresh.submit('echo "run $SLURM_RESTART_COUNT"; [ -e go ] || exec sleep 600')
    once = fresh.submit("echo; exec sleep 600", "--no-requeue")
    fresh.read("slurm-1.out"), fresh.read("slurm-2.out")
    for process in fresh.processes():
        with suppress(psutil.Error):
            process.send_signal(number)
    eventually(lambda: not fresh.processes())
    (fresh.work / "go").touch()
    fresh.up()
    assert fresh.finish(again)["state"] == "COMPLETED"
    assert fresh.read("slurm-1.out") == "run \nrun 1\n"
    assert fresh.finish(once)["state"] == "NODE_FAIL"


def test_finished_jobs_and_the_queue_outlast_down_and_up(fresh):
    fresh.up()
    done = fresh.finish(fresh.submit("exit 3"))["id"]
    held = fresh.submit("true", "--hold")
    assert "1 job will go on" in fresh.ok("rota", "down")
    fresh.up()
    assert fresh.ok("squeue", "-ht", "all", "-o", "%i %t") == f"{held} PD\n{done} F\n"
    assert fresh.submit("true") == held + 1
