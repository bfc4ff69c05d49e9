"""squeue, sinfo, sacct and scontrol show."""

import os
import re
import shlex

from tests.cluster import eventually
from tests.slurm.helpers import USER, accounted, endings

HEADER = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n"


def outputs(cluster, lines):
    return {line: cluster.ok(*shlex.split(line)) for line in lines}


def test_squeue_lists_pending_jobs_before_running_ones(cluster):
    running = cluster.submit("exec sleep 99", "-c4", "-J", "a_rather_long_name")
    held, waiting = cluster.submit("true", "-H"), cluster.submit("true")
    user = f"{USER:>8.8}"
    assert re.sub(r"0:\d\d", "0:00", cluster.ok("squeue")) == HEADER + (
        f"{waiting:18}      main     wrap {user} PD       0:00      1 (Resources)\n"
        f"{held:18}      main     wrap {user} PD       0:00      1 (JobHeldUser)\n"
        f"{running:18}      main a_rather {user}  R       0:00      1 n1\n"
    )


def test_squeue_formats_filters_and_sorts(cluster):
    a = cluster.submit("true", "-H", "-J", "alpha", "-n2", "-t5", "--mem=1G", "--gres=gpu:1")
    b = cluster.submit("true", "-H", "-J", "beta", "-t", "1-2", "-A", "lab")
    table = {
        f"squeue -j {a} -o '%j|%7j|%.7j|%2j'": (
            "NAME|NAME   |   NAME|NA\nalpha|alpha  |  alpha|al\n"
        ),
        f"squeue -h --job {a} -o '%%i|%T %l %m %b %c %C %B'": (
            f"{a}|PENDING 5:00 1G gres:gpu:1 1 2 n/a\n"
        ),
        f"squeue -h --jobs={a},{a} -O name,STATECOMPACT:.3,Reason:\x1f,": (
            f"{'alpha':20} PDJobHeldUser\x1f\n"
        ),
        "squeue -h -o%j -S-l": "beta\nalpha\n",
        "squeue -h -o%j -A lab --me -p main -t pd": "beta\n",
        f"squeue -h -o%j -u {USER} --name alpha --noconvert -M x": "alpha\n",
        f"squeue -h -o%j -j {b},9999999": "beta\n",
        "squeue -j 9999998,9999999": HEADER,
        "squeue -p nosuch": HEADER,
        "squeue -t running": HEADER,
        "squeue -j ''": HEADER,
    }
    assert outputs(cluster, table) == table


def test_a_finished_job_shows_only_on_request(cluster):
    job = int(cluster.run("sbatch", "--parsable", "-W", "--wrap=exit 3").stdout)
    assert cluster.ok("squeue", "-j", job) == HEADER
    assert cluster.ok("squeue", "-j", job, "-t", "all", "-ho%t %R") == "F (NonZeroExitCode)\n"


def test_times_follow_the_callers_zone_and_format(cluster):
    job = cluster.submit("true", "-b", "2100-01-01T09:00", env={"TZ": "JST-9"})
    assert cluster.ok("squeue", "-hj", job, "-o%S %r") == "2100-01-01T00:00:00 BeginTime\n"
    assert cluster.ok("squeue", "-ho%S", env={"SLURM_TIME_FORMAT": "%s"}) == "4102444800\n"


def test_steps_are_listed_while_they_run(cluster):
    job = cluster.submit("srun -t5 sleep 99")
    expected = (
        f"STEPID NAME TASKS TIME_LIMIT\n{job}.0 sleep 1 5:00\n{job}.batch batch 1 UNLIMITED\n"
    )
    eventually(lambda: cluster.ok("squeue", "-s", "-o%i %j %A %l") == expected)
    assert cluster.ok("scontrol", "show", "step", f"{job}.0").startswith(f"StepId={job}.0 ")


def test_sinfo_shows_queues_and_nodes(cluster):
    cluster.submit("exec sleep 99", "--gres=gpu:1", "--mem=1G")
    header = "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n"
    table = {
        "sinfo": header + "main*        up   infinite      1    mix n1\n",
        "sinfo -t idle": header + "main*        up   infinite      0    n/a \n",
        "sinfo -N": "NODELIST   NODES PARTITION STATE \nn1             1     main* mix   \n",
        "sinfo -sh": "main*        up   infinite          1/0/0/1 n1\n",
        "sinfo '-aho %F/%C'": " 1/0/0/1/1/3/0/4\n",
        "sinfo -ah -o '%P %G %l %p %c %m'": "main* gpu:2 infinite 1 4 16000\n",
        "sinfo -ahNO nodehost:3,gresused:13,statelong:6,allocmem:": "n1 gpu:1(IDX:0) mixed 1024\n",
    }
    assert outputs(cluster, table) == table


def test_sacct_cuts_and_separates_columns_as_slurm_does(cluster):
    job = cluster.submit("srun true", "-W", "-J", "a_rather_long_name", "-A", "lab", "--mem=512")
    other, batch, step = cluster.submit("true", "-W"), f"{job}.batch", f"{job}.0"
    table = {
        f"sacct -j {job}": (
            "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode \n"
            "------------ ---------- ---------- ---------- ---------- ---------- -------- \n"
            f"{job:<12} a_rather_+       main        lab          1  COMPLETED      0:0 \n"
            f"{batch:12}      batch                   lab          1  COMPLETED      0:0 \n"
            f"{step:12}       true                   lab          1  COMPLETED      0:0 \n"
        ),
        f"sacct -Xp --job {job} --format=jobname,STATE,": (
            "JobName|State|\na_rather_long_name|COMPLETED|\n"
        ),
        f"sacct -Xn -j {job} -j {other} -o state%4,nodelist%-3": "COM+ n1  \n" * 2,
        f"sacct -nP -j {job}.0,{other}.batch -o jobid": f"{job}.0\n{other}.batch\n",
        f"sacct -XnP -j {job} --units G --delimiter ';' -o reqmem,reqtres": (
            "0.50G;billing=1,cpu=1,mem=0.50G,node=1\n"
        ),
        "sacct -XnP -M all -S 2020-01-02T13:00 -E now --name a_rather_long_name -s CD -o jobid": (
            f"{job}\n"
        ),
        "sacct -n -j 9999999": "",
    }
    assert outputs(cluster, table) == table


def test_every_field_that_sacct_names_works(cluster):
    names = cluster.ok("sacct", "--helpformat").split()
    for job in (cluster.submit("srun true", "-W"), cluster.submit("true", "-H", "-a1-2")):
        rows = accounted(cluster, job, ",".join(names))
        assert {len(row.split("|")) for row in rows} == {len(names)}


def test_scontrol_shows_records_that_tools_can_split(cluster):
    queue = cluster.ok("scontrol", "show", "part", "-o").split()
    assert all(re.fullmatch(r"\w+=\S+", word) for word in queue)
    assert {"PartitionName=main", "Default=YES", "Nodes=n1"} <= set(queue)
    node = cluster.ok("scontrol", "-a", "show", "-o", "nodes").split()
    assert {"NodeName=n1", "Partitions=main", "State=IDLE", "CPUTot=4"} <= set(node)
    assert "MinJobAge               = 300 sec\n" in cluster.ok("scontrol", "show", "config")


def test_bad_queries_get_slurms_errors(cluster):
    unknown = (1, "slurm_load_jobs error: Invalid job id specified")
    table = {
        "squeue -j 9999999": unknown,
        "scontrol show job 9999999": unknown,
        "scontrol show job abc": (1, "scontrol_print_job error: Invalid job id specified"),
        "scontrol show node nope": (1, ""),
        "scontrol show": (1, "too few arguments for keyword:show"),
        "squeue -j abc": (1, "squeue: error: Invalid job id: abc"),
        "squeue -w nope": (1, "squeue: error: Invalid node name nope"),
        "squeue -u nosuchuser": (0, "squeue: error: Invalid user: nosuchuser"),
        "sacct -u nosuchuser": (1, "sacct: error: Invalid user id: nosuchuser"),
        "sacct -o bogus": (1, 'sacct: error: Invalid field requested: "bogus"'),
        "sacct -j abc": (1, "sacct: fatal: Bad job/step specified: abc"),
    }
    assert endings(cluster, table) == table
    for command in ("squeue", "sinfo", "scancel"):
        done = cluster.run(command, "-t", "bogus")
        assert done.returncode == 1 and "bogus" in done.stderr


def test_control_characters_are_escaped_in_all_output(cluster):
    text = "a\x1b[2J\n\r\x9b\u202e" + os.fsdecode(b"\xff")
    flags = ("-J", "--comment", "-A", "-q", "--wckey", "-o", "-D")
    job = cluster.submit("true", "-H", *(word for flag in flags for word in (flag, text)))
    for argv in (
        ["squeue", "-o%all"],
        ["sacct", "-j", job, "-P", "-o", "ALL"],
        ["scontrol", "show", "job", job],
        ["sbatch", "-p", text, "--wrap=true"],
        ["scancel", text.replace("\n\r", "")],
        ["scontrol", text],
        ["srun", f"--{text}"],
    ):
        done = cluster.run(*argv, text=False)
        output = (done.stdout + done.stderr).decode()
        assert "a\\x1b" in output and output.replace("\n", "").isprintable(), argv
    assert cluster.ok("squeue", "-ho%j") == "a\\x1b[2J\\n\\r\\x9b\\u202e\\xff\n"


def test_like_jobs_read_the_same_among_themselves_and_among_others(cluster):
    flags = "--hold", "--time=7", "--mem=3M", "--account=50%s\x1bé"
    likes = [cluster.submit("true", *flags, f"--job-name=j{n}") for n in range(3)]
    other = cluster.submit("true", "--hold", "-c2")

    def rows(*jobs):
        every = "-o%i|%j|%.12a|%C|%D|%l|%m|%M|%P|%q|%t|%T|%u|%%"
        return cluster.ok("squeue", "-hSi", every, "-j", ",".join(map(str, jobs))).splitlines()

    assert rows(*likes) + rows(other) == rows(*likes, other)
    assert rows(*likes)[2].startswith(rf"{likes[2]}|j2|   50%s\x1bé|1|1|7:00|3M|0:00|main|")
    cluster.ok("scancel", *likes, other)
