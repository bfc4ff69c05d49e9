"""Real hosts in network namespaces, while daemons die and freeze, links break and disks fill."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle

import psutil
import pytest

from tests.cluster import eventually
from tests.integration import postgres
from tests.integration.conftest import network, public, system_rota  # noqa: F401

ARRAYS, TASKS = 200, 50
CONFIG = '[cluster]\ntorpid_after = "2s"\nlost_after = "6s"\n'
RUN = "echo $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0} >> ran; sleep 0.05"


@contextmanager
def on_a_small_disk(host):
    subprocess.run(["mount", "-ttmpfs", "-osize=96m,mode=700", "none", host.home], check=True)
    try:
        yield host
    finally:
        host.close()
        subprocess.run(["umount", "--lazy", host.home], check=True)


@contextmanager
def full(host):
    with suppress(OSError), open(host.home / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(2**16))
    try:
        yield
    finally:
        (host.home / "filler").unlink(missing_ok=True)


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def daemons_of(host):
    def if_daemon(process):
        return process.name() in ("rota-controller", "rota-agent") and process

    return list(filter(None, host.ask_processes(if_daemon)))


@contextmanager
def killed(_network, host):
    send(daemons_of(host), signal.SIGKILL)
    yield
    host.up()


@contextmanager
def rebooted(_network, host):
    def cut_power():
        # All stop first. Else a shepherd could see its job killed, and rightly call that a failure.
        for number in signal.SIGSTOP, signal.SIGKILL:
            send(host.processes(), number)
        return not host.processes()

    eventually(cut_power)
    yield
    host.up()


@contextmanager
def frozen(_network, host):
    send(daemons := daemons_of(host), signal.SIGSTOP)
    try:
        yield
    finally:
        send(daemons, signal.SIGCONT)


@contextmanager
def cut_off(network, host):  # noqa: F811
    network.set_link(host, "down")
    yield
    network.set_link(host, "up")


FAULTS = killed, rebooted, frozen, cut_off, lambda _network, host: full(host)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("controllers", [1, 2], ids=["sqlite", "postgresql"])
def test_every_job_runs_once_or_is_recorded_as_requeued(network, controllers):  # noqa: F811
    rng, accepted = random.Random(0), []
    with ExitStack() as stack:
        config = CONFIG
        if controllers > 1:
            config += f'store = "{stack.enter_context(postgres.running()).new_database()}"'
        hosts = [
            stack.enter_context(on_a_small_disk(network.host())) for _ in range(controllers + 2)
        ]
        head = hosts[0]
        for number, host in enumerate(hosts, start=1):
            if number <= controllers:
                host.up(f"--listen=10.77.0.{number}:7000", "--no-jobs", config=config)
            else:
                token = head.ok("rota", "token")
                host.ok("rota", "join", f"--name=n{number}", "--cpus=8", input=token)
        plan = [(fault, host) for fault in FAULTS for host in hosts]
        rng.shuffle(plan)

        def submit():
            """A refusal may hide a job that was accepted, so the final count is a minimum."""
            while len(accepted) < ARRAYS:
                flags = "--parsable", f"--array=1-{TASKS}", "--output=/dev/null"
                done = head.run("sbatch", *flags, "--wrap", RUN)
                accepted.extend([int(done.stdout)] if done.returncode == 0 else [])
                time.sleep(len(plan) * 4 / ARRAYS)

        with ThreadPoolExecutor(1) as thread:
            submitting = thread.submit(submit)
            try:
                for (fault, host), seconds in zip(plan, cycle([1, 2, 8, 1]), strict=False):
                    with fault(network, host):
                        time.sleep(seconds)
                    time.sleep(1)
                submitting.result(timeout=300)
            finally:
                acknowledged, accepted[:] = list(accepted), range(ARRAYS)  # That stops it.
        eventually(
            lambda: (done := head.run("squeue", "-h")).returncode == 0 and not done.stdout, 400
        )

        rows = head.ok("sacct", "-DnXPo", "JobIDRaw,JobID,State").splitlines()
        runs = [row.split("|") for row in rows]
        completed = Counter(label for _, label, state in runs if state == "COMPLETED")
        wanted = {f"{array}_{task + 1}" for array in acknowledged for task in range(TASKS)}
        assert len(wanted) == ARRAYS * TASKS
        missing = sorted(wanted - completed.keys())
        assert not missing, head.ok("rota", "jobs", *missing[:9])
        assert set(completed.values()) == {1}
        ran, recorded = Counter(head.read("ran").splitlines()), Counter(job for job, *_ in runs)
        assert set(ran.values()) == {1}
        assert {f"{job} {count - 1}" for job, count in recorded.items()} <= ran.keys()
        assert all(int(line.split()[1]) < recorded[line.split()[0]] for line in ran)
        print(f"{len(completed)} jobs, {len(plan)} faults, {len(runs) - len(completed)} requeues")


def test_a_full_disk_refuses_new_work_clearly_and_corrupts_nothing(network):  # noqa: F811
    with on_a_small_disk(network.host()) as host:
        host.up("--cpus=1")
        running = host.submit("echo > ran; until [ -e go ]; do sleep 0.05; done; exit 7")
        host.read("ran")
        with full(host):
            script = f"#!/bin/sh\n#{os.urandom(2**22).hex()}\n"
            refused = host.run("sbatch", input=script)
            assert (refused.returncode, refused.stdout) == (1, "")
            assert "disk is full" in refused.stderr
            (host.work / "go").touch()
        assert host.finish(running)["exit_code"] == 7
        host.ok("rota", "backup", "saved")
        host.ok("rota", "restore", "saved")
        assert host.finish(host.submit("true"))["id"] == running + 1
