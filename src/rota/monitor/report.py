"""What a job or array asked for, what it used, and what to ask for next time."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import TypedDict

from msgspec.msgpack import decode, encode

from rota.controller.call import Call
from rota.engine.cluster import Cluster
from rota.model.job import LIVE, Job
from rota.model.usage import Usage, percent
from rota.monitor.advice import Advisor, Ceilings
from rota.monitor.columns import NONE, UNKNOWN, duration, size
from rota.monitor.outcome import Outcome, outcome_of


class Report(TypedDict):
    """For an array, what was asked is one task's, and a peak or length is that of the greatest."""

    id: str
    name: str
    user: str
    states: dict[str, int]
    nodes: int | None
    cpus: float | None
    memory_bytes: int | None
    gpus: int | None
    time_limit_s: int | None
    elapsed_s: float | None
    cpu_time_s: float | None
    cpu_efficiency: float | None
    memory_peak_bytes: int | None
    gpu_percent: float | None
    gpu_memory_peak_bytes: int | None
    advice: list[str]


async def report_on(call: Call, label: str, jobs: list[Job]) -> Report:
    """The jobs must be ones that the caller may see."""
    if jobs[0].spec.parts:  # The parts of a heterogeneous job have no advice in common.
        label, jobs = jobs[0].label, jobs[:1]
    service, now = call.service, time.time()
    started, tracks = [job for job in jobs if job.run], service.meter.tracks
    live = {job.id: service.meter.figures(job, now) for job in started if job.id in tracks}
    frozen = encode({job_id: tracks[job_id].usage for job_id in live})  # The loop changes these.
    ceilings = _ceilings(
        service.cluster, started[0].run.queue if started and started[0].run else ""
    )

    def work_out() -> Report:
        ids = [job.id for job in started]
        steps = service.history.steps(ids)
        usages = service.history.usage(ids) | decode(frozen, type=dict[int, Usage])
        runs = [outcome_of(j, steps[j.id], usages.get(j.id), live.get(j.id), now) for j in started]
        return _summary(label, jobs, runs, ceilings)

    return await asyncio.to_thread(work_out)


def _ceilings(cluster: Cluster, queue: str) -> Ceilings:
    if queue not in cluster.config.queues:
        return Ceilings(0, 0)
    config, hosts = cluster.config.queues[queue], cluster.hosts.among(cluster.queues.nodes[queue])
    largest_mb = max((host.node.machine.memory_mb for host in hosts), default=0)
    return Ceilings(config.max_time, min(largest_mb, config.max_mem or largest_mb))


def _summary(label: str, jobs: list[Job], runs: list[Outcome], ceilings: Ceilings) -> Report:
    states = Counter[str]()
    for job in jobs:
        states[job.state] += job.task_count
    shares, spec = runs[0].run.shares if runs else (), jobs[0].spec
    measured = [run for run in runs if run.mean_cpus is not None]
    gpu_means = [mean for run in runs for mean in run.gpu_means]
    return Report(
        id=label,
        name=jobs[0].work.name,
        user=spec.user,
        states=dict(states),
        nodes=len(shares) or None,
        cpus=runs[0].cpus if runs else None,
        memory_bytes=sum(share.memory_mb for share in shares) * 2**20 or None,
        gpus=runs[0].gpus if runs else None,
        time_limit_s=spec.time_limit_s or None,
        elapsed_s=max((run.elapsed_s for run in runs), default=None),
        cpu_time_s=sum(run.cpu_s or 0 for run in measured) if measured else None,
        cpu_efficiency=percent(
            sum((run.mean_cpus or 0) * run.elapsed_s for run in measured),
            sum(run.cpus * run.elapsed_s for run in measured),
        ),
        memory_peak_bytes=max((sum(run.node_peaks) for run in runs), default=0) or None,
        gpu_percent=round(fmean(gpu_means), 1) if gpu_means else None,
        gpu_memory_peak_bytes=max((run.gpu_peak_bytes for run in runs), default=0) or None,
        advice=Advisor(runs, LIVE.isdisjoint(states), ceilings).lines() if runs else [],
    )


def comparison(report: Report) -> Iterator[tuple[str, str, str, str]]:
    """For each resource: its name, what was asked, what was used, and what part that is."""

    def part(share: float | None) -> str:
        return NONE if share is None else f"{share:.0f}%"

    cpus, efficiency = report["cpus"], report["cpu_efficiency"]
    busy = UNKNOWN if efficiency is None else f"{efficiency * (cpus or 0) / 100:.2f} on average"
    yield "CPUs", str(cpus), busy, part(efficiency)
    booked, peak = report["memory_bytes"], report["memory_peak_bytes"]
    used = f"{size(peak)} at most" if peak else UNKNOWN
    yield "Memory", size(booked) if booked else NONE, used, part(percent(peak, booked))
    if gpus := report["gpus"]:
        use, peak = report["gpu_percent"], report["gpu_memory_peak_bytes"]
        busy = UNKNOWN if use is None else f"{use * gpus / 100:.2f} on average"
        yield "GPUs", str(gpus), busy + (f", {size(peak)} at most" if peak else ""), part(use)
    limit_s, elapsed_s = report["time_limit_s"], report["elapsed_s"] or 0
    limit = duration(limit_s) if limit_s else NONE
    yield "Time", limit, duration(elapsed_s), part(percent(elapsed_s, limit_s))
