"""Many agents in one process. They speak the real protocol, but run nothing."""

import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import zmq
from msgspec.msgpack import decode, encode

from rota.model.messages import VERSION, Inventory, Orders, Reports, Welcome
from rota.model.node import Health, Machine


@contextmanager
def light_agents(address: str, count: int, cpus: int) -> Iterator[None]:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    context, poller, done = zmq.Context(), zmq.Poller(), threading.Event()
    context.set(zmq.MAX_SOCKETS, count)
    machines = {}
    for number in range(1, count + 1):
        socket = context.socket(zmq.DEALER)
        socket.probe_router = socket.immediate = True
        socket.connect(address)
        poller.register(socket, zmq.POLLIN)
        machines[socket] = Machine(f"n{number}", cpus, cpus * 4000)

    def serve() -> None:
        while not done.is_set():
            for socket, _ in poller.poll(500):
                if Welcome() in decode(socket.recv(), type=Orders).messages:
                    inventory = Inventory(machines[socket], Health(), [], [])
                    socket.send(encode(Reports(VERSION, [inventory])))

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        context.destroy(linger=0)
