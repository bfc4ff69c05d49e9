"""Adds the nodes' samples up into what each running job has used.

Samples change no decision, so they stay out of the engine and its turns. They reach the store with
the job's end, and a few at a time while it runs. A job that ends unsampled costs nothing here.
"""

import asyncio
import logging
import time
from collections import defaultdict
from heapq import nsmallest
from statistics import fmean
from typing import TYPE_CHECKING

from rota.model.job import ACTIVE, Job, Run, Share, Step
from rota.model.messages import GpuSample, Sample, StepSample
from rota.model.records import Changes
from rota.model.usage import Figures, GpuUse, Part, Usage, extended
from rota.store.database import StoreError

if TYPE_CHECKING:
    from rota.controller.service import Service

log = logging.getLogger(__name__)

FRESH_S = 10  # What is older counts as unknown.
_LEAST_SPAN_S = 1  # CPU time comes in hundredths of a second.
_SAVE_S, _SAVED_AT_ONCE = 30, 500


class Track:
    """One run."""

    __slots__ = ("ended_s", "saved_at", "steps", "usage")

    def __init__(self, usage: Usage) -> None:
        self.usage, self.saved_at = usage, 0.0
        self.ended_s: dict[str, float] = {}  # the CPU time of finished steps, by node
        self.steps: defaultdict[str, dict[int, StepSample]] = defaultdict(dict)  # of live ones

    def add(
        self, share: Share, at_s: float, steps: list[StepSample], gpus: dict[int, GpuSample]
    ) -> bool:
        part = self.usage.parts.get(share.node) or Part()
        span_s, live = at_s - part.at_s, self.steps[share.node]
        if span_s < _LEAST_SPAN_S:
            return False
        for sample in steps:
            if before := live.get(sample.step.number):
                sample.cpu_s = max(sample.cpu_s, before.cpu_s)
                sample.task_bytes = max(sample.task_bytes, before.task_bytes)
            live[sample.step.number] = sample
        cpu_s = self.ended_s.get(share.node, 0) + sum(sample.cpu_s for sample in live.values())
        part.at_s, part.busy_cpus = at_s, max(0, cpu_s - part.cpu_s) / span_s
        part.cpu_s, part.memory_bytes = cpu_s, sum(sample.memory_bytes for sample in steps)
        part.peak_bytes = max(part.peak_bytes, part.memory_bytes)
        for index in gpus.keys() & share.gpus:
            use = part.gpus.setdefault(index, GpuUse())
            use.percent = gpus[index].percent
            use.peak_bytes = max(use.peak_bytes, gpus[index].memory_bytes or 0)
            if use.percent is not None:
                use.seen_s += span_s
                use.busy_s += span_s * use.percent / 100
        self.usage.parts[share.node] = part
        return True

    def end_step(self, step: Step) -> None:
        for node, exit in step.exits.items():
            last = self.steps[node].pop(step.id.number, None)
            cpu_s = max(exit.user_s + exit.system_s, last.cpu_s if last else 0)
            self.ended_s[node] = self.ended_s.get(node, 0) + cpu_s

    def gpu_percent(self, run: Run) -> float | None:
        """The mean of its GPUs at the last sample, if they all answered."""
        known = [gpu.percent for gpu in self.usage.gpus if gpu.percent is not None]
        is_whole = known and len(known) == sum(len(share.gpus) for share in run.shares)
        return fmean(known) if is_whole else None


class Meter:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._nodes: dict[str, tuple[float, Sample]] = {}
        self._saving: asyncio.TimerHandle | None = None
        runs = {job.id: job.run for job in service.cluster.jobs.values() if job.state in ACTIVE}
        self.tracks = {
            job_id: Track(usage)
            for job_id, usage in service.history.usage(runs).items()
            if (run := runs[job_id]) and run.attempt == usage.attempt
        }
        with_steps = [job_id for job_id, run in runs.items() if run and run.steps_started]
        for steps in service.history.steps(with_steps).values():
            for step in steps:
                self._note_step(step)

    def node(self, name: str) -> Sample | None:
        heard_at, sample = self._nodes.get(name, (0.0, None))
        return sample if time.monotonic() - heard_at <= FRESH_S else None

    def figures(self, job: Job, now: float) -> Figures | None:
        """For a running job, unless a node that runs some of it has not been heard lately."""
        track = self.tracks.get(job.id)
        if not (track and track.usage.parts and job.run):
            return None
        elapsed_s = max(job.elapsed_s(now), _LEAST_SPAN_S)
        parts = {n: p for n, p in track.usage.parts.items() if elapsed_s - p.at_s <= FRESH_S}
        if len(parts) < len(job.run.shares):
            unheard = set(job.run.nodes) - parts.keys()
            steps = self._service.cluster.steps.get(job.id, {}).values()
            if any(share.node in unheard for step in steps for share in step.shares):
                return None
            parts |= {node: Part(elapsed_s, track.ended_s.get(node, 0)) for node in unheard}
        return Figures.of(parts.values())

    def hear(self, node: str, sample: Sample) -> None:
        cluster, now = self._service.cluster, time.time()
        self._nodes[node] = time.monotonic(), Sample(sample.load, sample.free_bytes)
        by_job = defaultdict(list)
        for each in sample.steps:
            if step := cluster.live_step(each.step):
                by_job[step.id.job].append(each)
        host = cluster.hosts.named.get(node)
        for owner, share in host.shares.items() if host else ():
            # What holds a node without running a step there or elsewhere cannot be measured.
            if isinstance(owner, int) and cluster.steps.get(owner):
                self._add(cluster.jobs[owner], share, now, by_job[owner], sample.gpus)
        if self.tracks and not self._saving:
            self._saving = asyncio.get_running_loop().call_later(_SAVE_S, self.save, _SAVED_AT_ONCE)

    def _add(
        self,
        job: Job,
        share: Share,
        now: float,
        steps: list[StepSample],
        gpus: dict[int, GpuSample],
    ) -> None:
        assert job.run
        track, at_s = self._track(job.id, job.run), job.elapsed_s(now)
        leads = share.node == job.run.shares[0].node
        if track.add(share, at_s, steps, gpus) and leads and (whole := self.figures(job, now)):
            figures = whole.busy_cpus, whole.memory_bytes, track.gpu_percent(job.run)
            track.usage.history = extended(track.usage.history, at_s, *figures)

    def _track(self, job_id: int, run: Run) -> Track:
        if job_id not in self.tracks or self.tracks[job_id].usage.attempt != run.attempt:
            self.tracks[job_id] = Track(Usage(run.attempt))
        return self.tracks[job_id]

    def finished(self, changes: Changes) -> dict[int, Usage]:
        """What to store along with these changes."""
        return {i: usage for i in self._over(changes) if (usage := self.tracks[i].usage).parts}

    def note(self, changes: Changes) -> None:
        """Follow changes that have been committed."""
        for job_id in self._over(changes):
            del self.tracks[job_id]
        for step in changes.steps.values():
            if step.exits:
                self._note_step(step)

    def _over(self, changes: Changes) -> list[int]:
        jobs = (changes.jobs[job_id] for job_id in changes.jobs.keys() & self.tracks.keys())
        return [
            job.id
            for job in jobs
            if job.state not in ACTIVE or job.attempts != self.tracks[job.id].usage.attempt + 1
        ]

    def _note_step(self, step: Step) -> None:
        job = self._service.cluster.jobs.get(step.id.job)
        run = job.run if job and job.state in ACTIVE else None
        if run and run.attempt == step.id.attempt and step.ended_at is not None:
            self._track(step.id.job, run).end_step(step)

    def save(self, most: int | None = None) -> None:
        """Store the runs that were stored longest ago, or all, in one transaction."""
        self._saving, service, tracks = None, self._service, self.tracks
        chosen = nsmallest(most or len(tracks), tracks, lambda job_id: tracks[job_id].saved_at)
        for job_id in chosen:
            tracks[job_id].saved_at = time.monotonic()
        changes = Changes(service.cluster.next_id, usage={i: tracks[i].usage for i in chosen})
        try:
            if chosen:
                service.store.commit(changes, {})
        except StoreError as error:
            log.warning("could not store what running jobs have used: %r", error)
