"""A private PostgreSQL, on a Unix socket, run by a user who is not root."""

import os
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from tests.integration.needs import as_user, require

PASSWORD = "hush@hush"


class Postgres:
    def __init__(self, folder):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        require(found, "PostgreSQL's server")
        self.folder, self._programs = folder, found[-1].parent
        self._user = {} if os.geteuid() else as_user("nobody")
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if self._user else ():
            os.chown(path, self._user["user"], -1)
        self._run("initdb", "--no-sync", "--username=rota", "--auth=md5", "--pwfile=password")

    def _run(self, program, *words, check=True):
        argv = self._programs / program, f"--pgdata={self.folder}/data", *words
        quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        subprocess.run(argv, cwd=self.folder, check=check, timeout=60, **quiet, **self._user)

    def start(self):
        settings = f"-c listen_addresses= -k {self.folder} -c shared_buffers=16MB"
        self._run("pg_ctl", "start", "--log=log", f"--options={settings}")

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate", check=False)

    def address(self, database):
        return f"postgresql://rota:{quote(PASSWORD)}@/{database}?host={self.folder}"

    def new_database(self):
        name = f"rota_{uuid.uuid4().hex}"
        with psycopg.connect(self.address("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.address(name)


@contextmanager
def running():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.crash()


@pytest.fixture(scope="module")
def postgres():
    with running() as server:
        yield server
