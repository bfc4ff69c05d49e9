"""sstat: what running steps are using."""

from collections.abc import Callable
from typing import NamedTuple

from rota.controller.call import Call
from rota.model.job import Share
from rota.model.messages import StepSample
from rota.model.selector import split_list
from rota.model.units import long_duration
from rota.slurm import filters
from rota.slurm.command import UNREACHABLE, Arguments, Command
from rota.slurm.facts import Facts, Listing, id_order
from rota.slurm.fixed_table import PARSABLE, Heading, print_fixed
from rota.slurm.getopt import Option
from rota.slurm.options import hidden, refused
from rota.slurm.sacct import chosen_fields
from rota.slurm.sacct_fields import Row
from rota.slurm.values import listed

_DEFAULT = "JobID,NTasks,AveCPU,AveRSS,MaxRSS,MaxRSSNode,TRESUsageInTot%32"


class Part(NamedTuple):
    """A step on one node."""

    share: Share
    sample: StepSample


def _parts(row: Facts) -> list[Part]:
    """None at all, unless every node has a recent sample."""
    meter, step = row.listing.call.service.meter, row.step
    if not step or not meter.figures(row.job, row.listing.clock.now):
        return []
    samples = [meter.tracks[row.job.id].steps[s.node].get(step.id.number) for s in step.shares]
    parts = [Part(share, each) for share, each in zip(step.shares, samples, strict=True) if each]
    return parts if len(parts) == len(step.shares) else []


def _cpu_s(parts: list[Part]) -> float:
    return sum(part.sample.cpu_s for part in parts)


def _kilobytes(parts: list[Part]) -> int:
    return sum(part.sample.memory_bytes for part in parts) >> 10


def _largest(parts: list[Part]) -> Part:
    return max(parts, key=lambda part: part.sample.task_bytes)


# Any other field is as in sacct.
_MEASURED: dict[str, Callable[[Row, list[Part]], str]] = {
    "AveCPU": lambda r, p: long_duration(_cpu_s(p) / r.task_count),
    "AveRSS": lambda r, p: f"{_kilobytes(p) // r.task_count}K",
    "MaxRSS": lambda r, p: f"{_largest(p).sample.task_bytes >> 10}K",
    "MaxRSSNode": lambda r, p: _largest(p).share.node,
    "TRESUsageInTot": lambda r, p: f"cpu={long_duration(_cpu_s(p))},mem={_kilobytes(p)}K",
}


def _measured(field: Heading) -> Heading:
    if show := _MEASURED.get(field.name):
        return field._replace(show=lambda row: show(row, parts) if (parts := _parts(row)) else "")
    return field


async def sstat(call: Call, args: Arguments) -> None:
    if "helpformat" in args:
        return call.say("JobID", "NTasks", "NodeList", *_MEASURED)
    args["format"] = args.get("format") or listed(_DEFAULT)
    fields = list(map(_measured, chosen_fields(args)))
    texts = [*args.get("jobs", ()), *split_list(",".join(args.operands))]
    if not (selectors := filters.selectors(texts, "sstat: fatal: Bad job/step specified: ")):
        raise args.command.error("You didn't give me any jobs to stat.")
    listing, steps = Listing(call, call.service.cluster), []
    for selector in selectors:
        jobs = sorted(listing.current_jobs([selector]), key=id_order)
        each = (filters.running_steps(listing, [job], [selector]) for job in jobs)
        found = [step for own in each for step in own[: None if "allsteps" in args else 1]]
        if not found:
            problem = "No steps running" if jobs else "couldn't get steps"
            call.warn(f"sstat: error: {problem} for job {selector}")
        steps += found
    rows = (Row(listing, step.job, None, step.step, [], "") for step in steps)
    return await print_fixed(call, args, fields, rows)


SSTAT = Command(
    "sstat",
    "Show what the steps of running jobs are using",
    "",
    [
        Option("-j --jobs=IDS", "the jobs or steps: 7, 7.0, 7.batch", split_list, repeats=True),
        Option("-a --allsteps", "every step of a job, and not only the first"),
        Option("-o --format --fields=FIELDS", "columns: JobID,MaxRSS%20", listed, repeats=True),
        Option("-e --helpformat", "list the fields that are measured"),
        Option("-n --noheader", "no header"),
        *PARSABLE,
        *hidden("--noconvert -v,--verbose"),
        *refused("-i,--pidformat"),
    ],
    sstat,
    "`rota report ID` and `seff ID` compare a job's use with its request, and give advice.",
    is_slurm=True,
    unreachable=f"sstat: error: {UNREACHABLE}",
)
