"""sacct: list jobs and steps, live or long finished."""

import asyncio
from collections.abc import Callable, Iterator
from math import inf

from rota.controller.call import Call, printable
from rota.model import hostlist
from rota.model.errors import Refused
from rota.model.job import Job, Step
from rota.model.selector import Selector, split_list
from rota.slurm import filters
from rota.slurm.command import UNREACHABLE, Arguments, Command, Failure
from rota.slurm.facts import Listing, narrow, state_named
from rota.slurm.getopt import Option
from rota.slurm.options import hidden, refused
from rota.slurm.sacct_fields import FIELDS, Field, Row
from rota.slurm.table import MAX_WIDTH, print_lines
from rota.slurm.values import integer, listed, one_of

_JOBS_PER_QUERY = 1000
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,"
    "ReqMem,ReqTRES,AllocTRES",
    "": "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode",
}


def _fields(args: Arguments) -> list[Field]:
    style = next((key for key in _FORMATS if key in args), "")
    names = (listed(_FORMATS[style]) if style else []) + args.get("format", [])
    fields = []
    for item in names or listed(_FORMATS[""]):
        name, _, width = item.partition("%")
        found = [field for field in FIELDS if field.name.lower().startswith(name.lower())]
        if name.lower() == "all":
            found = FIELDS
        elif name and found:
            found = found[:1]
        else:
            raise args.command.error(f'Invalid field requested: "{name}"')
        size = max(-MAX_WIDTH, min(MAX_WIDTH, integer(width or "0")))
        fields += [field._replace(width=size or field.width) for field in found]
    return fields


def _formatter(args: Arguments, fields: list[Field]) -> Callable[[list[str]], str]:
    if args.keys() & {"parsable", "parsable2"}:
        bar = args.get("delimiter", "|")
        end = "\n" if "parsable2" in args else f"{bar}\n"
        return lambda texts: bar.join(texts) + end
    template = "".join(f"%{field.width}s " for field in fields) + "\n"
    widths = [abs(field.width) for field in fields]
    return lambda texts: (
        template
        % tuple(
            text if len(text) <= width else f"{text[: width - 1]}+"
            for text, width in zip(texts, widths, strict=True)
        )
    )


async def _jobs(
    call: Call, args: Arguments, listing: Listing, selectors: list[Selector]
) -> list[Job]:
    clock, service = listing.clock, call.service
    start = clock.parse(args["starttime"], past=True) if "starttime" in args else 0.0
    end = clock.parse(args["endtime"], past=True) if "endtime" in args else inf
    if selectors:
        stored = await service.stored_jobs({selector.job for selector in selectors})
        by_id: dict[int | None, list[Selector]] = {}
        for selector in selectors:
            by_id.setdefault(selector.job, []).append(selector)
        jobs = [
            narrow(job, near)
            for job in stored
            for near in [by_id.get(job.id, []) + by_id.get(job.array_id, [])]
            if any(selector.matches(job) for selector in near)
        ]
    else:
        start = start or clock.parse("today")
        jobs = await asyncio.to_thread(service.history.jobs_since, start)
    # Times are given to the second, so the second that is named counts whole.
    jobs = [job for job in jobs if job.submitted_at < end + 1 and (job.ended_at or inf) >= start]
    return sorted(
        filter(filters.job_filter(call, args), jobs),
        key=lambda job: (job.array_id or job.id, inf if job.task is None else job.task),
    )


def _rows(
    listing: Listing, args: Arguments, job: Job, steps: list[Step], numbers: set[int | None]
) -> Iterator[Row]:
    unit = args.get("units", "").upper() or ("M" if "noconvert" in args else "")
    for run in (*(job.earlier_runs if "duplicates" in args else ()), job.run):
        own = [step for step in steps if run and step.id.attempt == run.attempt]
        row = Row(listing, job, run, None, own, unit)
        if "state" in args and row.state not in args["state"]:
            continue
        if None in numbers or "allocations" in args:
            yield row
        if "allocations" not in args:
            wanted = (step for step in own if numbers & {None, step.id.number})
            yield from (Row(listing, job, run, step, [step], unit) for step in wanted)


async def sacct(call: Call, args: Arguments) -> None:
    if "helpformat" in args:
        names = [f"{field.name:20}" for field in FIELDS]
        call.say(*("".join(names[at : at + 4]) for at in range(0, len(names), 4)))
        return
    args = args.with_environment(call)
    args.refuse_operands()
    fields = _fields(args)
    selectors = filters.selectors(args.get("jobs", ()), "sacct: fatal: Bad job/step specified: ")
    for at, name in enumerate(args.get("state", ())):
        try:
            args["state"][at] = state_named(name)
        except Refused:
            raise Failure(f"sacct: fatal: unrecognized job state value '{name}'") from None
    if "allusers" in args:
        args.pop("user", None)

    listing, line = Listing(call, call.service.cluster), _formatter(args, fields)
    jobs = await _jobs(call, args, listing, selectors)
    if "noheader" not in args:
        is_parsable = args.keys() & {"parsable", "parsable2"}
        call.write(
            line([field.name[: None if is_parsable else abs(field.width)] for field in fields])
        )
        call.write("" if is_parsable else line(["-" * abs(field.width) for field in fields]))
    numbers = {selector.step for selector in selectors} or {None}
    for at in range(0, len(jobs), _JOBS_PER_QUERY):
        some = jobs[at : at + _JOBS_PER_QUERY]
        steps = await asyncio.to_thread(call.service.history.steps, [job.id for job in some])
        rows = (row for job in some for row in _rows(listing, args, job, steps[job.id], numbers))
        await print_lines(
            call, (line([printable(str(f.show(row))) for f in fields]) for row in rows)
        )


SACCT = Command(
    "sacct",
    "List jobs and their steps, finished ones included",
    "",
    [
        Option("-j --jobs=IDS", "only these jobs, from any time", split_list, repeats=True),
        Option("-S --starttime=TIME", "only jobs that had not ended by then (midnight)"),
        Option("-E --endtime=TIME", "only jobs submitted by then"),
        Option("-s --state=STATES", "only these states", listed, repeats=True),
        Option("-u --user --uid=USERS", "only these users' jobs", listed, repeats=True),
        Option("-a --allusers", "every user's jobs"),
        Option("--name=NAMES", "only jobs of these names", listed, repeats=True),
        Option("-r --partition=QUEUES", "only these queues", listed),
        Option("-A --account --accounts=NAMES", "only these accounts", listed),
        Option("-q --qos=NAMES", "only these QOS", listed),
        Option("-N --nodelist=HOSTS", "only jobs on these nodes", hostlist.expand),
        Option("-W --wckey --wckeys=KEYS", "only these workload keys", listed),
        Option("-X --allocations", "no rows for steps"),
        Option("-D --duplicates", "a row for every run of a requeued job"),
        Option(
            "-o --format --fields=FIELDS",
            "columns: JobID,State%20",
            listed,
            "SACCT_FORMAT",
            repeats=True,
        ),
        Option("-e --helpformat", "list the fields"),
        Option("-b --brief", "few columns"),
        Option("-l --long", "many columns"),
        Option("-n --noheader", "no header"),
        Option("-P --parsable2", "separate columns with |"),
        Option("-p --parsable", "the same, with a | at the end"),
        Option("--delimiter=TEXT", "use this instead of |"),
        Option("--units=K|M|G|T|P", "show memory in this unit", one_of(*"kmgtp")),
        Option("--noconvert", "show memory in megabytes"),
        *hidden("--federation -L,--allclusters --local -M,--clusters,--cluster= -v,--verbose"),
        *refused("-B,--batch-script -c,--completion --env-vars -f,--file= -g,--gid,--group="),
        *refused("-i,--nnodes= -I,--ncpus= --json -k,--timelimit-min= -K,--timelimit-max="),
        *refused("-T,--truncate -x,--associations= --yaml"),
    ],
    sacct,
    is_slurm=True,
    unreachable=f"sacct: error: {UNREACHABLE}",
)
