"""Opening the database."""

import os
import sqlite3
from pathlib import Path
from urllib.parse import quote


def connect(path: Path) -> sqlite3.Connection:
    # unix-excl locks out other processes and keeps the log's index in memory instead of in a
    # shared mapping, which makes write-ahead logging safe on NFS.
    uri = f"file:{quote(os.fsencode(path))}?vfs=unix-excl"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
