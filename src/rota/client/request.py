"""Asking the controller from a program: a command line goes in, and its JSON comes back."""

import json
import os
from typing import Any

from rota.client.home import locate
from rota.client.relay import Relay
from rota.wire import relay as wire


class RequestFailed(Exception):
    """Its text is what the command would have printed."""


class Unavailable(RequestFailed):
    """No controller answered."""


class BadToken(RequestFailed):
    pass


class Controller:
    """Each request has a connection of its own, so threads may share one of these."""

    def __init__(self, home: str = "", token: str | None = None) -> None:
        """With a token from `rota token --api`, requests are its user's, and can only read."""
        self.home, self._token = home or locate(), token

    def ask(self, command: str, *operands: str, **options: object) -> Any:
        """`ask("jobs", "7", all=True)` is `rota jobs --json --all -- 7`. None is left out."""
        flags = [
            f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
            for name, value in options.items()
            if value is not None and value is not False
        ]
        argv = [command, "--json", *flags, "--", *operands]
        if self._token is not None:
            argv = ["_with_token", "--", self._token, *argv]
        if "\0" in "".join(argv):
            raise RequestFailed("a request cannot hold a NUL character")
        exchange = _Exchange(argv, self.home)
        status = exchange.run()
        if status:
            problem = exchange.output[wire.ERR].decode(errors="replace").strip()
            problem = problem.partition("error: ")[2] or problem
            raise (BadToken if status == os.EX_NOPERM else RequestFailed)(problem)
        return json.loads(exchange.output[wire.OUT])


class _Exchange(Relay):
    """A relay that keeps what it would print, and tries once."""

    def __init__(self, argv: list[str], home: str) -> None:
        super().__init__(argv, home)
        self.output = {wire.OUT: bytearray(), wire.ERR: bytearray()}

    def run(self) -> int:
        try:
            self._connect()
            return self._converse()
        except (FileNotFoundError, ConnectionRefusedError):
            problem = f"the cluster in {self.home} is not running; `rota up` starts it"
        except OSError as error:
            problem = f"cannot use the cluster in {self.home}: {error.strerror or error}"
        finally:
            if self.socket:
                self.socket.close()
        raise Unavailable(problem)

    def _obey(self, kind: bytes, body: bytes) -> None:
        if kind in self.output:
            self.output[kind] += body
        else:
            super()._obey(kind, body)
