"""The queries behind the monitor and the web. Like the rest of history, they run off the loop."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.msgpack import decode

from rota.model.job import Job
from rota.model.tokens import ApiToken
from rota.model.usage import Usage
from rota.store.database import LISTED, listed
from rota.store.history import History


class Search(NamedTuple):
    """None matches any."""

    uid: int | None = None
    state: str | None = None
    whole_id: int | None = None
    before_id: int | None = None


_CONDITIONS = "uid = ?", "state = ?", "whole_id = ?", "id < ?"


class Lookups(History):
    def usage(self, job_ids: Iterable[int]) -> dict[int, Usage]:
        query = f"SELECT job, record FROM usage WHERE job IN {LISTED}"
        rows = self._query(query, listed(job_ids))
        return {job: decode(record, type=Usage) for job, record in rows}

    def newest_jobs(self, search: Search, offset: int, limit: int) -> tuple[list[Job], int]:
        """One page of the jobs that match, and how many do."""
        given = {c: v for c, v in zip(_CONDITIONS, search, strict=True) if v is not None}
        where = " AND ".join(given) or "true"
        ((total,),) = self._query(f"SELECT count(*) FROM jobs WHERE {where}", *given.values())
        page = f"{where} ORDER BY id DESC LIMIT ? OFFSET ?"
        return list(self._jobs(page, *given.values(), limit, offset)), total

    def blob_start(self, digest: bytes, size: int) -> bytes:
        query = "SELECT substr(data, 1, ?) FROM blobs WHERE digest = ?"
        return b"".join(data for (data,) in self._query(query, size, digest))

    def tokens(self, digest: str | None = None) -> dict[str, ApiToken]:
        """That one, or all."""
        query = "SELECT name, record FROM tokens" + (" WHERE name = ?" if digest else "")
        rows = self._query(query, *filter(None, [digest]))
        return {name: decode(record, type=ApiToken) for name, record in rows}
