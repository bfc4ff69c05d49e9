"""Throw-away clusters of each system."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        yield Path(folder)


@contextmanager
def rota(cpus: int) -> Iterator[Commands]:
    with scratch() as home:
        commands = Commands(home / "bin", os.environ | {"ROTA_HOME": str(home)})
        commands.run(ROTA, "up", f"--cpus={cpus}")
        try:
            yield commands
        finally:
            commands.run(ROTA, "down", "--cancel")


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


def wait_until(check: Callable[[], object], timeout_s: float = 600) -> None:
    deadline = time.monotonic() + timeout_s
    while not check():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)


@contextmanager
def slurm(cpus: int, *settings: str) -> Iterator[Commands]:
    """Tuned for short jobs, and without accounting."""
    with scratch() as home:
        commands = Commands(Path("/usr/bin"), os.environ | {"SLURM_CONF": f"{home}/slurm.conf"})
        commands.run(SLURM_PEER, "start", str(home), "--cpus", str(cpus), "--tuned", *settings)
        try:
            yield commands
        finally:
            commands.run(SLURM_PEER, "stop", str(home))
