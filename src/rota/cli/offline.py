"""Running a command in the caller's own process, when no controller takes it."""

import asyncio
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import uvloop

from rota.cli.commands import COMMANDS, dispatch
from rota.cli.daemons import is_revoked
from rota.cli.home import read_membership
from rota.client.home import SYSTEM_HOME
from rota.client.relay import Relay, write
from rota.client.request import ROTA
from rota.controller.call import Call, Caller, Unreachable
from rota.slurm.command import UNREACHABLE
from rota.wire import relay as wire
from rota.wire.relay import Field

_STARTS_THE_CLUSTER = ("submit", "run")


class LocalCall(Call):
    def __init__(self, relay: Relay) -> None:
        super().__init__(relay.fields, Caller(os.geteuid(), os.getegid(), ""))
        self._relay = relay

    @property
    def home(self) -> Path:
        return Path(os.path.abspath(self._relay.home))

    @property
    def service(self) -> NoReturn:
        raise Unreachable

    async def ask(self, kind: bytes, body: bytes) -> tuple[bytes, bytes]:
        assert kind == wire.READ
        return wire.FILE, self._relay.read_file(body)

    async def persist(self, token: object) -> None:
        raise Unreachable

    def send_now(self) -> None:
        unsent, self.unsent = self.unsent, []
        for kind, body in unsent:
            write(1 if kind == wire.OUT else 2, body)


class Offline:
    def __init__(self, relay: Relay) -> None:
        self._relay, self._call = relay, LocalCall(relay)

    def answer(self) -> int | None:
        """The exit status, unless the command turns out to need a controller."""
        loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        try:
            status = loop.run_until_complete(dispatch(self._call))
        except Unreachable:
            return None
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            self._call.warn(f"rota: error: {place}{error.strerror or error}")
            status = 1
        self._call.send_now()
        return status

    def start_cluster(self, error: OSError) -> bool:
        """Start the user's own cluster for a command that does so, and say whether we did."""
        home = self._call.home
        is_down = isinstance(error, FileNotFoundError | ConnectionRefusedError)
        if self._relay.name not in _STARTS_THE_CLUSTER or not is_down or str(home) == SYSTEM_HOME:
            return False
        if os.path.exists(home) and (os.stat(home).st_uid != os.geteuid() or read_membership(home)):
            return False
        self._call.warn(f"rota: starting your cluster in {home} (`rota down` stops it)")
        self._call.send_now()
        environment, nothing = os.environ | {"ROTA_HOME": str(home)}, subprocess.DEVNULL
        if subprocess.call([*ROTA, "up"], env=environment, stdin=nothing, stdout=nothing):
            raise SystemExit(1)
        return True

    def _was_removed(self) -> bool:
        with suppress(OSError):  # Only the agent's own user can tell.
            membership = read_membership(self._call.home)
            return bool(membership and is_revoked(self._call.home, membership.name))
        return False

    def give_up(self, error: OSError) -> int:
        call, command = self._call, COMMANDS.get(self._relay.name)
        opening = command.unreachable if command else ""
        if isinstance(error, TimeoutError):
            opening = opening.replace(UNREACHABLE, "Socket timed out on send/recv operation")
            problem = f"the controller of the cluster in {call.home} does not answer"
        elif self._was_removed():
            problem = "this host was removed from its cluster; `rota join` adds it again"
        elif isinstance(error, ConnectionResetError | BrokenPipeError):
            problem = f"the controller of the cluster in {call.home} cannot be reached"
        elif isinstance(error, FileNotFoundError | ConnectionError):
            problem = f"the cluster in {call.home} is not running; `rota up` starts it"
        else:
            problem = f"cannot use the cluster in {call.home}: {error.strerror}"
        call.warn(*filter(None, [opening]), f"rota: error: {problem}")
        if call.is_retry and call.key and Field.TOKEN not in call.fields:
            call.warn(
                "rota: the job may have been accepted; look for it before you submit it again"
            )
        call.send_now()
        return 1
