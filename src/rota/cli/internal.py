"""What `rota up` and `rota down` ask of the controller. Users do not call these."""

import asyncio
import os
from functools import partial

from rota.cli import backup
from rota.cli.output import print_object
from rota.controller.call import Call
from rota.controller.tunnels import FORWARDER
from rota.engine import control, nodes
from rota.engine.cluster import Cluster
from rota.model.errors import Refused
from rota.model.job import ACTIVE, LIVE, State
from rota.model.units import counted
from rota.slurm.command import Arguments, Command, Failure
from rota.slurm.getopt import Option

_STOP_MARGIN_S = 30


async def _describe(call: Call, _args: Arguments) -> None:
    service = call.service
    await service.change(lambda _: None)  # Inventories that have arrived are then in effect.
    peers = service.agents.peers
    described = {
        name: {
            "pid": peers[name].pid if host.online and name in peers else None,
            "cpus": host.node.machine.cpus,
            "memory_mb": host.node.machine.memory_mb,
            "gpus": len(host.node.machine.gpus),
            "fault": host.health.fault,
            "has_agent": not host.node.machine.runs_pods,
        }
        for name, host in service.cluster.hosts.named.items()
    }
    pending = sum(tasks for _, tasks in service.cluster.pending_tasks())
    counts = {"running": len(service.cluster.active_jobs()), "pending": pending}
    problem = service.kubernetes and service.kubernetes.problem
    forwarders = {
        peer.pid: n.partition(FORWARDER)[0] for n, peer in peers.items() if FORWARDER in n
    }
    own = {"pid": os.getpid(), "forwarders": forwarders, "kubernetes": problem}
    damaged = sorted(service.store.damaged) if call.is_admin else []
    print_object(call, {"nodes": described, "damaged": damaged} | own | counts)


async def _resume(call: Call, _args: Arguments) -> None:
    call.require_admin("start the cluster")
    call.service.paused = False
    await call.service.reload()
    if call.service.kubernetes:
        await call.service.kubernetes.await_news()
    await call.service.change(lambda _: None)


async def _quiesce(call: Call, args: Arguments) -> None:
    """Leave no job running, and start no more: with --only, on the nodes that are named."""
    call.require_admin("stop the cluster")
    service = call.service

    def stop(cluster: Cluster) -> list[int]:
        # Users' pods go on without their scheduler.
        jobs = [job for job in cluster.jobs.values() if not job.spec.pod]
        if "only" in args:
            jobs = [job for job in jobs if job.run and set(job.run.nodes) & set(args.operands)]
        running = [job for job in jobs if job.state in ACTIVE]
        if "cancel" not in args and (
            unfinished := [j for j in running if j.state is State.RUNNING]
        ):
            ids = ", ".join(job.label for job in unfinished[:5]) + ", ..." * (len(unfinished) > 5)
            problem = f"{counted(len(unfinished), 'job')} still running ({ids})"
            raise Refused(problem, "wait, or use `rota down --cancel`")
        # A waiting srun cannot outlast its cluster; waiting batch jobs are kept.
        for job in jobs:
            if job.state is State.RUNNING or (
                job.state in LIVE and not (job.spec.is_batch or job.spec.is_detached)
            ):
                control.cancel(cluster, job, call.uid)
        return [job.id for job in running]

    def has_stopped(job_id: int, cluster: Cluster) -> bool:
        return job_id not in cluster.jobs or cluster.jobs[job_id].state not in ACTIVE

    service.paused = True
    try:
        async with asyncio.timeout(service.config.cluster.kill_after + _STOP_MARGIN_S):
            for job_id in await service.change(stop):
                await service.until(job_id, partial(has_stopped, job_id))
    except (Refused, TimeoutError, asyncio.CancelledError) as error:
        service.paused = False
        service.post(lambda _: None)
        raise Failure(
            str(error) or "some processes do not die; `rota jobs` shows their jobs"
        ) from None
    if "only" in args:
        for name in args.operands:
            await service.change(partial(nodes.on_disconnect, name=name))
        service.paused = False
        service.post(lambda _: None)


COMMANDS = [
    backup.INTERNAL,
    Command("_describe", "", "", [], _describe),
    Command("_resume", "", "", [], _resume),
    Command("_quiesce", "", "", [Option("--cancel"), Option("--only")], _quiesce),
]
