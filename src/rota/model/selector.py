"""The ways to name jobs: 7, 7_3, 7_[1-5], 7+1 and, for a step, 7.0 or 7.batch."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from rota.model.errors import Code, Refused
from rota.model.indexes import Indexes
from rota.model.job import STEP_NAMES, Job

MAX_SCATTERED = 100_000  # Each can split a run of the array's indexes in two.

_SELECTOR = re.compile(
    r"0*([1-9][0-9]{0,14})(?:_(?:\*|([0-9]+|\[[-0-9,:]+(?:%[0-9]+)?\])))?"
    r"(?:\+([0-9]{1,4}))?(?:\.([0-9]{1,9}|batch|extern))?"
)


class Selector(NamedTuple):
    job: int  # an array's or heterogeneous job's id stands for all of it
    tasks: Indexes | None = None
    step: int | None = None
    part: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Selector":
        match = _SELECTOR.fullmatch(text)
        if not match:
            raise Refused(f"{text!r} is not a job id", "write 7, 7_3 or 7_[1-5]", Code.UNKNOWN_JOB)
        tasks = Indexes.parse(match[2].partition("%")[0]) if match[2] else None
        if tasks and sum(len(run) for run in tasks.ranges() if run.step > 1) > MAX_SCATTERED:
            problem = f"{text!r} picks out more than {MAX_SCATTERED} separate tasks"
            raise Refused(problem, "name the whole array, or a range without a step", Code.ARRAY)
        named = {name: number for number, name in STEP_NAMES.items()}
        step = named.get(match[4]) or int(match[4]) if match[4] else None
        return cls(int(match[1]), tasks, step, int(match[3]) if match[3] else None)

    def matches(self, job: Job) -> bool:
        if self.part is not None:
            return (job.whole_id, job.leader, job.id) == (self.job, self.job, self.job + self.part)
        if self.tasks is None:
            return self.job in (job.id, job.whole_id)
        if job.array_id != self.job:
            return False
        if job.indexes:
            return bool(job.indexes.partition(self.tasks)[0])
        return job.task is not None and job.task in self.tasks

    def __str__(self) -> str:
        text = str(self.job)
        if self.tasks:
            text += f"_{self.tasks}" if len(self.tasks) == 1 else f"_[{self.tasks}]"
        return text + ("" if self.part is None else f"+{self.part}") + step_suffix(self.step)


class Selectors:
    """Many, indexed so that a job is compared only with those that could name it."""

    def __init__(self, selectors: Iterable[Selector]) -> None:
        self.by_id: dict[int, list[Selector]] = {}
        for selector in selectors:
            self.by_id.setdefault(selector.job, []).append(selector)

    def matching(self, job: Job) -> list[Selector]:
        near = *self.by_id.get(job.id, ()), *self.by_id.get(job.whole_id or 0, ())
        return [selector for selector in near if selector.matches(job)]


def step_suffix(number: int | None) -> str:
    return "" if number is None else f".{STEP_NAMES.get(number, number)}"


def split_list(text: str) -> list[str]:
    """Split at commas, except those inside brackets."""
    return re.findall(r"(?:[^,\s\[]|\[[^\[\]]*+\]?)++", text)
