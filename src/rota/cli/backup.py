"""rota backup and rota restore."""

import asyncio
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from rota.cli import daemons
from rota.cli.daemons import Daemon, ask_controller
from rota.cli.home import exclusive, read_membership, read_settings
from rota.cli.output import JSON, print_object
from rota.cli.startup import bring_up
from rota.client.home import place_of
from rota.controller.call import Call
from rota.controller.configuration import STORE, store_of
from rota.controller.service import Service
from rota.model.errors import Code, Refused
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError
from rota.slurm.values import positive
from rota.store import backup as backups
from rota.store.backup import Progress
from rota.store.database import StoreError
from rota.store.store import Store
from rota.store.survey import survey

_COPY = "copy.db"  # in the home, where a running controller leaves one


async def _store(call: Call, args: Arguments) -> None:
    """The running controller's side. Only it can open its SQLite store."""
    if not call.is_admin or call.uid not in (0, os.geteuid()):
        raise Refused("only the cluster's owner can copy its store", code=Code.DENIED)
    service, location = call.service, call.service.store.location
    if "seal" in args:
        if len((await asyncio.to_thread(survey, location)).live) > 1:
            raise Refused("other controllers would go on with the old store", "stop them first")
        service.seal(True)
        service.spawn(_unseal_after(service, args["seal"]))
    if "copy" in args:
        service.meter.save()
        try:
            await asyncio.to_thread(backups.write, location, service.home / _COPY)
        except (StoreError, OSError) as error:
            raise Refused(f"the store could not be copied: {error}") from None
    answer = {"progress": Progress.of(service.store.db), "place": place_of(service.home)}
    print_object(call, answer | {"is_configured": location == store_of(service.home)})


async def _unseal_after(service: Service, pid: int) -> None:
    """A move that succeeds stops this controller first."""
    import psutil

    while psutil.pid_exists(pid):
        await asyncio.sleep(0.1)
    service.seal(False)


def _ask(home: Path, *flags: str) -> dict[str, Any] | None:
    """None unless this home's own controller leads."""
    with suppress(ConnectionError, FileNotFoundError):
        answer: dict[str, Any] = json.loads(ask_controller(home, "_store", timeout_s=5))
        if answer["place"] == place_of(home):
            if flags:
                ask_controller(home, "_store", *flags, timeout_s=None)
            return answer
    return None


@contextmanager
def _working_in(home: Path) -> Iterator[None]:
    with exclusive(home):
        if read_membership(home):
            raise Refused("this host has no store", "run it on a controller's host")
        try:
            yield
        except StoreError as error:
            raise Refused(f"cannot use the store: {error}") from None


def _file(args: Arguments) -> Path:
    if len(args.operands) != 1:
        raise UsageError("name one file")
    return Path(args.operands[0]).absolute()


def _save(home: Path, path: Path) -> None:
    if _ask(home, "--copy"):
        draft = shutil.move(home / _COPY, path.with_name(f".{path.name}.{os.getpid()}"))
        Path(draft).replace(path)
    else:
        backups.write(store_of(home), path)


async def backup(call: Call, args: Arguments) -> None:
    home, path = call.home, _file(args)
    with _working_in(home):
        if not path.parent.is_dir():
            raise Refused(f"there is no folder {path.parent}")
        if path.exists():
            with open(path, "rb") as file:
                is_backup = file.read(16) in (b"", b"SQLite format 3\0")
            if not (is_backup and path.is_file()) or path.resolve() == (home / STORE).resolve():
                raise Refused(f"{path} exists, and is not a backup", "choose another name")
        _save(home, path)
    if "json" in args:
        print_object(call, {"path": str(path), "bytes": path.stat().st_size})
    else:
        call.say(f"Wrote {path}. It holds users' scripts and secrets, so keep it private.")


async def restore(call: Call, args: Arguments) -> None:
    home, path = call.home, _file(args)
    with _working_in(home), backups.opened(path, home) as backup:
        live, wanted = _ask(home), Progress.of(backup.db)
        running = live and Progress(*live["progress"])
        if live and running and not live["is_configured"] and running.identity == wanted.identity:
            news = _move(home, "force" in args)
        elif running and not wanted.holds(running) and "force" not in args:
            raise _would_lose(path)
        else:
            news = _put_back(home, backup, path, "force" in args)
    if "json" in args:
        print_object(call, {"path": str(path)})
    else:
        call.say(news)


def _put_back(home: Path, backup: Store, path: Path, forces: bool) -> str:
    backups.mark_outdated(backup)
    was_up = Daemon(home).pid()
    try:
        with backups.undisturbed(store_of(home)):
            daemons.stop([Daemon(home)])
            kept = _replace(home, backup, path, forces)
    finally:
        if was_up:
            _restart(home)
    return f"Restored {path}.{kept}{'' if was_up else ' `rota up` starts the cluster.'}"


def _move(home: Path, forces: bool) -> str:
    """The cluster has gone on since its backup, so it is copied once more, standing still."""
    try:
        _ask(home, f"--seal={os.getpid()}", "--copy")
        with backups.opened(home / _COPY, home) as latest, backups.undisturbed(store_of(home)):
            kept = _replace(home, latest, "the running cluster", forces)
    finally:
        (home / _COPY).unlink(missing_ok=True)
    daemons.stop([Daemon(home)])
    if isinstance(store_of(home), str):
        _set_file_aside(home)  # Else it would run its jobs again if `store` were ever left out.
    _restart(home)
    return f"Moved the cluster to its new store, with all that happened since the backup.{kept}"


def _replace(home: Path, backup: Store, source: object, forces: bool) -> str:
    """Keeps a copy of whatever is lost, and says where."""
    location, kept = store_of(home), None
    if isinstance(location, Path) and not backups.is_sound(location):
        kept = _set_file_aside(home)
    Store(location).close()  # A leader elsewhere now adds nothing more.
    if not Progress.of(backup.db).holds(backups.progress(location)):
        if not forces:
            raise _would_lose(source)
        backups.write(location, kept := _name_for_replaced(home))
    backups.restore(backup, location)
    return f" What it replaced is in {kept}." if kept else ""


def _set_file_aside(home: Path) -> Path:
    kept = _name_for_replaced(home)
    for path in home.glob(f"{STORE}*"):
        path.rename(f"{kept}{path.name.removeprefix(STORE)}")
    return kept


def _name_for_replaced(home: Path) -> Path:
    return home / f"replaced-{datetime.now():%Y%m%dT%H%M%S.%f}.db"


def _would_lose(source: object) -> Refused:
    return Refused(f"the store has jobs or results that {source} lacks", "--force replaces them")


def _restart(home: Path) -> None:
    daemons.stop([Daemon(home), *daemons.agents(home)])
    bring_up(home, read_settings(home))


def refuse_to_strand_jobs(home: Path) -> None:
    """A controller that starts on another store ends the jobs that it does not know."""
    has_jobs = False
    with suppress(OSError, Refused):  # It may be frozen, or of another version.
        live = not read_membership(home) and _ask(home)
        if live and not live["is_configured"]:
            status = daemons.describe(home)
            has_jobs = status["running"] or status["pending"]
    if has_jobs:
        hint = "move the jobs there with `rota backup FILE` and `rota restore FILE`"
        raise Refused("`store` has changed in rota.toml", hint)


INTERNAL = Command("_store", "", "", [Option("--copy"), Option("--seal=PID", "", positive)], _store)

COMMANDS = [
    Command("backup", "Copy the cluster's store to a file, while it runs", "FILE", [JSON], backup),
    Command(
        "restore",
        "Put a backup in the cluster's store; jobs keep running",
        "FILE",
        [Option("--force", "even if the store has jobs or results that the backup lacks"), JSON],
        restore,
        "To move between SQLite and PostgreSQL: back up, change `store` in rota.toml, and restore.",
    ),
]
