"""Which silent nodes lose their jobs."""

import asyncio
from types import SimpleNamespace

import pytest

from rota.controller.silence import watch_for_silence
from rota.engine import nodes
from rota.model.node import Health
from tests.engine.world import World, machine


@pytest.mark.parametrize(("runs_pods", "is_lost"), [(False, True), (True, False)])
def test_a_node_is_lost_only_if_another_has_an_agent(runs_pods, is_lost):
    world = World(machine("n1"), config='[cluster]\ntorpid_after = "1s"\nlost_after = "1s"\n')
    world.do(nodes.on_pod_host, machine("n2", runs_pods=runs_pods), Health())
    host = world.cluster.hosts.named["n1"]
    agents = SimpleNamespace(heard=set())
    service = SimpleNamespace(
        config=world.config, cluster=world.cluster, agents=agents, post=world.do
    )

    async def watch():
        watching = asyncio.create_task(watch_for_silence(service))
        async with asyncio.timeout(20):
            while not host.is_torpid:
                await asyncio.sleep(0.05)
        watching.cancel()

    asyncio.run(watch())
    assert host.is_lost == is_lost
