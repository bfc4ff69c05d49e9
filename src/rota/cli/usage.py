"""rota usage."""

import asyncio
import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from rota.cli.output import JSON, print_json, print_rows
from rota.controller.call import Call, printable
from rota.model.errors import Refused
from rota.model.job import Job, Run
from rota.slurm.clock import Clock
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option
from rota.slurm.values import listed, one_of

_GROUPS: dict[str, Callable[[Job, Run], str]] = {
    "user": lambda job, _: job.spec.user,
    "account": lambda job, _: job.spec.account or job.spec.user,
    "qos": lambda job, _: job.spec.qos or "normal",
    "queue": lambda _, run: run.queue,
}
_FIGURES = ("jobs", "cpu_hours", "gpu_hours")


def _add_up(
    jobs: Callable[[], Iterable[Job]], by: list[str], start: float, end: float
) -> list[dict[str, object]]:
    """Only the part of each run that lies within the period counts."""
    totals: defaultdict[tuple[str, ...], dict[str, float]] = defaultdict(
        lambda: dict.fromkeys(_FIGURES, 0)
    )
    for job in jobs():
        seen = set()
        for run in filter(None, (*job.earlier_runs, job.run)):
            hours = (min(end, run.ended_at or end) - max(start, run.started_at)) / 3600
            if hours >= 0:
                total = totals[group := tuple(_GROUPS[name](job, run) for name in by)]
                total["jobs"] += group not in seen
                total["cpu_hours"] += hours * sum(share.cpus for share in run.shares)
                total["gpu_hours"] += hours * sum(len(share.gpus) for share in run.shares)
                seen.add(group)
    return [
        dict(zip(by, group, strict=True)) | {name: round(total[name], 6) for name in _FIGURES}
        for group, total in sorted(
            totals.items(), key=lambda item: (-item[1]["cpu_hours"], item[0])
        )
    ]


def _as_text(cell: object) -> object:
    """A spreadsheet would run some text as a formula."""
    is_risky = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
    return printable(f"'{cell}" if is_risky else str(cell))


async def usage(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    clock, by = Clock(call.environment), list(dict.fromkeys(args.get("by") or ["user"]))
    start = clock.parse(args.get("since", "now-30days"), past=True)
    end = min(clock.now, clock.parse(args.get("until", "now"), past=True))
    if start > end:
        raise Refused(f"the period would begin at {clock.show(start)}, after its end")
    jobs = partial(call.service.history.each_since, start, call.reader)
    rows, header = await asyncio.to_thread(_add_up, jobs, by, start, end), [*by, *_FIGURES]
    if "json" in args:
        await print_json(call, rows)
    elif "csv" in args:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerows([header, *(map(_as_text, row.values()) for row in rows)])
        call.write(text.getvalue())
    else:
        call.say(f"From {clock.show(start)} to {clock.show(end)}:")
        cells = ([f"{v:.2f}" if k.endswith("hours") else v for k, v in row.items()] for row in rows)
        await print_rows(call, [name.upper() for name in header], cells)


USAGE = Command(
    "usage",
    "Add up the CPU and GPU hours that jobs held",
    "",
    [
        Option(
            "--by=GROUPS",
            f"one or more of {', '.join(_GROUPS)} (user)",
            lambda text: list(map(one_of(*_GROUPS), listed(text))),
        ),
        Option("-S --since --start=TIME", "from 2027-01-01, now-7days... (30 days ago)"),
        Option("-E --until --end=TIME", "up to then (now)"),
        Option("--csv", "print CSV"),
        JSON,
    ],
    usage,
)
