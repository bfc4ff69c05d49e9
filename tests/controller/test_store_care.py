"""Backups, damage and old environments, on a real cluster."""

import sqlite3
import stat
from contextlib import closing

from tests.cluster import eventually
from tests.controller.test_crashes import GATED


def test_a_backup_of_a_live_cluster_is_restored_and_nothing_goes_silently(fresh):
    fresh.up("--cpus=2")
    gated, held = fresh.submit(GATED), fresh.submit("true", "--hold")
    brief = fresh.submit("echo $SLURM_RESTART_COUNT >> brief; until [ -e on ]; do sleep .05; done")
    pid, _ = fresh.read("ran"), fresh.read("brief")
    fresh.ok("rota", "backup", "saved")
    assert stat.S_IMODE((fresh.work / "saved").stat().st_mode) == 0o600
    assert "is not a backup" in fresh.run("rota", "backup", "ran").stderr
    assert "is not a whole backup" in fresh.run("rota", "restore", "ran").stderr

    (fresh.work / "on").touch()
    later = fresh.finish(fresh.submit("true"))["id"]
    assert "--force" in fresh.run("rota", "restore", "saved").stderr
    assert "replaced-" in fresh.ok("rota", "restore", "--force", "saved")
    assert (fresh.finish(brief)["state"], fresh.read("brief")) == ("COMPLETED", "\n1\n")
    assert (fresh.job(held)["state"], fresh.submit("true")) == ("PENDING", later + 1)
    (fresh.work / "go").touch()
    assert (fresh.finish(gated)["exit_code"], fresh.read("ran")) == (7, pid)


def test_a_backup_replaces_a_store_that_is_beyond_repair(fresh):
    fresh.up()
    held = fresh.submit("true", "--hold")
    fresh.ok("rota", "down")
    fresh.ok("rota", "backup", "saved")
    (fresh.home / "rota.db").write_text("rubbish" * 1000)
    assert "not a database" in fresh.run("rota", "up").stderr
    assert "replaced-" in fresh.ok("rota", "restore", "saved")
    assert fresh.up().job(held)["state"] == "PENDING"


def test_a_damaged_record_is_set_aside_and_reported(fresh):
    fresh.up()
    damaged, whole = (fresh.submit("true", "--hold") for _ in range(2))
    fresh.kill("controller")
    with closing(sqlite3.connect(fresh.home / "rota.db")) as db, db:
        db.execute("UPDATE jobs SET record = substr(record, 9) WHERE id = ?", [damaged])
    assert f"job {damaged} is damaged" in fresh.run("rota", "up").stderr
    assert f"job {damaged} is damaged" in fresh.run("rota", "doctor").stdout
    fresh.ok("scontrol", "release", whole)
    assert fresh.finish(whole)["state"] == "COMPLETED"
    assert fresh.ok("sacct", "-nXPo", "JobID") == f"{whole}\n"


def test_an_environment_is_deleted_once_its_job_cannot_be_requeued(fresh):
    def stored():
        return b"".join(path.read_bytes() for path in fresh.home.glob("rota.db*"))

    fresh.up(config='[cluster]\nkeep_finished = "1s"')
    held = fresh.submit("echo $WORD", "--hold", env={"WORD": "still-needed"})
    gated = fresh.submit("echo > ran; exec sleep 600", env={"WORD": "open-sesame"})
    assert fresh.read("ran") and b"open-sesame" in stored()
    fresh.ok("scancel", gated)
    eventually(lambda: b"open-sesame" not in stored())
    assert fresh.run("scontrol", "requeue", gated).returncode == 1
    fresh.ok("scontrol", "release", held)
    assert fresh.read(f"slurm-{held}.out") == "still-needed\n"
