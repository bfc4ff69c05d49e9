"""Many agents in one process. They speak the real protocol, but run nothing."""

import asyncio
import random
import resource
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import zmq
from msgspec.msgpack import Decoder, encode

from rota import __version__
from rota.agent.dial import dial
from rota.model import messages as m
from rota.model.membership import Membership
from rota.model.node import Health, Machine
from rota.wire.local import LocalLine
from rota.wire.zeromq import Endpoint

Target = Membership | Path  # a host that has joined, or the controller's home

_decode = Decoder(m.Orders).decode


class LightAgent:
    def __init__(self, context: zmq.Context, machine: Machine, target: Target) -> None:
        self.machine, self.is_admitted = machine, False
        self._heartbeat: asyncio.TimerHandle | None = None
        if isinstance(target, Path):
            self.endpoint = LocalLine(target, self._on_orders, lambda: None)
        else:
            self.endpoint = Endpoint(context.socket(zmq.DEALER), self._on_orders)
            dial(self.endpoint.socket, target)

    def _report(self, *reports: m.Report) -> None:
        self.endpoint.send(encode(m.Reports(m.VERSION, list(reports))))

    def _beat(self, period_s: float, share: float = 1) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        loop = asyncio.get_running_loop()
        self._heartbeat = loop.call_later(period_s * share, self._beat, period_s)
        self._report()

    def _on_orders(self, data: bytes) -> None:
        for order in _decode(data).messages:
            if isinstance(order, m.Configure):
                # Real agents drift apart. Beating together would cost the controller less.
                self._beat(order.heartbeat_s, random.Random(self.machine.name).random())
            elif isinstance(order, m.Welcome):
                self._report(m.Inventory(self.machine, Health(), [], []))
            elif isinstance(order, m.Admitted):
                self.is_admitted = True


def roomy_context(sockets: int) -> zmq.Context:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, sockets)
    return context


@contextmanager
def agents_for(targets: list[Target], cpus: int) -> Iterator[list[LightAgent]]:
    """Nodes n1, n2 and so on. The list fills as they start."""
    context, done, agents = roomy_context(len(targets)), threading.Event(), []

    async def serve() -> None:
        for number, target in enumerate(targets, start=1):
            machine = Machine(f"n{number}", cpus, cpus * 4000, version=__version__)
            agents.append(LightAgent(context, machine, target))
        await asyncio.to_thread(done.wait)
        for agent in agents:
            agent.endpoint.close()

    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        yield agents
    finally:
        done.set()
        thread.join()
        context.destroy(linger=0)


def light_agents(home: Path, count: int, cpus: int) -> AbstractContextManager[list[LightAgent]]:
    return agents_for([home] * count, cpus)
