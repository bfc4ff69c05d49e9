"""Jobs that try to leave processes behind, and the ways in which a job can end."""

import os
import signal

from tests.cluster import eventually, is_alive

# Each child notes its pid once it is set up. The last has lost its parent, session and variables.
LITTER = """
child='echo $$ >>pids; exec sleep 600'
: >pids
sh -c "$child" &
setsid sh -c "$child" &
sh -c "trap '' TERM; $child" &
(env -i setsid /bin/sh -c "trap '' TERM; $child" &)
until [ $(wc -l <pids) = 4 ]; do sleep 0.02; done
echo $PPID >shepherd
"""


def wait_for(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


ENDINGS = {
    "exit": (lambda cluster, job: (cluster.work / "go").touch(), "COMPLETED"),
    "cancel": (lambda cluster, job: cluster.ok("scancel", job), "CANCELLED"),
    "time limit": (
        lambda cluster, job: cluster.ok("scontrol", "update", f"JobId={job}", "TimeLimit=1s"),
        "TIMEOUT",
    ),
    "shepherd killed": (
        lambda cluster, job: os.kill(int(cluster.read("shepherd")), signal.SIGKILL),
        "FAILED",
    ),
}


def start_littering(cluster, *flags):
    (cluster.work / "shepherd").unlink(missing_ok=True)
    (cluster.work / "go").unlink(missing_ok=True)
    job = cluster.submit(LITTER + wait_for("go"), *flags)
    cluster.read("shepherd")
    pids = cluster.read("pids").split()
    assert len(pids) == 4 and all(map(is_alive, pids))
    return job, pids


def check_that_nothing_outlives(cluster, ending):
    end, state = ENDINGS[ending]
    job, pids = start_littering(cluster, "--exclusive")
    successor = cluster.submit(
        f"for p in {' '.join(pids)}; do ! grep -s '^State:.[RSD]' /proc/$p/status || exit 1; done",
        "--exclusive",
    )
    end(cluster, job)
    assert cluster.finish(job)["state"] == state
    assert cluster.finish(successor)["state"] == "COMPLETED"


def shepherds(cluster):
    return [*filter(None, cluster.ask_processes(lambda p: p.name() == "rota-shepherd" and p))]


def wait_until_idle(cluster):
    eventually(lambda: not cluster.ok("squeue", "-h"))
