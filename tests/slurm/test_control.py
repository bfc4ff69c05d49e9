"""scancel, and scontrol's changes."""

import os

from tests.cluster import eventually
from tests.slurm.helpers import accounted, endings, listed, shown


def test_a_cancelled_job_records_who_cancelled_it(cluster):
    job = cluster.submit("echo up; exec sleep 99", "-o", "out")
    cluster.read("out")
    cluster.ok("scancel", job, "--clusters=all")
    cluster.finish(job)
    rows = [f"CANCELLED by {os.getuid()}|0:0", "CANCELLED|0:15"]
    assert accounted(cluster, job, "state,exitcode") == rows
    assert f"*** JOB {job} ON n1 CANCELLED AT " in cluster.read("out")


def test_scancel_filters_spare_other_jobs(cluster):
    running = cluster.submit("exec sleep 99", "-J", "a")
    cluster.submit("true", "-H", "-J", "a")
    held = cluster.submit("true", "-H", "-J", "b")
    cluster.ok("scancel", "-n", "a", "-t", "PENDING")
    # As when a script's variable is unset.
    for flags in (["-p", ""], ["-n", ""], ["-t", ""], [""]):
        cluster.run("scancel", "--me", *flags)
    assert cluster.ok("squeue", "-ho%i %t").splitlines() == [f"{held} PD", f"{running} R"]


def test_signals_reach_steps_unless_the_script_is_named(cluster):
    loop = 'trap "echo $0 >>got" USR1; echo >$0; while :; do sleep 0.05; done'
    (cluster.work / "loop").write_text(loop)
    job = cluster.submit("srun sh -c '. ./loop' step & exec sh -c '. ./loop' script")
    cluster.read("step"), cluster.read("script")
    cluster.ok("scancel", "--signal", "SIGUSR1", job)
    assert cluster.read("got") == "step\n"
    cluster.ok("scancel", "-b", "-s", "USR1", job)
    eventually(lambda: cluster.read("got") == "step\nscript\n")
    cluster.ok("scancel", f"{job}.0")
    eventually(lambda: cluster.ok("squeue", "-s", "-ho%i") == f"{job}.batch\n")


def test_unknown_and_finished_jobs_get_slurms_answers(cluster):
    done, held = cluster.submit("true", "-W"), cluster.submit("true", "-H")
    kill = "scancel: error: Kill job error on job"
    table = {
        "scancel 9999999": (0, ""),
        f"scancel -Q {done}": (0, ""),
        f"scancel -v {done}": (0, f"{kill} id {done}: Job/step already completing or completed"),
        "scancel -s USR1 9999999": (1, f"{kill} id 9999999: Invalid job id specified"),
        f"scancel {held}.9": (1, f"{kill} step id {held}.9: Invalid job id specified"),
        "scancel": (1, "scancel: error: No job identification provided"),
        "scancel -u nosuchuser": (1, "scancel: error: Invalid user name: nosuchuser"),
        f"scancel -s FOO {held}": (1, "Unknown job signal: FOO"),
        "scontrol hold 9999999": (1, "slurm_suspend error: Invalid job id specified"),
        "scontrol hold abc": (1, "slurm_suspend error: Invalid job id specified"),
        f"scontrol release {done}": (1, "slurm_suspend error: Job has already finished"),
        f"scontrol requeue {held}": (1, f"Job is pending execution for job {held}"),
        f"scontrol update JobId={held}": (1, "No changes specified"),
        f"scontrol update JobId={held} Foo=1": (1, "Request aborted"),
        f"scontrol update JobId={held} TimeLimit=x": (
            1,
            "scontrol: error: Invalid TimeLimit value",
        ),
        f"scontrol update JobId={held} Dependency=x": (1, f"Job dependency problem for job {held}"),
        "scontrol update NodeName=nope State=RESUME": (
            1,
            "slurm_update error: Invalid node name specified",
        ),
    }
    assert endings(cluster, table) == table
    assert listed(cluster, held, "%t") == "PD"


def test_a_waiting_job_can_be_held_changed_and_released(cluster):
    job = cluster.submit("true", "-b", "now+1hour", "-t5", "--gres=gpu:1")
    cluster.ok("scontrol", "hold", job)
    assert listed(cluster, job, "%r") == ("JobHeldUser" if os.getuid() else "JobHeldAdmin")
    changes = "timelimit+=2", "Name=new", "MinMemoryNode=1.5G", "Gres=", "StartTime=now"
    cluster.ok("scontrol", "update", f"job={job}", *changes)
    assert listed(cluster, job, "%l %j %m %b") == "7:00 new 1.50G N/A"
    cluster.ok("scontrol", "release", "name=new")
    assert cluster.finish(job)["state"] == "COMPLETED"


def test_a_job_that_requeues_itself_keeps_its_id_and_its_log(cluster):
    again = "scontrol requeue $SLURM_JOB_ID; sleep 99"
    command = f'echo run$SLURM_RESTART_COUNT; [ -n "$SLURM_RESTART_COUNT" ] || {{ {again}; }}'
    job = cluster.submit(command, "-W", "-o", "out")
    assert [line for line in cluster.read("out").split() if "run" in line] == ["run", "run1"]
    assert shown(cluster, job, "Restarts") == "1"
    assert accounted(cluster, job, "state", "-X") == ["COMPLETED"]
    assert accounted(cluster, job, "state", "-XD") == ["REQUEUED", "COMPLETED"]


def test_a_drained_node_starts_nothing_until_it_resumes(cluster):
    drain = "scontrol", "update", "NodeName=n1", "State=DRAIN"
    assert "You must specify a reason" in cluster.run(*drain).stderr
    try:
        cluster.ok(*drain, "Reason=bad\x1bdisk")
        job = cluster.submit("true")
        assert cluster.ok("sinfo", "-Rho%E %t %N") == "bad\\x1bdisk drain n1\n"
        assert listed(cluster, job, "%t") == "PD"
    finally:
        cluster.ok("scontrol", "update", "NodeName=n1", "State=RESUME")
    assert cluster.finish(job)["state"] == "COMPLETED"
