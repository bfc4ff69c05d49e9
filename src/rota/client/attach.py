"""srun's end of a running step: input, output, signals and the terminal."""

from __future__ import annotations

import _signal as signal
import posix
import select
import termios
import time

from rota.client.relay import write
from rota.wire import relay as wire
from rota.wire.stream import BARRIER, CHUNK_BYTES, RESIZE, STDIN, Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.client.relay import Relay

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FORWARDED = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_SECOND_INTERRUPT_S = 1


class Attachment:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._streams: list[Stream] = []  # one for each node
        self._readers: list[Stream] = []  # those whose tasks want more input
        self._terminal_mode: list[Any] | None = None
        self._at_barrier: list[bytes] = []
        self._resized = False
        self._interrupted_at = 0.0
        self._wakeup, wakeup = posix.pipe2(posix.O_NONBLOCK | posix.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in _FORWARDED:
            # What nohup ignores stays ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._forward)

    def resume(self, nodes: bytes, readers: bytes, flags: bytes) -> None:
        if not self._streams:
            self._streams = [self._stream(position) for position in range(int(nodes))]
            self._readers = [self._streams[int(at)] for at in readers.split(b",") if at]
        if wire.RAW_TERMINAL in flags and posix.isatty(0) and self._terminal_mode is None:
            import tty

            signal.signal(signal.SIGPIPE, _exit_in_order)
            self._terminal_mode = termios.tcgetattr(0)
            tty.setraw(0, termios.TCSANOW)
            signal.signal(signal.SIGWINCH, self._note_resize)
            self._resized = True  # It may have changed while the job waited.
        for stream in self._streams:
            stream.resume()

    def restore_terminal(self) -> None:
        if self._terminal_mode:
            try:
                termios.tcsetattr(0, termios.TCSADRAIN, self._terminal_mode)
            except termios.error:
                pass  # The terminal has hung up.
            self._terminal_mode = None

    def on_packet(self, body: bytes) -> None:
        stream = self._streams[int.from_bytes(body[:4])]
        if received := stream.receive(body[4:]):
            channel, data = received
            if channel == STDIN:  # That node's tasks want no more.
                self._readers = [reader for reader in self._readers if reader is not stream]
            elif channel == BARRIER:
                self._enter_barrier(data)
            else:
                write(channel, data)
            stream.acknowledge()

    def _enter_barrier(self, shared: bytes) -> None:
        """PMI: once every node has said what its tasks put, each hears all of it."""
        self._at_barrier.append(shared)
        if len(self._at_barrier) == len(self._streams):
            everything, self._at_barrier = b"".join(self._at_barrier), []
            for stream in self._streams:
                stream.send(BARRIER, everything)

    def pump_until_readable(self, socket: int) -> None:
        while True:
            if self._resized:
                self._resized = False
                self._streams[0].send(RESIZE, b"%d %d" % termios.tcgetwinsize(0))
            wants_input = self._readers and all(stream.has_room for stream in self._readers)
            watched = [socket, self._wakeup, *([0] if wants_input and _may_read() else [])]
            readable = select.select(watched, [], [], 1)[0]
            if not readable:
                self._relay.require_same_controller()
            if self._wakeup in readable:
                posix.read(self._wakeup, 4096)
            if 0 in readable and _may_read():
                self._pass_input()
            if socket in readable:
                return

    def _pass_input(self) -> None:
        try:
            data = posix.read(0, CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        for stream in self._readers:
            stream.send(STDIN, data)
        if not data:
            self._readers = []

    def _stream(self, position: int) -> Stream:
        return Stream(lambda packet: self._send(wire.PACKET, position.to_bytes(4) + packet))

    def _send(self, kind: bytes, body: bytes) -> None:
        # Signals are sent from their handler, which must not cut into another frame.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
        try:
            self._relay.send(kind, body)
        except OSError:
            pass  # The relay finds the break when it next reads, and the streams then resume.
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _forward(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT:
            last, self._interrupted_at = self._interrupted_at, time.monotonic()
            number = signal.SIGKILL if self._interrupted_at - last < _SECOND_INTERRUPT_S else number
        if self._relay.socket:
            self._send(wire.SIGNAL, b"%d" % number)
        elif number in _ENDING:
            _exit_in_order(number)

    def _note_resize(self, *_: object) -> None:
        self._resized = True


def _exit_in_order(number: int, _frame: object = None) -> None:
    """End as the signal would have, but give the terminal back first."""
    raise SystemExit(128 + number)


def _may_read() -> bool:
    """Reading a terminal from the background would stop us."""
    try:
        return posix.tcgetpgrp(0) == posix.getpgrp()
    except OSError:
        return True
