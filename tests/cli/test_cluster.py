import os
import socket
import stat
from pathlib import Path

import pytest

from tests.cluster import ROTA, Cluster, eventually, is_alive


def test_run_starts_a_private_cluster_by_itself(fresh):
    first = fresh.run("rota", "run", "hostname")
    assert (first.returncode, first.stdout) == (0, socket.gethostname() + "\n")
    assert "starting your cluster" in first.stderr
    assert fresh.run("rota", "run", "true").stderr == ""

    assert not any(fresh.ask_processes(lambda process: process.net_connections("inet")))
    assert stat.S_IMODE(fresh.home.stat().st_mode) == 0o700
    assert stat.S_IMODE((fresh.home / "rota.db").stat().st_mode) == 0o600


def test_several_ups_at_once_start_one_cluster(fresh):
    racers = [fresh.spawn(ROTA, "up", "--nodes=2", stdout=-3) for _ in range(4)]
    assert [racer.wait(60) for racer in racers] == [0] * 4
    names = fresh.process_names()
    assert (names.count("rota-controller"), names.count("rota-agent")) == (1, 2)


def test_down_refuses_while_jobs_run_and_then_leaves_nothing(fresh):
    fresh.up()
    job = fresh.submit("echo $$ > pid; sleep 600")
    pid = fresh.read("pid")
    for _ in ("with the daemons up", "after a crash"):
        refusal = fresh.run("rota", "down")
        assert refusal.returncode == 1 and "--cancel" in refusal.stderr and is_alive(pid)
        assert fresh.finish(fresh.submit("true"))["state"] == "COMPLETED"
        fresh.kill()
    fresh.ok("rota", "down", "--cancel")
    eventually(lambda: not fresh.processes())
    assert fresh.run("rota", "status").returncode == 1
    assert fresh.up().job(job)["state"] == "CANCELLED"


def test_flags_are_remembered_and_jobs_outlast_a_restart(fresh):
    fresh.up("--nodes=2", "--cpus=3", "--mem=1.5G")
    job = fresh.submit("echo; sleep 600", "-w", "n2")
    fresh.read("slurm-1.out")
    before = fresh.daemons()
    fresh.ok("rota", "restart")
    assert not set(before.values()) & set(fresh.daemons().values())
    assert "jobs are running on node n2" in fresh.run("rota", "up", "--nodes=1").stderr
    fresh.up("--cpus=5")
    assert fresh.ok("sinfo", "-ho", "%N %c %m") == "n[1-2] 5 1536\n"
    assert fresh.job(job)["state"] == "RUNNING"

    fresh.ok("scancel", job)
    fresh.finish(job)
    assert fresh.up("--nodes=1").ok("sinfo", "-ho", "%N") == "n1\n"


def test_a_long_and_odd_home_works(tmp_path):
    folder = Path(os.fsdecode(os.fsencode(tmp_path) + b"/a b'\xff%?/" + b"deep/" * 40))
    folder.mkdir(parents=True)
    cluster = Cluster(folder)
    try:
        assert cluster.up().ok("rota", "run", "srun", "echo", "hi") == "hi\n"
    finally:
        cluster.close()


def test_the_default_home_is_this_hosts_own_under_xdg_state(fresh, tmp_path):
    done = fresh.run("rota", "status", env={"ROTA_HOME": "", "XDG_STATE_HOME": str(tmp_path)})
    assert f"{tmp_path}/rota/{socket.gethostname().partition('.')[0]} " in done.stderr


def test_a_second_host_does_not_open_the_store(fresh):
    (fresh.home / "host").symlink_to("elsewhere")
    for command in ("up", "controller"):
        assert "in use on the host elsewhere" in fresh.run("rota", command).stderr
    assert not (fresh.home / "rota.db").exists()


def test_the_callers_python_path_reaches_jobs_but_not_rota(fresh):
    for name in ("msgspec", "json", "zmq", "resource", "pickle"):
        (fresh.work / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    fresh.env["PYTHONPATH"] = str(fresh.work)
    fresh.up()
    assert fresh.ok("srun", "printenv", "PYTHONPATH") == f"{fresh.work}\n"
    assert "Usage" in fresh.ok("sbatch", "--help", env={"ROTA_HOME": "/nonexistent"})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("[queues.main]\nmax_time = 'soon'", "'soon' is not a length of time"),
        ("[cluster]\nkil_after = '1s'", "kil_after"),
        ("\n[cluster\n", "line 2"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(fresh, config, words):
    (fresh.home / "rota.toml").write_text(config)
    done = fresh.run("rota", "up")
    assert done.returncode == 1 and words in done.stderr and not fresh.processes()


def test_shims_work_and_never_replace_a_real_slurm(cluster):
    cluster.ok("rota", "shims", "bin")
    assert cluster.ok("bin/sinfo", "-ho", "%N") == "n1\n"
    (cluster.work / "bin/squeue").write_text("the real one")
    assert "is not Rota's" in cluster.run("rota", "shims", "bin").stderr
    assert (cluster.work / "bin/squeue").read_text() == "the real one"


def test_bash_completes_commands_options_and_ids(cluster):
    job = cluster.submit("true", "--hold")
    script = """
        eval "$(rota completion bash)"
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _rota; echo "${COMPREPLY[*]}"; }
        try rota subm; try rota logs --fo; try rota cancel ""
    """
    assert cluster.ok("bash", "-c", script) == f"submit\n--follow\n{job}\n"


def test_damaged_settings_are_named_with_a_way_forward(fresh):
    fresh.up("--cpus=1")
    assert "is for a host's token" in fresh.run("rota", "token", "--api", "--admin").stderr
    fresh.ok("rota", "down")
    (fresh.home / "up.json").write_text("{")
    assert "up.json is damaged" in fresh.run("rota", "up").stderr
    (fresh.home / "up.json").unlink()
    fresh.up("--cpus=1")
