"""Jobs and steps as rows. Each has a checksum, so that damage is never taken for a decision.

A job's record holds only what sets it apart from a template, which many jobs share.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Any, TypedDict
from zlib import crc32

from msgspec import DecodeError
from msgspec.msgpack import Decoder, Encoder
from msgspec.structs import replace

from rota.model import templates
from rota.model.job import NO_SPEC, NO_WORK, Job, Step
from rota.model.spec import Draft, Work
from rota.store.database import LISTED

JOB_ROWS = "SELECT id, checksum, record, spec FROM jobs LEFT JOIN templates ON digest = template"
STEPS_OF_JOBS = f"""
    SELECT job, checksum, record FROM steps WHERE job IN {LISTED} ORDER BY job, attempt, number
"""

encode = Encoder().encode
_SomeWork = TypedDict("_SomeWork", Work.__annotations__, total=False)  # type: ignore[misc]
_decode_job = Decoder(tuple[Job, _SomeWork]).decode
_decode_template, _decode_step = Decoder(Draft).decode, Decoder(Step).decode
_UNENCODABLE, _DAMAGE = (TypeError, ValueError, OverflowError), (TypeError, DecodeError)


class Unstorable(Exception):
    """A job's record holds a value that cannot be encoded."""

    def __init__(self, job_id: int, error: Exception) -> None:
        super().__init__(f"its record cannot be stored ({error})")
        self.job_id = job_id


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def job_rows(jobs: Iterable[Job]) -> tuple[list[tuple[object, ...]], dict[bytes, bytes]]:
    """Their rows, and the templates that those name."""
    rows: list[tuple[object, ...]] = []
    named: dict[bytes, bytes] = {}
    for job in jobs:
        try:
            template, differences = templates.split(job.spec, job.work)
            key, named[key], seed = _packed(template)
            record = encode((replace(job, spec=NO_SPEC, work=NO_WORK), differences))
        except _UNENCODABLE as error:
            templates.forget()  # This one's must not be held against its likes.
            raise Unstorable(job.id, error) from None
        columns = job.id, job.whole_id, job.spec.uid, str(job.state), job.ended_at
        rows.append((*columns, key, crc32(record, seed), record))
    return rows, named


def step_row(step: Step) -> tuple[object, ...]:
    try:
        record = encode(step)
    except _UNENCODABLE as error:
        raise Unstorable(step.id.job, error) from None
    return *step.id, crc32(record), record


def intact_jobs(rows: Iterable[Any], damaged: set[int]) -> Iterator[Job]:
    """From `JOB_ROWS`. The ids of those left out join `damaged`."""
    for job_id, checksum, record, data in rows:
        try:
            template, seed = _template(data)
            if crc32(record, seed) == checksum:
                job, differences = _decode_job(record)
                job.spec, job.work = templates.join(template, differences)
                yield job
                continue
        except _DAMAGE:
            pass
        damaged.add(job_id)


def intact_steps(rows: Iterable[Any], damaged: set[int]) -> Iterator[Step]:
    """The same, from `STEPS_OF_JOBS`."""
    for job_id, checksum, record in rows:
        try:
            if crc32(record) == checksum:
                yield _decode_step(record)
                continue
        except _DAMAGE:
            pass
        damaged.add(job_id)


@lru_cache(256)
def _packed(template: Draft) -> tuple[bytes, bytes, int]:
    data = encode(template)
    return digest(data), data, crc32(data)


@lru_cache(256)
def _template(data: bytes) -> tuple[Draft, int]:
    return _decode_template(data), crc32(data)
