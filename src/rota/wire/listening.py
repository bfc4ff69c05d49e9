"""Serving the Unix socket on which commands arrive."""

import asyncio
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rota.wire.sockets import Address


async def listen(
    folder: Path, name: str, protocol: Callable[[], asyncio.Protocol], is_public: bool
) -> asyncio.Server:
    # The name never goes missing, even in a restart: callers take that for a cluster that is down.
    with Address(str(folder), f"{name}.{os.getpid()}") as path:
        with suppress(FileNotFoundError):
            os.unlink(path)
        server = await asyncio.get_running_loop().create_unix_server(protocol, path, backlog=4096)
        os.chmod(path, 0o666 if is_public else 0o600)
        os.replace(path, folder / name)
    return server


def peer_ids(transport: asyncio.BaseTransport) -> tuple[int, int]:
    """The uid and gid at the other end, as the kernel gives them."""
    credentials = transport.get_extra_info("socket").getsockopt(
        socket.SOL_SOCKET, socket.SO_PEERCRED, 12
    )
    _, uid, gid = struct.unpack("iII", credentials)
    return uid, gid
