"""The cluster's folder: who may use it, and the settings in it."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from rota.client.home import short_hostname
from rota.controller.configuration import CONFIG
from rota.controller.launch import COMMANDS_FOLDER
from rota.model.errors import Refused
from rota.model.membership import STATE_FILE, Membership
from rota.wire.files import write_atomically

T = TypeVar("T")

_SETTINGS, _MEMBERSHIP, _OWNER = "up.json", "membership.json", "host"


class Settings(msgspec.Struct, omit_defaults=True):
    """The flags of `rota up`, which are remembered."""

    nodes: int | None = None
    cpus: int | None = None
    memory_mb: int | None = None
    gpus: int | None = None
    gpu_ids: tuple[int, ...] | None = None
    listen: str | None = None
    multi_user: bool = False
    runs_no_jobs: bool = False

    @property
    def node_names(self) -> list[str]:
        if self.runs_no_jobs:
            return []
        return [f"n{n + 1}" for n in range(self.nodes)] if self.nodes else [short_hostname()]


def claim(home: Path) -> None:
    """Make the folder private, and this host's alone until `release`."""
    if ":" in str(home) or "\n" in str(home):
        hint = "choose a ROTA_HOME without ':' or line breaks"
        raise Refused(f"{home} cannot go on a job's PATH", hint)
    home.mkdir(parents=True, exist_ok=True)
    info = home.stat()
    if info.st_uid != os.geteuid():
        raise Refused(f"{home} belongs to another user", "set ROTA_HOME to a folder of your own")
    if set(os.listdir(home)) <= {CONFIG} and not info.st_mode & stat.S_ISVTX:
        home.chmod(0o700)
    if home.stat().st_mode & 0o022:
        raise Refused(
            f"other users can write to {home}", "set ROTA_HOME to a folder for Rota alone"
        )
    # Making a symbolic link is atomic even on NFS, where locks may not reach other hosts.
    with suppress(FileExistsError):
        (home / _OWNER).symlink_to(short_hostname())
    if (owner := os.readlink(home / _OWNER)) != short_hostname():
        raise Refused(
            f"the cluster in {home} is in use on the host {owner}",
            f"run `rota down` there or, if that host is gone or renamed, remove {home / _OWNER}",
        )


def open_to_users(home: Path, folder: Path) -> None:
    """They must reach the socket, the commands and their own scripts, but can list nothing."""
    (home / COMMANDS_FOLDER).chmod(0o755)
    for each in (folder, *folder.parents):
        if each.is_relative_to(home):
            each.chmod(each.stat().st_mode | 0o011)


def release(home: Path) -> None:
    (home / _OWNER).unlink(missing_ok=True)


@contextmanager
def exclusive(home: Path) -> Iterator[None]:
    """One `rota up`, `down` or `restart` at a time."""
    os.umask(0o077)
    try:
        claim(home)
        with open(home / "up.lock", "w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            claim(home)  # A `rota down` ahead of us has released it.
            yield
    except OSError as error:
        raise Refused(f"{error.filename or home}: {error.strerror or error}") from None


def _read(path: Path, kind: type[T], remedy: str) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind) if path.exists() else None
    except msgspec.DecodeError as error:
        raise Refused(f"{path} is damaged ({error})", f"delete it, and {remedy}") from None


def read_settings(home: Path) -> Settings:
    return _read(home / _SETTINGS, Settings, "give `rota up` its flags again") or Settings()


def read_membership(home: Path) -> Membership | None:
    """None unless this host has joined another's cluster."""
    return _read(home / _MEMBERSHIP, Membership, "run `rota join` again")


def write_membership(home: Path, membership: Membership) -> None:
    write_atomically(home / _MEMBERSHIP, msgspec.json.encode(membership), 0o600)
    (home / "nodes" / membership.name / STATE_FILE).unlink(missing_ok=True)


def write_settings(home: Path, settings: Settings) -> None:
    write_atomically(home / _SETTINGS, msgspec.json.encode(settings), 0o600)
