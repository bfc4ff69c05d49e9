"""Beside a real Slurm, at length: generated lines, and the suites that clients ship."""

import os
import shutil
import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import pytest

from tests.integration import generated
from tests.integration.needs import CLIENTS, ROOT
from tests.integration.peer import on_slurm

pytestmark = pytest.mark.timeout(3600)

# Parsl's own slurm_local.py, but for the address: without one it asks the internet for ours.
PARSL_CONFIG = """
import parsl.tests.configs.slurm_local as shipped
from functools import partial

shipped.HighThroughputExecutor = partial(shipped.HighThroughputExecutor, address="127.0.0.1")
fresh_config = shipped.fresh_config
"""
SUITES = {
    "simple_slurm": "test",
    "snakemake-executor-plugin-slurm": "tests/tests.py -n5",  # They mostly sleep.
    "parsl": f"{CLIENTS.parent}/lib/*/site-packages/parsl/tests --config conf.py"
    # Those that expect a path to be unwritable would, as root, make it.
    " -k 'not cleannet and not bad_std'"
    " --continue-on-collection-errors",
}


def test_generated_lines(fresh, tmp_path):
    assert not (found := generated.differences(fresh, tmp_path, count=150)), found


def unpack(package, folder):
    """The pinned version's source distribution, which has its tests. Parsl's wheel has its own."""
    folder.mkdir()
    if package == "parsl":
        (folder / "conf.py").write_text(PARSL_CONFIG)
        return folder
    pins = ROOT / "tests/integration/clients/requirements.txt"
    pip = sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder
    subprocess.run([*pip, "--no-binary", package, "--constraint", pins, package], check=True)
    (archive,) = folder.glob("*.tar.gz")
    with tarfile.open(archive) as source:
        source.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


def passes(report):
    cases = ElementTree.parse(report).iter("testcase")
    unpassed = {"failure", "error", "skipped"}
    return {
        f"{case.get('classname')}.{case.get('name')}"
        for case in cases
        if unpassed.isdisjoint(child.tag for child in case)
    }


@pytest.mark.parametrize("package", SUITES)
def test_what_passes_on_slurm_passes_on_rota(sealed, tmp_path, package):
    source = unpack(package, tmp_path / "slurm")
    copy = shutil.copytree(source, tmp_path / "rota")
    run = "python -m pytest -c /dev/null --rootdir=. --basetemp=$PWD/tmp --junit-xml=report.xml "
    run += f"{SUITES[package]} >log 2>&1; true"
    cluster = sealed.host().up("--nodes=2", "--cpus=4", "--mem=16000")
    with cluster.spawn("timeout", 1500, "sh", "-c", run, cwd=copy):
        on_slurm(run, source, "--cpus", "4", path=f"{CLIENTS}:{os.defpath}", timeout_s=1500)

    theirs, ours = passes(source / "report.xml"), passes(copy / "report.xml")
    print(f"{package}: {len(theirs)} pass on Slurm, and {len(ours)} on Rota")
    assert theirs - ours == set()
    assert len(theirs) > 10 and cluster.json("jobs", "--all")
