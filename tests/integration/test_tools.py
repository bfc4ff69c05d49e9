"""The exact calls and variables of tools that the tests do not install."""

import json
import re
import socket

from tests.cluster import eventually
from tests.slurm.helpers import USER, variables

SEPARATOR = "\x1f"
ON_DEMAND_FIELDS = """
    Account JobID BatchHost MinCPUs NumCPUs MinTmpDisk NumNodes EndTime Dependency Feature
    ArrayJobID GroupName GroupID OverSubscribe Sockets JobArrayID Cores Name Threads Comment
    ArrayTaskID TimeLimit TimeLeft MinMemory TimeUsed ReqNodes NodeList Command Contiguous QOS
    Partition PriorityLong Reason StartTime StateCompact State UserName UserID Reservation
    SubmitTime WCKey Licenses ExcNodes CoreSpec Nice SchedNodes SCT WorkDir tres-alloc tres-per-node
""".split()  # noqa: SIM905


def test_nextflow(cluster):
    (cluster.work / ".command.run").write_text(
        "#!/bin/bash\n#SBATCH -J nf-a_(1)\n#SBATCH -o log\n#SBATCH --no-requeue\n"
        "#SBATCH --signal B:USR2@30\n#SBATCH --mem 100M\n#SBATCH -t 00:10:00\n"
        "trap 'exit 143' TERM INT USR2; echo up; sleep 600 & wait\n"
    )
    job = re.fullmatch(r"Submitted batch job (\d+)\n", cluster.ok("sbatch", ".command.run"))[1]
    array = cluster.submit("true", "-a0-0", "-W")
    poll = "squeue", "--noheader", "-o", "%i %t", "-t", "all"
    cluster.read("log")
    for narrower in (("-p", "main", "-u", USER), ("--only-job-state",)):
        assert {f"{job} R", f"{array}_0 CD"} <= set(cluster.ok(*poll, *narrower).splitlines())
    cluster.ok("scancel", job)
    eventually(lambda: f"{job} CA" in cluster.ok(*poll).splitlines())


def test_aiida(cluster):
    job, standard = (
        cluster.submit("true", "-H", "-Jaiida-1", "-t5"),
        {"SLURM_TIME_FORMAT": "standard"},
    )
    columns = "^^^".join(f"%{letter}" for letter in "itrBuDCRPlMSjV")
    poll = "squeue", "--noheader", "-o", columns
    *row, submitted = cluster.ok(*poll, f"--jobs={job},{job}", env=standard).split("^^^")
    assert (
        " ".join(row)
        == f"{job} PD JobHeldUser n/a {USER} 1 1 (JobHeldUser) main 5:00 0:00 N/A aiida-1"
    )
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}\n", submitted)
    assert cluster.ok(*poll, "--jobs=999999,999999") == ""

    late = cluster.submit("sleep 600", "-t1s", "-o", "out")
    assert cluster.finish(late) and "DUE TO TIME LIMIT" in cluster.read("out")
    names = cluster.ok("sacct", "--helpformat").split()
    table = cluster.ok("sacct", "--parsable", f"--jobs={late}", f"--format={','.join(names)},")
    header, first = (line.split("|") for line in table.splitlines()[:2])
    assert dict(zip(header, first, strict=True))["State"] == "TIMEOUT"


def test_toil(cluster):
    flags = "--signal=B:USR2@30", "--export=ALL,K=V", "--time=0:600", "--wrap=exec test $K = W"
    job = cluster.ok("sbatch", *flags).split()[-1]
    cluster.finish(job)
    record = cluster.ok("scontrol", "show", "job", job)
    assert re.match(rf"(?s)JobId={job} .* JobState=FAILED .* ExitCode=1:0\n", record)
    period = "-S", "2020-01-01T00:00:00", "-E", "now"
    table = cluster.ok(
        "sacct", "-n", "-j", job, "--format", "JobIDRaw,State,ExitCode", "-P", *period
    )
    assert table == f"{job}|FAILED|1:0\n{job}.batch|FAILED|1:0\n"
    queues = cluster.ok("sinfo", "-a", "-o", "%P %G %l %p %c %m").splitlines()
    assert queues[1].split(" ") == ["main*", "gpu:2", "infinite", "1", "4", "16000"]
    held = cluster.submit("true", "-H")
    assert cluster.ok("squeue", "-h", "--format", "%i %t %M") == f"{held} PD 0:00\n"


def test_batchspawner(fresh):
    script = (
        "#!/bin/bash\n#SBATCH -o out --export=KEPT --get-user-env=L\nsrun sh -c 'env; sleep 600'\n"
    )
    job = (
        fresh.up().ok("sbatch", "--parsable", input=script, env={"KEPT": "1", "LOST": "1"}).strip()
    )
    eventually(lambda: {"KEPT", "HOME"} <= variables(fresh.read("out")).keys())
    assert "LOST" not in fresh.read("out")
    poll = "squeue", "-h", "-j", job, "-o", "%T %B"
    state, host = fresh.ok(*poll).split()
    assert (state, host) == ("RUNNING", socket.gethostname().partition(".")[0])
    fresh.ok("rota", "down", "--cancel")
    assert fresh.run(*poll).stderr.startswith("slurm_load_jobs error: Unable to contact slurm")


def test_open_on_demand(cluster):
    def ask(*words, **options):
        return cluster.ok(*words, "-M", "rota", **options)

    script = "#!/bin/sh\n#SBATCH -H --mem=1G --gres=gpu:1 -J a,b\ntrue\n"
    job = ask("sbatch", "--export", "NONE", "--parsable", input=script).strip()
    columns = ",".join(f"{name}:{SEPARATOR}" for name in ON_DEMAND_FIELDS)
    poll = "squeue", "--all", "--states=all", "--noconvert", "-O", columns, "-j"
    cells = ask(*poll, job).splitlines()[1].split(SEPARATOR)
    row = dict(zip(ON_DEMAND_FIELDS, cells[:-1], strict=True))
    expected = {
        "JobArrayID": job,
        "Name": "a,b",
        "MinMemory": "1024M",
        "tres-per-node": "gres:gpu:1",
    }
    assert row.items() >= expected.items()
    assert "Invalid job id specified" in cluster.run(*poll, 999999).stderr
    ask("scontrol", "hold", job), ask("scontrol", "release", job), cluster.finish(job)

    history = "sacct", "-P", "--delimiter", SEPARATOR, "-n", "--units", "G", "--allocations"
    assert ask(*history, "-j", job, "-o", "State,ReqMem") == f"COMPLETED{SEPARATOR}1G\n"
    assert ask("sinfo", "-aho %F/%C") == " 0/1/0/1/0/4/0/4\n"
    nodes = ask("sinfo", "-ahNO", "nodehost:100,gres:512,gresused:512,statelong")
    assert nodes.split() == ["n1", "gpu:2", "gpu:0(IDX:N/A)", "idle"]
    assert ask("sinfo", "-ho", "%c %n %f") == "4 n1 (null)\n"
    assert all(re.fullmatch(r"\w+=.+", w) for w in ask("scontrol", "show", "part", "-o").split())
    members = "sacctmgr -nP show users withassoc format=account,qos where user=root cluster=rota"
    assert cluster.ok(*members.split()) == "root|normal\n"


def test_lightning_and_jax(fresh):
    step = "env > $SLURM_PROCID.${SLURM_RESTART_COUNT:-0}"
    requeue = '[ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 600; }'
    shape = "-W", "-Jfit", "-N2", "--ntasks-per-node=2"
    job = fresh.up("--nodes=2", "--cpus=2").submit(f"srun sh -c '{step}'; {requeue}", *shape)
    for rank in range(4):
        expected = {
            "JOB_ID": job, "JOB_NAME": "fit", "NTASKS": 4, "NTASKS_PER_NODE": 2, "NNODES": 2,
            "NODELIST": "n[1-2]", "STEP_NODELIST": "n[1-2]", "PROCID": rank, "LOCALID": rank % 2,
            "NODEID": rank // 2,
        }  # fmt: skip
        found = variables(fresh.read(f"{rank}.1"))
        assert [found[f"SLURM_{name}"] for name in expected] == list(map(str, expected.values()))
        assert found["SLURMD_NODENAME"] == f"n{1 + rank // 2}"
    assert fresh.ok("srun", "-wn1", "printenv", "SLURM_STEP_NODELIST") == "n1\n"


def test_open_mpi_grows_a_job(cluster):
    job = re.search(
        r"Granted job allocation (\d+)", cluster.run("salloc", "--no-shell", "-c2").stderr
    )[1]
    (record,) = json.loads(cluster.ok("scontrol", "show", "job", job, "--json"))["jobs"]
    (node,) = record["job_resources"]["nodes"]["allocation"]
    assert (record["job_state"], node["name"], node["cpus"]["count"]) == (["RUNNING"], "n1", 2)
