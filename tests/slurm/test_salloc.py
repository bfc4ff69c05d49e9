from tests.agent.support import wait_for


def test_a_command_runs_here_with_the_allocation_and_its_exit_code_is_kept(cluster):
    done = cluster.run(
        "salloc", "-n2", "sh", "-c", "echo $SLURM_JOB_ID; srun printenv SLURMD_NODENAME; exit 3"
    )
    job, *tasks = done.stdout.split()
    assert (done.returncode, tasks) == (3, ["n1", "n1"])
    assert (
        done.stderr
        == f"salloc: Granted job allocation {job}\nsalloc: Relinquishing job allocation {job}\n"
    )
    assert cluster.ok("sacct", "-XnPj", job, "-o", "State,ExitCode") == "FAILED|3:0\n"
    assert f"{job}.extern|0:0" in cluster.ok("sacct", "-nPj", job, "-o", "JobID,ExitCode").split()


def test_the_default_command_is_the_users_shell(cluster):
    assert (
        cluster.ok("salloc", input="echo $SLURM_JOB_NAME", env={"SHELL": "/bin/sh"})
        == "interactive\n"
    )
    assert "Unable to exec" in cluster.run("salloc", "nosuchcommand").stderr


def test_no_shell_holds_a_job_for_later_steps_and_shells(cluster):
    job = cluster.run("salloc", "--no-shell", "--gpus=1").stderr.split()[-1]
    assert cluster.ok("srun", f"--jobid={job}", "printenv", "SLURM_JOB_ID") == f"{job}\n"
    assert cluster.ok("rota", "shell", job, input="echo $CUDA_VISIBLE_DEVICES") == "0\n"
    cluster.ok("scancel", job)
    cluster.finish(job)
    assert "not running" in cluster.run("rota", "shell", job).stderr


def test_the_time_limit_takes_the_nodes_but_spares_the_command(cluster):
    script = "rota wait $SLURM_JOB_ID; srun true || echo refused"
    done = cluster.run("salloc", "-t1s", "sh", "-c", script)
    assert (
        "has been revoked" in done.stderr
        and "TIMEOUT" in done.stderr
        and done.stdout == "refused\n"
    )


def test_an_allocation_outlasts_the_controller_but_not_its_salloc(fresh):
    script = f"echo > in; {wait_for('go')}; srun echo step; exec sleep 600"
    with fresh.up().spawn("salloc", "sh", "-c", script, stdout=-1, stderr=-3) as salloc:
        fresh.read("in")
        fresh.kill()
        (fresh.up().work / "go").touch()
        assert salloc.stdout.readline() == "step\n"
        salloc.kill()
    assert fresh.finish(1)["state"] == "CANCELLED"
