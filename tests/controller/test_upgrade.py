"""Daemons are upgraded one at a time, under running jobs."""

import shutil
import subprocess
import sys
from pathlib import Path

import rota
from tests.cluster import eventually
from tests.controller.test_crashes import GATED

AGENT = """
import sys
sys.path.insert(0, sys.argv[1])
from rota.client.relay import main
main(["agent", "--name=n1"])
"""


def test_agents_and_shepherds_from_before_an_upgrade_keep_their_jobs(fresh, tmp_path):
    old = shutil.copytree(Path(rota.__file__).parent, tmp_path / "old" / "rota")
    (old / "__init__.py").write_text('__version__ = "0.0.1"')
    fresh.up("--nodes=1", "--cpus=2")
    fresh.kill("n1")
    with fresh.spawn(sys.executable, "-c", AGENT, old.parent, stderr=subprocess.DEVNULL) as agent:
        try:
            job = fresh.submit(GATED)
            pid = fresh.read("ran")
            fresh.kill("controller")
            fresh.up()
            assert "it runs Rota 0.0.1" in fresh.run("rota", "doctor").stdout
            assert fresh.ok("srun", "echo", "under the old agent") == "under the old agent\n"
            shutil.rmtree(old)
            fresh.ok("rota", "restart")
        finally:
            agent.kill()
    eventually(lambda: fresh.run("rota", "doctor").returncode == 0)
    (fresh.work / "go").touch()
    assert (fresh.finish(job)["exit_code"], fresh.read("ran")) == (7, pid)
