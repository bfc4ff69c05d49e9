"""Keeping a personal cluster alive across logout and reboot."""

import os
import shlex
import subprocess
from functools import cache
from hashlib import sha256
from pathlib import Path

from rota.model.errors import Refused


def _run(*argv: str, text: str | None = None) -> str | None:
    """The output, or None if the program is missing or fails."""
    try:
        done = subprocess.run(argv, input=text or "", capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


def _own_cgroup() -> str:
    return Path("/proc/self/cgroup").read_text()


@cache
def _lingers() -> bool:
    """Whether this user's own systemd keeps running after logout."""
    return (
        _run("loginctl", "show-user", str(os.getuid()), "--property=Linger") or ""
    ).strip() == "Linger=yes"


@cache
def outside_the_session() -> list[str]:
    """A prefix for a command that must outlive this login. It also grants control groups."""
    prefix = ["systemd-run", "--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes"]
    cgroup = _own_cgroup()
    in_session = "/user.slice/" in cgroup and f"/{_UNIT_PREFIX}" not in cgroup
    return prefix if in_session and _lingers() and _run(*prefix, "true") is not None else []


def logout_advice() -> str | None:
    cgroup = _own_cgroup()
    if "/user.slice/" not in cgroup or _lingers():
        return None
    manager = "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"
    kills = (_run("busctl", "get-property", *manager, "KillUserProcesses") or "").split()[-1:] == [
        "true"
    ]
    # A desktop's terminals belong to the user's systemd, which stops at the last logout.
    if kills or "/user@" in cgroup:
        return (
            "this machine ends your processes when you log out. To keep the cluster, "
            "run `loginctl enable-linger` and then `rota restart` before you start jobs."
        )
    return None


_UNIT_PREFIX = "rota-up-"


def _name(home: Path) -> str:
    return _UNIT_PREFIX + sha256(os.fsencode(home)).hexdigest()[:8]


def _unit_path(home: Path) -> Path:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return config / "systemd" / "user" / f"{_name(home)}.service"


def _unit(home: Path, command: list[str]) -> str:
    def quoted(word: str) -> str:
        return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

    return f"""\
[Unit]
Description=Rota cluster
# The home folder may be shared with other hosts.
ConditionHost={os.uname().nodename}

[Service]
Type=oneshot
RemainAfterExit=yes
Delegate=yes
Environment={quoted(f"ROTA_HOME={home}")}
ExecStart={" ".join(quoted(word).replace("$", "$$") for word in command)}

[Install]
WantedBy=default.target
"""


def _rewrite_crontab(home: Path, lines: list[str]) -> bool:
    current = (_run("crontab", "-l") or "").splitlines()
    wanted = [line for line in current if not line.endswith(f"# {_name(home)}")] + lines
    return (
        wanted == current
        or _run("crontab", "-", text="".join(f"{line}\n" for line in wanted)) is not None
    )


def enable(home: Path, command: list[str]) -> list[str]:
    """Arrange for `command` to run at boot, and say how."""
    has_systemd = _run("systemctl", "--user", "show-environment") is not None
    if has_systemd and (
        _lingers() or _run("loginctl", "--no-ask-password", "enable-linger") is not None
    ):
        path = _unit_path(home)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_unit(home, command))
        if _run("systemctl", "--user", "enable", str(path)) is not None:
            return [f"the cluster will start at boot, through {path}"]
    line = f"ROTA_HOME={shlex.quote(str(home))} {shlex.join(command)} >/dev/null".replace(
        "%", "\\%"
    )
    if _rewrite_crontab(home, [f"@reboot {line} # {_name(home)}"]):
        return ["the cluster will start at boot, through your crontab"]
    raise Refused(
        "the cluster is up, but neither systemd nor cron will start it at boot for you",
        f"ask an administrator for `loginctl enable-linger {os.getuid()}`, "
        f"or have this run at boot: {line}",
    )


def disable(home: Path, _command: list[str]) -> list[str]:
    if (path := _unit_path(home)).exists():
        _run("systemctl", "--user", "disable", path.name)
        path.unlink()
    _rewrite_crontab(home, [])
    return ["the cluster will not start at boot"]
