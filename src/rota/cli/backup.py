"""rota backup and rota restore."""

import asyncio
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from rota.model.errors import Code, Refused
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError
from rota.store import backup as backups
from rota.store.backup import Progress
from rota.store.database import StoreError

_COPY = "copy.db"  # in the home, where a running controller leaves one


async def _store(call: Call, args: Arguments) -> None:
    """The running controller's side. Only it can open its SQLite store."""
    if not call.is_admin or call.uid not in (0, os.geteuid()):
        raise Refused("only the cluster's owner can copy its store", code=Code.DENIED)
    service = call.service
    if "seal" in args:
        service.seal(True)
    if "copy" in args:
        service.meter.save()
        try:
            await asyncio.to_thread(backups.write, service.store.location, service.home / _COPY)
        except (StoreError, OSError) as error:
            raise Refused(f"the store could not be copied: {error}") from None
    answer = {"progress": Progress.of(service.store.db), "place": place_of(service.home)}
    is_configured = service.store.location == store_of(service.home)
    print_object(call, answer | {"is_configured": is_configured})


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
        is_moving = bool(live and not live["is_configured"])
        if live and is_moving and Progress(*live["progress"]).identity == wanted.identity:
            news = _move(home, "force" in args)
        else:
            if live and not wanted.holds(Progress(*live["progress"])) and "force" not in args:
                raise _would_lose(path)
            was_up = Daemon(home).pid()
            daemons.stop([Daemon(home)])
            try:
                kept = _make_room(home, wanted, path, "force" in args)
                backups.mark_outdated(backup)
                backups.restore(backup, store_of(home), backups.progress(store_of(home)).next_job)
            finally:
                if was_up:
                    _restart(home)
            news = f"Restored {path}.{kept}{'' if was_up else ' `rota up` starts the cluster.'}"
    print_object(call, {"path": str(path)}) if "json" in args else call.say(news)


def _move(home: Path, forces: bool) -> str:
    """The cluster has gone on since its backup, so it is copied once more, standing still."""
    try:
        _ask(home, "--seal", "--copy")
        with backups.opened(home / _COPY, home) as latest:
            kept = _make_room(home, Progress.of(latest.db), "the running cluster", forces)
            backups.restore(latest, store_of(home), next_job=1)
    except BaseException:
        ask_controller(home, "_resume")
        raise
    finally:
        (home / _COPY).unlink(missing_ok=True)
    _restart(home)
    return f"Moved the cluster to its new store, with all that happened since the backup.{kept}"


def _make_room(home: Path, coming: Progress, source: object, forces: bool) -> str:
    """Keep a copy of whatever would be lost, and say where."""
    if coming.holds(backups.progress(store_of(home))):
        return ""
    if not forces:
        raise _would_lose(source)
    path = home / f"replaced-{time.strftime('%Y%m%dT%H%M%S')}.db"
    backups.write(store_of(home), path)
    return f" What it replaced is in {path}."


def _would_lose(source: object) -> Refused:
    return Refused(f"the store has jobs or results that {source} lacks", "--force replaces them")


def _restart(home: Path) -> None:
    daemons.stop([Daemon(home), *daemons.agents(home)])
    bring_up(home, read_settings(home))


def refuse_to_strand_jobs(home: Path) -> None:
    """A controller that starts on another store ends the jobs that it does not know."""
    with suppress(OSError):
        live = not read_membership(home) and _ask(home)
        if live and not live["is_configured"]:
            status = json.loads(ask_controller(home, "_describe"))
            if status["running"] or status["pending"]:
                hint = "move the jobs there with `rota backup FILE` and `rota restore FILE`"
                raise Refused("`store` has changed in rota.toml", hint)


INTERNAL = Command("_store", "", "", [Option("--copy"), Option("--seal")], _store)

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
