import os
import resource
import sys

import pytest

from tests.agent.support import wait_for

# The C library keeps signals 32 and 33 for itself, and the shell has a descriptor on its script.
INHERITANCE = """#!/bin/sh
echo $PPID; umask; ulimit -Sn; ulimit -Sc; pwd; echo "[$LEFT]"; echo $(ls /proc/self/fd)
exec sed -nE 's/^(Sig(Ign|Blk)):.{9}([0-9a-f]{8})/\\3/p; s/^Cpus_allowed:.//p' /proc/self/status
"""


def inheritance(cluster, **options):
    cluster.ok("sbatch", "-W", "-o", "out", input=INHERITANCE, **options)
    return cluster.read("out").splitlines()


def test_nothing_carries_over_in_a_reused_shepherd(cluster):
    def tighten():
        os.umask(0o077)
        resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))

    before = inheritance(cluster)
    (cluster.work / "other").mkdir()
    cluster.ok("srun", "-D", "other", "-l", "--pty", "sh", "-c", "kill $PPID")
    tight = inheritance(cluster, preexec_fn=tighten, env={"LEFT": "over"})
    assert tight[:3] == [before[0], "0077", "99"]
    assert inheritance(cluster) == before
    *_, directory, left, descriptors, blocked, ignored, cpus = before
    assert (directory, left, descriptors) == (str(cluster.work), "[]", "0 1 2 3")
    assert int(blocked, 16) == int(ignored, 16) & 0x7FFFFFFF == 0
    assert int(cpus.replace(",", ""), 16) == sum(1 << cpu for cpu in os.sched_getaffinity(0))
    # The SIGTERM that the shepherd got does not make a later failure look like a shutdown.
    found = cluster.finish(cluster.submit("exit 3"))
    assert (found["state"], found["restarts"]) == ("FAILED", 0)


def test_usage_is_counted_for_each_job(cluster):
    def peak_mb(command):
        job = cluster.submit(command, "-W")
        peak = cluster.ok("sacct", "-nP", "-j", job, "-o", "MaxRSS", "--units=M").split()[-1]
        return float(peak.rstrip("M"))

    assert peak_mb(f"{sys.executable} -c 'b\"x\" * 200 * 2**20'") > 200 > peak_mb("true")


def test_killing_python_by_name_would_miss_rota(cluster):
    cluster.submit(f"srun sh -c 'echo >ready; {wait_for('go')}'")
    cluster.read("ready")
    names = set(cluster.process_names())
    assert names >= {"rota-controller", "rota-agent", "rota-shepherd", "srun"}
    assert not any("python" in name for name in names)
    lines = cluster.ask_processes(lambda p: p.cmdline()[1:] * (p.name() == "rota-shepherd"))
    assert any(lines) and not any("python" in word for line in lines for word in line)


@pytest.mark.parametrize(
    ("first_line", "flags", "why"),
    [
        ("#!/no/such/shell", [], "bad interpreter(/no/such/shell): No such file"),
        ("#!", [], "bad interpreter(): No such file"),
        ("#!/bin/sh", ["-o", "/dev/null/out"], "cannot write the output file /dev/null/out"),
        ("#!/bin/sh", ["-i", "missing"], "cannot read the input file"),
        ("#!/bin/sh", ["-D", "/no/such/folder"], "cannot enter the working directory"),
    ],
)
def test_a_failed_launch_says_why_and_frees_its_gpus(cluster, first_line, flags, why):
    job = cluster.ok("sbatch", "--parsable", "-G2", *flags, input=f"{first_line}\ntrue\n").strip()
    found = cluster.finish(job)
    assert found["state"] == "FAILED" and why in found["detail"]
    assert why in cluster.ok("rota", "jobs", job) and why in cluster.ok("rota", "events", job)
    assert cluster.ok("srun", "-G2", "printenv", "CUDA_VISIBLE_DEVICES") == "0,1\n"


def test_a_missing_output_folder_is_created(cluster):
    job = cluster.submit("echo out; echo err >&2", "-o", "a/%j/out", "-e", "/dev/stdout")
    assert cluster.read(f"a/{job}/out").startswith("out\n")
    cluster.finish(job)
    assert cluster.read(f"a/{job}/out") == "out\nerr\n"


@pytest.mark.parametrize("meddling", ["true", "ln $0 kept", "echo exit 9 >> $0", "chmod 777 $0"])
def test_a_script_is_its_own_whatever_the_last_job_did_to_its_file(cluster, meddling):
    first = f"#!/bin/sh\necho $0; {meddling}; exit 0\n# {'long ' * 99}\n"
    cluster.ok("sbatch", "-W", "-o", "first", input=first)
    second = "#!/bin/sh\necho $0; stat -c %a $0; cat $0\n"
    cluster.ok("sbatch", "-W", "-o", "second", input=second)
    assert (cluster.work / "second").read_text() == f"{cluster.read('first')}700\n{second}"
    assert "ln" not in meddling or (cluster.work / "kept").read_text() == first
