"""srun's presence: carrying its streams and signals, and ending its work when it vanishes."""

import asyncio
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from rota.controller.call import Call
from rota.engine import control, lifecycle
from rota.engine.cluster import Cluster
from rota.model.errors import Code, Refused
from rota.model.job import LIVE, Share, Step, StepId
from rota.model.messages import Packet
from rota.model.spec import Program, Work
from rota.wire import relay as wire

if TYPE_CHECKING:
    from rota.controller.service import Service


@contextmanager
def attending(call: Call, job_id: int | None) -> Iterator[None]:
    """What the caller starts in here, as a job or as a step of `job_id`, ends if it goes away."""
    service = call.service
    service.attendants[call.key] += 1
    try:
        yield
    except (Exception, asyncio.CancelledError):
        if call.is_cut_off:
            _await_return(service, call.key, job_id)
        else:
            service.post(partial(abandon, call.key, job_id))
        raise
    finally:
        service.attendants[call.key] -= 1
        if not service.attendants[call.key]:
            del service.attendants[call.key]


async def attend(call: Call, steps: Sequence[Step], work: Work, program: Program) -> None:
    """Connect the caller to its steps, until they end. It has one for each part of a job."""
    service, agents = call.service, call.service.agents
    require_own(call, steps[0].id.job)
    ends = [(step.id, share.node) for step in steps for share in step.shares]
    positions = {end: position for position, end in enumerate(ends)}
    shares = [share for step in steps for share in step.shares]
    opening = b"%d %s %s" % (
        len(ends),
        b",".join(b"%d" % position for position in _readers(shares, work, program)),
        wire.RAW_TERMINAL if program.terminal else b"",
    )

    def from_node(step_id: StepId, node: str, packet: bytes | None) -> None:
        if (step_id, node) not in positions:
            return
        if packet is None:
            call.send(wire.ATTACH, opening)
        else:
            call.send(wire.PACKET, positions[step_id, node].to_bytes(4) + packet)
        call.send_now()

    def from_caller(kind: bytes, body: bytes) -> None:
        if kind == wire.PACKET:
            step_id, node = ends[int.from_bytes(body[:4])]
            agents.send(node, [Packet(step_id, body[4:])])
        elif kind == wire.SIGNAL:
            for step in steps:
                service.post(partial(_forward, step, int(body)))

    listeners = {step.id: partial(from_node, step.id) for step in steps}
    agents.listeners.update(listeners)
    call.on_frame = from_caller
    try:
        from_node(*ends[0], None)
        for step in steps:
            await service.until(step.id.job, partial(_has_ended, step))
    finally:
        for step_id, listener in listeners.items():
            if agents.listeners.get(step_id) is listener:
                del agents.listeners[step_id]


def _has_ended(step: Step, cluster: Cluster) -> bool:
    return cluster.live_step(step.id) is None


def require_own(call: Call, job_id: int) -> None:
    """A caller who comes back with a job's id has not thereby shown that it is theirs."""
    job = call.service.cluster.jobs.get(job_id)
    if job and job.spec.uid != call.uid and not call.is_admin:
        raise Refused(f"job {job_id} belongs to another user", code=Code.DENIED)


def _readers(shares: Sequence[Share], work: Work, program: Program) -> list[int]:
    """The positions of the nodes that have a task reading srun's input."""
    positions, first = [], 0
    for position, share in enumerate(shares if work.stdin is None else ()):
        if program.stdin_rank is None or first <= program.stdin_rank < first + share.tasks:
            positions.append(position)
        first += share.tasks
    return positions


def _forward(step: Step, number: int, cluster: Cluster) -> None:
    live = cluster.live_step(step.id)
    # When a job is stopped, its srun gets SIGTERM too; the tasks need it only once.
    if live and not (live.stopping and number == signal.SIGTERM):
        control.signal_step(cluster, live, number)


def abandon(key: bytes, job_id: int | None, cluster: Cluster) -> None:
    """End what the srun with this key started: its own job, or a step of `job_id`."""
    job = cluster.jobs.get(cluster.keyed.get(key) or job_id or 0)
    if job is None or job.state not in LIVE or not key:
        return
    if job.key == key:
        job.detail = job.detail or "the command that waited for it went away"
        control.cancel(cluster, job, job.spec.uid)
    for part in cluster.crew_of(job) if job.spec.parts else [job]:
        for step in cluster.steps.get(part.id, {}).values():
            if (step.spec.key if step.spec else part.key) == key:
                lifecycle.stop_step(cluster, step, unattended=True)


def await_returns(service: "Service") -> None:
    """After a restart, give every srun and salloc time to come back."""
    cluster = service.cluster
    for job in cluster.jobs.values():
        if not (job.spec.is_batch or job.spec.is_detached) and job.state in LIVE:
            _await_return(service, job.key, job.id)
    for job_id, steps in cluster.steps.items():
        for step in steps.values():
            if step.spec:
                _await_return(service, step.spec.key, job_id)


def _await_return(service: "Service", key: bytes, job_id: int | None) -> None:
    def check() -> None:
        if key not in service.attendants:
            service.post(partial(abandon, key, job_id))

    asyncio.get_running_loop().call_later(service.config.cluster.client_grace, check)
