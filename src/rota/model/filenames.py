"""Slurm's file name patterns, such as `slurm-%A_%a.out`."""

import os.path
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from rota.model.job import BATCH_STEP, Job
from rota.model.spec import Work

_NO_TASK = 4294967294
_FIELD = re.compile(rb"%([0-9]{0,2})([%AaJjNnstux])")


class _Task(NamedTuple):
    job: Job
    step: int
    node: str
    position: int
    rank: int


_VALUES: dict[bytes, Callable[[_Task], int | str]] = {
    b"%": lambda _: "%",
    b"A": lambda t: t.job.array_id or t.job.id,
    b"a": lambda t: _NO_TASK if t.job.task is None else t.job.task,
    b"J": lambda t: t.job.id,
    b"j": lambda t: t.job.id,
    b"N": lambda t: t.node or (t.job.run.shares[0].node if t.job.run else "%N"),
    b"n": lambda t: t.position,
    b"s": lambda t: "batch" if t.step == BATCH_STEP else t.step,
    b"t": lambda t: t.rank,
    b"u": lambda t: t.job.spec.user,
    b"x": lambda t: t.job.work.name,
}


@lru_cache(256)
def _parse(pattern: bytes) -> tuple[bytes, list[tuple[int, bytes, bytes]]]:
    """Its first text, and each field's width and letter with the text that follows."""
    if b"\\" in pattern:  # A backslash anywhere turns expansion off.
        return pattern.replace(b"\\", b""), []
    start, *rest = _FIELD.split(pattern)
    widths = (min(int(digits or 0), 10) for digits in rest[::3])
    return start, list(zip(widths, rest[1::3], rest[2::3], strict=True))


def _expand(pattern: bytes, directory: bytes, task: _Task) -> bytes:
    start, fields = _parse(pattern)
    pieces = [start]
    for width, letter, text in fields:
        value = _VALUES[letter](task)
        pieces.append(value.encode() if isinstance(value, str) else b"%0*d" % (width, value))
        pieces.append(
            b".%d%s" % (task.step, text) if letter == b"J" and task.step != BATCH_STEP else text
        )
    name = b"".join(pieces)
    return name if name[:1] == b"/" else os.path.join(directory, name)


def of_task(
    job: Job,
    work: Work,
    directory: bytes,
    step: int,
    node: str = "",
    position: int = 0,
    rank: int = 0,
) -> tuple[bytes | None, bytes | None, bytes | None]:
    """Its standard input, output and error. They are None where srun has them."""
    task = _Task(job, step, node, position, rank)
    stdin = work.stdin and _expand(work.stdin, directory, task)
    stdout = work.stdout and _expand(work.stdout, directory, task)
    return stdin, stdout, _expand(work.stderr, directory, task) if work.stderr else stdout


def of_job(job: Job) -> tuple[bytes, bytes, bytes]:
    """The same for its leading step, but empty where srun has them."""
    stdin, stdout, stderr = of_task(job, job.work, job.spec.program.directory, job.leading_step)
    return stdin or b"", stdout or b"", stderr or b""
