"""srun's presence: carrying its streams and signals, and ending its work when it vanishes."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from rota.controller.call import Call
from rota.engine import control, lifecycle
from rota.engine.cluster import Cluster
from rota.model.job import LIVE, Step
from rota.model.messages import Packet
from rota.model.spec import Program
from rota.wire import relay as wire

if TYPE_CHECKING:
    from rota.controller.service import Service

# After a restart, how long each srun has to come back.
RETURN_GRACE_S = 60


async def attend(call: Call, step: Step, program: Program) -> None:
    """Connect the caller to a step, until the step ends."""
    service, agents = call.service, call.service.agents
    nodes = [share.node for share in step.shares]
    opening = b"%d %s %s" % (
        len(nodes),
        b",".join(b"%d" % position for position in _readers(step, program)),
        wire.RAW_TERMINAL if program.terminal else b"",
    )

    def from_node(node: str, packet: bytes | None) -> None:
        if node not in nodes:
            return
        if packet is None:
            call.send(wire.ATTACH, opening)
        else:
            call.send(wire.PACKET, nodes.index(node).to_bytes(4) + packet)
        call.send_now()

    def from_caller(kind: bytes, body: bytes) -> None:
        if kind == wire.PACKET:
            agents.send(nodes[int.from_bytes(body[:4])], [Packet(step.id, body[4:])])
        elif kind == wire.SIGNAL:
            service.post(partial(_forward, step, int(body)))

    agents.listeners[step.id], call.on_frame = from_node, from_caller
    try:
        from_node(nodes[0], None)
        await service.until(step.id.job, lambda cluster: _current(cluster, step) is None)
    finally:
        if agents.listeners.get(step.id) is from_node:
            del agents.listeners[step.id]


def _readers(step: Step, program: Program) -> list[int]:
    """The positions of the nodes that have a task reading srun's input."""
    positions, first = [], 0
    for position, share in enumerate(step.shares if program.stdin is None else ()):
        if program.stdin_rank is None or first <= program.stdin_rank < first + share.tasks:
            positions.append(position)
        first += share.tasks
    return positions


def _current(cluster: Cluster, step: Step) -> Step | None:
    live = cluster.steps.get(step.id.job, {}).get(step.id.number)
    return live if live and live.id == step.id else None


def _forward(step: Step, number: int, cluster: Cluster) -> None:
    live = _current(cluster, step)
    # When a job is stopped, its srun gets SIGTERM too; the tasks need it only once.
    if live and not (live.stopping and number == 15):
        control.signal_step(cluster, live, number)


def abandon(key: bytes, job_id: int | None, cluster: Cluster) -> None:
    """End what the srun with this key started: its own job, or a step of `job_id`."""
    job = cluster.jobs.get(cluster.keyed.get(key) or job_id or 0)
    if job is None or job.state not in LIVE:
        return
    if job.key == key:
        job.detail = job.detail or "its srun went away"
        control.cancel(cluster, job, job.spec.uid)
    for step in cluster.steps.get(job.id, {}).values():
        if (step.spec.key if step.spec else job.key) == key:
            lifecycle.stop_step(cluster, step, unattended=True)


async def end_the_unattended(service: "Service") -> None:
    cluster = service.cluster
    expected = {job.key: job.id for job in cluster.jobs.values() if not job.spec.is_batch}
    for steps in cluster.steps.values():
        expected |= {step.spec.key: step.id.job for step in steps.values() if step.spec}
    await asyncio.sleep(RETURN_GRACE_S)
    for key in expected.keys() - service.attendants:
        service.post(partial(abandon, key, expected[key]))
