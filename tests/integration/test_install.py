"""Rota as a stranger gets it, and as another user meets it."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.cluster import Cluster
from tests.integration.needs import ROOT, SYSTEM_PYTHON, as_user, require_programs

pytestmark = pytest.mark.timeout(600)


def copy_of_the_project(folder):
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_rota_runs_a_job_with_no_other_step(fresh, tmp_path, source):
    require_programs("git")
    project = copy_of_the_project(tmp_path / "project")
    if source == "wheel":
        fresh.ok(sys.executable, "-m", "build", "--wheel", project)
        (target,) = project.glob("dist/*.whl")
    else:
        commit = "git init && git add . && git -c user.name=test -c user.email= commit -m test"
        fresh.ok("sh", "-c", commit, cwd=project)
        target = f"git+file://{project}"
    venv = tmp_path / "a venv"
    fresh.ok(sys.executable, "-m", "venv", venv)
    fresh.ok(venv / "bin/pip", "install", "--constraint", ROOT / "constraints.txt", target)
    shutil.rmtree(project)

    assert fresh.ok(venv / "bin/rota", "run", "hostname") == socket.gethostname() + "\n"
    assert fresh.ok("srun", "echo", "through a shim") == "through a shim\n"
    assert not (venv / "bin/sbatch").exists()


def test_make_demo_works_without_root(public):
    nobody = as_user("nobody")
    require_programs("make")
    project = copy_of_the_project(public / "project")
    subprocess.run(["chown", "-R", "nobody", public], check=True)
    kept = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    environment = kept | {"PATH": os.defpath, "HOME": str(public), "TMPDIR": str(public)}
    done = subprocess.run(
        ["make", "demo"], cwd=project, env=environment, capture_output=True, text=True, **nobody
    )
    assert done.returncode == 0, done
    assert "Dependency" in done.stdout and "RUNNING" in done.stdout
    assert "pi is about 3.14" in done.stdout and done.stdout.endswith("Rota is down.\n")


def test_another_user_can_neither_use_nor_read_a_personal_cluster(public):
    nobody = as_user("nobody")
    shutil.copytree(ROOT / "src/rota", public / "rota")
    cluster = Cluster(public)
    # A folder that was in use before keeps its mode, so Rota's own files must be private.
    (cluster.home / "notes").touch(0o600)
    cluster.home.chmod(0o755)
    try:
        cluster.up().submit("echo; sleep 600 # script-secret", env={"KEY": "environment-secret"})
        cluster.read("slurm-1.out")
        search = "grep", "-rlE", "(script|environment)-secret", cluster.home
        assert cluster.ok(*search)
        assert cluster.run(*search, **nobody).stdout == ""

        (cluster.home / "controller.sock").chmod(0o777)
        relay = "from rota.client.relay import main; main(['scancel', '1'])"
        done = cluster.run(SYSTEM_PYTHON, "-c", relay, cwd=public, **nobody)
        assert done.returncode == 1 and "belongs to another user" in done.stderr
        assert cluster.job(1)["state"] == "RUNNING"
    finally:
        cluster.close()


@pytest.mark.parametrize(
    ("shell", "script", "expected"),
    [
        ("fish", "rota completion fish | source; complete -C 'rota logs --fo'", "--follow"),
        ("zsh", 'eval "$(rota completion zsh)"; print $_comps[rota]', "-F _rota"),
    ],
)
def test_completion_loads_in_other_shells(fresh, shell, script, expected):
    require_programs(shell)
    assert expected in fresh.ok(shell, "-c", script, env={"HOME": str(fresh.work)})
