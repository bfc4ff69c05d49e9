"""sacct: list jobs and steps, live or long finished."""

import asyncio
from collections.abc import Iterator
from math import inf

from rota.controller.call import Call
from rota.controller.pacing import ordered, paced, sifted
from rota.model import hostlist
from rota.model.errors import Refused
from rota.model.job import Job, Step
from rota.model.selector import Selectors, split_list
from rota.slurm import filters
from rota.slurm.clock import Clock
from rota.slurm.command import UNREACHABLE, Arguments, Command, Failure
from rota.slurm.facts import Listing, id_order, narrow, state_named
from rota.slurm.fixed_table import PARSABLE, Heading, choose, print_fixed
from rota.slurm.getopt import Option
from rota.slurm.options import hidden, refused
from rota.slurm.sacct_fields import FIELDS, Row
from rota.slurm.values import listed, one_of

_JOBS_PER_QUERY = 500
_WHOLE_JOB: set[int | None] = {None}
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": """
        JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,
        MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,
        MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,
        ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,
        MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,
        ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,
        TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,
        TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot
    """,
    "": "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode",
}


def chosen_fields(args: Arguments) -> list[Heading]:
    style = next((key for key in _FORMATS if key in args), "")
    names = (listed(_FORMATS[style]) if style else []) + args.get("format", [])
    return choose(args, names or listed(_FORMATS[""]), FIELDS)


async def _jobs(call: Call, args: Arguments, clock: Clock) -> list[tuple[Job, set[int | None]]]:
    """Each job to list, with the numbers of the steps that were asked for."""
    selectors = filters.selectors(args.get("jobs", ()), "sacct: fatal: Bad job/step specified: ")
    wanted = filters.job_filter(call, args, "Invalid user id: ")
    start = clock.parse(args.get("starttime", "today"), past=True)
    end = clock.parse(args["endtime"], past=True) if "endtime" in args else inf
    if "starttime" not in args and ("jobs" in args or end < start):
        start = 0.0
    if start > min(end + 1, clock.now + 1 if end == inf else inf):
        shown = clock.show(start), clock.show(clock.now if end == inf else end)
        raise args.command.error("Start time ({}) requested is after end time ({}).".format(*shown))
    named = Selectors(selectors)
    if "jobs" in args:
        stored = await call.stored_jobs(named.by_id)
    else:
        stored = await call.jobs_since(start)
    found = []
    async for some in paced(await ordered(await sifted(stored, wanted), id_order)):
        # Times are given to the second, so the second that is named counts whole.
        for job in (j for j in some if j.submitted_at < end + 1 and (j.ended_at or inf) >= start):
            if not selectors:
                found.append((job, _WHOLE_JOB))
            elif near := named.matching(job):
                chosen = narrow(job, near) if job.indexes else job
                found.append((chosen, filters.step_numbers(near, job)))
    return found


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
        names = [f"{field.name:19}" for field in FIELDS]
        call.say(*(" ".join(names[at : at + 4]) for at in range(0, len(names), 4)))
        return
    args = args.with_environment(call)
    if args.operands:
        raise args.command.error("Unknown arguments:", *(f" {word}" for word in args.operands))
    fields = chosen_fields(args)
    for at, name in enumerate(args.get("state", ())):
        try:
            args["state"][at] = state_named(name)
        except Refused:
            raise Failure(f"sacct: fatal: unrecognized job state value '{name}'") from None
    if "allusers" in args:
        args.pop("user", None)

    listing = Listing(call, call.service.cluster)
    jobs = await _jobs(call, args, listing.clock)
    await print_fixed(call, args, fields, ())
    for at in range(0, len(jobs), _JOBS_PER_QUERY):
        some = jobs[at : at + _JOBS_PER_QUERY]
        started = [job.id for job, _ in some if job.attempts]
        steps = await asyncio.to_thread(call.service.history.steps, started)
        rows = (
            row for job, named in some for row in _rows(listing, args, job, steps[job.id], named)
        )
        await print_fixed(call, args, fields, rows, header=False)
        if at + _JOBS_PER_QUERY < len(jobs):
            await call.flush()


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
        *PARSABLE,
        Option("--delimiter=TEXT", "use this instead of |"),
        Option("--units=K|M|G|T|P", "show memory in this unit", one_of(*"kmgtp")),
        Option("--noconvert", "show memory in megabytes"),
        *hidden("--federation -L,--allclusters --local -M,--clusters,--cluster= -v,--verbose"),
        *refused("-B,--batch-script -c,--completion --env-vars -f,--file= -g,--gid,--group="),
        *refused("-i,--nnodes= -I,--ncpus= --json -k,--timelimit-min= -K,--timelimit-max="),
        *refused("-T,--truncate -x,--associations= --whole-hetjob[= --yaml"),
    ],
    sacct,
    is_slurm=True,
    unreachable=f"sacct: error: {UNREACHABLE}",
)
