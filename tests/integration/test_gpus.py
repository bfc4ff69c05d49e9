"""GPUs, through the real nvidia-ml-py and a stand-in for the library beneath it."""

import os
import subprocess
from pathlib import Path

import pytest

from rota.agent import cgroups
from tests.cluster import Cluster, eventually
from tests.integration.needs import require, require_programs

SHOW = "echo $CUDA_VISIBLE_DEVICES; sleep 600"


@pytest.fixture
def nvml(tmp_path):
    require_programs("gcc")
    source, library = Path(__file__).with_name("nvml.c"), tmp_path / "libnvidia-ml.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_LIBRARY_PATH": str(tmp_path), "NVML_STAND_IN": str(tmp_path)}


@pytest.fixture
def mine(fresh, nvml):
    fresh.env |= nvml
    return fresh


@pytest.fixture
def colleagues(tmp_path, nvml):
    (tmp_path / "colleague").mkdir()
    cluster = Cluster(tmp_path / "colleague")
    cluster.env |= nvml
    yield cluster
    cluster.close()


def devices(cluster, job):
    return cluster.read(f"slurm-{job}.out").strip()


def test_devices_are_numbered_in_pci_order_and_never_shared(mine):
    mine.up("--cpus=8")
    assert mine.ok("sinfo", "-ho", "%G") == "gpu:a100:2,gpu:t4:1\n"
    flags = "--gres=gpu:t4:1", "--gpus=2", "--gpus=0"
    jobs = [mine.submit(SHOW, flag, env={"CUDA_VISIBLE_DEVICES": "7"}) for flag in flags]
    assert [devices(mine, job) for job in jobs] == ["2", "0,1", ""]
    waiting = mine.submit("echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER", "--gpus=1")
    assert mine.job(waiting)["reason"] == "Resources"
    mine.ok("scancel", jobs[0])
    assert devices(mine, waiting) == "2 PCI_BUS_ID"


def test_gpu_ids_restrict_the_devices(mine):
    assert "has no GPU 5" in mine.run("rota", "up", "--gpu-ids=5").stderr
    mine.up("--gpu-ids=1,2")
    assert mine.ok("srun", "--gpus=2", "printenv", "CUDA_VISIBLE_DEVICES") == "1,2\n"
    assert mine.run("srun", "--gpus=3", "true").returncode == 1


def test_a_gpu_that_an_outside_process_uses_is_skipped_until_free(mine, tmp_path):
    mine.up("--cpus=8")
    (tmp_path / "1").write_text(str(os.getpid()))  # First on the bus, and taken just now.
    first, second = (mine.submit(SHOW, "--gpus=a100:1") for _ in range(2))
    eventually(lambda: "GpuInUseOutsideRota" in mine.ok("squeue", "-ht", "PD", "-o", "%r"))
    started, waiting = sorted((first, second), key=lambda job: mine.job(job)["state"] == "PENDING")
    assert devices(mine, started) == "1"
    assert f"in use by process {os.getpid()}" in mine.job(waiting)["detail"]
    (tmp_path / "1").unlink()
    assert (devices(mine, waiting), mine.job(waiting)["restarts"]) == ("0", 0)


def test_two_clusters_never_book_one_gpu_even_with_an_agent_dead(mine, colleagues):
    clusters = [cluster.up("--cpus=8") for cluster in (mine, colleagues)]
    command = "sbatch", "--array=1-3", "--gpus=1", "--wrap", SHOW
    for racer in [cluster.spawn(*command, stdout=-3) for cluster in clusters]:
        assert racer.wait() == 0

    def taken():
        files = [path for cluster in clusters for path in cluster.work.glob("*.out")]
        return sorted(path.read_text() for path in files)

    eventually(lambda: taken() == ["0\n", "1\n", "2\n"])
    holder, other = sorted(clusters, key=lambda cluster: -len(list(cluster.work.glob("*.out"))))
    holder.kill()
    other.ok("scancel", "1")
    job = other.submit(SHOW, "--gpus=3")
    eventually(lambda: "booked by another Rota" in other.job(job)["detail"])
    holder.up().ok("scancel", "1")
    assert devices(other, job) == "0,1,2"


def withdrawn(cluster):
    return cluster.json("nodes")[0]["withdrawn_gpus"]


def test_a_gpu_that_vanishes_is_remembered_and_withdrawn_alone(mine, tmp_path):
    mine.up("--cpus=8")
    (tmp_path / "1.gone").touch()
    mine.ok("rota", "restart")
    assert list(withdrawn(mine)) == ["0"] and "GPU 0 on" in mine.ok("rota", "nodes")
    # CUDA would number the two that are left 0 and 1, so they go by UUID.
    names = mine.ok("srun", "--gpus=2", "printenv", "CUDA_VISIBLE_DEVICES").strip().split(",")
    assert [(name[:4], name[-2:]) for name in names] == [("GPU-", "-2"), ("GPU-", "-0")]
    (tmp_path / "1.gone").unlink()
    assert mine.ok("srun", "--gpus=3", "printenv", "CUDA_VISIBLE_DEVICES") == "0,1,2\n"


def test_a_gpu_that_hangs_is_withdrawn_alone(mine, tmp_path):
    mine.up("--cpus=8")
    (tmp_path / "2.hung").touch()
    assert eventually(lambda: withdrawn(mine)) == {"1": "not answering"}
    mine.ok("srun", "--gpus=2", "true")
    (tmp_path / "2.hung").unlink()
    eventually(lambda: not withdrawn(mine))


def test_a_process_that_cannot_be_killed_keeps_only_its_gpu(mine, tmp_path):
    freezer = next(cgroups.own_groups("freezer"), None)
    require(freezer and os.access(freezer, os.W_OK), "the freezer of cgroup v1")
    mine.up("--cpus=1", config='[cluster]\nkill_after = "1s"')
    job = mine.submit("echo $$; exec sleep 600", "--gpus=1")
    pid, frozen = devices(mine, job), freezer / f"frozen-{os.getpid()}"
    frozen.mkdir()
    try:
        (tmp_path / "1").write_text(pid)
        (frozen / "cgroup.procs").write_text(pid)
        (frozen / "freezer.state").write_text("FROZEN")
        mine.ok("scancel", job)
        assert mine.ok("srun", "--gpus=1", "printenv", "CUDA_VISIBLE_DEVICES") == "1\n"
        assert f"process {pid}" in withdrawn(mine)["0"]
    finally:
        (frozen / "freezer.state").write_text("THAWED")
        cgroups.remove(frozen)


def test_gpu_use_is_sampled_and_an_unused_gpu_is_reported(mine, tmp_path):
    (tmp_path / "1.use").write_text("80")
    (tmp_path / "2.use").write_text("0")
    mine.up("--cpus=8")
    half, mute = mine.submit(SHOW, "--gpus=a100:2"), mine.submit(SHOW, "--gpus=t4:1")

    def uses():
        rows = [row for row in mine.json("top") if row["cpu_efficiency"] is not None]
        return {int(row["id"]): row["gpu_percent"] for row in rows}

    eventually(lambda: uses() == {half: 40, mute: None})
    warnings = mine.json("warn", "--min-age=0s")
    assert [int(row["id"]) for row in warnings if "unused_gpus" in row["problems"]] == [half]
    report = mine.json("report", half)
    assert (report["gpu_percent"], report["gpu_memory_peak_bytes"]) == (40, 2**30)
    assert report["advice"] == ["#SBATCH --gpus=a100:1  # it used 1 of 2 GPUs"]
    (tmp_path / "1.hung").touch()
    eventually(lambda: uses() == {half: None, mute: None})
