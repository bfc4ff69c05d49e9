"""A failed commit, or an exception over one job, harms no other."""

import resource
import sys

from tests.cluster import eventually

# A real controller, with faults planted where they would hurt most.
SABOTAGED = """
import sys
from rota.client import relay
from rota.engine import admission, lifecycle

def plant(module, name, is_victim):
    real = getattr(module, name)
    def faulty(cluster, subject, *args, **kwargs):
        result = real(cluster, subject, *args, **kwargs)
        if is_victim(subject):
            raise ZeroDivisionError("planted")
        return result
    setattr(module, name, faulty)

plant(admission, "submit", lambda draft: draft.work.name == "bad-submit")
plant(lifecycle, "start", lambda job: job.work.name == "bad-start")
plant(lifecycle, "_on_step_end", lambda job: job.work.name == "bad-end")
real_start = lifecycle.start
def start(cluster, job, *args):
    real_start(cluster, job, *args)
    job.run.priority = 2**70 if job.work.name == "bad-record" else job.run.priority
lifecycle.start = start
relay.main(["controller"])
"""


def test_an_exception_over_one_job_harms_no_other(fresh):
    with fresh.spawn(sys.executable, "-c", SABOTAGED, stderr=-3) as controller:
        try:
            eventually(lambda: "controller" in fresh.daemons())
            fresh.up("--cpus=4")
            running = fresh.submit("until [ -e go ]; do sleep 0.05; done")
            refused = fresh.run("sbatch", "-J", "bad-submit", "--wrap", "true")
            bad_start, bad_end = (fresh.submit("true", "-J", n) for n in ("bad-start", "bad-end"))
            unstorable = fresh.submit("true", "-J", "bad-record", "--array=1-2")
            later = fresh.submit("echo once >> ran")

            assert refused.returncode == 1 and "planted" in refused.stderr
            assert fresh.finish(later)["state"] == "COMPLETED"
            assert "planted" in fresh.finish(bad_end)["detail"]
            held = fresh.job(bad_start)
            assert (held["reason"], "planted" in held["detail"]) == ("JobHeldAdmin", True)
            assert "cannot be stored" in fresh.job(unstorable)["detail"]
            (fresh.work / "go").touch()
            assert fresh.finish(running)["state"] == "COMPLETED"
            assert len(fresh.json("jobs", "--all")) == 5 and fresh.read("ran") == "once\n"
            assert controller.poll() is None
        finally:
            fresh.close()


def test_a_store_that_cannot_be_written_refuses_work_and_then_recovers(fresh):
    fresh.up()
    running = fresh.submit("echo > ran; until [ -e go ]; do sleep 0.05; done; exit 7")
    fresh.read("ran")
    pid = fresh.daemons()["controller"]
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, before[1]))

    refused = fresh.run("sbatch", "--wrap", "true")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "could not write to its store" in refused.stderr
    (fresh.work / "go").touch()
    eventually(lambda: {"sh", "sleep"}.isdisjoint(fresh.process_names()))
    assert fresh.ok("squeue", "-ho", "%i %t") == f"{running} R\n"

    resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
    assert fresh.finish(running)["exit_code"] == 7
    assert fresh.finish(fresh.submit("true"))["id"] == running + 1
    assert fresh.daemons()["controller"] == pid
