import os

import psutil
import pytest

from rota.agent import gpus, hardware


@pytest.mark.parametrize(
    ("membership", "mount", "files"),
    [
        (
            "0::/pod/job",
            "cgroup2 none rw",
            {"cpu.max": "50000 100000", "job/cpu.max": "max 100000", "job/memory.max": "104857600"},
        ),
        (
            "3:cpu,memory:/pod/job",
            "cgroup none rw,cpu,memory",
            {
                "job/cpu.cfs_quota_us": "100000",
                "job/cpu.cfs_period_us": "100000",
                "cpu.cfs_quota_us": "-1",
                "cpu.cfs_period_us": "100000",
                "memory.limit_in_bytes": "104857600",
            },
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, membership, mount, files):
    (tmp_path / "job").mkdir()
    proc = {"cgroup": membership, "mountinfo": f"1 0 0:1 /pod {tmp_path} rw shared:1 - {mount}"}
    for name, text in (files | proc).items():
        (tmp_path / name).write_text(text + "\n")
    assert (hardware.usable_cpus(tmp_path), hardware.usable_memory_mb(tmp_path)) == (1, 100)


def test_affinity_counts(fresh):
    one = {min(os.sched_getaffinity(0))}
    fresh.ok("rota", "up", "--gpus=0", preexec_fn=lambda: os.sched_setaffinity(0, one))
    cpus, memory_mb = map(int, fresh.ok("sinfo", "-ho", "%c %m").split())
    assert cpus == 1 and 0 < memory_mb <= psutil.virtual_memory().total / 2**20


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA GeForce RTX 4090", "rtx_4090"),
        ("Tesla V100-PCIE-16GB", "v100"),
        ("NVIDIA TITAN V", "titan_v"),
    ],
)
def test_a_gpus_type_is_its_model(product, name):
    assert gpus.type_name(product) == name
