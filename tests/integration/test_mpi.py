"""Debian's MPICH and Open MPI, on nodes in a network namespace."""

from pathlib import Path

import pytest

from tests.integration.needs import require_programs

pytestmark = pytest.mark.timeout(300)

AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def build(network, flavour):
    require_programs(f"mpicc.{flavour}")
    cluster = network.host().up("--nodes=3", "--cpus=2", config='[cluster]\nkill_after = "2s"')
    cluster.ok(f"mpicc.{flavour}", "-o", "world", Path(__file__).with_name("world.c"))
    return cluster


def test_mpich_forms_one_world_under_srun_and_mpiexec(network):
    cluster = build(network, "mpich")
    assert cluster.ok("srun", "-n2", "./world") == "world of 2, sum 1\n"
    assert cluster.ok("srun", "-N3", "-n5", "./world") == "world of 5, sum 10\n"
    assert cluster.ok("srun", "./world", ":", "-N2", "./world") == "world of 3, sum 3\n"
    assert cluster.run("srun", "-N3", "./world", "abort").returncode != 0
    assert cluster.ok("salloc", "-N2", "-n4", "mpiexec.mpich", "./world") == "world of 4, sum 6\n"
    cluster.ok("sbatch", "-W", "-N3", "-o", "out", "--wrap", "mpiexec.mpich ./world")
    assert cluster.read("out") == "world of 3, sum 3\n"


def test_open_mpis_mpirun_works_inside_an_allocation(network):
    cluster = build(network, "openmpi")
    # Nodes on one machine would trip over each other's shared memory.
    mpirun = "mpirun.openmpi --mca btl self,tcp --bind-to none ./world"
    assert cluster.ok("salloc", "-N2", "-n4", *mpirun.split(), env=AS_ROOT) == "world of 4, sum 6\n"
    cluster.ok("sbatch", "-W", "-N3", "-o", "out", "--wrap", mpirun, env=AS_ROOT)
    assert cluster.read("out") == "world of 3, sum 3\n"
