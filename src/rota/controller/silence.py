"""Noticing nodes that have gone quiet."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from rota.engine import nodes

if TYPE_CHECKING:
    from rota.controller.service import Service


async def watch_for_silence(service: "Service") -> None:
    """Silence is counted in looks, not by the clock, so a stalled controller blames nobody."""
    silences: dict[str, float] = {}
    while True:
        period_s = min(1.0, service.config.cluster.heartbeat_s)
        await asyncio.sleep(period_s)
        config, hosts = service.config.cluster, service.cluster.hosts.named
        heard, service.agents.heard = service.agents.heard, set()
        with_agents = {name for name, host in hosts.items() if not host.node.machine.runs_pods}
        silences = {name: silences.get(name, 0) + period_s for name in with_agents - heard}
        for name in heard & hosts.keys():
            if hosts[name].is_lost:
                service.agents.welcome(name)
            elif hosts[name].is_torpid:
                service.post(partial(nodes.on_silence, name=name, is_torpid=False, is_lost=False))
        soonest_s = min(filter(None, (config.torpid_after, config.lost_after)), default=0)
        for name in [name for name, silence_s in silences.items() if silence_s >= soonest_s]:
            is_torpid = 0 < config.torpid_after <= silences[name]
            # With one agent there is nowhere else to run its jobs, so they may as well go on.
            is_lost = 0 < config.lost_after <= silences[name] and len(with_agents) > 1
            if is_torpid > hosts[name].is_torpid or is_lost > hosts[name].is_lost:
                service.post(
                    partial(nodes.on_silence, name=name, is_torpid=is_torpid, is_lost=is_lost)
                )
