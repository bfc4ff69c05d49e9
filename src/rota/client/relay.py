"""Sends a command line to the controller, which runs it, and does as the replies say.

The controller never opens a caller's file: it asks for it, and this side reads it.
"""

import _signal as signal
import _socket
import posix
import sys
import time

from rota import __version__
from rota.client.home import SOCKET, locate
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.relay import Field
from rota.wire.sockets import Address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from rota.cli.offline import Offline
    from rota.client.allocation import Allocation
    from rota.client.attach import Attachment

_SUBMITTERS = ("sbatch", "srun", "salloc", "submit", "run", "shell")
# These act on the caller's own machine, so they never go to the controller.
LOCAL_COMMANDS = (
    "up",
    "down",
    "restart",
    "status",
    "backup",
    "restore",
    "shims",
    "join",
    "simulate",
    "top",
    "warn",
    "web",
    "completion",
    "controller",
    "agent",
)
_READ_BY_OTHERS = (b"TZ=", b"SLURM_", b"SQUEUE_", b"SINFO_", b"SACCT_", b"SCANCEL_", b"SPRIO_")
_REPLY_TIMEOUT_S = 30
# How long to wait for a controller that was running and has gone, as in a restart or a failover.
_PATIENCE_S, _LONG_PATIENCE_S = 2, 10


class Relay:
    def __init__(self, argv: list[str], home: str) -> None:
        self.argv, self.home = argv, home
        self.name = argv[0]
        self.fields = _describe_caller(argv)
        self.socket: _socket.socket | None = None
        self.attachment: Attachment | None = None
        self.allocation: Allocation | None = None
        self._inode = 0  # of the socket, when we connected
        self.has_printed = self._was_answered = False
        self._files: dict[bytes, bytes] = {}  # Standard input cannot be read again for a retry.
        self._tailed: dict[bytes, int] = {}

    def run(self) -> int:
        if self.name in LOCAL_COMMANDS:
            import gc

            gc.disable()  # Modules stay for good, so collections need never look at them.
            offline = self._offline()
            gc.freeze()
            gc.enable()
            return offline.answer() or 0
        in_job = b"ROTA_STEP" in posix.environ
        if in_job and self.name == "scontrol":
            # A job that requeues itself is sent SIGTERM before it has read the answer.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        vital = self.name in _SUBMITTERS or self.name == "scontrol"
        lost_at, first = 0.0, True
        while True:
            try:
                self._connect()
                return self._converse()
            except OSError as error:
                if self._was_answered:
                    self._was_answered, lost_at, first = False, 0.0, False
                if self.socket:
                    self.socket.close()
                    self.socket, self.fields[Field.RETRY] = None, b"1"
                    if self.has_printed and Field.TOKEN not in self.fields:
                        return self._offline().give_up(error)
                if first and (status := self._offline().answer()) is not None:
                    return status
                if first and self._offline().start_cluster(error):
                    first = False
                    continue
                first, lost_at = False, lost_at or time.monotonic()
                patient = Field.TOKEN in self.fields or (in_job and vital)
                is_expected = vital or not isinstance(error, ConnectionRefusedError)
                patience_s = _LONG_PATIENCE_S if is_expected else _PATIENCE_S
                out_of_time = not patient and time.monotonic() - lost_at > patience_s
                if out_of_time or not isinstance(error, ConnectionError):
                    return self._offline().give_up(error)
                time.sleep(0.02)

    def _offline(self) -> "Offline":
        if sys.flags.no_site and "site" not in sys.modules:
            import site

            site.main()
        from rota.cli.offline import Offline

        return Offline(self)

    def _connect(self) -> None:
        socket = _socket.socket(_socket.AF_UNIX)
        with Address(self.home, SOCKET) as path:
            self._inode = posix.stat(path).st_ino
            socket.connect(path)
        credentials = socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        if int.from_bytes(credentials[4:8], sys.byteorder) not in (0, posix.geteuid()):
            raise PermissionError(0, "it belongs to another user")
        self.socket = socket

    def send(self, kind: bytes, body: bytes) -> None:
        assert self.socket
        self.socket.sendall(frames.pack(kind, body), _socket.MSG_NOSIGNAL)

    def require_same_controller(self) -> None:
        """A frozen controller never hangs up, but its successor replaces the socket."""
        assert self.socket
        if posix.stat(f"{self.home}/{SOCKET}").st_ino != self._inode:
            posix.dup(self.socket.fileno())  # Were it alive, it would take a close for our end.
            raise ConnectionResetError(0, "another controller has taken over")

    def _receive(self, socket: _socket.socket) -> bytes:
        waited_s, patience_s = 0, socket.gettimeout()
        socket.settimeout(1)
        try:
            while True:
                try:
                    return socket.recv(2**18)
                except TimeoutError:
                    waited_s += 1
                    if waited_s == patience_s:
                        raise
                    self.require_same_controller()
        finally:
            socket.settimeout(patience_s)

    def _converse(self) -> int:
        socket, reader = self.socket, frames.Reader()
        assert socket
        socket.settimeout(None if Field.TOKEN in self.fields else _REPLY_TIMEOUT_S)
        try:
            self.send(wire.REQUEST, b"".join([frames.pack(*f) for f in self.fields.items()]))
        except BrokenPipeError:
            pass  # It may have said why it would not listen.
        while True:
            if busy_with := self.attachment or self.allocation:
                busy_with.pump_until_readable(socket.fileno())
            data = self._receive(socket)
            if not data:
                raise ConnectionResetError(0, "the connection broke")
            self._was_answered = True
            for kind, body in reader.feed(data):
                if kind == wire.EXIT:
                    return int(body)
                self._obey(kind, body)

    def _obey(self, kind: bytes, body: bytes) -> None:
        if kind == wire.PACKET and self.attachment:
            self.attachment.on_packet(body)
        elif kind in (wire.OUT, wire.ERR):
            self.has_printed |= kind == wire.OUT
            if self.attachment:
                self.attachment.restore_terminal()
            write(1 if kind == wire.OUT else 2, body)
        elif kind == wire.READ:
            try:
                reply = wire.FILE, self.read_file(body)
            except OSError as error:
                reply = wire.NO_FILE, str(error.strerror).encode()
            self.send(*reply)
        elif kind == wire.TAIL:
            self._tail(body)
        elif kind == wire.RESUME and self.socket:
            self.fields[Field.TOKEN] = body
            self.socket.settimeout(None)
        elif kind == wire.SPAWN:
            from rota.client.allocation import Allocation

            self.fields[Field.SPAWNED] = b"1"
            self.allocation = self.allocation or Allocation(self, body)
            self.allocation.resume()
        elif kind == wire.ATTACH:
            from rota.client.attach import Attachment

            self.attachment = self.attachment or Attachment(self)
            self.attachment.resume(*body.split(b" "))

    def read_file(self, path: bytes) -> bytes:
        if path not in self._files:
            with open(path or 0, "rb", closefd=bool(path)) as file:
                self._files[path] = file.read(wire.MAX_FILE_BYTES + 1)
        return self._files[path]

    def _tail(self, path: bytes) -> None:
        try:
            with open(path, "rb") as file:
                start = self._tailed.get(path, 0)
                file.seek(start if start <= file.seek(0, 2) else 0)
                while data := file.read(2**18):
                    write(1, data)
                self._tailed[path] = file.tell()
            reply = wire.FILE, b""
        except OSError as error:
            reply = wire.NO_FILE, str(error.strerror).encode()
        self.send(*reply)


def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[posix.write(fd, rest) :]
        except BlockingIOError:
            time.sleep(0.001)
        except OSError as error:
            if fd == 2:
                return
            raise SystemExit(f"rota: cannot write the output: {error.strerror}") from None


def received_environment() -> bytes:
    """As the process received it: Python adds LC_CTYPE to its own copy."""
    with open("/proc/self/environ", "rb", buffering=0) as file:
        return file.read()


def _describe_caller(argv: list[str]) -> dict[bytes, bytes]:
    environment = received_environment()
    encoding = sys.getfilesystemencoding()
    fields = {
        Field.VERSION: wire.VERSION,
        Field.RELEASE: __version__.encode(),
        Field.ARGV: "\0".join(argv).encode(encoding, "surrogateescape"),
    }
    if argv[0] in _SUBMITTERS:
        from rota.wire import limits

        umask = posix.umask(0)
        posix.umask(umask)
        fields |= {Field.UMASK: b"%d" % umask, Field.LIMITS: limits.current()}
        fields[Field.KEY] = posix.urandom(16)
        if posix.isatty(0):
            columns, rows = posix.get_terminal_size(0)
            fields[Field.TERMINAL] = b"%d %d" % (rows, columns)
    else:
        entries = environment.split(b"\0")
        environment = b"\0".join([entry for entry in entries if entry.startswith(_READ_BY_OTHERS)])
    fields[Field.ENVIRONMENT] = environment
    if posix.isatty(1) and not posix.environ.get(b"NO_COLOR"):
        fields[Field.COLOUR] = b"1"
    try:
        fields[Field.DIRECTORY] = posix.getcwdb()
    except OSError:
        pass  # Only a submission needs it, and that will say so.
    return fields


def main(argv: list[str], default_home: str = "") -> "NoReturn":
    # Die quietly of Ctrl-C or a closed pipe, as other commands do.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Keep the socket from landing on a standard descriptor that the caller closed.
    while (spare := posix.open("/dev/null", posix.O_RDWR)) <= 2:
        pass
    posix.close(spare)
    relay = Relay(argv or ["help"], locate(default_home))
    try:
        status = relay.run()
    finally:
        if relay.attachment:
            relay.attachment.restore_terminal()
    posix._exit(status)
