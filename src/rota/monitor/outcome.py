"""What one run has used, from its steps' exits and its samples."""

from collections import Counter
from typing import NamedTuple

from rota.model.job import ACTIVE, Cause, Job, Run, Step
from rota.model.usage import Figures, Usage, points

_LOSSES = Cause.LOST, Cause.INTERRUPTED


class Outcome(NamedTuple):
    job: Job
    run: Run
    elapsed_s: float
    cpu_s: float | None
    mean_cpus: float | None
    most_cpus: float  # in its busiest stretch
    node_peaks: list[int]  # bytes, on each node where something was measured
    gpu_means: list[float]
    gpu_peak_bytes: int
    nodes_used: int
    tasks_used: int  # by its widest step

    @property
    def cpus(self) -> float:
        return sum(share.cpus for share in self.run.shares)

    @property
    def gpus(self) -> int:
        return sum(len(share.gpus) for share in self.run.shares)


def outcome_of(
    job: Job, steps: list[Step], usage: Usage | None, live: Figures | None, now: float
) -> Outcome:
    run, elapsed_s = job.run, job.elapsed_s(now)
    assert run
    steps = [step for step in steps if step.id.attempt == run.attempt]
    usage = usage if usage and usage.attempt == run.attempt else Usage(run.attempt)
    exits = [(node, exit) for step in steps for node, exit in step.exits.items()]
    # An exit knows the peak of its largest process. A sample knows their sum, but only then.
    peaks = Counter({node: part.peak_bytes for node, part in usage.parts.items()})
    for node, exit in exits:
        peaks[node] = max(peaks[node], exit.max_rss_kb * 1024)

    sampled = Figures.of(usage.parts.values()) if usage.parts else None
    is_lost = any(exit.cause in _LOSSES and not exit.max_rss_kb for _, exit in exits)
    if job.state not in ACTIVE and elapsed_s and +peaks and exits and not is_lost:
        total_s = sum(exit.user_s + exit.system_s for _, exit in exits)
        total_s = max(total_s, sampled.cpu_s if sampled else 0)
        figures: Figures | None = Figures(total_s, total_s / elapsed_s, 0, 0)
    else:  # It still runs, or its node or shepherd was lost with the totals.
        figures = live if job.state in ACTIVE else sampled
    mean_cpus = figures.mean_cpus if figures else None
    widths = (sum(share.tasks for share in step.shares) for step in steps if step.id.number >= 0)
    return Outcome(
        job,
        run,
        elapsed_s,
        figures.cpu_s if figures else None,
        mean_cpus,
        max([mean_cpus or 0, *(point.busy_cpus for point in points(usage.history))]),
        list((+peaks).values()),
        usage.gpu_means,
        max((gpu.peak_bytes for gpu in usage.gpus), default=0),
        len({share.node for step in steps for share in step.shares}),
        max(widths, default=1),
    )
