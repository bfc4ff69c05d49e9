"""What to ask for next time, as lines for a script. One set of lines must suit every run."""

from collections.abc import Iterator
from math import ceil
from statistics import fmean
from typing import NamedTuple

from rota.model.job import State
from rota.model.units import counted, format_memory
from rota.monitor.columns import LOW_PERCENT, duration, size
from rota.monitor.outcome import Outcome

_MARGIN, _TIGHT, _LOOSE = 1.25, 0.9, 0.7
_OVERUSE_PERCENT = 125
_CPU_NOISE = 0.2  # of a CPU
_UNUSED_GPU_PERCENT, _LOW_GPU_PERCENT = 1, 15


class Ceilings(NamedTuple):
    """The most that the queue would grant. 0 is no limit."""

    time_s: int
    node_memory_mb: int


class _Need(NamedTuple):
    """Memory in megabytes, or time in seconds."""

    used: float
    asked: int  # 0 if it did not say
    ran_out: bool
    ceiling: int
    units: tuple[int, int]  # what small and large amounts are rounded to

    def next_time(self, may_lower: bool) -> int:
        wanted = max(self.used * _MARGIN, self.used + self.units[0] / 2)
        wanted = 2 * (self.asked or self.used) if self.ran_out else wanted
        unit = self.units[wanted > 4 * self.units[1]]
        rounded = ceil(wanted / unit) * unit
        rounded = min(rounded, self.ceiling or rounded)
        if self.ran_out or (self.asked and self.used > _TIGHT * self.asked):
            return max(rounded, self.asked)
        is_loose = not self.asked or rounded < _LOOSE * self.asked
        return rounded if may_lower and is_loose else self.asked


class Advisor:
    def __init__(self, runs: list[Outcome], is_over: bool, ceilings: Ceilings) -> None:
        self._runs, self._ceilings = runs, ceilings
        self._request, self._shares = runs[0].job.spec.request, runs[0].run.shares
        self._states = {run.job.state for run in runs}
        self._ran_out_of_memory = State.OUT_OF_MEMORY in self._states or any(
            run.run.ran_out_of_memory for run in runs
        )
        # A run that was cut short does not show what a whole one needs.
        is_cut_short = self._ran_out_of_memory or State.TIMEOUT in self._states
        self._may_lower = is_over and State.COMPLETED in self._states and not is_cut_short
        self._it = "it" if len(runs) == 1 else "a task"
        # What the advice so far comes to, on each node.
        self._cpus = max(share.cpus for share in self._shares)
        self._gpus = max(len(share.gpus) for share in self._shares)

    def lines(self) -> list[str]:
        return [*self._on_cpus(), *self._on_gpus(), *self._on_memory(), *self._on_time()]

    def _on_cpus(self) -> Iterator[str]:
        runs = [run for run in self._runs if run.mean_cpus is not None and run.elapsed_s >= 1]
        if not runs:
            return
        request, cpus = self._request, runs[0].cpus
        mean = max(run.mean_cpus or 0 for run in runs)
        if LOW_PERCENT <= 100 * mean / cpus <= _OVERUSE_PERCENT:
            return
        most = mean if mean > cpus else min(cpus, max(run.most_cpus for run in runs))
        needed = max(1, ceil(most - _CPU_NOISE))
        why = f"{self._it} kept at most {most:.1f} of {counted(cpus, 'CPU')} busy"
        if needed == cpus > 1:
            yield f"# {self._it} needs its {cpus} CPUs at times, but {mean:.1f} on average"
        elif request.exclusive or request.cpus_per_gpu or request.min_cpus or request.overcommit:
            yield f"# {why}, so ask for about {needed}"
        else:
            yield from self._reshape(needed, why)

    def _reshape(self, needed: int, why: str) -> Iterator[str]:
        request, runs = self._request, self._runs
        nodes = max(1, *(run.nodes_used for run in runs))
        had_tasks = request.tasks or sum(share.tasks for share in self._shares[:nodes])
        # The tasks that srun started may be ranks that the program cannot do without.
        tasks = min(had_tasks, max(needed, nodes, *(run.tasks_used for run in runs)))
        each = ceil(needed / tasks)
        if nodes < len(self._shares):
            yield _line("nodes", nodes, f"nothing ran on the other {len(self._shares) - nodes}")
        if request.tasks and tasks < had_tasks:
            yield _line("ntasks", tasks, why)
        if ceil(tasks / nodes) < (request.tasks_per_node or 0):
            yield _line("ntasks-per-node", ceil(tasks / nodes), why)
        if each != (request.cpus_per_task or 1):
            yield _line("cpus-per-task", each, why)
        self._cpus = ceil(tasks / nodes) * each

    def _on_gpus(self) -> Iterator[str]:
        runs = [run for run in self._runs if run.gpus and len(run.gpu_means) == run.gpus]
        if not runs:
            return
        gpus = runs[0].gpus
        used = max(sum(mean >= _UNUSED_GPU_PERCENT for mean in run.gpu_means) for run in runs)
        busiest = max(fmean(run.gpu_means) for run in runs)
        if not used:
            yield f"# {self._it} did not use its {counted(gpus, 'GPU')}, so ask for none"
        elif used < gpus:
            request, self._gpus = self._request, min(used, self._gpus)
            kind = f"{request.gpu_type}:" if request.gpu_type else ""
            option, count = ("gpus", used) if request.gpus else ("gpus-per-node", self._gpus)
            why = f"{self._it} used {used} of {gpus} GPUs"
            is_plain = (request.gpus or request.gpus_per_node) and count * len(self._shares) < gpus
            yield _line(option, f"{kind}{count}", why) if is_plain else f"# {why}"
        elif busiest < _LOW_GPU_PERCENT:
            yield f"# {self._it} kept its GPUs busy {busiest:.0f}% of the time; look at its input"

    def _on_memory(self) -> Iterator[str]:
        request, runs = self._request, self._runs
        peak = max((peak for run in runs for peak in run.node_peaks), default=0)
        if not peak and not self._ran_out_of_memory:
            return
        asked = max(share.memory_mb for run in runs for share in run.run.shares)
        ceiling = self._ceilings.node_memory_mb
        need = _Need(peak / 2**20, asked, self._ran_out_of_memory, ceiling, (100, 1024))
        wanted = need.next_time(self._may_lower)
        why = f"{self._it} used at most {size(peak)}{' on a node' * (len(self._shares) > 1)}"
        if need.ran_out:
            why = f"{self._it} ran out of memory (OUT_OF_MEMORY), so raise it"
        # sbatch takes only one of these options, so keep to the one that the job has.
        count: float = 1
        option, had = "mem", asked
        if request.memory_per_cpu_mb:
            option, had, count = "mem-per-cpu", request.memory_per_cpu_mb, self._cpus
        elif request.memory_per_gpu_mb and self._gpus:
            option, had, count = "mem-per-gpu", request.memory_per_gpu_mb, self._gpus
        if ceil(wanted / count) != had:
            yield _line(option, _memory(ceil(wanted / count)), why)
        elif need.ran_out:
            yield f"# {why}, in a queue with larger nodes"

    def _on_time(self) -> Iterator[str]:
        longest_s = max(run.elapsed_s for run in self._runs)
        asked_s = max(run.job.spec.time_limit_s or 0 for run in self._runs)
        ran_out = State.TIMEOUT in self._states
        need = _Need(longest_s, asked_s, ran_out, self._ceilings.time_s, (60, 900))
        wanted_s = need.next_time(self._may_lower)
        why = f"{self._it} ran for {duration(longest_s)}"
        if ran_out:
            why = f"{self._it} hit its time limit of {duration(asked_s)} (TIMEOUT), so raise it"
        if wanted_s != asked_s:
            minutes, seconds = divmod(wanted_s, 60)
            clock = f"{minutes // 60:02}:{minutes % 60:02}:00"
            yield _line("time", f"{wanted_s}s" if seconds else clock, why)
        elif ran_out:
            yield f"# {why}, in a queue that allows more; or resume from checkpoints"


def _memory(megabytes: int) -> str:
    """Slurm takes no fractions."""
    return (
        format_memory(megabytes) if megabytes % 1024 == 0 < megabytes < 2**20 else f"{megabytes}M"
    )


def _line(option: str, value: object, why: str) -> str:
    return f"#SBATCH --{option}={value}  # {why}"
