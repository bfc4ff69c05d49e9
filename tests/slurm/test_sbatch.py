"""sbatch's options, and what the job then sees."""

import os
import re

import pytest

from tests.slurm.helpers import USER, accounted, endings, listed, shown, variables

FAILED = "sbatch: error: Batch job submission failed: "


def test_acceptance_is_reported_in_slurms_words(cluster):
    for flags, pattern in [
        ([], r"Submitted batch job \d+\n"),
        (["--parsable"], r"\d+\n"),
        (["-Q"], ""),
    ]:
        assert re.fullmatch(pattern, cluster.ok("sbatch", "-H", *flags, "--wrap=true"))


def test_test_only_submits_nothing(cluster):
    done = cluster.run("sbatch", "--test-only", "--wrap=true")
    line = r"sbatch: Job \d+ to start at \S+ using 1 processors on nodes n1 in partition main\n"
    assert re.fullmatch(line, done.stderr)
    assert int(done.stderr.split()[2]) == cluster.submit("true", "-H")


def test_refusals_end_in_slurms_words_and_queue_nothing(cluster):
    table = {
        "-p nope": (1, FAILED + "Invalid partition name specified"),
        "--mem=1T": (1, FAILED + "Requested node configuration is not available"),
        "-d bogus:1": (1, FAILED + "Job dependency problem"),
        "-d afterok:": (1, FAILED + "Job dependency problem"),
        "-C nope": (1, FAILED + "Invalid feature specification"),
        "-w nope": (1, FAILED + "Invalid node name specified"),
        "--reservation=nope": (1, FAILED + "Requested reservation is invalid"),
        "-a 5-1": (1, FAILED + "Invalid job array specification"),
        "-a 1-5%x": (1, FAILED + "Invalid job array specification"),
        "--gres=foo:1": (1, "sbatch: error: Invalid generic resource (gres) specification"),
        "-n 0": (1, 'sbatch: error: Invalid numeric value "0" for --ntasks.'),
        "-n x": (1, 'sbatch: error: Invalid numeric value "x" for --ntasks.'),
        "s.sh": (1, "sbatch: error: Script arguments not permitted with --wrap option"),
        "--bogus": (255, 'Try "sbatch --help" for more information'),
        "--deadline=now": (255, 'Try "sbatch --help" for more information'),
        f"--comment={'x' * 1025}": (255, "sbatch: error: Invalid --comment specification"),
    }
    for name in ("mem", "time", "begin", "mail-type", "nodes", "signal", "exclusive", "propagate"):
        table[f"--{name}=junk"] = (255, f"sbatch: error: Invalid --{name} specification")
    table = {f"sbatch --wrap=true {flags}": ending for flags, ending in table.items()}
    table["sbatch missing.sh"] = (1, "sbatch: error: Unable to open file missing.sh")
    assert endings(cluster, table) == table
    assert cluster.ok("squeue", "-h") == ""


def test_a_job_that_can_never_run_is_refused_with_the_value_and_the_limit(cluster):
    for flag, words in {
        "-c99": ["99 CPUs", "at most 4", "ask for less"],
        "-N99": ["99 nodes", "has 1"],
        "--gres=gpu:9": ["9 GPUs", "at most 2"],
        "--mem=1T": ["1T", "16000M"],
        "-dafterok:9999999": ["9999999", "never submitted"],
        "--nodelist=node]1-2[": ["--nodelist", "node]1-2[", "malformed"],
        "--exclude=node]1-2[": ["--exclude", "node]1-2[", "malformed"],
        "--exclude=n[1-999999999]": ["--exclude", "more than"],
    }.items():
        done = cluster.run("sbatch", flag, "--wrap=true")
        assert done.returncode == 1 and all(word in done.stderr for word in words), done


def test_queue_limits_use_the_same_times_as_jobs(fresh):
    fresh.up(config='[queues.main]\ndefault = true\nmax_time = "2-12"\n')
    job = fresh.submit("true", "-H", "-t", "4:00")
    assert listed(fresh, job, "%l") == "4:00"
    fresh.ok("scontrol", "update", f"JobId={job}", "TimeLimit=2-12")
    assert listed(fresh, job, "%l") == fresh.ok("sinfo", "-ho%l").strip() == "2-12:00:00"
    done = fresh.run("sbatch", "-t", "3-0", "--wrap=true")
    assert done.returncode == 1 and "3d" in done.stderr and "at most 2d12h" in done.stderr


def test_options_reach_the_job_record(cluster):
    for flags, keys, expected in [
        ("-t 90m --mem=1.5G", "TimeLimit MinMemoryNode", "01:30:00 1.50G"),
        ("", "TimeLimit MinMemoryNode", "UNLIMITED 0"),
        ("--tasks-per-node=2 --cpus-per-t=2 --mem-per-cpu=1GiB", "NumCPUs MinMemoryCPU", "4 1G"),
        ("--nice --no-requeue -A a -q b -M c", "Nice Requeue Account QOS", "100 0 a b"),
        ("--gres=gpu --hint=nomultithread --mail-type=END", "TresPerNode", "gres:gpu:1"),
        ("-b 2999-03-01T08:30 --propagate=STACK", "EligibleTime", "2999-03-01T08:30:00"),
        ("-N2 -n1 -o ~/x", "NumNodes StdOut", f"1 {cluster.work}/~/x"),
    ]:
        job = cluster.submit("true", "-H", *flags.split())
        assert shown(cluster, job, *keys.split()) == expected


def test_a_node_file_may_come_from_windows_but_not_be_empty(cluster):
    (cluster.work / "hosts").write_bytes(b"\xef\xbb\xbf# mine\r\nn1\r\nn1 # again\r\n\r\n")
    assert listed(cluster, cluster.submit("true", "-H", "--nodefile=hosts"), "%n") == "n1"
    (cluster.work / "hosts").write_text("")
    assert "hosts names no nodes" in cluster.run("sbatch", "-F", "hosts", "--wrap=true").stderr


def test_file_name_patterns_are_filled_in(cluster):
    job = cluster.submit("true", "-W", "-J", "nm", "-o", "%j %J %A %a %x %u %N %n %t %s %% %6j %q")
    plain = cluster.submit("true", "-W", "-o", "bs\\-%j", "-e", "new/folder/%j")
    array = cluster.submit("true", "-W", "-a", "7-8")
    padded = cluster.submit("true", "-W", "-a", "7", "-o", "%A_%3a")
    assert {str(p.relative_to(cluster.work)) for p in cluster.work.rglob("*") if p.is_file()} == {
        f"{job} {job} {job} 4294967294 nm {USER} n1 0 0 batch % {job:06} %q",
        *("bs-%j", f"new/folder/{plain}", f"{padded}_007"),
        *(f"slurm-{array}_7.out", f"slurm-{array}_8.out"),
    }


def test_a_job_is_described_by_slurms_variables(cluster):
    job = str(cluster.submit("env", "-W", "-o", "plain"))
    plain = variables(cluster.read("plain"))
    expected = {
        "JOB_ID": job, "JOBID": job, "JOB_NAME": "wrap", "JOB_NODELIST": "n1", "NODELIST": "n1",
        "JOB_NUM_NODES": "1", "NNODES": "1", "JOB_PARTITION": "main", "JOB_USER": USER,
        "CPUS_ON_NODE": "1", "TASKS_PER_NODE": "1", "PROCID": "0", "LOCALID": "0", "NODEID": "0",
        "SUBMIT_DIR": str(cluster.work), "NTASKS": None, "CPUS_PER_TASK": None, "JOB_GPUS": None,
    }  # fmt: skip
    assert {name: plain.get(f"SLURM_{name}") for name in expected} == expected

    flags = "-W -o %a -a 2-8:3 -n2 -c2 --ntasks-per-node=2 --mem=1G --gpus-per-node=2"
    array = str(cluster.submit("env", *flags.split()))
    expected = {
        "NTASKS": "2", "NPROCS": "2", "NTASKS_PER_NODE": "2", "CPUS_PER_TASK": "2",
        "JOB_CPUS_PER_NODE": "4", "MEM_PER_NODE": "1024", "JOB_GPUS": "0,1", "GPUS_ON_NODE": "2",
        "GPUS_PER_NODE": "2", "JOB_ID": array, "ARRAY_JOB_ID": array, "ARRAY_TASK_ID": "8",
        "ARRAY_TASK_COUNT": "3", "ARRAY_TASK_MIN": "2", "ARRAY_TASK_MAX": "8",
        "ARRAY_TASK_STEP": "3",
    }  # fmt: skip
    last = variables(cluster.read("8"))
    assert {name: last.get(f"SLURM_{name}") for name in expected} == expected


def test_a_job_submitted_by_a_job_inherits_none_of_its_description(cluster):
    cluster.submit("sbatch -W -o inner --wrap=env", *("-W", "-a1", "-n2", "-G1", "--mem=1G"))
    stale = {"SLURM_ARRAY_TASK_ID", "SLURM_NTASKS", "SLURM_GPUS", "ROCR_VISIBLE_DEVICES"}
    assert stale.isdisjoint(variables(cluster.read("inner")))


@pytest.mark.parametrize(
    ("export", "expected"),
    [
        ("ALL", "1|2|"),
        ("NONE", "||"),
        ("FOO", "1||"),
        ("NEW=a=b", "||a=b"),
        ("ALL,BAR=3,NEW='x,y'", "1|3|x,y"),
    ],
)
def test_export_chooses_the_variables_of_a_job_and_its_steps(cluster, export, expected):
    show = 'echo "$FOO|$BAR|$NEW"'
    flags = "-W", "-o", "out", f"--export={export}"
    cluster.submit(f"{show}; srun sh -c '{show}'", *flags, env={"FOO": "1", "BAR": "2"})
    assert cluster.read("out").splitlines() == [expected] * 2


@pytest.mark.parametrize("command", [["sbatch", "-W"], ["srun"]])
def test_arguments_paths_and_variables_arrive_byte_for_byte(cluster, command):
    folder = os.fsencode(cluster.work) + b"/caf\xe9\n "
    os.mkdir(folder)
    with open(folder + b"/s\xff", "w") as file:
        file.write('#!/bin/sh\nprintf "[%s]" "$@" "$ODD" "$(pwd -P)"\n')
    os.chmod(folder + b"/s\xff", 0o755)
    words = [b"\xff\xfe", b"", b"a b\n", b"$x '\"*", b"--help"]
    env = {"ODD": os.fsdecode(b"\x80=\n\x1b")}
    cluster.ok(*command, "-o", b"o\xfe", b"./s\xff", *words, cwd=folder, env=env)
    with open(folder + b"/o\xfe", "rb") as file:
        assert file.read() == b"[%s]" % b"][".join([*words, b"\x80=\n\x1b", folder])


@pytest.mark.parametrize(
    ("command", "flags", "status", "record", "rows"),
    [
        ("exit 3", [], 3, "FAILED 3:0 NonZeroExitCode", ["FAILED|3:0"] * 2),
        ("exit 137", [], 137, "FAILED 137:0 NonZeroExitCode", ["FAILED|9:0"] * 2),
        ("kill -9 $$", [], 1, "FAILED 0:9 JobLaunchFailure", ["FAILED|0:9", "CANCELLED|0:9"]),
        ("exec sleep 99", ["-t1s"], 1, "TIMEOUT 0:15 TimeLimit", ["TIMEOUT|0:0", "CANCELLED|0:15"]),
        ("srun false; true", [], 0, "COMPLETED 0:0 None", [*["COMPLETED|0:0"] * 2, "FAILED|1:0"]),
    ],
)
def test_final_states_and_exit_codes_are_slurms(cluster, command, flags, status, record, rows):
    done = cluster.run("sbatch", "--parsable", "-W", *flags, "--wrap", command)
    job = int(done.stdout)
    assert done.returncode == status
    assert shown(cluster, job, "JobState", "ExitCode", "Reason") == record
    assert accounted(cluster, job, "state,exitcode") == rows


def test_waiting_for_an_array_gives_its_highest_exit_code(cluster):
    assert cluster.run("sbatch", "-W", "-a1-3", "--wrap=exit $SLURM_ARRAY_TASK_ID").returncode == 3


def test_a_failed_launch_says_why(cluster):
    done = cluster.run("sbatch", "--parsable", "-W", "-D", "/no/such", "-o/dev/null", "--wrap=true")
    job = int(done.stdout)
    assert shown(cluster, job, "JobState") == "FAILED"
    assert "/no/such" in shown(cluster, job, "SystemComment")
    assert "/no/such" in cluster.ok("rota", "events", job)
