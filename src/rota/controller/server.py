"""The Unix socket on which commands arrive. The kernel says who is calling."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from rota.client.home import short_hostname
from rota.client.relay import LOCAL_COMMANDS
from rota.controller.call import Call, Caller
from rota.controller.users import account_of
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.listening import peer_ids
from rota.wire.relay import Field

if TYPE_CHECKING:
    from rota.controller.service import Service

log = logging.getLogger(__name__)

_MAX_FRAME_BYTES = wire.MAX_FILE_BYTES + 2**16

Dispatch = Callable[[Call], Awaitable[int]]


class RemoteCall(Call):
    def __init__(self, connection: "Connection", request: bytes, caller: Caller) -> None:
        super().__init__(dict(frames.Reader().feed(request)), caller)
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
        self._call: RemoteCall | None = None
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    def connection_lost(self, _error: Exception | None) -> None:
        if self._task:
            self._task.cancel()
        self._call = self._task = None

    def cut_off(self) -> None:
        if self._call:
            self._call.is_cut_off = True
        self.connection_lost(None)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        for kind, body in self._reader.feed(data):
            if self._call:
                self._call.on_frame(kind, body)
            elif kind == wire.REQUEST:
                self._begin(body)
            else:
                self.transport.abort()
        if frames.body_size(self._reader.buffer) > _MAX_FRAME_BYTES:
            self.transport.abort()

    def _begin(self, request: bytes) -> None:
        caller = self._caller or Caller(*peer_ids(self.transport), short_hostname())
        self._call = RemoteCall(self, request, caller)
        self._task = asyncio.create_task(self._serve(self._call))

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
