import json

from tests.agent.support import wait_for
from tests.cluster import eventually


def test_a_gang_waits_whole_and_its_members_start_at_once(fresh):
    fresh.up("--nodes=2", "--cpus=4", "--gpus=2")
    blocker = fresh.submit(wait_for("go"), "-t5")
    groups = "--group=workers:3:cpus=2,mem=1G,gpus=1", "--group=driver:1:cpus=2"
    fresh.ok("rota", "gang", "create", "train", *groups, "--time=1h")
    driver = fresh.submit("echo $SLURM_CPUS_ON_NODE; sleep 600", "--gang=train:driver")
    gang = fresh.json("gang", "show", "train")
    assert gang["state"] == "reserving"
    assert gang["start_estimate"] == fresh.job(blocker)["start_time"] + 300
    why = fresh.json("why", driver)
    assert (why["start_estimate"], why["blocked_by"]) == (gang["start_estimate"], [blocker])
    assert "should get its room in" in fresh.ok("rota", "gang")

    (fresh.work / "go").touch()
    assert fresh.read(f"slurm-{driver}.out") == "2\n"
    fresh.kill()
    fresh.up()
    fresh.ok("sbatch", "-W", "--gang=train:workers", "-ogpus", "--wrap=echo $CUDA_VISIBLE_DEVICES")
    assert fresh.read("gpus") in ("0\n", "1\n")
    assert "GangReservationComplete" in fresh.ok("rota", "gang", "show", "train")
    fresh.ok("rota", "gang", "cancel", "train")
    assert fresh.finish(driver)["state"] == "CANCELLED"
    eventually(lambda: fresh.json("jobs") == [])
    names = [event["name"] for event in fresh.json("gang", "show", "train")["events"]]
    assert (names.count("CreatingPlaceholders"), names.count("PlaceholderAllocated")) == (1, 4)
    for command, words in (
        ("sbatch --gang=train:workers --wrap=true", "was cancelled"),
        ("sbatch --gang=nope:workers --wrap=true", "no gang named 'nope'"),
        ("rota gang create big --group=w:5:cpus=2", "never fit"),
        ("rota gang create odd --group=w:2:disk=2", "'disk' is not one of"),
    ):
        assert words in fresh.run(*command.split()).stderr


def test_a_heterogeneous_job_runs_steps_in_each_part(fresh):
    fresh.up("--nodes=3", "--cpus=2")
    script = """#!/bin/sh
#SBATCH -J both -c2 -o out
#SBATCH hetjob
#SBATCH -N2 -n2
echo $SLURM_HET_SIZE $SLURM_JOB_NODELIST_HET_GROUP_1 $SLURM_NTASKS_HET_GROUP_1
say='echo $0 $SLURM_PROCID/$SLURM_NTASKS $SLURMD_NODENAME'
srun --het-group=1 sh -c "$say" b | sort
srun sh -c "$say" a : sh -c "$say" b | sort
squeue -h -S i -o '%i %j'
exit 3
"""
    assert fresh.run("sbatch", "-W", input=script).returncode == 3
    steps = "b 0/2 n2\nb 1/2 n3\na 0/3 n1\nb 1/3 n2\nb 2/3 n3\n"
    assert fresh.read("out") == f"2 n[2-3] 2\n{steps}1+0 both\n1+1 both\n"
    assert fresh.ok("sacct", "-nXP", "-j1", "-ojobid,state") == "1+0|FAILED\n1+1|FAILED\n"

    lines = fresh.ok("srun", "-l", "echo", "a", ":", "-n2", "echo", "b").splitlines()
    assert sorted(lines) == ["0: a", "1: b", "2: b"]
    assert fresh.ok("salloc", ":", "-n2", "srun", "--het-group=0,1", "echo", "x") == "x\n" * 3
    job = fresh.submit("true", "-H", ":", "-n2")
    fresh.ok("scancel", f"{job}+1")
    assert [j["state"] for j in json.loads(fresh.run("rota", "wait", "--json", job).stdout)] == [
        "CANCELLED"
    ] * 2
