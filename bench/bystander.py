"""How long small requests wait while the controller does something else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from multiprocessing.connection import Connection

from bench import peers
from rota.client.request import Controller


def _ask(home: str, job: int, pause_s: float, pipe: Connection) -> None:
    controller, waits = Controller(home), []
    while True:
        while pipe.poll(pause_s):
            pipe.recv()
            pipe.send(waits)
            waits = []
        start = time.perf_counter()
        assert controller.ask("jobs", str(job))[0]["id"] == job
        waits.append((time.perf_counter() - start) * 1000)


class Bystander:
    """Another process, which asks about one job again and again."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def waits_ms(self) -> list[float]:
        """Since the last call."""
        self._pipe.send(None)
        return self._pipe.recv()


@contextmanager
def bystander(commands: peers.Commands, job: int, pause_s: float = 0.01) -> Iterator[Bystander]:
    ours, theirs = get_context("spawn").Pipe()
    arguments = commands.environment["ROTA_HOME"], job, pause_s, theirs
    process = get_context("spawn").Process(target=_ask, args=arguments)
    process.start()
    theirs.close()
    try:
        (watcher := Bystander(ours)).waits_ms()
        yield watcher
    finally:
        process.terminate()
        process.join()
