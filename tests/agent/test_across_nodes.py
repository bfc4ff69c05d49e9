"""srun on several nodes."""

import pytest

from tests.agent.support import wait_for
from tests.cluster import Cluster

WHERE = "echo $SLURMD_NODENAME $SLURM_NODEID $SLURM_LOCALID"


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    """Three nodes of two CPUs."""
    cluster = Cluster(tmp_path_factory.mktemp("trio"))
    try:
        yield cluster.up("--nodes=3", "--cpus=2", config='[cluster]\nkill_after = "2s"')
    finally:
        cluster.close()


def test_tasks_are_laid_out_in_blocks_and_labelled(trio):
    lines = trio.ok("srun", "-N3", "-n5", "-l", "sh", "-c", WHERE).splitlines()
    assert sorted(lines) == ["0: n1 0 0", "1: n1 0 1", "2: n2 1 0", "3: n2 1 1", "4: n3 2 0"]


def test_each_task_has_its_own_file_and_all_of_the_input(trio):
    trio.ok("srun", "-N2", "-n4", "-o", "out.%N.%t", "cat", input="hello\n")
    written = {path.name: path.read_text() for path in trio.work.glob("out.*")}
    assert written == dict.fromkeys(("out.n1.0", "out.n1.1", "out.n2.2", "out.n2.3"), "hello\n")


def test_a_bad_exit_ends_the_other_nodes_tasks_only_if_asked(trio):
    script = '[ "$SLURM_PROCID" = 2 ] && exit 5; sleep {}; echo lived'
    spared = trio.run("srun", "-N3", "sh", "-c", script.format(0.5))
    assert (spared.returncode, spared.stdout) == (5, "lived\n" * 2)
    killed = trio.run("srun", "-N3", "--kill-on-bad-exit", "sh", "-c", script.format(600))
    assert killed.returncode and not killed.stdout
    assert "n3: task 2: Exited with exit code 5" in killed.stderr


def test_concurrent_steps_spread_over_the_jobs_nodes(trio):
    meet = f"touch at.$SLURMD_NODENAME; {wait_for('at.n1')}; {wait_for('at.n2')}"
    script = f"for n in 1 2; do srun -N1 -n2 sh -c '{meet}' & done; wait"
    assert trio.finish(trio.submit(script, "-w", "n[1-2]", "-n4"))["state"] == "COMPLETED"


def test_a_shell_opens_on_any_node_of_a_job(trio):
    job = trio.submit("sleep 600", "-w", "n[1-2]")
    trio.reach(job, "RUNNING")
    assert trio.ok("rota", "shell", "-w", "n2", job, "printenv", "SLURMD_NODENAME") == "n2\n"
    assert trio.run("rota", "shell", "-w", "n3", job, "true").returncode == 1
    trio.ok("scancel", job)
    trio.finish(job)
