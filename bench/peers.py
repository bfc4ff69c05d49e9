"""Throw-away clusters of each system."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

from rota import Client

SLURM_PEER = str(Path(__file__).with_name("slurm-peer"))
ROTA = str(Path(sys.executable).with_name("rota"))


@dataclass
class Commands:
    """A running cluster that takes Slurm's commands."""

    folder: Path  # where the commands are
    environment: dict[str, str]

    def argv(self, name: str, *arguments: str) -> list[str]:
        return [str(self.folder / name), *arguments]

    def run(self, name: str, *arguments: str, cwd: Path | None = None) -> str:
        argv = self.argv(name, *arguments)
        return subprocess.check_output(argv, env=self.environment, cwd=cwd, text=True)

    def time_ms(self, name: str, *arguments: str) -> float:
        return time_ms(self.argv(name, *arguments), self.environment)

    def client(self) -> Client:
        return Client(self.environment["ROTA_HOME"])

    def daemons(self) -> list[psutil.Process]:
        """Rota's controller, and then its agents."""
        status = json.loads(self.run(ROTA, "status", "--json"))
        return [psutil.Process(each["pid"]) for each in (status["controller"], *status["agents"])]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        yield Path(folder)


@contextmanager
def _rota_host(*start: str) -> Iterator[Commands]:
    with scratch() as home:
        commands = Commands(home / "bin", os.environ | {"ROTA_HOME": str(home)})
        try:
            commands.run(ROTA, *start)
            yield commands
        finally:
            commands.run(ROTA, "down", "--cancel")


def rota(cpus: int) -> AbstractContextManager[Commands]:
    return _rota_host("up", f"--cpus={cpus}")


@contextmanager
def rota_multi_user(cpus: int) -> Iterator[Commands]:
    with _rota_host("up", f"--cpus={cpus}", "--multi-user") as commands:
        groups = commands.run("srun", "cat", "/proc/self/cgroup")
        assert "/step0" in groups, f"its jobs have no control groups: {groups}"
        yield commands


def rota_listening() -> AbstractContextManager[Commands]:
    """A controller that hosts can join. The port is free, since the network namespace is ours."""
    return _rota_host("up", "--no-jobs", "--listen=127.0.0.1:7000")


@contextmanager
def rota_cluster(nodes: int, cpus: int) -> Iterator[Commands]:
    """Real agents, each of which has joined over CURVE as another host would."""
    with rota_listening() as commands, ExitStack() as hosts:
        token = commands.run(ROTA, "token").strip()
        for number in range(1, nodes + 1):
            hosts.enter_context(_rota_host("join", token, f"--name=n{number}", f"--cpus={cpus}"))
        yield commands


@contextmanager
def rota_controller() -> Iterator[Commands]:
    """A controller with no nodes yet."""
    with scratch() as home:
        commands = Commands(home / "bin", os.environ | {"ROTA_HOME": str(home)})
        commands.run(ROTA, "shims", str(commands.folder))
        argv = [ROTA, "controller"]
        with subprocess.Popen(argv, env=commands.environment, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until((home / "controller.sock").exists)
                yield commands
            finally:
                process.terminate()


@contextmanager
def web(commands: Commands) -> Iterator[Callable[[str], bytes]]:
    """Gives a function that gets a path from `rota web`."""
    argv = commands.argv(ROTA, "web", "--port=0", "--json")
    with subprocess.Popen(argv, env=commands.environment, stdout=subprocess.PIPE) as server:
        try:
            origin, token = json.loads(server.stdout.readline())["link"].split("/?token=")
            headers = {"Authorization": f"Bearer {token}"}
            yield lambda path: urlopen(Request(origin + path, headers=headers)).read()
        finally:
            server.terminate()


def time_ms(argv: list[str], environment: dict[str, str]) -> float:
    nowhere = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(argv[0], argv, environment, file_actions=nowhere), 0)
    assert status == 0, argv
    return (time.perf_counter() - start) * 1000


def ms(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - start) * 1000


def wait_until(check: Callable[[], object], timeout_s: float = 600, pause_s: float = 0.2) -> None:
    deadline = time.monotonic() + timeout_s
    while not check():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause_s)


@contextmanager
def slurm(cpus: int, *settings: str) -> Iterator[Commands]:
    """Tuned for short jobs, and without accounting unless the settings ask for it."""
    with scratch() as home:
        commands = Commands(Path("/usr/bin"), os.environ | {"SLURM_CONF": f"{home}/slurm.conf"})
        commands.run(SLURM_PEER, "start", str(home), "--cpus", str(cpus), "--tuned", *settings)
        try:
            yield commands
        finally:
            commands.run(SLURM_PEER, "stop", str(home))
