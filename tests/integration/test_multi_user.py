"""One machine that serves several real users."""

import os
import re
import stat

import pytest

from rota.agent import cgroups
from tests.agent.support import wait_for
from tests.cluster import eventually
from tests.integration.needs import ROOT, as_user, require_programs

pytestmark = pytest.mark.timeout(300)

EAT = "python3 -c 'import time; x = b\"x\" * {} * 2**20; print(1, flush=True); time.sleep({})'"


@pytest.fixture
def ana():
    return as_user("daemon")


@pytest.fixture
def raj():
    return as_user("nobody")


def up_privately(site, preparation, *flags):
    site.ok(
        "unshare", "--mount", "sh", "-ec", f"{preparation}; rota up --multi-user {' '.join(flags)}"
    )


def test_jobs_run_with_their_users_ids_groups_and_rights(site, ana):
    (site.work / "group").write_text("daemon:x:1:\nlab:x:4242:daemon\n")
    up_privately(site, "mount --bind group /etc/group")
    assert site.ok("srun", "sh", "-c", "id -u; id -ru; id -G", **ana) == "1\n1\n1 4242\n"
    assert "only root" in site.run("rota", "up", "--multi-user", **ana).stderr.replace(
        "needs", "only"
    )
    assert "Controller  pid" in site.ok("rota", "status", **ana)

    (site.work / "roots").write_text("secret\n")
    (site.work / "roots").chmod(0o600)
    (site.work / "link").symlink_to("roots")
    for flag in ("--output=roots", "--output=link", "--input=roots", "--chdir=/root"):
        assert "Permission denied" in site.finish(site.submit("cat", flag, **ana))["detail"]
    site.finish(site.submit("! kill -9 $PPID", "--output=new/out", **ana))
    assert (site.work / "roots").read_text() == "secret\n"
    assert {(site.work / name).stat().st_uid for name in ("new", "new/out")} == {1}


def test_a_user_can_open_their_tasks_pipes_and_terminal_by_name(site, ana):
    site.up("--multi-user")
    assert site.ok("srun", "sh", "-c", "cat /dev/stdin > /dev/stdout", input="hi", **ana) == "hi"
    assert site.ok("srun", "--pty", "sh", "-c", "echo hi > $(tty)", **ana).strip() == "hi"


def test_root_need_not_be_able_to_read_a_users_files(site, ana):
    """Without these capabilities root is refused as it is by a file server that squashes it."""
    site.env["TMPDIR"] = str(site.work)  # Nor could it remove a private one from the local disk.
    site.ok(
        "setpriv", "--bounding-set=-dac_override,-dac_read_search", "rota", "up", "--multi-user"
    )
    site.ok(
        "sh",
        "-c",
        "mkdir -m 700 own; cd own; echo hi > in; sbatch -W -i in -o out --wrap cat",
        **ana,
    )
    assert site.read("own/out") == "hi\n"


def test_one_user_is_kept_out_of_anothers_job(site, ana, raj):
    site.up("--multi-user", "--nodes=1")
    job = site.submit(
        "echo; sleep 600 # script-secret", "-t10", env={"KEY": "environment-secret"}, **ana
    )
    held = site.submit("true", "--hold", **ana)
    site.read(f"slurm-{job}.out")
    for command in (
        f"scancel {job}",
        f"scancel -s USR1 {job}",
        f"scancel {job}.batch",
        f"rota cancel {job}",
        f"scontrol requeue {job}",
        f"scontrol update JobId={job} Comment=x",
        f"scontrol release {held}",
        f"scontrol top {held}",
        f"srun --jobid={job} true",
        f"rota shell {job} true",
    ):
        done = site.run(*command.split(), **raj)
        assert done.returncode and re.search("belongs to another user|you have no job", done.stderr)
    site.ok("scancel", "--user=daemon", **raj)
    assert [site.job(each)["state"] for each in (job, held)] == ["RUNNING", "PENDING"]

    files = f"{site.home}/rota.db* {site.home}/nodes/n1/spool/*/*"
    peek = f"sacct -aPo ALL; scontrol show job; rota jobs --json; cat {files}"
    assert "-secret" in site.run("sh", "-c", peek, errors="replace").stdout
    assert "-secret" not in site.run("sh", "-c", peek, errors="replace", **raj).stdout
    (script,) = site.home.glob("nodes/n1/spool/*/slurm_script")
    assert site.run("cat", script, **raj).returncode == 1
    assert (
        site.ok("rota", "shell", job, "sh", "-c", "id -un; echo $SLURM_JOB_ID", **ana)
        == f"daemon\n{job}\n"
    )

    site.ok("scontrol", "hold", held)
    for command in (
        f"scontrol release {held}",
        f"scontrol update JobId={job} TimeLimit=20",
        "scontrol update NodeName=n1 State=DRAIN Reason=x",
        "scontrol reconfigure",
        "sbatch --nice=-5 --wrap=true",
        "rota queue stop main",
        "rota nodes remove n1",
        "rota housekeeping kill --all",
        "rota _quiesce --cancel",
    ):
        done = site.run(*command.split(), **ana)
        assert done.returncode and "only an administrator" in done.stderr, done


def test_memory_is_enforced_and_jobs_that_booked_none_die_first(site, ana):
    site.up("--multi-user", "--cpus=4", "--mem=600M")
    greedy = site.finish(site.submit(EAT.format(200, 0), "--mem=100M", **ana))
    assert (greedy["state"], greedy["reason"]) == ("OUT_OF_MEMORY", "OutOfMemory")
    in_a_step = site.finish(site.submit("srun " + EAT.format(200, 0), "--mem=100M", **ana))
    assert in_a_step["state"] == "OUT_OF_MEMORY"
    rows = site.ok("sacct", "-nPj", greedy["id"], "-o", "State,ExitCode").split()
    assert rows == ["OUT_OF_MEMORY|0:125"] * 2

    unbooked = site.submit(EAT.format(300, 600), **ana)
    site.read(f"slurm-{unbooked}.out")
    booked = site.submit(EAT.format(350, 600), "--mem=400M", **ana)
    assert site.finish(unbooked)["state"] == "OUT_OF_MEMORY"
    assert site.finish(site.submit(EAT.format(300, 0), **ana))["state"] == "OUT_OF_MEMORY"
    assert site.finish(site.submit(EAT.format(100, 0), **ana))["state"] == "COMPLETED"
    assert site.job(booked)["state"] == "RUNNING"

    site.submit("sleep 600", "--mem=200M", **ana)
    needy = site.submit(EAT.format(300, 0), **ana)
    assert site.job(needy)["state"] == "PENDING"
    site.ok("scancel", booked)
    assert site.finish(needy)["state"] == "COMPLETED"


def test_cpus_are_enforced(site, ana):
    site.up("--multi-user")
    site.ok(
        "sbatch",
        "-W",
        "--wrap",
        "for n in 1 2 3 4; do timeout 3 yes >/dev/null & done; wait",
        **ana,
    )
    minutes, seconds = site.ok("sacct", "-nXPo", "TotalCPU").split(":")
    assert int(minutes) * 60 + float(seconds) < 1.15 * site.job(1)["elapsed_s"] + 0.2


@pytest.mark.parametrize("version", [1, 2])
def test_a_job_can_open_only_its_own_gpus(site, ana, version):
    v1 = next(cgroups.own_groups("devices"), None)
    if version == 1 and v1 is None:
        pytest.skip("this machine has no cgroup v1")
    for minor in range(3):
        os.mknod(site.work / f"nvidia{minor}", stat.S_IFCHR, os.makedev(195, minor))
        (site.work / f"nvidia{minor}").chmod(0o666)
    up_privately(site, "umount /sys/fs/cgroup/devices" if v1 and version == 2 else ":", "--gpus=3")
    site.submit("sleep 600", "--gpus=1", **ana)
    probe = "for n in 0 1 2; do head -c0 nvidia$n 2>&1 | grep -q 'not permitted' || echo $n; done"
    assert site.ok("srun", "--gpus=1", "sh", "-c", probe, **ana) == "1\n"
    assert site.ok("srun", "sh", "-c", probe, **ana) == ""


def test_a_job_gets_a_private_temporary_folder_unless_it_chose_one(site, ana, raj):
    site.env.pop("TMPDIR", None)
    site.up("--multi-user")
    job = site.submit(f"touch $TMPDIR/mine; srun sh -c 'ls $TMPDIR/mine'; {wait_for('go')}", **ana)
    path = site.read(f"slurm-{job}.out").strip()
    assert path.endswith("/mine") and site.run("cat", path, **raj).returncode == 1
    site.kill()
    (site.work / "go").touch()
    site.up().finish(job)
    eventually(lambda: not os.path.exists(os.path.dirname(path)))
    assert site.ok("srun", "printenv", "TMPDIR", env={"TMPDIR": "/chosen"}, **ana) == "/chosen\n"


def test_a_failed_user_look_up_delays_a_job(site, ana):
    passwd = site.work / "passwd"
    passwd.write_text("root:x:0:0::/:/bin/sh\n")
    up_privately(site, "mount --bind passwd /etc/passwd")
    job = site.submit("id -u", **ana)
    eventually(lambda: "cannot look up uid 1" in site.job(job)["detail"])
    with open(passwd, "a") as file:
        file.write("daemon:x:1:1::/:/bin/sh\n")
    assert (site.finish(job)["restarts"], site.read(f"slurm-{job}.out")) == (0, "1\n")


def test_a_node_takes_work_only_while_its_mounts_answer(site, ana):
    (mount := site.work / "data").mkdir()
    (site.home / "rota.toml").write_text(f'[cluster]\nrequired_mounts = ["{mount}"]')
    up_privately(site, ":", "--nodes=1")
    job = site.submit("true", **ana)
    assert f"{mount} is not mounted" in site.job(job)["detail"]
    site.ok(
        "nsenter",
        "--mount",
        f"--target={site.daemons()['n1']}",
        "mount",
        "-t",
        "tmpfs",
        "none",
        mount,
    )
    assert site.finish(job)["state"] == "COMPLETED"


def test_systemd_accepts_the_units(site, system_rota):
    require_programs("systemd-analyze")
    for unit in (ROOT / "systemd").iterdir():
        text = unit.read_text().replace("/opt/rota/bin", os.path.dirname(system_rota))
        (site.work / unit.name).write_text(text)
        done = site.run("systemd-analyze", "verify", site.work / unit.name)
        assert (done.returncode, unit.name in done.stderr) == (0, False), done
