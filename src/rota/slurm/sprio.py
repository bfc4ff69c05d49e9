"""sprio: the parts of waiting jobs' priorities."""

from collections.abc import Callable
from typing import NamedTuple

from rota.controller.call import Call
from rota.controller.pacing import gathered, ordered, sifted
from rota.engine.accounting.priority import Parts
from rota.model.job import State
from rota.model.selector import split_list
from rota.slurm import filters
from rota.slurm.command import UNREACHABLE, Arguments, Command, Failure
from rota.slurm.facts import Facts, Listing, id_order
from rota.slurm.getopt import Option
from rota.slurm.options import hidden
from rota.slurm.table import Column, Columns, constants, print_table
from rota.slurm.values import listed

_FORMATS = {
    "long": "%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T",
    "norm": "%.15i %9r %10y %10a %10f %10j %10p %10q",
    "": "%.15i %9r %.10Y %.10S %.10A %.10F %.10J %.10P %.10Q",
}


class Row(NamedTuple):
    facts: Facts | None  # None for the row of weights
    queue: str
    parts: Parts
    weights: Parts

    @property
    def nice(self) -> int:
        return self.facts.spec.nice if self.facts and not self.facts.job.is_pinned else 0


def _of_job(
    letter: str, header: str, show: Callable[[Facts], object], other: str = ""
) -> Column[Row]:
    return Column(letter, "", header, lambda row: show(row.facts) if row.facts else other)


def _part(letter: str, header: str, name: str) -> tuple[Column[Row], Column[Row]]:
    """In points, and as a fraction of its weight."""
    position = Parts._fields.index(name)

    def factor(row: Row) -> str:
        return f"{row.parts[position] / (row.weights[position] or 1):.7f}"

    return (
        Column(letter, "", header, lambda row: round(row.parts[position])),
        Column(letter.lower(), "", header, factor),
    )


def _total(row: Row) -> int:
    return max(1, round(sum(row.parts)))


COLUMNS = Columns[Row](
    _of_job("i", "JOBID", lambda facts: facts.job.id, "Weights"),
    _of_job("u", "USER", lambda facts: facts.spec.user),
    _of_job("o", "ACCOUNT", lambda facts: facts.account),
    _of_job("n", "QOSNAME", lambda facts: facts.qos),
    _of_job("c", "CLUSTER", lambda facts: facts.listing.cluster.config.cluster.name),
    Column("r", "", "PARTITION", lambda row: row.queue),
    Column("Y", "", "PRIORITY", lambda row: _total(row) if row.facts else ""),
    Column("y", "", "PRIORITY", lambda row: f"{_total(row) / (2**32 - 1):.8f}", _total),
    Column("S", "", "SITE", lambda row: round(row.parts.own) + row.nice),
    Column("N", "", "NICE", lambda row: row.nice),
    Column("T", "", "TRES", lambda _: ""),
    *_part("A", "AGE", "age"),
    *_part("F", "FAIRSHARE", "fair_share"),
    *_part("J", "JOBSIZE", "size"),
    *_part("P", "PARTITION", "queue"),
    *_part("Q", "QOS", "qos"),
    *constants("B/Assoc:ASSOC=0"),
)


async def _rows(call: Call, args: Arguments) -> list[Row]:
    listing = Listing(call, call.service.cluster)
    priorities, w = listing.cluster.waiting.priorities, listing.cluster.config.priority
    weights = Parts(1, w.age, w.fair_share, w.size, w.queue, w.qos)
    if "weights" in args:
        return [Row(None, "", weights, weights)]
    selectors = filters.selectors(args.get("jobs", ()), "sprio: error: Invalid job id: ") or None
    jobs = await sifted(listing.current_jobs(selectors), filters.job_filter(call, args))
    jobs = await ordered(jobs, id_order)
    rows = await gathered(
        Row(Facts(listing, job), queue, priorities.parts(job, queue, listing.clock.now), weights)
        for job in jobs
        if job.state is State.PENDING and job.eligible_at
        for queue in job.spec.queues
        if queue in args.get("partition", [queue])
    )
    if not rows and args.keys() & {"jobs", "user"}:
        call.say("Unable to find jobs matching user/id(s) specified")
        raise Failure(status=0)
    return rows


async def sprio(call: Call, args: Arguments) -> None:
    args = args.with_environment(call)
    args.refuse_operands()

    def unknown(name: str) -> None:
        call.warn(f"sprio: error: Invalid job format specification: {name}")

    style = next((key for key in _FORMATS if key in args), "")
    cells, rows = (
        COLUMNS.parse_short(args.get("format", _FORMATS[style]), unknown),
        await _rows(call, args),
    )
    rows = await COLUMNS.sorted(rows, args.get("sort", ""))
    await print_table(call, cells, rows, "noheader" not in args)


SPRIO = Command(
    "sprio",
    "Show the parts of waiting jobs' priorities",
    "",
    [
        Option("-j --jobs=IDS", "only these jobs", split_list, repeats=True),
        Option("-u --user --users=USERS", "only these users' jobs", listed),
        Option("-p --partition=QUEUES", "only these queues", listed),
        Option("-l --long", "more columns"),
        Option("-n --norm", "each part as a fraction of its weight"),
        Option("-w --weights", "show the weights instead"),
        Option("-o --format=FORMAT", 'columns by letter: "%i %Y %F"', variables="SPRIO_FORMAT"),
        Option("-S --sort=LETTERS", "sort by these columns; -Y puts the first in line first"),
        Option("-h --noheader", "no header"),
        *hidden("--federation --local -M,--clusters,--cluster= --sibling -v,--verbose"),
    ],
    sprio,
    notes="SITE is the priority that every job begins with. AGE's weight is in points a day.",
    is_slurm=True,
    unreachable=f"slurm_load_jobs error: {UNREACHABLE}",
)
