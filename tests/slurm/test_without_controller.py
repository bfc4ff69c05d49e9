"""What the commands do when no controller runs."""

import pytest

from tests.cluster import ROTA

UNREACHABLE = "Unable to contact slurm controller (connect failure)"


@pytest.fixture
def down(fresh):
    fresh.ok(ROTA, "shims", fresh.work)
    fresh.env["PATH"] = f"{fresh.work}:{fresh.env['PATH']}"
    return fresh


def test_help_versions_and_host_lists_need_no_controller(down):
    for name in ("sbatch", "srun", "squeue", "scancel", "sinfo", "sacct", "scontrol"):
        assert down.ok(name, "--help").startswith(f"Usage: {name} ")
    assert down.ok("srun", "--version") == "slurm 22.05.8\n"
    assert down.ok("scontrol", "show", "hostname", env={"SLURM_NODELIST": "n[1-2]"}) == "n1\nn2\n"
    assert down.ok("scontrol", "show", "hostlistsorted", "n2,n10,n1") == "n[1-2,10]\n"


def test_an_unreachable_controller_is_an_error_in_slurms_words(down):
    for line, opening in {
        "sbatch --wrap=true": "sbatch: error: Batch job submission failed",
        "srun true": "srun: error: Unable to allocate resources",
        "squeue -h": "slurm_load_jobs error",
        "scontrol show job": "slurm_load_jobs error",
        "sinfo": "slurm_load_partitions",
        "sacct -X": "sacct: error",
        "scancel 1": "scancel: error",
    }.items():
        done = down.run(*line.split())
        assert (done.returncode, done.stdout) == (1, ""), done
        assert done.stderr.startswith(f"{opening}: {UNREACHABLE}\n") and "rota up" in done.stderr
