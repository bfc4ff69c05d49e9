"""Several controllers on one PostgreSQL: killed, frozen, and without their database."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from rota.client.home import SOCKET
from tests.cluster import Cluster, eventually
from tests.integration.needs import ROOT, as_user
from tests.integration.postgres import postgres, running  # noqa: F401

pytestmark = pytest.mark.timeout(240)

GATED = "echo $SLURM_JOB_ID >> gated; until [ -e go ]; do sleep 0.05; done; exit 7"
ONCE = "echo $SLURM_JOB_ID >> ran"


@pytest.fixture
def config(postgres):  # noqa: F811
    return config_for(postgres)


def config_for(server):
    return f'[cluster]\nstore = "{server.new_database()}"\n'


@pytest.fixture
def other(tmp_path, fresh):
    cluster = Cluster(tmp_path / "other")
    cluster.work = fresh.work
    yield cluster
    cluster.close()


@contextmanager
def standing_by(cluster):
    known = len(seats(cluster))
    with cluster.spawn("rota", "controller", stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: len(seats(cluster)) > known and (cluster.home / SOCKET).exists())
            yield process
        finally:
            process.kill()


def seats(cluster):
    status = cluster.run("rota", "status", "--json").stdout
    return json.loads(status).get("controllers", [])


def leader(cluster):
    return eventually(lambda: [seat["pid"] for seat in seats(cluster) if seat["leads"]])[0]


def ran(cluster):
    return sorted(map(int, cluster.read("ran").split()))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("shares_home", [True, False], ids=["one home", "two homes"])
def test_a_standby_takes_over_and_no_job_is_lost_or_run_twice(
    fresh, other, config, shares_home, number
):
    fresh.up("--cpus=2", config=config)
    (other.home / "rota.toml").write_text(config)
    second = fresh if shares_home else other
    with standing_by(second) as standby:
        gated, first = second.submit(GATED), leader(fresh)
        with fresh.spawn("srun", "sh", "-c", f"echo a; ({GATED}); echo b", stdout=-1) as srun:
            assert srun.stdout.readline() == "a\n"
            jobs = [second.submit(ONCE) for _ in range(3)]
            os.kill(first, number)
            jobs += [each.submit(ONCE) for each in (fresh, second)]
            assert leader(second) == standby.pid
            (fresh.work / "go").touch()
            assert (srun.wait(60), srun.stdout.read()) == (0, "b\n")
        if number == signal.SIGSTOP:
            os.kill(first, signal.SIGCONT)
        jobs.append(fresh.submit(ONCE))
        assert fresh.finish(gated)["exit_code"] == 7
        second.ok("rota", "wait", *jobs)
        assert (ran(fresh), len(fresh.read("gated").split())) == (jobs, 2)
        assert len(second.json("jobs", "--all")) == len(jobs) + 2


def test_nothing_is_acknowledged_without_the_database_and_it_recovers(fresh):
    with running() as server:
        fresh.up(config=config_for(server))
        gated, pid = fresh.submit(GATED), leader(fresh)
        fresh.read("gated")
        server.crash()
        refused = fresh.run("sbatch", "--wrap", ONCE)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "cannot use the database" in fresh.run("rota", "up").stderr
        (fresh.work / "go").touch()
        server.start()
        assert fresh.finish(gated)["exit_code"] == 7
        assert (fresh.finish(job := fresh.submit(ONCE))["id"], ran(fresh)) == (gated + 1, [job])
        assert leader(fresh) == pid
        assert not any("hush" in log.read_text() for log in (fresh.home / "logs").iterdir())
        fresh.close()


def test_a_second_home_on_the_host_shares_the_node_and_goes_down_alone(fresh, other, config):
    fresh.up(config=config)
    gated = fresh.submit(GATED)
    (other.home / "rota.toml").write_text(config)
    assert "belongs to another home" in other.run("rota", "up").stderr
    other.ok("rota", "down")
    (fresh.work / "go").touch()
    assert (fresh.finish(gated)["exit_code"], fresh.read("gated")) == (7, "1\n")
    assert fresh.finish(fresh.submit("true"))["state"] == "COMPLETED"


def test_the_set_up_in_the_docs_fails_over_between_hosts(network, postgres):  # noqa: F811
    section = (ROOT / "docs/failover.md").read_text().partition("## Set it up")[2]
    toml, script = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    toml = re.sub('"postgresql://.*"', f'"{postgres.new_database()}"', toml)
    hosts = dict(zip(("head1", "head2", "node"), [network.host() for _ in "123"], strict=True))
    for name, commands in re.findall(r"# On (?:each )?(\w+).*\n([^#]*)", script):
        (hosts[name].home / "rota.toml").write_text(toml * (name != "node"))
        commands = commands.replace("head1", "10.77.0.1").replace("head2", "10.77.0.2")
        commands = commands.replace("10.77.0.2:", "0.0.0.0:")  # It must then find its own address.
        hosts[name].ok("sh", "-ec", commands)
    head1, head2, node = hosts.values()
    ana = as_user("daemon")
    gated = head2.submit(GATED, **ana)
    node.read("gated")
    assert head2.run("cat", head2.home / "rota.toml", **ana).returncode == 1

    psutil.Process(leader(head1)).kill()
    jobs = [head2.submit(ONCE, **ana)]
    head1.up()  # It stands by now.
    psutil.Process(leader(head2)).kill()
    jobs.append(head1.submit(ONCE, **ana))
    (node.work / "go").touch()
    head1.ok("rota", "wait", *jobs)
    assert (head1.finish(gated)["exit_code"], ran(node)) == (7, jobs)
    assert {job["user"] for job in head1.json("jobs", "--all")} == {"daemon"}


def test_a_backup_is_restored_under_a_leader_elsewhere(fresh, other, config):
    fresh.up(config=config)
    other.up("--no-jobs", config=config)
    held = fresh.submit("true", "--hold")
    other.ok("rota", "backup", "saved")
    fresh.ok("scancel", held)
    assert "--force" in other.run("rota", "restore", "saved").stderr
    other.ok("rota", "restore", "--force", "saved")
    fresh.ok("scontrol", "release", held)
    assert fresh.finish(held)["state"] == "COMPLETED"


def test_a_live_cluster_moves_to_postgresql_and_back(fresh, config):
    fresh.up("--cpus=2")
    gated, jobs = fresh.submit(GATED), []
    for store in (config, ""):
        fresh.ok("rota", "backup", "saved")
        jobs.append(fresh.submit(ONCE))  # The backup lacks this one.
        (fresh.home / "rota.toml").write_text(store)
        assert "rota restore" in fresh.run("rota", "restart").stderr
        assert "Moved" in fresh.ok("rota", "restore", "saved")
        assert (bool(seats(fresh)), fresh.job(gated)["state"]) == (bool(store), "RUNNING")
    (fresh.work / "go").touch()
    fresh.ok("rota", "wait", *jobs)
    assert (fresh.finish(gated)["exit_code"], fresh.read("gated"), ran(fresh)) == (7, "1\n", jobs)
