"""No option that could change the result is silently ignored, and the docs' tables say which."""

import runpy
from pathlib import Path

from rota.slurm import caveats
from tests.slurm.helpers import endings

DOCS = Path(__file__).parents[2] / "docs"


def test_an_option_is_refused_by_name_only_where_it_would_matter(fresh):
    fresh.up("--nodes=2", "--cpus=4")
    for option, (harmless, harmful) in {
        "--contiguous": ("-N1 -n4", "-n2"),
        "--no-kill": ("", "-N2"),
        "--distribution": ("=block:cyclic -N2 -n4", "=cyclic -N2 -n4"),
        "--tmp": ("=0", "=1G"),
        "--wait": ("=5 -N2", "=5 -n2"),
    }.items():
        lines = [
            f"srun {option}{' ' * (rest[:1] != '=')}{rest} true" for rest in (harmless, harmful)
        ]
        assert [status for status, _ in endings(fresh, lines).values()] == [0, 255]
        assert f"does not support {option} " in fresh.run(*lines[1].split()).stderr

    # A step takes the job's order, and is refused when that comes to matter.
    inside = fresh.run("salloc", "-N2", "-c2", "-mcyclic", "sh", "-c", "srun true && srun -n4 true")
    assert inside.returncode == 255 and inside.stderr.count("--distribution") == 1

    done = fresh.run("srun", "-N2", "--wait=1", "sh", "-c", "exec sleep $((SLURM_PROCID * 600))")
    assert done.returncode == 137 and "First task exited 1s ago" in done.stderr


def test_exclusive_to_a_user_is_refused_only_where_there_are_others(cluster):
    assert cluster.submit("true", "--exclusive=user")
    among_others = caveats.Case(spans_nodes=False, shares_a_node=False, has_other_users=True)
    assert [caveats.AMONG_USERS.applies(v, among_others) for v in ("user", True)] == [True, False]


def test_tasks_see_the_gpus_that_they_are_bound_to(cluster):
    def seen(*words):
        show = "sh", "-c", "echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES"
        return " ".join(sorted(cluster.ok(*words, *show).split()))

    assert seen("srun", "-n2", "--gpus-per-task=1") == "0:0 1:1"
    assert seen("salloc", "-n2", "--gpus-per-task=1", "--gpu-bind=none", "srun") == "0:0,1 1:0,1"
    assert seen("srun", "-n4", "--gpus=2", "--gpu-bind=single:2") == "0:0 1:0 2:1 3:1"
    assert seen("srun", "-n2", "--gpus=2", "--gpu-bind=verbose,map_gpu:1,0") == "0:1 1:0"


def test_a_step_can_keep_its_jobs_counts(cluster):
    show = "printenv", "SLURM_NTASKS", "SLURM_NTASKS_PER_CORE"
    assert cluster.ok("salloc", "-n3", "--ntasks-per-core=1", "srun", "-En1", *show) == "3\n1\n"


def test_the_docs_tables_are_those_of_the_code():
    page = runpy.run_path(DOCS / "compatibility.py")["page"]()
    assert page == (DOCS / "compatibility.md").read_text(), "run `make docs`"
