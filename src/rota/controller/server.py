"""The Unix socket on which commands arrive. The kernel says who is calling."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from rota.client.home import short_hostname
from rota.client.relay import LOCAL_COMMANDS
from rota.controller import allowances
from rota.controller.call import Call, Caller
from rota.controller.users import account_of
from rota.model.errors import Refused
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.listening import peer_ids
from rota.wire.relay import Field

if TYPE_CHECKING:
    from rota.controller.service import Service

log = logging.getLogger(__name__)

Dispatch = Callable[[Call], Awaitable[int]]


class RemoteCall(Call):
    def __init__(self, connection: "Connection", request: bytes, caller: Caller) -> None:
        super().__init__(frames.fields(request), caller)
        self.connection = connection

    @property
    def service(self) -> "Service":
        return self.connection.service

    async def ask(self, kind: bytes, body: bytes) -> tuple[bytes, bytes]:
        answer: asyncio.Future[tuple[bytes, bytes]] = asyncio.get_running_loop().create_future()
        self.on_frame = lambda *frame: None if answer.done() else answer.set_result(frame)
        self.send(kind, body)
        self.send_now()
        return await answer

    def send_now(self) -> None:
        if not self.connection.transport.is_closing():
            self.connection.transport.write(self.take_unsent())

    async def flush(self) -> None:
        self.send_now()
        await asyncio.sleep(0)
        await self.connection.writable.wait()


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(
        self, service: "Service", dispatch: Dispatch, caller: Caller | None = None
    ) -> None:
        """Without a caller, the kernel names one."""
        self.service, self._dispatch, self._caller = service, dispatch, caller
        self.writable = asyncio.Event()
        self.writable.set()
        self._reader = frames.Reader()
        self._buffered = 0  # as charged to the caller
        self._allowance: allowances.Allowance | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._call: RemoteCall | None = None
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        self._caller = self._caller or Caller(*peer_ids(transport), short_hostname())
        allowance = self.service.allowances[self._caller.uid]
        try:
            allowance.connect(time.monotonic())
        except Refused as refusal:
            self._turn_away(refusal)
            return
        self._allowance = allowance
        self._deadline = asyncio.get_running_loop().call_later(
            allowances.REQUEST_S, transport.abort
        )

    def connection_lost(self, _error: Exception | None) -> None:
        for pending in (self._task, self._deadline):
            if pending:
                pending.cancel()
        if self._allowance:
            self._allowance.disconnect(self._buffered)
        self._call = self._task = self._allowance = None
        self._reader.buffer.clear()

    def cut_off(self) -> None:
        if self._call:
            self._call.is_cut_off = True
        self.connection_lost(None)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        if self._allowance is None:
            return
        try:
            for kind, body in self._reader.feed(data):
                if self._call:
                    self._call.on_frame(kind, body)
                else:
                    self._begin(kind, body)
            self._charge(self._allowance)
        except Refused as refusal:
            self._turn_away(refusal)
        except (ValueError, LookupError, OverflowError):
            self._turn_away(Refused("that is not a message of Rota's"))

    def _charge(self, allowance: allowances.Allowance) -> None:
        """For the part of a frame that has arrived."""
        buffer = self._reader.buffer
        if buffer and not self._call and buffer[:1] != wire.REQUEST:
            raise ValueError
        more, self._buffered = len(buffer) - self._buffered, len(buffer)
        allowance.buffer(more, frames.body_size(buffer))

    def _begin(self, kind: bytes, request: bytes) -> None:
        assert self._caller and self._deadline
        if kind != wire.REQUEST:
            raise ValueError
        self._deadline.cancel()
        self._call = RemoteCall(self, request, self._caller)
        allowances.check_sizes(self._call.fields)
        self._task = asyncio.create_task(self._serve(self._call))

    def _turn_away(self, refusal: Refused) -> None:
        self.transport.write(
            frames.pack(wire.ERR, f"rota: error: {refusal}\n".encode())
            + frames.pack(wire.EXIT, b"1")
        )
        self.connection_lost(None)
        self.transport.close()

    async def _serve(self, call: RemoteCall) -> None:
        status = 1
        if call.uid != os.geteuid() and not self.service.multi_user:
            call.warn("rota: Access/permission denied: this cluster belongs to another user")
        elif call.caller.refusal:
            call.warn(f"rota: Access/permission denied: {call.caller.refusal}")
        elif call.fields.get(Field.VERSION) != wire.VERSION:
            call.warn("rota: the controller runs another version of Rota; run `rota restart`")
        elif call.argv[0] in LOCAL_COMMANDS:  # It would run here, with our rights.
            call.warn("rota: Access/permission denied: that command runs only on the caller's side")
        else:
            try:
                call.account = await account_of(call.uid)
                status = await self._dispatch(call)
            except Exception as error:
                log.exception("the command %r failed", call.argv[0])
                call.warn(f"rota: internal error ({error!r}); see the controller's log")
        call.send(wire.EXIT, b"%d" % status)
        call.send_now()
        self.transport.close()
