"""salloc's end of an allocation: the command that it runs here, with the job's variables."""

from __future__ import annotations

import _signal as signal
import os
import select

from rota.client.relay import received_environment, write
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.relay import Field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.client.relay import Relay

# The terminal sends these to the command itself.
_LEFT_TO_THE_COMMAND = (signal.SIGINT, signal.SIGQUIT, signal.SIGTTOU)


class Allocation:
    def __init__(self, relay: Relay, order: bytes) -> None:
        fields = dict(frames.Reader().feed(order))
        self._relay, self._pid = relay, 0
        self.status: int | None = None
        self._wakeup, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (*_LEFT_TO_THE_COMMAND, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._forward)

        entries = (received_environment() + b"\0" + fields[Field.ENVIRONMENT]).split(b"\0")
        environment = dict(entry.partition(b"=")[::2] for entry in entries if entry[:1] not in b"=")
        home = os.fsencode(relay.home)
        environment |= {
            b"ROTA_HOME": home,
            b"PATH": b"%s/bin:%s" % (home, environment.get(b"PATH", b"")),
        }
        os.environb[b"PATH"], argv = environment[b"PATH"], fields[Field.ARGV].split(b"\0")
        try:
            os.chdir(fields[Field.DIRECTORY])
            self._pid = os.posix_spawnp(argv[0], argv, environment, setsigdef=[signal.SIGXFSZ])
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "it has no name")
            write(
                2,
                b"salloc: error: Unable to exec command %a: %s\n"
                % (os.fsdecode(argv[0]), reason.encode()),
            )
            self.status = 1

    def resume(self) -> None:
        if self.status is not None:
            self._relay.send(wire.ENDED, b"%d" % self.status)

    def pump_until_readable(self, socket: int) -> None:
        while True:
            if self.status is None and (ended := os.waitpid(self._pid, os.WNOHANG))[0]:
                self.status = os.waitstatus_to_exitcode(ended[1])
                self.resume()
            readable = select.select([socket, self._wakeup], [], [], 1)[0]
            if socket in readable:
                return
            if readable:
                os.read(self._wakeup, 4096)
            else:
                self._relay.require_same_controller()

    def _forward(self, number: int, _frame: object) -> None:
        if self.status is not None:
            raise SystemExit(128 + number)
        os.kill(self._pid, number)
