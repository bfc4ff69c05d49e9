"""A controller among several: it stands by, forwarding its home's commands, until it may lead.

A leader that loses the lease or the database starts its program afresh. So nothing of its term is
left, and there is one way to recover.
"""

import asyncio
import logging
import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NoReturn

import psutil

from rota import __version__
from rota.agent.directory import Directory
from rota.agent.uplink import Uplink
from rota.cli.home import Settings, open_to_users
from rota.client.home import place_of, short_hostname
from rota.client.request import ROTA
from rota.controller.configuration import read_config
from rota.controller.service import Service
from rota.model import messages as m
from rota.model.address import join_address, split_address
from rota.model.errors import Refused
from rota.model.membership import Seat
from rota.model.node import Health, Machine
from rota.store.database import Deposed, StoreError
from rota.store.lease import Lease
from rota.store.store import Store

log = logging.getLogger(__name__)

_POLL_S = 0.25


class Candidate:
    def __init__(self, home: Path, location: str, number: int, settings: Settings) -> None:
        self._home, self._location, self._number, self._settings = home, location, number, settings
        self._port: socket.socket | None = None  # bound, so that it is still free when we lead
        self._multi_user = settings.multi_user
        self._addresses: tuple[str, ...] = ()
        self._service: Service | None = None
        self._uplink = Uplink(home, None, forwards=True, is_shared=settings.multi_user)

    async def win(self) -> tuple[Service, str]:
        """Returns once this controller leads, with the address to listen on."""
        await self._uplink.open(self._on_order)
        lease = await self._stand_by()
        self._uplink.close()
        assert self._port
        own = join_address(*self._port.getsockname()[:2])
        self._port.close()
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._renew, args=(lease, loop), daemon=True).start()
        try:
            store = Store(self._location)
            service = Service(self._home, store, read_config(self._home), self._multi_user)
        except Deposed as error:
            self._step_down(error)
        except StoreError as error:
            raise Refused(f"cannot use the database: {error}") from None
        service.step_down, service.agents.controllers = self._step_down, self._addresses
        self._service = service
        log.info("this controller leads, in epoch %d", store.epoch)
        return service, own

    async def _stand_by(self) -> Lease:
        lease: Lease | None = None
        said = ""
        while True:
            try:
                lease = lease or await asyncio.to_thread(self._sit_down)
                leads = await asyncio.to_thread(lease.claim)
                await asyncio.to_thread(self._look_round, lease)
                if leads:
                    return lease
                news = "standing by, since another controller leads"
            except StoreError as error:
                if lease:
                    lease.close()
                lease, news = None, f"waiting for the database: {error}"
            if news != said:
                log.warning("%s", said := news)
            await asyncio.sleep(_POLL_S)

    def _renew(self, lease: Lease, loop: asyncio.AbstractEventLoop) -> None:
        """On a thread, so that a long turn does not look like a frozen controller."""
        try:
            while lease.claim():
                service = self._service
                epoch = self._look_round(lease)
                if service and epoch != service.store.epoch:
                    raise Deposed("the store has another writer")
                if service:
                    loop.call_soon_threadsafe(service.agents.announce, self._addresses)
                time.sleep(_POLL_S)
            raise Deposed("another controller has the lease")
        except Exception as error:
            self._step_down(error)

    def _step_down(self, cause: object = "the store cannot be written") -> NoReturn:
        if self._service and self._service.stopping.is_set():
            os._exit(0)
        log.warning("stepping down: %s", cause)
        os.execve(ROTA[0], [*ROTA, "controller"], os.environ | {"ROTA_HOME": str(self._home)})

    def _sit_down(self) -> Lease:
        lease, settings = Lease(self._location), self._settings
        listen = None if self._number else settings.listen  # It serves a home's first controller.
        own, place = list(_own_hosts(lease)), place_of(self._home)
        if self._port is None:
            self._port = _bind(listen) if listen else self._any_port(_outward(own), lease.seats())
        host, port = self._port.getsockname()[:2]
        if ip_address(host).is_unspecified:
            host = _outward([*own, *_interfaces()])
        address = join_address(host, port)
        lease.sit(Seat(place, self._number, os.getpid(), address, settings.multi_user))
        return lease

    def _any_port(self, host: str, seats: list[Seat]) -> socket.socket:
        """The one that it had before, if that is free."""
        for seat in seats:
            if (seat.place, seat.number) == (place_of(self._home), self._number):
                with suppress(Refused):
                    return _bind(join_address(host, split_address(seat.address)[1]))
        return _bound(host, 0)

    def _look_round(self, lease: Lease) -> int:
        """Learn of the other controllers, tell this home's agents, and return the epoch."""
        seats, (epoch, secret_key) = lease.seats(), lease.term()
        self._addresses = tuple(seat.address for seat in seats)
        self._multi_user = any(seat.multi_user for seat in seats)
        with suppress(OSError):
            if self._multi_user and not (os.geteuid() or self._uplink.gateway.serves_everyone):
                open_to_users(self._home, self._home)
                self._uplink.gateway.serves_everyone = True
            Directory(self._addresses, secret_key).write(self._home)
        return epoch

    def _on_order(self, order: m.Order) -> None:
        if isinstance(order, m.Welcome):
            machine = Machine(short_hostname(), cpus=0, memory_mb=0, version=__version__)
            self._uplink.introduce(m.Inventory(machine, Health(), [], [], os.getpid()))


def _bind(address: str) -> socket.socket:
    try:
        return _bound(*split_address(address))
    except OSError as error:
        raise Refused(f"cannot listen on {address}: {error.strerror}") from None


def _bound(host: str, port: int) -> socket.socket:
    family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    held = socket.socket(family)
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(place)
    return held


def _own_hosts(lease: Lease) -> Iterator[str]:
    """This host's numbers on the way to the other controllers and to the database."""
    others = [split_address(seat.address)[0] for seat in lease.seats()]
    for other in filter(None, [*others, lease.server_host()]):
        family = socket.AF_INET6 if ":" in other else socket.AF_INET
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((other, 1))  # That only looks up the route.
            yield probe.getsockname()[0]


def _interfaces() -> Iterator[str]:
    addresses = (each for some in psutil.net_if_addrs().values() for each in some)
    return (each.address for each in addresses if each.family == socket.AF_INET)


def _outward(hosts: Iterable[str]) -> str:
    return next((host for host in hosts if not ip_address(host).is_loopback), "127.0.0.1")
