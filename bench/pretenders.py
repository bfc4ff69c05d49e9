"""Light agents that pretend to run jobs, in a process of their own."""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

from msgspec.msgpack import decode

from bench import peers
from bench.light_agents import LightAgent, roomy_context
from rota.agent.sampler import PERIOD_S
from rota.model import messages as m
from rota.model.job import Exit
from rota.model.node import Machine


class Pretender(LightAgent):
    """It ends a short job at once, and makes up samples for a long one."""

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self._steps = {}

    def _on_orders(self, data: bytes) -> None:
        super()._on_orders(data)
        exits = []
        for order in decode(data, type=m.Orders).messages:
            if isinstance(order, m.Launch) and b"sleep" in order.script:
                self._steps[order.step] = time.time(), random.Random(order.step.job).random()
            elif isinstance(order, m.Launch):
                exits.append(m.Exited(order.step, Exit(time.time(), (0,))))
        if exits:
            self._report(*exits)

    async def keep_sampling(self) -> None:
        await asyncio.sleep(PERIOD_S * random.Random(self.machine.name).random())
        while True:
            steps = [
                m.StepSample(step, (time.time() - began) * rate, 2**30, 2**30)
                for step, (began, rate) in self._steps.items()
            ]
            self._report(m.Sample(1.0, 2**30, steps))
            await asyncio.sleep(PERIOD_S)


def _pretend(home: Path, nodes: int, cpus: int) -> None:
    async def serve() -> None:
        context = roomy_context(nodes)
        machines = (Machine(f"n{n}", cpus, 2**20) for n in range(1, nodes + 1))
        await asyncio.gather(*(Pretender(context, each, home).keep_sampling() for each in machines))

    asyncio.run(serve())


@contextmanager
def pretenders(commands: peers.Commands, nodes: int, cpus: int) -> Iterator[None]:
    home = Path(commands.environment["ROTA_HOME"])
    process = get_context("spawn").Process(target=_pretend, args=[home, nodes, cpus])
    process.start()
    try:
        peers.wait_until(lambda: commands.run("sinfo", "-ho", "%D %t") == f"{nodes} idle\n")
        yield
    finally:
        process.terminate()
        process.join()
