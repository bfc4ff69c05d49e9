"""The controller's life, from opening its sockets to closing its store."""

import asyncio
import logging
import signal

from rota.client.home import SOCKET
from rota.controller.attendance import await_returns
from rota.controller.retention import delete_old_environments
from rota.controller.server import Connection, Dispatch
from rota.controller.service import Service
from rota.controller.silence import watch_for_silence
from rota.model.errors import Refused
from rota.wire.listening import listen


async def _reload(service: Service) -> None:
    try:
        await service.reload()
    except Refused as refusal:
        logging.error("the configuration was not reloaded: %s", refusal)


async def serve(service: Service, public_address: str | None, dispatch: Dispatch) -> None:
    await service.follow_kubernetes(service.config.kubernetes)
    await service.agents.listen(public_address, dispatch)
    server = await listen(
        service.home, SOCKET, lambda: Connection(service, dispatch), service.multi_user
    )
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGHUP, lambda: service.spawn(_reload(service))
    )
    service.spawn(watch_for_silence(service))
    service.spawn(delete_old_environments(service))
    await_returns(service)
    service.post(lambda _: None)  # The first turn, for whatever came due meanwhile.
    await service.stopping.wait()
    server.close()
    await service.follow_kubernetes(None)
    service.agents.close()
    service.meter.save()
    service.store.close()
