import os
import select
import signal
import subprocess
import termios
import zlib
from contextlib import contextmanager

import psutil
import pytest

from tests.agent.support import wait_for, wait_until_idle
from tests.cluster import eventually, is_alive

PIPE = subprocess.PIPE


@contextmanager
def srun(cluster, *argv, **options):
    with cluster.spawn("srun", *argv, **{"stdout": PIPE} | options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_large_input_reaches_every_task(cluster):
    data = os.urandom(5 * 2**20)
    expected = subprocess.check_output("cksum", input=data)
    assert cluster.ok("srun", "-n3", "cksum", input=data, text=False) == expected * 3
    assert cluster.ok("srun", "cat", input=data, text=False) == data


def test_input_may_be_closed_unread_or_for_one_task(cluster):
    assert cluster.ok("sh", "-c", "srun wc -c <&-") == "0\n"
    assert cluster.ok("sh", "-c", "yes | srun head -1") == "y\n"
    lines = cluster.ok("srun", "-n2", "-l", "-i1", "wc", "-c", input="abc").splitlines()
    assert sorted(lines) == ["0: 0", "1: 3"]


def test_output_and_errors_stay_apart_and_labels_keep_lines_whole(cluster):
    script = "printf a; echo err >&2; sleep 0.1; printf 'b\\nlast'"
    done = cluster.run("srun", "-n2", "-l", "sh", "-c", script)
    assert sorted(done.stdout.splitlines()) == ["0: ab", "0: last", "1: ab", "1: last"]
    assert sorted(done.stderr.splitlines()) == ["0: err", "1: err"]
    done = cluster.run("srun", "-o", "/dev/stderr", "-e", "/dev/stdout", "sh", "-c", script)
    assert (done.stdout, done.stderr) == ("err\n", "ab\nlast")


def test_each_task_can_have_its_own_files(cluster):
    script = "echo $SLURM_PROCID; echo e$SLURM_PROCID >&2"
    assert cluster.ok("srun", "-n2", "-o", "o%t", "-e", "e%t", "sh", "-c", script) == ""
    assert "".join(map(cluster.read, ["o0", "o1", "e0", "e1"])).split() == ["0", "1", "e0", "e1"]


def test_hundreds_of_tasks_fit_in_one_step(cluster):
    ranks = cluster.ok("srun", "-O", "-n400", "printenv", "SLURM_PROCID").split()
    assert sorted(map(int, ranks)) == list(range(400))


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        (["-n3", "sh", "-c", "exit $SLURM_PROCID"], 2, "task 2: Exited with exit code 2"),
        (["sh", "-c", "kill -KILL $$"], 137, "task 0: Killed"),
        (["no-such-program"], 2, "execve(): no-such-program: No such file or directory"),
        ([""], 2, "execve(): : No such file or directory"),
        (["-K", "-n2", "sh", "-c", "[ $SLURM_PROCID = 0 ] && sleep 600"], 143, "exit code 1"),
        (["-t", "1s", "sleep", "600"], 143, "DUE TO TIME LIMIT"),
    ],
)
def test_the_exit_status_is_the_worst_of_the_tasks(cluster, argv, status, message):
    done = cluster.run("srun", *argv)
    assert done.returncode == status and message in done.stderr


@pytest.mark.parametrize("name", ["INT", "TERM", "USR1"])
def test_signals_reach_the_task(cluster, name):
    with srun(cluster, "sh", "-c", f"trap 'exit 7' {name}; echo; {wait_for('go')}") as process:
        process.stdout.readline()
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.wait() == 7


def test_a_closed_pipe_ends_the_job(cluster):
    assert cluster.ok("sh", "-c", "srun yes | head -2") == "y\ny\n"
    wait_until_idle(cluster)


def test_a_killed_srun_frees_its_job(cluster):
    with srun(cluster, "sh", "-c", "echo $$ $SLURM_JOB_ID; exec sleep 600") as process:
        pid, job = process.stdout.readline().split()
    assert cluster.finish(job)["state"] == "CANCELLED" and not is_alive(pid)


def test_a_flood_of_output_arrives_whole_in_bounded_memory(cluster):
    size, sizes = 300 * 2**20, {}
    with srun(cluster, "sh", "-c", f"head -c {size} /dev/zero; cat", stdin=PIPE, text=False) as run:
        left = size - len(run.stdout.read(1))
        for process in (*map(psutil.Process, [run.pid, *cluster.daemons().values()]),):
            sizes[process] = process.memory_info().rss
        (shepherd,) = filter(
            None,
            cluster.ask_processes(lambda p: p.name() == "rota-shepherd" and p.children() and p),
        )
        sizes[shepherd] = shepherd.memory_info().rss
        while left:
            left -= len(run.stdout.read(min(left, 2**22)))
            assert all(p.memory_info().rss - before < 2**26 for p, before in sizes.items())
        assert run.communicate()[0] == b"" and run.returncode == 0


def test_streams_are_whole_across_the_death_of_the_daemons(fresh):
    fresh.up("--nodes=2", "--cpus=1")
    data = os.urandom(12 * 2**20)
    (fresh.work / "in").write_bytes(data)
    # The second node's task ends without reading, which must not hold up the first.
    command = "-N2", "-u", "sh", "-c", "[ $SLURM_PROCID = 1 ] || exec cat"
    with open(fresh.work / "in") as file, srun(fresh, *command, stdin=file, text=False) as process:
        received = b""
        for victims in (["controller"], ["n1"], []):
            received += process.stdout.read(2 * 2**20)
            fresh.kill(*victims)
            fresh.up()
        received += process.stdout.read()
        assert process.wait() == 0
    assert (len(received), zlib.crc32(received)) == (len(data), zlib.crc32(data))


def test_a_terminal_has_its_size_takes_ctrl_c_and_is_restored(cluster):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (31, 101))
    mode, screen = termios.tcgetattr(theirs), bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    script = "trap 'stty size' WINCH; trap 'exit 5' INT; stty size; read a; echo got $a; "
    script += wait_for("go")
    login = {"preexec_fn": lambda: os.login_tty(theirs), "stdout": None}
    with srun(cluster, "--pty", "sh", "-c", script, **login) as process:
        eventually(lambda: shows(b"31 101\r\n"))
        assert termios.tcgetattr(theirs) != mode
        os.write(ours, b"hello\r")
        eventually(lambda: shows(b"got hello"))
        termios.tcsetwinsize(ours, (40, 120))
        eventually(lambda: shows(b"40 120"))
        os.write(ours, b"\x03")
        assert process.wait() == 5
    assert termios.tcgetattr(theirs) == mode
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("job_flags", "step_flags"), [("--gpus=2", "--exclusive --gpus=1"), ("--gpus-per-task=1", "")]
)
def test_concurrent_steps_get_distinct_gpus_and_wait_for_cpus(cluster, job_flags, step_flags):
    step = f"echo $CUDA_VISIBLE_DEVICES >>started; {wait_for('go')}"
    script = f"for i in 1 2 3; do srun -n1 {step_flags} sh -c '{step}' & done; wait"
    job = cluster.submit(script, "-n2", job_flags)
    eventually(lambda: len(cluster.read("started").split()) >= 2)
    assert "are busy" in cluster.run("srun", f"--jobid={job}", "-n1", "-I", "true").stderr
    cluster.ok("srun", f"--jobid={job}", "--overlap", "true")
    assert sorted(cluster.read("started").split()) == ["0", "1"]
    (cluster.work / "go").touch()
    assert cluster.finish(job)["state"] == "COMPLETED"
    assert len(cluster.read("started").split()) == 3
