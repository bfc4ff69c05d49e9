"""Reading workload logs: the Standard Workload Format, `sacct -P`, and `rota jobs --json`."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from math import isfinite
from typing import Any

import msgspec

from rota.model.errors import Refused
from rota.simulate.replay import LoggedJob

MAX_JOBS, MAX_LINE = 20_000_000, 2**16
MAX_PROCESSORS = 2**30
_LINES_BEFORE_DATA = 1000
_MAX_SECONDS = 2**33
_NO_TIME = ("", "none", "unknown")
_SWF_ROW = re.compile(r'\s*"?[0-9]+"?([\s,;]+"?-?[0-9.]+"?){8}')
_SWF_SIZE = re.compile(r";\s*(MaxProcs|MaxNodes)\s*:\s*([0-9]{1,10})", re.IGNORECASE)
_SACCT_HEADER = re.compile(r"(?i)(?:^|[|,;\t])\W*(?:JobID|JobIDRaw|Submit)\W*([|,;\t]|$)")
_NUMBER = re.compile(r"[0-9]+\.?[0-9]*([eE]\+?[0-9]+)?")
_SACCT_COLUMNS = "sacct -aXP -S START -o JobID,User,Submit,Start,End,NCPUS,Timelimit"


class Unusable(Exception):
    """A row that cannot be replayed. Its argument says what it lacks."""


@dataclass
class Log:
    jobs: list[LoggedJob] = field(default_factory=list)
    processors: int | None = None
    skipped: Counter[str] = field(default_factory=Counter)  # by cause
    first_skipped: dict[str, int] = field(default_factory=dict)  # line numbers
    peak_changes: list[tuple[float, int]] = field(default_factory=list)

    def skip(self, cause: str, line: int = 0) -> None:
        self.skipped[cause] += 1
        if line:
            self.first_skipped.setdefault(cause, line)

    def take(self, line: int, read: Callable[[], LoggedJob | None]) -> None:
        try:
            job = read()
        except Unusable as unusable:
            return self.skip(unusable.args[0], line)
        except (ValueError, IndexError, OverflowError):
            return self.skip("unreadable", line)
        if job is None:
            return None
        _, submitted_at, run_s, processors, limit_s, _ = job
        if processors <= 0:
            return self.skip("no processors", line)
        if not all(
            isfinite(n) and 0 <= n < _MAX_SECONDS for n in (submitted_at, run_s, limit_s or 0)
        ):
            return self.skip("impossible times", line)
        if len(self.jobs) == MAX_JOBS:
            raise Refused(f"it has more than the limit of {MAX_JOBS:,} jobs")
        # A job cannot outlast its limit, although logs count the moments that it took to die.
        self.jobs.append(job._replace(run_s=limit_s) if limit_s and run_s > limit_s else job)
        return None

    def fit(self, processors: int) -> None:
        """Leave only the jobs that such a machine could run, in order of submission."""
        if too_wide := sum(job.processors > processors for job in self.jobs):
            self.skipped["wider than the machine"] += too_wide
        self.processors = processors
        self.jobs = [job for job in self.jobs if job.processors <= processors]
        self.jobs.sort(key=lambda job: (job.submitted_at, len(job.id), job.id))

    def note_run(self, start: float, end: float, processors: int) -> None:
        self.peak_changes += (start, processors), (end, -processors)

    def busiest(self) -> int:
        """The most processors that the log shows in use at once."""
        peak = used = 0
        for _, change in sorted(self.peak_changes):
            used += change
            peak = max(peak, used)
        return max([peak, *(job.processors for job in self.jobs)])


def read(file: io.BufferedReader) -> Log:
    raw: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    text = io.TextIOWrapper(raw, encoding="utf-8-sig", errors="replace")
    try:
        return _read_lines(_lines(text))
    except (EOFError, gzip.BadGzipFile, zlib.error, csv.Error) as error:
        raise Refused(f"it is damaged ({error})") from None


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE), ""), start=1):
        if len(line) == MAX_LINE:
            raise Refused(f"line {number} is longer than the limit of {MAX_LINE:,} characters")
        if "\0" in line:
            raise Refused(f"line {number} is not text", "save the log as UTF-8")
        yield line


def _read_lines(lines: Iterator[str]) -> Log:
    before: list[str] = []
    for line in lines:
        if _SWF_ROW.match(line):
            return _read_swf(chain(before, [line], lines))
        if line.strip() == "[":
            return read_history("".join(["[", *lines]))
        if not line.lstrip().startswith(";") and _SACCT_HEADER.search(line):
            return _read_sacct(line, lines, len(before) + 1)
        before.append(line)
        if len(before) > _LINES_BEFORE_DATA:
            break
    raise Refused(
        "it has neither rows in the Standard Workload Format nor sacct's header",
        f"for a Slurm cluster, save the output of `{_SACCT_COLUMNS}`",
    )


def _read_swf(lines: Iterable[str]) -> Log:
    log, sizes, users = Log(), dict[str, int](), dict[str, str]()

    def job_of(fields: list[str]) -> LoggedJob:
        submitted_at, wait_s, run_s, allocated = map(float, fields[1:5])
        asked, limit_s = float(fields[7]), float(fields[8])
        if run_s <= 0:
            raise Unusable("no run time")
        processors = int(asked if asked > 0 else allocated)
        user = fields[11] if len(fields) > 11 else ""
        if not sizes and wait_s >= 0 and processors > 0:
            log.note_run(submitted_at + wait_s, submitted_at + wait_s + run_s, processors)
        limit = limit_s if limit_s > 0 else None
        return LoggedJob(
            fields[0], submitted_at, run_s, processors, limit, users.setdefault(user, user)
        )

    for number, line in enumerate(lines, start=1):
        fields = line.split()
        if fields and fields[0].lstrip('"').startswith((";", "#")):
            if (size := _SWF_SIZE.search(line)) and int(size[2]):
                sizes.setdefault(size[1].lower(), int(size[2]))
        elif fields := fields if len(fields) > 8 else re.findall(r'[^\s,;"]+', line):
            log.take(number, partial(job_of, fields))
    log.processors = sizes.get("maxprocs") or sizes.get("maxnodes")
    # Where limits were recorded, a row without one is a gap in the record, not an endless job.
    limited = [job for job in log.jobs if job.limit_s]
    if len(log.jobs) > len(limited) > len(log.jobs) / 2:
        log.skipped["no time limit"], log.jobs = len(log.jobs) - len(limited), limited
    return log


def _read_sacct(header: str, lines: Iterable[str], header_line: int) -> Log:
    delimiter = "|" if "|" in header else max(",;\t", key=header.count)
    quoting: Any = csv.QUOTE_NONE if delimiter == "|" and '"' not in header else csv.QUOTE_MINIMAL
    rows = csv.reader(chain([header], lines), delimiter=delimiter, quoting=quoting)
    names = [name.strip().lower() for name in next(rows)]
    for choices in (
        ("submit",),
        ("ncpus", "alloccpus", "reqcpus"),
        ("elapsedraw", "elapsed", "end"),
    ):
        if set(choices).isdisjoint(names) or (choices[-1] == "end" and _needs_start(names)):
            raise Refused(f"it has no column {' or '.join(choices)}", f"save `{_SACCT_COLUMNS}`")
    log = Log()

    def job_of(cells: list[str]) -> LoggedJob | None:
        cells = [cell.strip() for cell in cells]
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            raise Unusable("not as many columns as the header")
        row = dict(zip(names, cells, strict=False))
        job_id = row.get("jobid") or row.get("jobidraw") or str(rows.line_num)
        if "." in job_id or job_id.lower() in names:  # A step, or the header of another export.
            return None
        if row.get("start", "0").lower() in _NO_TIME or row.get("state", "").upper() == "PENDING":
            raise Unusable("never started")
        if row.get("end", "0").lower() in _NO_TIME or row.get("state", "").upper() == "RUNNING":
            raise Unusable("still running")
        elapsed = row.get("elapsedraw") or row.get("elapsed")
        run_s = _seconds(elapsed) if elapsed else _moment(row["end"]) - _moment(row["start"])
        counts = (_count(row[name]) for name in ("ncpus", "alloccpus", "reqcpus") if row.get(name))
        processors = next(filter(None, counts), 0)
        limit = row.get("timelimit") or row.get("timelimitraw", "")
        limit_s = _seconds(limit) * (1 if ":" in limit else 60) if limit[:1].isdigit() else None
        if "start" in row:
            log.note_run(_moment(row["start"]), _moment(row["start"]) + run_s, processors)
        return LoggedJob(
            job_id, _moment(row["submit"]), run_s, processors, limit_s or None, row.get("user", "")
        )

    for cells in rows:
        if any(map(str.strip, cells)):
            log.take(header_line + rows.line_num - 1, partial(job_of, cells))
    if rows.line_num > 1 and not (log.jobs or log.skipped):
        raise Refused("it has only steps, whose ids have a point", f"save `{_SACCT_COLUMNS}`")
    return log


def _needs_start(names: list[str]) -> bool:
    return {"elapsedraw", "elapsed", "start"}.isdisjoint(names)


def _count(text: str) -> int:
    """sacct writes 2048 as 2K."""
    return round(float(text.removesuffix("K")) * (1024 if text.endswith("K") else 1))


def _moment(text: str) -> float:
    # A spreadsheet's own dates are much smaller numbers, with a fraction.
    if text.isdigit() or (_NUMBER.fullmatch(text) and float(text) > 10**8):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Unusable("a date that is not written as 2027-03-01T08:30:00") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _seconds(text: str) -> float:
    """[D-][HH:]MM:SS, or a plain number."""
    days, _, clock = text.rpartition("-")
    parts = enumerate(reversed(clock.split(":")))
    return int(days or 0) * 86400 + sum(float(part) * 60**place for place, part in parts)


class _Finished(msgspec.Struct):
    label: str
    user: str
    cpus: int
    submit_time: float
    start_time: float | None
    end_time: float | None
    time_limit_s: float | None


def read_history(text: str | bytes) -> Log:
    log = Log()

    def job_of(job: _Finished) -> LoggedJob:
        if job.start_time is None or job.end_time is None:
            raise Unusable("still running" if job.start_time else "never started")
        log.note_run(job.start_time, job.end_time, job.cpus)
        run_s = job.end_time - job.start_time
        return LoggedJob(job.label, job.submit_time, run_s, job.cpus, job.time_limit_s, job.user)

    try:
        jobs = msgspec.json.decode(text, type=list[_Finished])
    except msgspec.DecodeError as error:
        raise Refused(f"it is not the output of `rota jobs --all --json` ({error})") from None
    for job in jobs:
        log.take(0, partial(job_of, job))
    return log
