"""The real controller and the real agent, each on a loop of the simulation's."""

import logging
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from rota.agent import daemon, flock, uplink
from rota.controller import agents, service
from rota.controller.silence import watch_for_silence
from rota.controller.tunnels import Tunnels
from rota.store import history, store
from rota.store.database import StoreError
from rota.store.sqlite import Sqlite
from tests.simulation.machinery import Inert, Loop, Slot, Socket, Spool

HOME = Path("/nonexistent")


class Crash(BaseException):
    """kill -9."""


@contextmanager
def isolated(simulation):
    db = Sqlite(Path(":memory:"))
    stand_ins = {
        time: {"time": lambda: simulation.now},
        store: {"connect": lambda _: db},
        history: {"connect": lambda _: db},
        service: {"read_config": lambda _: simulation.config},
        agents: {"LocalPort": lambda on_message, _: Socket(on_message)},
        uplink: {"LocalLine": lambda _home, on_message, _: Socket(on_message)},
        daemon: {"Tenants": NoTenants, "Sampler": Inert, "Preparer": Inert},
        flock: {"Slot": Slot, "cgroups": Inert(), "strays": Inert()},
        agents.log: {"exception": reraise},
    }
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.NOTSET)
        for target, names in stand_ins.items():
            stack.enter_context(patch.multiple(target, **names))
        logging.disable()
        yield


def reraise(*_):
    raise


class NoTenants(Inert):
    def present(self):
        return []


class Store(store.Store):
    def commit(self, changes, blobs):
        self.simulation.at_boundary(may_fail=True)
        super().commit(changes, blobs)
        assert self is self.simulation.store, "a deposed controller has committed"
        self.simulation.check_commit(changes)
        self.simulation.at_boundary(may_fail=False)


class Controller(service.Service):
    def __init__(self, simulation):
        self.loop, own = Loop(lambda: simulation.elapsed_s), Store(HOME)
        own.simulation = simulation
        with self.loop.entered():
            super().__init__(HOME, own, simulation.config, multi_user=False)
            self.agents.tunnels = Tunnels(self, None)
            self.spawn(watch_for_silence(self))
        self.socket = self.agents._local
        self.socket.send = lambda route, data: simulation.send_orders(route, data)
        self.post(lambda _: None)

    def _recover(self, error):
        """A real one would hide its own bugs."""
        if not isinstance(error, StoreError):
            raise error
        super()._recover(error)


class Node:
    def __init__(self, simulation, machine):
        self._simulation, self.machine, self.name = simulation, machine, machine.name
        self.launches, self.spool = simulation.launches, Spool(node=self, shepherds=[])
        self.loop = self.connection = None
        self.is_cut_off = False

    def start_agent(self):
        if self.loop:
            self.loop.close()
        self.loop = Loop(lambda: self._simulation.elapsed_s)
        link = uplink.Uplink(HOME, HOME, forwards=False, is_shared=False)
        agent = daemon.Agent(self.machine, self.spool, link)
        self.loop.create_task(agent.flock.adopt())
        self.loop.create_task(link.open(agent._obey))
        self.loop.run_what_is_due()
        self.socket = link._lines[HOME]
        self.socket.send = lambda data: self.connection and self.connection.reports.append(data)

    def reboot(self, keeps_records):
        """Records are not synced."""
        self.machine = replace(self.machine, boot_id=self.machine.boot_id + "+")
        self.spool.shepherds *= keeps_records
        for shepherd in self.spool.shepherds:
            shepherd.is_alive, shepherd.slot = False, None

    def running(self):
        return [shepherd for shepherd in self.spool.shepherds if shepherd.is_running]
