import shutil

import pytest

from tests.agent.support import ENDINGS, check_that_nothing_outlives, shepherds, wait_for
from tests.cluster import eventually


def events(cluster, job):
    return [event["name"] for event in cluster.json("events", job)]


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_process_outlives_its_job_and_resources_return_once(cluster, ending):
    check_that_nothing_outlives(cluster, ending)
    assert cluster.ok("sinfo", "-ho", "%C") == "0/4/0/4\n"


def test_no_shell_of_a_cancelled_job_goes_on_to_its_next_line(cluster):
    nest = "nest() { if [ $1 = 0 ]; then echo > deep; sleep 600; else (nest $(($1 - 1))); fi"
    job = cluster.submit(f"{nest}; echo $1 >> went_on; }}; nest 200")
    cluster.read("deep")
    cluster.ok("scancel", job)
    assert cluster.finish(job)["state"] == "CANCELLED"
    assert not (cluster.work / "went_on").exists()


def test_a_time_limit_in_seconds_is_exact_and_says_so_in_the_output(cluster):
    job = cluster.submit("sleep 600", "-t", "2s", "-o", "out")
    found = cluster.finish(job)
    assert (found["state"], found["time_limit_s"]) == ("TIMEOUT", 2)
    assert found["elapsed_s"] >= 2
    assert "DUE TO TIME LIMIT ***" in cluster.read("out")


def test_a_job_whose_step_times_out_with_it_is_not_completed(cluster):
    job = cluster.submit("trap '' TERM; srun sleep 600; exit 0", "-t", "1s")
    assert cluster.finish(job)["state"] == "TIMEOUT"


def test_a_time_limit_can_be_extended(cluster):
    extend = "scontrol update JobId=$SLURM_JOB_ID TimeLimit=10"
    job = cluster.submit(f"{extend}; sleep 3.2", "-t", "3s")
    assert cluster.finish(job)["state"] == "COMPLETED"


LISTENERS = f"""
trap 'echo script >>heard' USR1
srun sh -c 'trap "echo step >>heard" USR1; trap "exit 0" USR2; echo >ready; {wait_for("go")}' &
until wait; do :; done
"""


@pytest.mark.parametrize(("option", "hearer"), [("USR1@597", "step"), ("B:USR1@597", "script")])
def test_the_early_signal_reaches_the_steps_or_the_script(cluster, option, hearer):
    job = cluster.submit(LISTENERS, "-t", "60", f"--signal={option}")
    cluster.read("ready")
    cluster.ok("scontrol", "update", f"JobId={job}", "TimeLimit=600s")
    cluster.read("heard")
    (cluster.work / "go").touch()
    assert cluster.finish(job)["state"] == "COMPLETED"
    assert cluster.read("heard").split() == [hearer]


@pytest.mark.parametrize(
    ("flags", "hearers"), [([], {"step"}), (["-b"], {"script"}), (["-f"], {"script", "step"})]
)
def test_scancel_signals_the_steps_the_script_or_both(cluster, flags, hearers):
    job = cluster.submit(LISTENERS)
    cluster.read("ready")
    cluster.ok("scancel", "-s", "USR1", *flags, job)
    eventually(lambda: set(cluster.read("heard").split()) >= hearers)
    (cluster.work / "go").touch()
    assert cluster.finish(job)["state"] == "COMPLETED"
    assert set(cluster.read("heard").split()) == hearers


def test_a_job_requeues_itself_and_its_old_run_cannot_end_the_new(cluster):
    # The second run outlasts the first one's kill timer.
    script = """
    echo run ${SLURM_RESTART_COUNT:-0}
    [ "$SLURM_RESTART_COUNT" ] && exec sleep 2.5
    trap : TERM; scontrol requeue $SLURM_JOB_ID && echo asked; exit 9
    """
    job = cluster.submit(script, "-o", "out")
    found = cluster.finish(job)
    assert (found["state"], found["restarts"]) == ("COMPLETED", 1)
    lines = [line for line in cluster.read("out").splitlines() if "JOB REQUEUE" not in line]
    assert lines == ["run 0", "asked", "run 1"]


def test_a_node_with_a_broken_spool_takes_no_work_until_it_recovers(fresh):
    spool = fresh.home / "nodes/n1/spool"
    spool.parent.mkdir(parents=True)
    spool.touch()
    assert "n1 takes no work" in fresh.run("rota", "up", "--nodes=2", "--cpus=1").stderr
    waiting = fresh.submit("true", "-w", "n1")
    assert fresh.finish(fresh.submit("true"))["nodes"] == ["n2"]
    assert "cannot start a shepherd" in fresh.job(waiting)["detail"]

    # The other node's spool vanishes under its idle shepherd.
    shutil.rmtree(fresh.home / "nodes/n2/spool")
    declined = fresh.submit("true", "-w", "n2")
    spool.unlink()
    assert fresh.finish(waiting)["state"] == fresh.finish(declined)["state"] == "COMPLETED"
    assert events(fresh, waiting) == ["submit", "start", "finish"]
    assert events(fresh, declined) == ["submit", "start", "decline", "start", "finish"]

    fresh.ok("rota", "down")
    eventually(lambda: not shepherds(fresh))
    assert not list(spool.iterdir())
