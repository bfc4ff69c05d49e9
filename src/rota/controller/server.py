"""The Unix socket on which commands arrive. The kernel says who is calling."""

import asyncio
import logging
import os
import socket
import struct
from collections.abc import Awaitable, Callable

from rota.controller.call import Call
from rota.controller.service import Service
from rota.wire import frames
from rota.wire import relay as wire
from rota.wire.relay import Field

log = logging.getLogger(__name__)

_MAX_FRAME_BYTES = wire.MAX_FILE_BYTES + 2**16

Dispatch = Callable[[Call], Awaitable[int]]


class RemoteCall(Call):
    def __init__(self, connection: "Connection", request: bytes, uid: int, gid: int) -> None:
        super().__init__(dict(frames.Reader().feed(request)), uid, gid)
        self.connection = connection

    @property
    def service(self) -> Service:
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

    def __init__(self, service: Service, dispatch: Dispatch) -> None:
        self.service, self._dispatch = service, dispatch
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
        peer = self.transport.get_extra_info("socket")
        _, uid, gid = struct.unpack(
            "iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        self._call = RemoteCall(self, request, uid, gid)
        self._task = asyncio.create_task(self._serve(self._call))

    async def _serve(self, call: RemoteCall) -> None:
        status = 1
        if call.uid != os.geteuid():
            call.warn("rota: Access/permission denied: this cluster belongs to another user")
        elif call.fields.get(Field.VERSION) != wire.VERSION:
            call.warn("rota: the controller runs another version of Rota; run `rota restart`")
        else:
            try:
                status = await self._dispatch(call)
            except Exception as error:
                log.exception("the command %r failed", call.argv[0])
                call.warn(f"rota: internal error ({error!r}); see the controller's log")
        call.send(wire.EXIT, b"%d" % status)
        call.send_now()
        self.transport.close()
