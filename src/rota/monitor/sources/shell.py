"""Running a command line on a cluster's login host, within limits of time and size."""

import asyncio
import os
import re
import signal
import tempfile
from asyncio.subprocess import PIPE
from contextlib import suppress
from typing import NamedTuple

from rota.model.errors import Refused
from rota.model.units import format_duration

LOCAL = "local"

_MAX_OUTPUT_BYTES = 2**28
_MAX_ARGUMENT = 100_000  # The kernel takes 128 KiB.
_SHOWN = 200


def host_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@:/%+-]*", text):
        hint = f"write what you would give to ssh, or `{LOCAL}` for this machine"
        raise Refused(f"{text!r} is not a host", hint)
    return text


class Shell(NamedTuple):
    host: str
    timeout_s: float
    local_path: str = os.defpath

    def failure(self, command: str, problem: str) -> Refused:
        shown = command if len(command) <= _SHOWN else f"{command[:_SHOWN]}..."
        where = "" if self.host == LOCAL else f"ssh {self.host} "
        return Refused(f"`{where}{shown}` {problem}")

    async def run(self, command: str) -> bytes:
        """Its output. The command must suit csh as well as sh, since it meets the login shell."""
        is_long = len(command) > _MAX_ARGUMENT
        if self.host == LOCAL:
            argv = ["env", f"PATH={self.local_path}", "/bin/sh", "-c"]
        else:
            argv = ["ssh", "-T", "-o", "BatchMode=yes", self.host]
        with tempfile.TemporaryFile() as stdin:
            os.pwrite(stdin.fileno(), command.encode() * is_long, 0)
            try:
                process = await asyncio.create_subprocess_exec(
                    *argv,
                    "/bin/sh" if is_long else command,
                    stdin=stdin,
                    stdout=PIPE,
                    stderr=PIPE,
                    start_new_session=True,  # so that it can be ended with its helpers
                )
            except OSError as error:
                raise self.failure(command, f"cannot start: {error.strerror}") from None
        try:
            async with asyncio.timeout(self.timeout_s):
                output, errors = await asyncio.gather(_all(process.stdout), _all(process.stderr))
                status = await process.wait()
        except BaseException as error:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, TimeoutError):
                limit = format_duration(self.timeout_s)
                raise self.failure(command, f"timed out after {limit}") from None
            raise (
                self.failure(command, str(error)) if isinstance(error, Refused) else error
            ) from None
        if status:
            said = " ".join((errors or output)[-2 * _SHOWN :].decode(errors="replace").split())
            raise self.failure(command, f"failed with status {status}: {said}".removesuffix(": "))
        return output


async def _all(stream: asyncio.StreamReader | None) -> bytes:
    assert stream
    try:
        await stream.readexactly(_MAX_OUTPUT_BYTES)
    except asyncio.IncompleteReadError as end:
        return end.partial
    raise Refused(f"printed more than {_MAX_OUTPUT_BYTES >> 20} MiB")
