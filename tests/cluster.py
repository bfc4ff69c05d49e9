"""A private cluster of real processes, driven as a user drives it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from rota.agent import cgroups

ROTA = str(Path(sys.executable).with_name("rota"))
FINISHED = {
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
}


def eventually(check, timeout_s=30):
    """Return the first true result of `check`."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout_s} s"
        time.sleep(0.03)
    return result


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Cluster:
    def __init__(self, folder, rota=ROTA):
        self.home, self.work = folder / "home", folder / "work"
        self.home.mkdir(mode=0o700, parents=True)
        self.work.mkdir()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SLURM", "SBATCH", "SRUN", "ROTA"))
        }
        path = f"{self.home}/bin:{Path(rota).parent}:{os.environ['PATH']}"
        self.prefix = []  # goes before every command, to enter a namespace
        self.env = inherited | {"ROTA_HOME": str(self.home), "PATH": path, "TZ": "UTC"}

    def up(self, *flags, config=None):
        if config is not None:
            (self.home / "rota.toml").write_text(config)
        self.ok("rota", "up", *flags)
        return self

    def spawn(self, *argv, env=None, **options):
        options = {"cwd": self.work, "stdin": subprocess.DEVNULL, "text": True} | options
        argv = [word if isinstance(word, bytes) else str(word) for word in (*self.prefix, *argv)]
        if self.prefix and "user" in options:  # Only root can enter the namespace.
            ids = f"--reuid={options.pop('user')}", f"--regid={options.pop('group')}"
            argv[len(self.prefix) : len(self.prefix)] = "setpriv", *ids, "--clear-groups"
        return subprocess.Popen(argv, env=self.env | (env or {}), **options)

    def run(self, *argv, input=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.spawn(*argv, **pipes | options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=90)
            finally:
                process.kill()
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def ok(self, *argv, **options):
        done = self.run(*argv, **options)
        assert done.returncode == 0, done
        return done.stdout

    def json(self, *argv):
        return json.loads(self.ok("rota", *argv, "--json"))

    def submit(self, command, *flags, **options):
        return int(self.ok("sbatch", "--parsable", *flags, "--wrap", command, **options))

    def job(self, job):
        (found,) = self.json("jobs", job)
        return found

    def reach(self, job, *states):
        """Wait until the job is in one of these states, and return it."""

        def check():
            found = self.job(job)
            assert found["state"] in states or found["state"] not in FINISHED, found
            return found["state"] in states and found

        return eventually(check)

    def finish(self, job):
        self.run("rota", "wait", "--timeout=60s", job)
        return self.job(job)

    def read(self, name):
        """The text of a file that a job writes, once it holds a whole line."""
        path = self.work / name
        return eventually(
            lambda: path.exists() and (text := path.read_text())[-1:] == "\n" and text
        )

    def daemons(self):
        status = json.loads(self.run("rota", "status", "--json").stdout)
        found = {agent["node"]: agent["pid"] for agent in status["agents"]}
        return found | ({"controller": status["controller"]["pid"]} if status["controller"] else {})

    def kill(self, *names, number=signal.SIGKILL):
        """Kill the named daemons, or all of them."""
        daemons = self.daemons()
        pids = [daemons[name] for name in names or daemons]
        for pid in pids:
            os.kill(pid, number)
        eventually(lambda: not any(map(is_alive, pids)))

    def processes(self):
        """Every process that was started for this cluster: daemons, shepherds and jobs."""
        found = []
        # `process_iter` would remember a pid's earlier owner, and then refuse to signal the new.
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                ours = process.environ().get("ROTA_HOME") == str(self.home)
                if ours and process.pid != os.getpid() and is_alive(process.pid):
                    found.append(process)
        return found

    def ask_processes(self, question):
        """Each process's answer. Any of them may end meanwhile."""
        answers = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                answers.append(question(process))
        return answers

    def process_names(self):
        return self.ask_processes(psutil.Process.name)

    def close(self):
        with suppress(subprocess.TimeoutExpired):
            if "controller" in self.daemons():
                self.run("rota", "scancel", "--state=RUNNING", "--signal=KILL")
            self.run("rota", "down", "--cancel")
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        for link in self.home.glob("nodes/*/spool/*/cgroup"):
            cgroups.remove(link.readlink())
