import csv
import getpass

from tests.agent.support import wait_for
from tests.cluster import eventually

ME = getpass.getuser()


def test_use_is_shown_against_every_cap(fresh):
    fresh.up("--nodes=2", "--cpus=4")
    commands = f"""
        add qos fast MaxWall=120 MaxJobsPU=3 MaxTRESPU=node=2 GrpTRES=node=10,gres/gpu=0
        add account lab Description="a lab"  # and a comment
        add user {ME},raj Account=lab MaxJobs=6 QOS=fast
    """
    fresh.ok("sacctmgr", "-i", input=commands)
    jobs = [fresh.submit("sleep 600", "-wn1") for _ in range(4)]
    fresh.ok("sacctmgr", "-i", "modify", "qos", "fast", "set", "MaxJobsPU=2")
    fresh.kill("controller")
    fresh.up()
    lines = {
        ME: f"   User={ME} MaxJobs=6(3) MaxSubmitJobs=N(4) MaxTRES=cpu=N(3),node=N(1)\n",
        "raj": "   User=raj MaxJobs=6(0) MaxSubmitJobs=N(0) MaxTRES=N\n",
    }
    assert fresh.ok("scontrol", "show", "assoc_mgr").startswith(f"""\
QOS Records
QOS=fast MaxWall=02:00:00 MaxJobsPU=2 MaxSubmitJobsPU=N MaxTRESPU=node=2
   GrpJobs=N(3) GrpSubmitJobs=N(4) GrpTRES=cpu=N(3),gres/gpu=0(0),node=10(1)
   User={ME} MaxJobsPU=2(3) MaxSubmitJobsPU=N(4) MaxTRESPU=cpu=N(3),node=2(1) OverLimit=MaxJobsPU
QOS=normal MaxWall=N MaxJobsPU=N MaxSubmitJobsPU=N MaxTRESPU=N
   GrpJobs=N(0) GrpSubmitJobs=N(0) GrpTRES=N

Association Records
Account=lab MaxWall=N
   GrpJobs=N(3) GrpSubmitJobs=N(4) GrpTRES=cpu=N(3),node=N(1)
{"".join(lines[name] for name in sorted(lines))}Account=root MaxWall=N
""")
    for selector in ("raj", "users=raj"):
        only = fresh.ok("scontrol", "show", "assoc_mgr", selector)
        assert lines["raj"] in only and f"User={ME}" not in only
    assert "cannot select by 'qos'" in fresh.run("scontrol", "show", "assoc_mgr", "qos=x").stderr

    rows = {
        (r["scope"], r["user"], r["name"]): (r["limit"], r["used"]) for r in fresh.json("limits")
    }
    assert rows["qos:fast", ME, "MaxJobsPU"] == (2, 3)
    assert rows["account:lab", None, "GrpTRES:cpu"] == (None, 3)
    assert "█" * 10 + "░" * 10 in fresh.ok("rota", "limits", ME)
    why = fresh.json("why", jobs[3])
    assert (why["reason"], why["blocked_by"]) == ("QOSMaxJobsPerUserLimit", jobs[:3])
    assert "at most 2 running jobs; the use is 3" in why["explanation"]
    assert "MaxWall allows QOS fast at most 2h" in fresh.run("sbatch", "-t3h", "--wrap=:").stderr

    parts = fresh.ok("sprio", "-h", "-o", "%Y %S %A %F %J %P %Q").split()
    assert abs(int(parts[0]) - sum(map(int, parts[1:]))) <= 2
    shares = fresh.ok("sshare", "-anP", "-A", "lab", "-o", "user,fairshare").split()
    factors = {user: float(factor) for user, factor in (row.split("|") for row in shares[1:])}
    assert factors["raj"] > factors[ME]


def test_usage_adds_up_the_part_of_each_run_within_the_period(fresh):
    fresh.up("--nodes=1", "--cpus=4", "--gpus=2")
    job = fresh.finish(fresh.submit("sleep 0.3", "-c3", "--gpus=2", "--account==1+1"))
    (row,) = fresh.json("usage", "--by=user,account")
    assert (row["user"], row["account"], row["jobs"]) == (ME, "=1+1", 1)
    assert row["cpu_hours"] == round(3 * job["elapsed_s"] / 3600, 6)
    assert row["gpu_hours"] == round(2 * job["elapsed_s"] / 3600, 6)
    table = list(csv.reader(fresh.ok("rota", "usage", "--csv", "--by=account").splitlines()))
    assert [line[:2] for line in table] == [["account", "jobs"], ["'=1+1", "1"]]
    assert fresh.json("usage", "--since=now-2days", "--until=now-1day") == []


def test_a_preempted_jobs_steps_are_warned_and_it_runs_again(fresh):
    fresh.up("--nodes=1", "--cpus=1")
    fresh.ok("sacctmgr", input="add qos low GraceTime=600\nadd qos high Preempt=low")
    step = f"trap 'echo saved >> log; exit' TERM; echo began >> log; {wait_for('go')}"
    victim = fresh.submit(f'srun sh -c "{step}"', "-qlow")
    fresh.read("log")
    assert fresh.finish(fresh.submit("echo urgent >> log", "-qhigh"))["state"] == "COMPLETED"
    eventually(lambda: fresh.read("log") == "began\nsaved\nurgent\nbegan\n")
    assert fresh.ok("sacct", "-nXDP", "-j", victim, "-o", "state") == "PREEMPTED\nRUNNING\n"


def test_a_reservation_keeps_its_node_for_its_users(fresh):
    fresh.up("--nodes=2", "--cpus=1")
    create = "scontrol", "create", "reservation", "Duration=10", "NodeCnt=1", f"Users={ME}"
    assert fresh.ok(*create) == "Reservation created: resv_1\n"
    assert fresh.ok("sinfo", "-hNo", "%N %t") == "n1 resv\nn2 idle\n"
    outside = fresh.submit("true", "-N2")
    assert "resv_1 has n1" in fresh.json("why", outside)["explanation"]
    assert fresh.finish(fresh.submit("true", "--reservation=resv_1"))["nodes"] == ["n1"]
    fresh.ok("scontrol", "update", "ReservationName=resv_1", "Duration=+5")
    assert "Duration=00:15:00" in fresh.ok("scontrol", "show", "res")
    fresh.ok("scontrol", "delete", "reservation", "resv_1")
    assert fresh.finish(outside)["state"] == "COMPLETED"
