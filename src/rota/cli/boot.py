"""Keeping a personal cluster alive across logout and reboot."""

import os
import shlex
import subprocess
from functools import cache
from hashlib import sha256
from pathlib import Path

from rota.model.errors import Refused

_UNIT_PREFIX = "rota-up-"
_SCOPE = ["systemd-run", "--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes"]
_LOGIN_MANAGER = "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"


def _run(*argv: str, data: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        environment = os.environ | {"LC_ALL": "C"}
        return subprocess.run(argv, input=data, capture_output=True, env=environment, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 127, b"", str(error).encode())


def _succeeds(*argv: str) -> bool:
    return _run(*argv).returncode == 0


def _own_cgroup() -> str:
    return Path("/proc/self/cgroup").read_text()


def _is_in_a_login() -> bool:
    return "/user.slice/" in _own_cgroup() and f"/{_UNIT_PREFIX}" not in _own_cgroup()


def _lingers() -> bool:
    """Whether this user's own systemd keeps running after logout."""
    return b"=yes" in _run("loginctl", "show-user", str(os.getuid()), "--property=Linger").stdout


@cache
def outside_the_login() -> list[str]:
    """A prefix for a command that must outlive this login. It also grants control groups."""
    return _SCOPE if _is_in_a_login() and _lingers() and _succeeds(*_SCOPE, "true") else []


def logout_advice() -> str | None:
    if not _is_in_a_login() or outside_the_login():
        return None
    kills = (
        b"true"
        in _run("busctl", "get-property", *_LOGIN_MANAGER.split(), "KillUserProcesses").stdout
    )
    # A desktop's terminals belong to the user's systemd, which stops at the last logout.
    if not kills and "/user@" not in _own_cgroup():
        return None
    return (
        "this machine ends your processes when you log out. To keep the cluster, run "
        "`loginctl enable-linger`, log in again, and run `rota restart` before you start jobs."
    )


def _name(home: Path) -> str:
    return _UNIT_PREFIX + sha256(os.fsencode(home)).hexdigest()[:8]


def _unit_path(home: Path) -> Path:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return config / "systemd" / "user" / f"{_name(home)}.service"


def _variables(home: Path) -> dict[str, str]:
    # Python or NVML may be found only through the library path.
    libraries = {name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}}
    return {"ROTA_HOME": str(home), **libraries}


def unit(home: Path, command: list[str]) -> str:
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
Environment={" ".join(quoted(f"{name}={value}") for name, value in _variables(home).items())}
ExecStart={" ".join(quoted(word).replace("$", "$$") for word in command)}

[Install]
WantedBy=default.target
"""


def _set_cron_line(home: Path, command: str | None) -> str:
    """Returns what went wrong, if anything did."""
    listed, mark = _run("crontab", "-l"), f" # {_name(home)}"
    # Writing a crontab that we could not read would lose its other lines.
    if listed.returncode and b"no crontab" not in listed.stderr:
        return _complaint(listed)
    before = listed.stdout.splitlines()
    after = [line for line in before if not line.endswith(mark.encode())]
    after += [os.fsencode("@reboot " + command.replace("%", "\\%") + mark)] if command else []
    if after == before:
        return ""
    written = _run("crontab", "-", data=b"".join(line + b"\n" for line in after))
    return _complaint(written) if written.returncode else ""


def _complaint(crontab: subprocess.CompletedProcess[bytes]) -> str:
    return crontab.stderr.decode(errors="replace").strip() or "crontab failed"


def enable(home: Path, command: list[str]) -> str:
    """Arrange for `command` to run at boot, and say how."""
    has_systemd = _succeeds("systemctl", "--user", "show-environment")
    if has_systemd and (_lingers() or _succeeds("loginctl", "--no-ask-password", "enable-linger")):
        path = _unit_path(home)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(unit(home, command)))
        if _succeeds("systemctl", "--user", "enable", str(path)):
            return f"the cluster will start at boot, through {path}"
        path.unlink()
    settings = (f"{name}={shlex.quote(value)}" for name, value in _variables(home).items())
    line = f"{' '.join(settings)} {shlex.join(command)} >/dev/null"
    if problem := _set_cron_line(home, line):
        raise Refused(
            f"the cluster is up, but neither systemd nor cron will start it at boot ({problem})",
            f"ask an administrator for `loginctl enable-linger {os.getuid()}`, "
            f"or have this run at boot: {line}",
        )
    return "the cluster will start at boot, through your crontab"


def disable(home: Path) -> str:
    if (path := _unit_path(home)).exists():
        _run("systemctl", "--user", "disable", path.name)
        path.unlink()
    if _name(home).encode() in _run("crontab", "-l").stdout and (
        problem := _set_cron_line(home, None)
    ):
        raise Refused(f"cannot take the cluster out of your crontab ({problem})")
    return "the cluster will not start at boot"
