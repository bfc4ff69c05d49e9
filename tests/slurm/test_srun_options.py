"""srun's options, variables and messages."""

from tests.slurm.helpers import accounted, endings, variables


def test_failures_are_reported_in_slurms_words(cluster):
    done, running = cluster.submit("true", "-W"), cluster.submit("exec sleep 99")
    unable = "srun: error: Unable to allocate resources: "
    expired = "srun: Check SLURM_JOB_ID environment variable. Expired or invalid job"
    table = {
        "srun": (1, "srun: fatal: No command given to execute."),
        "srun sh -c 'exit 3'": (3, "srun: error: n1: task 0: Exited with exit code 3"),
        "srun -Q sh -c 'kill -9 $$'": (137, "srun: error: n1: task 0: Killed"),
        "srun nosuchcmd": (2, "srun: error: n1: task 0: Exited with exit code 2"),
        "srun -p nope true": (1, unable + "Invalid partition name specified"),
        "srun --immediate=0 -c4 true": (1, unable + "Requested nodes are busy"),
        "srun --mpi=pmix true": (255, "srun: error: Invalid --mpi specification"),
        f"srun --jobid={done} true": (1, f"{expired} {done}"),
        f"srun --jobid={running} -n9 true": (
            1,
            f"srun: error: Unable to create step for job {running}: "
            "More processors requested than permitted",
        ),
    }
    assert endings(cluster, table) == table


def test_options_stop_at_the_command(cluster):
    assert cluster.ok("srun", "-ln1", "--cpu-bind=q", "echo", "--help", "-n2") == "0: --help -n2\n"


def test_srun_reads_memory_as_sbatch_does(cluster):
    for size, megabytes in {"1024k": "1", "100": "100", "0.001T": "1049"}.items():
        assert (
            cluster.ok("srun", "--mem", size, "printenv", "SLURM_MEM_PER_NODE").strip() == megabytes
        )


def test_a_step_inherits_its_jobs_shape(cluster):
    job = cluster.submit("srun -o %j.%s.%t env; SRUN_CPUS_PER_TASK=2 srun -n1 true", "-W", "-n2")
    found = variables(cluster.read(f"{job}.0.1"))
    expected = {
        "JOB_ID": str(job), "STEP_ID": "0", "STEP_NODELIST": "n1", "STEP_NUM_TASKS": "2",
        "NTASKS": "2", "PROCID": "1", "LOCALID": "1", "NODEID": "0", "GTIDS": "0,1",
    }  # fmt: skip
    assert {name: found.get(f"SLURM_{name}") for name in expected} == expected
    assert accounted(cluster, f"{job}.1", "ntasks,ncpus") == ["1|2"]


def test_a_step_appends_if_its_job_does(cluster):
    cluster.submit("echo job; srun -o out echo step", "-W", "-o", "out", "--open-mode=append")
    assert cluster.read("out") == "job\nstep\n"


def test_a_step_that_must_wait_says_so(cluster):
    first = "srun sh -c 'touch up; until grep -q retrying out; do sleep 0.05; done'"
    job = cluster.submit(
        f"{first} & until [ -e up ]; do sleep 0.05; done; srun true; wait", "-W", "-o", "out"
    )
    assert cluster.read("out").splitlines() == [
        f"srun: Job {job} step creation temporarily disabled, retrying (Requested nodes are busy)",
        f"srun: Step created for job {job}",
    ]
