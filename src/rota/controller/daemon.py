"""The controller's life, from opening its sockets to closing its store."""

import asyncio
import logging
import os
import signal
from contextlib import suppress

from rota.client.home import SOCKET
from rota.controller.attendance import end_the_unattended
from rota.controller.server import Connection, Dispatch
from rota.controller.service import Service
from rota.model.errors import Refused
from rota.wire.sockets import Address


async def _reload(service: Service) -> None:
    try:
        await service.reload()
    except Refused as refusal:
        logging.error("the configuration was not reloaded: %s", refusal)


async def serve(service: Service, agents_address: str, dispatch: Dispatch) -> None:
    service.agents.listen(agents_address)
    # The name never goes missing, even in a restart: callers take that for a cluster that is down.
    with Address(str(service.home), f"{SOCKET}.new") as path:
        with suppress(FileNotFoundError):
            os.unlink(path)
        loop = asyncio.get_running_loop()
        server = await loop.create_unix_server(
            lambda: Connection(service, dispatch), path, backlog=4096
        )
        os.replace(path, service.home / SOCKET)
    reloads: set[asyncio.Task[None]] = set()
    loop.add_signal_handler(
        signal.SIGHUP, lambda: reloads.add(asyncio.create_task(_reload(service)))
    )
    sweep = asyncio.create_task(end_the_unattended(service))
    service.post(lambda _: None)  # The first turn, for whatever came due meanwhile.
    await service.stopping.wait()
    sweep.cancel()
    server.close()
    service.agents.close()
    service.store.close()
