"""--at-boot with the real cron and systemd's own checker. Nothing is changed on this machine."""

import pytest

from rota.cli import boot
from tests.cluster import eventually
from tests.integration.needs import require_programs, require_root

# A private /run and crontab folder: no systemd answers, and cron takes its start for a boot.
PRIVATELY = "unshare", "--mount", "sh", "-ec"
PREPARE = "mount -t tmpfs none /run; mount --bind tabs /var/spool/cron/crontabs; "


def test_cron_brings_the_cluster_back_and_other_lines_are_kept(fresh):
    require_root()
    require_programs("unshare", "crontab", "cron")
    (fresh.work / "tabs").mkdir()
    (fresh.work / "mine").write_bytes(b"# caf\xe9\n0 5 31 2 * true\n")
    fresh.ok(*PRIVATELY, PREPARE + "crontab mine; rota up --cpus=3 --at-boot; rota up --at-boot")
    assert (fresh.work / "tabs/root").read_bytes().count(b"@reboot") == 1
    fresh.kill()

    no_other_jobs = "mount -t tmpfs none /etc/cron.d; mount --bind /dev/null /etc/crontab; "
    with fresh.spawn(*PRIVATELY, PREPARE + no_other_jobs + "exec /usr/sbin/cron -f") as cron:
        try:
            eventually(lambda: fresh.run("sinfo", "-ho", "%c %t").stdout == "3 idle\n")
        finally:
            cron.kill()
    fresh.ok(*PRIVATELY, PREPARE + "rota up --no-at-boot; crontab -l | cmp - mine")


def test_a_crontab_that_cannot_be_read_is_not_overwritten(fresh):
    for name, script in (
        ("crontab", '[ "$1" = -l ] || touch written; exit 1'),
        ("systemctl", "exit 1"),
    ):
        (fresh.work / name).write_text(f"#!/bin/sh\n{script}\n")
        (fresh.work / name).chmod(0o755)
    done = fresh.run("rota", "up", "--at-boot", env={"PATH": f"{fresh.work}:{fresh.env['PATH']}"})
    assert done.returncode == 1 and "have this run at boot" in done.stderr
    assert not (fresh.work / "written").exists()


def test_systemd_accepts_the_unit(fresh):
    require_programs("systemd-analyze")
    path = fresh.work / "rota.service"
    path.write_text(boot.unit(fresh.work / 'a "b" 100%', ["/bin/true", "$HOME"]))
    done = fresh.run("systemd-analyze", "verify", path)
    assert (done.returncode, "rota.service" in done.stderr) == (0, False), done


@pytest.mark.parametrize(
    ("cgroup", "kills", "advises"),
    [
        ("0::/user.slice/user-7.slice/session-3.scope", "true", True),
        ("0::/user.slice/user-7.slice/session-3.scope", "false", False),
        ("0::/user.slice/user-7.slice/user@7.service/app.slice/terminal.scope", "false", True),
        ("0::/system.slice/cron.service", "true", False),
    ],
)
def test_logout_advice_is_given_only_where_needed(tmp_path, monkeypatch, cgroup, kills, advises):
    (tmp_path / "busctl").write_text(f"#!/bin/sh\necho b {kills}\n")
    (tmp_path / "busctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(boot, "_own_cgroup", lambda: cgroup)
    assert ("enable-linger" in (boot.logout_advice() or "")) == advises
