"""Slurm's file name patterns, such as `slurm-%A_%a.out`."""

import os.path
import re

from rota.model.job import BATCH_STEP, Job
from rota.model.spec import Program

_NO_TASK = 4294967294
_FIELD = re.compile(rb"%([0-9]{0,2})([%AaJjNnstux])")


def expand(
    pattern: bytes,
    job: Job,
    program: Program,
    step: int = BATCH_STEP,
    node: str = "",
    position: int = 0,
    rank: int = 0,
) -> bytes:
    values: dict[bytes, int | str] = {
        b"%": "%",
        b"A": job.array_id or job.id,
        b"a": _NO_TASK if job.task is None else job.task,
        b"J": job.id,
        b"j": job.id,
        b"N": node or (job.run.shares[0].node if job.run else "%N"),
        b"n": position,
        b"s": "batch" if step == BATCH_STEP else step,
        b"t": rank,
        b"u": job.spec.user,
        b"x": job.spec.name,
    }

    def fill(field: re.Match[bytes]) -> bytes:
        value = values[field[2]]
        if isinstance(value, str):
            return value.encode()
        suffix = b".%d" % step if field[2] == b"J" and step != BATCH_STEP else b""
        return b"%0*d%s" % (min(int(field[1] or 0), 10), value, suffix)

    # A backslash anywhere turns expansion off.
    name = pattern.replace(b"\\", b"") if b"\\" in pattern else _FIELD.sub(fill, pattern)
    return os.path.join(program.directory, name)


def of_job(job: Job) -> tuple[bytes, bytes, bytes]:
    """A job's standard input, output and error. They are empty where srun has them."""
    program = job.spec.program
    patterns = program.stdin, program.stdout, program.stderr or program.stdout
    stdin, stdout, stderr = (
        expand(p, job, program, job.leading_step) if p else b"" for p in patterns
    )
    return stdin, stdout, stderr
