"""Whether the node, and each of its GPUs, can take work at present."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from rota.agent import gpus
from rota.model.messages import Condition, Report
from rota.model.node import Gpu, Health

_NVML_DEADLINE_S = 10


class Watch:
    def __init__(
        self,
        devices: tuple[Gpu, ...],
        booked: Callable[[], set[int]],
        report: Callable[[Report], None],
    ) -> None:
        self.health = Health()
        self.devices = [gpu for gpu in devices if gpu.uuid]
        self._booked, self._report = booked, report
        self._nvml = ThreadPoolExecutor(1)  # A hung driver costs one thread, never the loop.

    def set_fault(self, fault: str) -> None:
        self._publish(replace(self.health, fault=fault))

    async def look(self) -> dict[int, str]:
        """Find out, and report, which GPUs are in use outside the cluster."""
        booked = self._booked()
        free = [gpu for gpu in self.devices if gpu.index not in booked]
        look = asyncio.get_running_loop().run_in_executor(self._nvml, gpus.outside_users, free)
        try:
            foreign = await asyncio.wait_for(look, _NVML_DEADLINE_S)
        except TimeoutError:
            foreign = {gpu.index: "not answering" for gpu in free}
        booked = self._booked()
        foreign = {index: user for index, user in foreign.items() if index not in booked}
        self._publish(replace(self.health, foreign_gpus=tuple(foreign.items())))
        return foreign

    def _publish(self, health: Health) -> None:
        if health != self.health:
            self.health = health
            self._report(Condition(health))
