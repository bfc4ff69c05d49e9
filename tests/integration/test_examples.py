"""The examples, run as their comments say."""

import json
import re
import shutil

import pytest

from tests.cluster import eventually
from tests.integration.needs import ROOT, require_programs

pytestmark = pytest.mark.timeout(300)


def with_example(cluster, name):
    shutil.copytree(ROOT / "examples" / name, cluster.work, dirs_exist_ok=True)
    return cluster


def test_a_pytorch_style_launch_meets_across_two_hosts(sealed):
    cluster = with_example(sealed.controller("--no-jobs"), "pytorch")
    for address in ("10.77.0.2", "10.77.0.3"):  # As names, these resolve.
        sealed.join(address, "--cpus=2", "--gpus=2")
    cluster.ok("sbatch", "--wait", "train.sh")
    assert sorted(cluster.read("train.log").splitlines()) == [
        *(f"rank {rank} of 4 on 10.77.0.{2 + rank // 2}, GPU {rank % 2}" for rank in range(4)),
        "sum of ranks: 6",
    ]


def test_mpi(sealed):
    require_programs("mpicc.mpich")
    cluster = with_example(sealed.host().up("--nodes=2", "--cpus=2"), "mpi")
    cluster.ok("sbatch", "--wait", "pi.sh", env={"MPICC": "mpicc.mpich"})
    assert cluster.read("pi.log") == "4 ranks make pi 3.141593\n"


def test_snakemake(sealed):
    cluster = with_example(sealed.host().up("--cpus=2"), "snakemake")
    cluster.ok(*re.search("#   (snakemake .*)", cluster.read("Snakefile"))[1].split())
    assert cluster.read("total.txt") == "25\n"
    assert len(cluster.json("jobs", "--all")) == 2


def test_dask_with_a_gang(sealed):
    cluster = with_example(sealed.host().up("--cpus=3", "--mem=4G"), "dask")
    assert "sum of squares: 328350" in cluster.ok("sh", "gang.sh", env={"INTERFACE": "lo"})
    members = [job for job in cluster.json("jobs", "--all") if not job["placeholder"]]
    assert [job["gang"] for job in members] == ["dask"] * 3


def test_jupyter(sealed):
    cluster = with_example(sealed.host().up("--cpus=2", "--mem=4G"), "jupyter")
    cluster.ok("sbatch", "server.sh", "--allow-root")
    eventually(lambda: "is running at" in cluster.read("jupyter.log"), timeout_s=120)
    url = cluster.read("jupyter.log").splitlines()[1].replace("/?", "/api/contents?")
    fetch = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
    listing = json.loads(cluster.ok("python", "-c", fetch, url, env={"no_proxy": "*"}))
    assert "server.sh" in [entry["name"] for entry in listing["content"]]
    cluster.ok("scancel", "--name=jupyter")
    assert cluster.finish(1)["state"] == "CANCELLED"
