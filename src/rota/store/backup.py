"""Copying a whole store. A backup is itself a SQLite store, so every later release opens it."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.records import RESTORED, Changes
from rota.store import schema
from rota.store.connection import connect
from rota.store.database import Database, Location, StoreError
from rota.store.lease import Lease
from rota.store.store import Store


class Progress(NamedTuple):
    """How far a cluster's history has got."""

    identity: str
    next_job: int
    next_event: int

    @classmethod
    def of(cls, db: Database) -> "Progress":
        if not schema.version(db):
            return cls("", 1, 1)
        return cls(*db.row("SELECT identity, next_job, next_event FROM cluster"))

    def holds(self, other: "Progress") -> bool:
        """Whether all that has happened to the other's jobs has happened here too."""
        is_later = self.identity == other.identity and self.next_event >= other.next_event
        return is_later or other.next_job == 1


def progress(location: Location) -> Progress:
    with closing(connect(location)) as db:
        return Progress.of(db)


def is_sound(path: Path) -> bool:
    try:
        with closing(connect(path)) as db:
            return bool(db.row("PRAGMA quick_check(1)") == ("ok",))
    except StoreError:
        return False


@contextmanager
def undisturbed(location: Location) -> Iterator[None]:
    """Keep other hosts' controllers from taking a store over."""
    if isinstance(location, Path):
        yield
    else:
        with closing(Lease(location)) as lease, lease.suspended():
            yield


def write(location: Location, path: Path) -> None:
    if isinstance(location, Path) and not location.exists():
        raise Refused(f"there is no cluster in {location.parent}")
    with closing(connect(location)) as db:
        if not schema.version(db):
            raise Refused(f"{db.name} holds no cluster")
        schema.save_copy(db, path)


@contextmanager
def opened(path: Path, scratch: Path) -> Iterator[Store]:
    """A copy of a backup that has been checked, and brought up to today's format."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        copy = Path(shutil.copyfile(path, os.path.join(folder, "backup")))
        with suppress(FileNotFoundError):  # A store that was in use keeps its latest there.
            shutil.copyfile(f"{path}-wal", f"{copy}-wal")
        if not (is_sound(copy) and progress(copy).identity):
            raise Refused(f"{path} is not a whole backup")
        with closing(Store(copy)) as store:
            yield store


def mark_outdated(backup: Store) -> None:
    """A node may since have run, and forgotten, what the backup shows as just sent to it."""
    snapshot = backup.load(time.time())
    for node in snapshot.nodes:
        node.machine = replace(node.machine, boot_id=RESTORED)
    nodes = {node.machine.name: node for node in snapshot.nodes}
    backup.commit(Changes(snapshot.next_id, nodes=dict(nodes)), {})


def restore(backup: Store, location: Location) -> None:
    """Replace all that a store holds. Any controller that uses it is deposed."""
    with closing(Store(location)) as target, target.db.transaction():
        next_job = Progress.of(target.db).next_job  # Jobs' output files go by their ids.
        schema.copy_tables(backup.db, target.db)
        # Agents may have seen any number of epochs since the backup, but not as many as this.
        epoch = max(target.epoch + 1, backup.epoch, time.time_ns() // 10**6)
        target.db.run("UPDATE cluster SET epoch = ?", epoch)
        target.db.run("UPDATE cluster SET next_job = ? WHERE next_job < ?", next_job, next_job)
