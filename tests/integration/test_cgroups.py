"""Jobs are contained with control groups, and without them."""

import os
from pathlib import Path

import pytest

from rota.agent import cgroups
from tests.agent.support import ENDINGS, check_that_nothing_outlives, start_littering
from tests.cluster import ROTA, is_alive
from tests.integration.needs import require, require_programs, require_root

CONFIG = '[cluster]\nkill_after = "1s"\n'


def test_nothing_outlives_a_job_where_no_cgroups_are_granted(fresh):
    require_root()
    require_programs("unshare")
    (fresh.home / "rota.toml").write_text(CONFIG)
    hidden = 'mount -t tmpfs none /sys/fs/cgroup && exec "$0" up --cpus=2'
    fresh.ok("unshare", "--mount", "sh", "-c", hidden, ROTA)
    assert "rota-" not in fresh.ok("srun", "cat", "/proc/self/cgroup")
    for ending in ENDINGS:
        check_that_nothing_outlives(fresh, ending)


def test_a_cgroup_finds_what_nothing_else_could_and_is_removed(fresh):
    require(cgroups.granted_group(), "a writable cgroup v2")
    job, pids = start_littering(fresh.up(config=CONFIG))
    name = Path(f"/proc/{pids[3]}/cgroup").read_text().split("/")[-1].strip()
    assert (cgroups.granted_group() / name).is_dir() and name.startswith("rota-")
    # With agent and shepherd both gone, the last process has no tie to the job but its cgroup.
    fresh.kill()
    os.kill(int(fresh.read("shepherd")), 9)
    fresh.up().ok("scancel", job)
    fresh.finish(job)
    assert not any(map(is_alive, pids))
    fresh.ok("rota", "down")
    assert not (cgroups.granted_group() / name).exists()


@pytest.fixture
def limited_groups():
    """New groups with a quota of one CPU and 512 MiB, under either version of cgroups."""
    require_root()
    name, groups = f"limits-{os.getpid()}", []
    for controller, v1_file, v1_value, v2_file, v2_value in (
        ("cpu", "cpu.cfs_quota_us", "100000", "cpu.max", "100000 100000"),
        ("memory", "memory.limit_in_bytes", "512M", "memory.max", "512M"),
    ):
        v1 = next(cgroups.own_groups(controller), None)
        group = (v1 or [*cgroups.own_groups(cgroups.UNIFIED)][-1]) / name
        group.mkdir(exist_ok=True)
        groups.append(group)
        (group / (v1_file if v1 else v2_file)).write_text(v1_value if v1 else v2_value)
    yield groups
    for group in set(groups):
        cgroups.remove(group)


def test_a_containers_real_limits_are_detected(limited_groups, fresh):
    enter = "".join(f"echo $$ > {group}/cgroup.procs; " for group in limited_groups)
    fresh.ok("sh", "-c", enter + "exec rota up")
    assert fresh.ok("sinfo", "-ho", "%c %m") == "1 512\n"
