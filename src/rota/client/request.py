"""Asking the controller from a program: a command line goes in, and its JSON comes back."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from rota.client.home import locate
from rota.client.relay import Relay
from rota.wire import limits
from rota.wire import relay as wire
from rota.wire.relay import Field

# Whatever the caller has activated, this is the Rota that runs.
ROTA = sys.executable, "-EP", "-X", "utf8", "-m", "rota"

_FOR_A_TERMINAL = re.compile(r'^rota( [\w-]+)?: (error: |fatal: )?|^Try ".*', re.MULTILINE)


class RequestFailed(Exception):
    """Its text is what the command would have printed."""


class Unavailable(RequestFailed):
    """No controller answered."""


class BadToken(RequestFailed):
    pass


def flags(options: Mapping[str, object]) -> list[str]:
    """`{"dry_run": True, "limit": 5}` is `--dry-run --limit=5`. None and False are left out."""
    return [
        f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
        for name, value in options.items()
        if value is not None and value is not False
    ]


def failure(status: int, errors: str) -> RequestFailed:
    problem = _FOR_A_TERMINAL.sub("", errors).strip()
    return (BadToken if status == os.EX_NOPERM else RequestFailed)(problem)


class Controller:
    """Each request has a connection of its own, so threads may share one of these."""

    def __init__(self, home: str = "", token: str | None = None, is_patient: bool = False) -> None:
        """With a token from `rota token --api`, requests are its user's, and can only read.

        A patient one waits out a restart as the commands do. Any other tries once.
        """
        self.home, self._token, self._is_patient = home or locate(), token, is_patient

    def ask(self, command: str, *operands: str, **options: object) -> Any:
        """`ask("jobs", "7", all=True)` is `rota jobs --json --all -- 7`."""
        return self._exchange([command, "--json", *flags(options), "--", *operands])

    def submit(self, words: Sequence[str], variables: Mapping[str, str], input: bytes = b"") -> Any:
        """`rota submit`, from this process as it is now, and with these variables added."""
        environment = os.environ | dict(variables)
        if "\0" in "".join([*variables, *variables.values()]):
            raise RequestFailed("a variable cannot hold a NUL character")
        # Asking for the umask means changing it, which other threads would see.
        umask = Path("/proc/self/status").read_bytes().partition(b"\nUmask:")[2].split()[0]
        fields = {
            Field.ENVIRONMENT: os.fsencode("\0".join(map("=".join, environment.items()))),
            Field.UMASK: b"%d" % int(umask, 8),
            Field.LIMITS: limits.current(),
            Field.KEY: os.urandom(16),
        }
        return self._exchange(["submit", "--json", *words], fields, input)

    def stream(self, command: str, *operands: str) -> Iterator[Any]:
        """What `rota COMMAND --follow` prints, a line at a time."""
        argv, pipe = [*ROTA, command, "--json", "--follow", "--", *operands], subprocess.PIPE
        environment = os.environ | {"ROTA_HOME": self.home}
        with subprocess.Popen(argv, env=environment, stdout=pipe, stderr=pipe, text=True) as child:
            assert child.stdout and child.stderr
            try:
                yield from map(json.loads, child.stdout)
                if child.wait():
                    raise failure(child.returncode, child.stderr.read())
            finally:
                child.kill()

    def _exchange(
        self, argv: list[str], fields: Mapping[bytes, bytes] = {}, input: bytes = b""
    ) -> Any:
        if self._token is not None:
            argv = ["_with_token", "--", self._token, *argv]
        if "\0" in "".join(argv):
            raise RequestFailed("a request cannot hold a NUL character")
        exchange = _Exchange(argv, self.home, self._is_patient, input)
        exchange.fields |= fields
        try:
            status = exchange.run()
        finally:
            if exchange.socket:
                exchange.socket.close()
        if status:
            raise failure(status, exchange.output[wire.ERR].decode(errors="replace"))
        if not exchange.output[wire.OUT].startswith((b"[", b"{", b"null")):
            raise RequestFailed(f"`rota {argv[0]}` gave no JSON with these options")
        return json.loads(exchange.output[wire.OUT])


class _Exchange(Relay):
    """A relay that keeps what it would print, and raises where it would give up."""

    def __init__(self, argv: list[str], home: str, is_patient: bool, input: bytes) -> None:
        super().__init__(["help"], home)  # So it describes no submitter.
        self.argv, self.name, self._is_patient, self._input = argv, argv[0], is_patient, input
        self.fields[Field.ARGV] = os.fsencode("\0".join(argv))

    def read_file(self, path: bytes) -> bytes:
        return super().read_file(path) if path else self._input[: wire.MAX_FILE_BYTES + 1]

    def _connect(self) -> None:
        self.output = {wire.OUT: bytearray(), wire.ERR: bytearray()}
        super()._connect()

    def _obey(self, kind: bytes, body: bytes) -> None:
        if kind in self.output:
            self.output[kind] += body
        else:
            super()._obey(kind, body)

    def _offline(self) -> Any:
        """It answers for itself, in the three methods below."""
        return self

    def answer(self) -> None:
        return None

    def start_cluster(self, error: OSError) -> bool:
        if not self._is_patient:
            self.give_up(error)
        try:
            return self.name == "submit" and super()._offline().start_cluster(error)
        except SystemExit:
            raise Unavailable(f"the cluster in {self.home} did not start") from None

    def give_up(self, error: OSError) -> NoReturn:
        problem = f"cannot use the cluster in {self.home}: {error.strerror or error}"
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            problem = f"the cluster in {self.home} is not running; `rota up` starts it"
        if Field.KEY in self.fields and Field.RETRY in self.fields:
            problem += "; the jobs may have been accepted, so look for them before you try again"
        raise Unavailable(problem) from error
