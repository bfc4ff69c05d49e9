"""Jobs and steps as rows. Each has a checksum, so that damage is never taken for a decision."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar
from zlib import crc32

from msgspec import DecodeError
from msgspec.msgpack import Decoder, Encoder
from msgspec.structs import replace

from rota.model.job import Job, Step
from rota.model.spec import Spec

T = TypeVar("T")

encode = Encoder().encode
decode_job, decode_step = Decoder(Job).decode, Decoder(Step).decode


class Unstorable(Exception):
    """A job's record holds a value that cannot be encoded."""

    def __init__(self, job_id: int, error: Exception) -> None:
        super().__init__(f"its record cannot be stored ({error})")
        self.job_id = job_id


def job_row(job: Job) -> tuple[object, ...]:
    return job.id, job.whole_id, job.spec.uid, str(job.state), job.ended_at, *_sealed(job.id, job)


def step_row(step: Step) -> tuple[object, ...]:
    return *step.id, *_sealed(step.id.job, step)


def _sealed(job_id: int, value: Job | Step) -> tuple[int, bytes]:
    try:
        record = encode(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise Unstorable(job_id, error) from None
    return crc32(record), record


def sharing(jobs: Iterable[Job]) -> Iterator[Job]:
    """Jobs from one environment mostly differ in little, so the rest is kept in memory once."""
    latest: dict[bytes, Spec] = {}
    for job in jobs:
        spec, own = job.spec, job.spec.program
        model = latest.get(own.context, spec)
        program = replace(model.program, script=own.script, stdout=own.stdout, stderr=own.stderr)
        alike = replace(model, program=program, name=spec.name, submit_line=spec.submit_line)
        job.spec = model if model == spec else alike if alike == spec else spec
        latest[own.context] = job.spec
        yield job


def intact(rows: Iterable[Any], decode: Callable[[bytes], T], damaged: set[int]) -> Iterator[T]:
    """Rows are a job's id, a checksum and a record. The ids of those left out join `damaged`."""
    for job_id, checksum, record in rows:
        try:
            if crc32(record) == checksum:
                yield decode(record)
                continue
        except (TypeError, DecodeError):
            pass
        damaged.add(job_id)
