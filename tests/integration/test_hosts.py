"""Separate hosts, joined over an encrypted link."""

import hashlib
import json
import shutil
import subprocess
import time

import pytest

from tests.agent.support import wait_for
from tests.cluster import eventually, is_alive
from tests.integration.needs import as_user, require_programs

pytestmark = pytest.mark.timeout(300)

IMPATIENT = '[cluster]\ntorpid_after = "2s"\nkill_after = "1s"\n'


def states(head, name):
    return next(node["states"] for node in head.json("nodes") if node["name"] == name)


def test_a_job_runs_across_hosts_and_each_can_use_the_cluster(network):
    head = network.controller("--no-jobs")
    first, _ = network.join("a", "--cpus=2"), network.join("b", "--cpus=2")
    address = "ip -4 -o address show eth0 | awk '{print $4}'"
    lines = first.ok("srun", "-N2", "-l", "sh", "-c", address).splitlines()
    assert sorted(lines) == ["0: 10.77.0.2/24", "1: 10.77.0.3/24"]
    job = head.submit("srun printenv SLURMD_NODENAME | sort | xargs", "-N2", "-n4")
    assert (head.finish(job)["state"], head.read(f"slurm-{job}.out")) == ("COMPLETED", "a a b b\n")
    assert "only an administrator" in first.run("rota", "token").stderr
    assert "No faults" in head.ok("rota", "doctor")
    sockets = first.ask_processes(lambda process: process.net_connections())
    assert "LISTEN" not in {socket.status for some in sockets for socket in some}


def test_tokens_expire_and_a_name_cannot_be_taken_over(network):
    head = network.controller("--nodes=1")
    network.join("a")
    stranger, token = network.host(), head.ok("rota", "token")
    (head.work / "token").write_text("\ufeff" + token.replace("\n", "\r\n"))
    for name in ("a", "n1"):
        assert "is taken" in stranger.run("rota", "join", "token", f"--name={name}").stderr
    assert "not a whole token" in stranger.run("rota", "join", token[:-9]).stderr
    brief = head.ok("rota", "token", "--expires=1s").strip()
    time.sleep(1.1)
    assert "expired" in stranger.run("rota", "join", brief).stderr

    # A controller with another key, at the same address, is not ours.
    head.ok("rota", "down")
    for path in head.home.glob("rota.db*"):
        path.unlink()
    head.up()
    assert stranger.run("rota", "join", "token", "--name=c").returncode == 1


def test_a_cut_link_makes_a_node_torpid_and_heals_with_the_job_and_its_output_whole(network):
    head = network.controller("--no-jobs", config=IMPATIENT)
    node = network.join("a", "--cpus=2")
    script = f"echo before; {wait_for('go')}; seq 100000; exit 7"
    with head.spawn("srun", "sh", "-c", script, stdout=-1, stderr=-3) as srun:
        assert srun.stdout.readline() == "before\n"
        network.set_link(node, "down")
        eventually(lambda: "torpid" in states(head, "a"))
        (head.work / "go").touch()
        waiting = head.submit("true")
        assert head.job(waiting)["reason"] == "ReqNodeNotAvail"
        assert head.ok("sinfo", "-ho", "%t") == "mix*\n"
        network.set_link(node, "up")
        assert (srun.stdout.read().split(), srun.wait()) == (list(map(str, range(1, 100001))), 7)
    assert head.finish(waiting)["state"] == "COMPLETED" and states(head, "a") == ["avail"]


def test_a_lost_nodes_jobs_move_and_it_kills_the_stale_attempt_before_new_work(network):
    notify = 'lost_after = "4s"\nnotify = ["sh", "-c", "echo $ROTA_EVENT $ROTA_NODE >> {}/told"]'
    head = network.host()
    head.up(f"--listen={network.ADDRESS}", "--no-jobs", config=IMPATIENT + notify.format(head.work))
    node = network.join("a", "--cpus=2")
    moved, once = (
        head.submit("echo $$; exec sleep 600", *flags) for flags in ([], ["--no-requeue"])
    )
    stale = head.read(f"slurm-{moved}.out").strip()
    network.join("b", "--cpus=2")
    network.set_link(node, "down")
    assert head.finish(once)["state"] == "NODE_FAIL"
    eventually(lambda: head.job(moved)["nodes"] == ["b"])
    assert head.read("told") == "lost a\n" and is_alive(stale)

    later = head.submit(f"! grep -s '^State:.[RS]' /proc/{stale}/status", "-w", "a")
    network.set_link(node, "up")
    assert head.finish(later)["state"] == "COMPLETED"
    assert (head.job(moved)["state"], head.job(moved)["restarts"]) == ("RUNNING", 1)


def test_a_gigabyte_from_a_step_survives_the_death_of_every_daemon_and_stalls_nobody(network):
    head = network.controller("--no-jobs")
    node, login = network.join("a", "--cpus=2"), network.join("door", role=["--login"])
    flood = "seq 125000000 | head -c 1000000000"
    expected = subprocess.check_output(f"{flood} | md5sum", shell=True, text=True).split()[0]
    digest, victims = hashlib.md5(), [head, node, login]
    with login.spawn("srun", "sh", "-c", flood, stdout=-1, text=False) as srun:
        for count, chunk in enumerate(iter(lambda: srun.stdout.read(2**20), b"")):
            digest.update(chunk)
            if count % 200 == 199 and victims:
                assert login.ok("srun", "echo", "meanwhile") == "meanwhile\n"
                for host in network.hosts:
                    assert max(host.ask_processes(lambda p: p.memory_info().rss)) < 150e6
                (victim := victims.pop()).kill()
                victim.up()
    assert (srun.returncode, digest.hexdigest(), victims) == (0, expected, [])


def test_a_killed_agent_takes_its_job_back_and_a_result_waits_for_the_controller(network):
    head = network.controller("--no-jobs")
    node = network.join("a")
    job = head.submit(f"echo $$; {wait_for('go')}; exit 7")
    pid = head.read(f"slurm-{job}.out")
    assert "still running here" in node.run("rota", "down").stderr
    node.kill()
    eventually(lambda: "avail*" in head.ok("rota", "nodes"))
    node.up()
    head.kill()
    assert node.run("squeue").returncode == 1 and "Usage" in node.ok("squeue", "--help")
    (head.work / "go").touch()
    eventually(lambda: not is_alive(pid))
    assert head.up().finish(job)["exit_code"] == 7 and head.read(f"slurm-{job}.out") == pid


def test_housekeeping_goes_on_while_its_hosts_agent_is_down(network):
    head = network.host()
    script = f"cd {head.work}; echo > began; {wait_for('go')}; exit 4"
    config = f"[housekeeping]\ncommand = {json.dumps(['sh', '-c', script])}"
    head.up(f"--listen={network.ADDRESS}", "--no-jobs", config=config)
    node = network.join("a")
    head.ok("srun", "true")
    head.read("began")
    node.ok("rota", "down")
    assert "housekeeping" in states(head, "a")
    (head.work / "go").touch()
    node.up()
    eventually(lambda: states(head, "a") == ["drained"])
    assert "exit code 4" in head.json("nodes")[0]["reason"]


def test_an_agent_dials_again_after_a_failed_handshake(network):
    head = network.controller("--no-jobs")
    head.ok("rota", "backup", "before")
    node, aside = network.join("a"), head.home.with_name("aside")
    head.ok("rota", "down")
    head.home.rename(aside)
    head.home.mkdir()
    head.ok("rota", "restore", "before")
    head.up(f"--listen={network.ADDRESS}", "--no-jobs")  # It has never heard of the node.
    eventually(lambda: "does not know this node's key" in node.run("rota", "up").stderr)
    head.ok("rota", "down")
    shutil.rmtree(head.home)
    aside.rename(head.home)
    assert head.up().ok("srun", "printenv", "SLURMD_NODENAME") == "a\n"


def test_a_removed_node_loses_its_job_and_its_key(network):
    head = network.controller("--no-jobs")
    node = network.join("a")
    job = head.submit("echo $$; exec sleep 600", "--no-requeue")
    pid = head.read(f"slurm-{job}.out")
    head.ok("rota", "nodes", "remove", "a")
    assert head.job(job)["state"] == "NODE_FAIL"
    eventually(lambda: not is_alive(pid))
    assert "was removed" in node.run("squeue").stderr
    assert "was removed" in node.run("rota", "restart").stderr

    (node.home / "nodes/a/state").unlink()  # It pretends not to have heard.
    assert "does not know this node's key" in node.run("rota", "up").stderr
    assert head.json("nodes") == []
    node.ok("rota", "join", input=head.ok("rota", "token"))
    assert head.ok("srun", "printenv", "SLURMD_NODENAME") == "a\n"


def test_hosts_speak_only_for_the_users_that_their_role_allows(network):
    head, ana, raj = (
        network.controller("--multi-user", "--no-jobs"),
        as_user("daemon"),
        as_user("nobody"),
    )
    node, login = network.join("a", "--cpus=2"), network.join("door", role=["--login"])
    admin = network.join("desk", role=["--admin"])
    assert [each["name"] for each in head.json("nodes")] == ["a"]
    assert "you have no job on a" in node.run("squeue", **ana).stderr
    job = login.submit("srun id -un; sleep 600", **ana)
    assert head.read(f"slurm-{job}.out") == "daemon\n"
    assert node.ok("squeue", "-ho", "%u", **ana) == "daemon\n"
    assert node.run("squeue", **raj).returncode == 1
    assert "belongs to another user" in login.run("scancel", job, **raj).stderr
    assert "root's commands are not taken" in login.run("scancel", job).stderr
    admin.ok("scancel", job)
    assert head.finish(job)["state"] == "CANCELLED"

    assert "a will not run jobs of root" in head.run("srun", "true").stderr
    network.join("b", "--allow-root")
    assert head.ok("srun", "printenv", "SLURMD_NODENAME") == "b\n"


def test_a_vanished_client_frees_its_allocation_after_the_grace_time(network):
    head = network.controller("--nodes=1", config='[cluster]\nclient_grace = "3s"')
    login = network.join("door", role=["--login"])
    with login.spawn("salloc", "sh", "-c", "echo > in; exec sleep 600", stderr=-3) as salloc:
        head.read("in")
        login.kill()
        assert head.job(1)["state"] == "RUNNING"
        assert head.finish(1)["state"] == "CANCELLED"
        salloc.kill()


def test_doctor_finds_skew_differing_uids_missing_cgroups_and_versions(network):
    require_programs("faketime", "unshare")
    head, host = network.controller("--multi-user", "--no-jobs"), network.join("odd")
    assert "No faults" in head.ok("rota", "doctor")
    host.ok("rota", "down")
    (head.work / "passwd").write_text("root:x:0:0::/:/bin/sh\nsomeone:x:65534:65534::/:/bin/sh\n")
    damage = "mount --bind passwd /etc/passwd; mount -t tmpfs none /sys/fs/cgroup"
    preload = head.ok("faketime", "now", "printenv", "LD_PRELOAD").strip()
    skew = f"LD_PRELOAD='{preload}' FAKETIME=+90 FAKETIME_DONT_FAKE_MONOTONIC=1"
    older = (
        "import rota; rota.__version__ = '0.0.1';"
        " from rota.client import relay; relay.main(['doctor', '--json'])"
    )
    # In the foreground, since `rota up` sleeps, which Python cannot do under libfaketime.
    command = f"{damage}; exec env {skew} rota agent"
    with host.spawn("unshare", "--mount", "sh", "-ec", command) as agent:
        try:
            eventually(lambda: head.ok("sinfo", "-ho", "%t") == "idle\n")
            done = head.run("python", "-c", older)
        finally:
            agent.terminate()
    found = {(each["node"], each["check"]) for each in json.loads(done.stdout)}
    assert done.returncode == 1
    assert found == {
        ("odd", "clock"),
        ("odd", "uids"),
        ("odd", "cgroups"),
        ("controller", "version"),
    }
