"""Whether the node, and each of its GPUs, can take work at present."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from rota.agent import gpus
from rota.model.messages import Condition, Report
from rota.model.node import Gpu, Health

T = TypeVar("T")

_DEADLINE_S = 5
_GPU_LOOK_S, _MOUNT_LOOK_S = 1, 3


class Probe(Generic[T]):
    """A question that may hang. It has a thread of its own, so it can hold up no other."""

    def __init__(self, ask: Callable[[], T], if_late: T, deadline_s: float = _DEADLINE_S) -> None:
        self._ask, self._thread = ask, ThreadPoolExecutor(1)
        self._if_late, self._deadline_s = if_late, deadline_s
        self._answer: asyncio.Future[T] | None = None
        self._deadline = 0.0

    async def answer(self) -> T:
        if self._answer is None or self._answer.done():
            self._answer = asyncio.get_running_loop().run_in_executor(self._thread, self._ask)
            self._deadline = time.monotonic() + self._deadline_s
        answer = self._answer
        await asyncio.wait([answer], timeout=max(0, self._deadline - time.monotonic()))
        return answer.result() if answer.done() else self._if_late


class Watch:
    def __init__(
        self,
        devices: tuple[Gpu, ...],
        booked: Callable[[], set[int]],
        report: Callable[[Report], None],
    ) -> None:
        self.health = Health()
        self.required_mounts: tuple[str, ...] = ()
        self.shepherd_fault = self._mount_fault = ""
        self._booked, self._report = booked, report
        self._gpus: dict[int, Probe[str | None]] = {
            gpu.index: Probe(partial(gpus.outside_user, gpu), gpus.NOT_ANSWERING)
            for gpu in devices
            if gpu.uuid
        }
        self._foreign: dict[int, str] = {}
        self._mounts: dict[str, Probe[str | None]] = {}

    @property
    def has_lost_a_gpu(self) -> bool:
        return any(problem.startswith(gpus.NOT_ANSWERING) for problem in self._foreign.values())

    def set_fault(self, fault: str) -> None:
        self.shepherd_fault = fault
        self._publish()

    async def keep_looking(self) -> None:
        while True:
            for _ in range(_MOUNT_LOOK_S // _GPU_LOOK_S if self._gpus else 1):
                await asyncio.sleep(_GPU_LOOK_S if self._gpus else _MOUNT_LOOK_S)
                await self.look_at_gpus()
            await self.look_at_mounts()

    async def look_at_gpus(self, only: Iterable[int] | None = None) -> dict[int, str]:
        """Find out, and report, which GPUs are out of order or in use outside the cluster."""
        free = sorted((self._gpus.keys() & (self._gpus if only is None else only)) - self._booked())
        problems = await asyncio.gather(*(self._gpus[index].answer() for index in free))
        found, booked = self._foreign | dict(zip(free, problems, strict=True)), self._booked()
        self._foreign = {
            index: text for index, text in found.items() if text and index not in booked
        }
        self._publish()
        return self._foreign

    async def look_at_mounts(self) -> None:
        self._mounts = mounts = {
            path: self._mounts.get(path) or Probe(partial(_mount_problem, path), gpus.NOT_ANSWERING)
            for path in self.required_mounts
        }
        problems = await asyncio.gather(*(probe.answer() for probe in mounts.values()))
        pairs = zip(mounts, problems, strict=True)
        self._mount_fault = "; ".join(f"{path} is {problem}" for path, problem in pairs if problem)
        self._publish()

    def _publish(self) -> None:
        health = Health(
            self.shepherd_fault or self._mount_fault, tuple(sorted(self._foreign.items()))
        )
        if health != self.health:
            self.health = health
            self._report(Condition(health))


def _mount_problem(path: str) -> str | None:
    try:
        os.statvfs(os.path.join(path, "."))  # This reaches the server, and wakes an automounter.
    except PermissionError:
        pass  # Root may be squashed, but the server did answer.
    except OSError as error:
        return f"not usable ({error.strerror})"
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    wanted = os.fsencode(os.path.realpath(path)).replace(b" ", rb"\040")
    return None if any(line.split()[4] == wanted for line in lines) else "not mounted"
