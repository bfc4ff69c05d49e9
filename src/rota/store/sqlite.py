"""The default database: one file, which one process has to itself."""

import os
import sqlite3
from pathlib import Path
from urllib.parse import quote

from rota.store.database import Database


class Sqlite(Database):
    _DRIVER_ERROR = sqlite3.Error
    _BEGIN_READING, _BEGIN_WRITING = "BEGIN", "BEGIN IMMEDIATE"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        # unix-excl locks out other processes and keeps the log's index in memory instead of in a
        # shared mapping, which makes write-ahead logging safe on NFS.
        uri = f"file:{quote(os.fsencode(path))}?vfs=unix-excl"
        try:
            self._connection = sqlite3.connect(
                uri, uri=True, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._translated(error) from None

    def become_writer(self) -> None:
        for setting in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON"):
            self.run(f"PRAGMA {setting}")
        self.run("PRAGMA busy_timeout=0")  # Else `scrub` would wait for readers.

    def scrub(self) -> None:
        self.row("PRAGMA wal_checkpoint(TRUNCATE)")
