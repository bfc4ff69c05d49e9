"""`rota.LocalCluster`: a throw-away cluster on this machine, for tests."""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from typing import Self
from unittest.mock import patch

from rota.api.client import Client
from rota.client.request import ROTA, failure, flags

_OF_ANOTHER_CLUSTER = (
    "SLURM",
    "SBATCH_",
    "SRUN_",
    "SALLOC_",
    "SQUEUE_",
    "SACCT_",
    "SINFO_",
    "ROTA_",
)


class LocalCluster(Client):
    """A private cluster for the length of a `with` block, and a client of it.

    Meanwhile it is this process's cluster, and its Slurm commands are first on `PATH`. Sizes are
    for each node, and may exceed the machine's. `config` is the text of its `rota.toml`.
    """

    def __init__(
        self,
        *,
        nodes: int | None = None,
        cpus: int = 4,
        mem: str = "16G",
        gpus: int = 0,
        config: str = "",
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="rota-", ignore_cleanup_errors=True)
        super().__init__(self._folder.name)
        (self.home / "rota.toml").write_text(config)
        self._sizes = flags({"nodes": nodes, "cpus": cpus, "mem": mem, "gpus": gpus})

    def __enter__(self) -> Self:
        environment = {k: v for k, v in os.environ.items() if not k.startswith(_OF_ANOTHER_CLUSTER)}
        path = os.pathsep.join([str(self.home / "bin"), *os.get_exec_path()])
        self._environment = environment | {"ROTA_HOME": str(self.home), "PATH": path}
        with ExitStack() as stack:
            stack.enter_context(self._folder)
            stack.enter_context(patch.dict(os.environ, self._environment, clear=True))
            stack.callback(self._rota, "down", "--cancel")
            self._rota("up", *self._sizes)
            # A job that ignores SIGTERM must not hold up the next test.
            stack.callback(self._rota, "scancel", "--me", "--signal=KILL", check=False)
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _rota(self, *words: str, check: bool = True) -> None:
        argv = [*ROTA, *words]
        done = subprocess.run(argv, env=self._environment, capture_output=True, text=True, cwd="/")
        if check and done.returncode:
            raise failure(done.returncode, done.stderr)
