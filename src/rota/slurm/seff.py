"""seff: a job's efficiency, in the lines that scripts know."""

from rota.controller.call import Call
from rota.model.job import ACTIVE, LIVE
from rota.model.units import long_duration
from rota.model.usage import percent
from rota.monitor.columns import UNKNOWN
from rota.monitor.report import Report, report_on
from rota.slurm import filters
from rota.slurm.command import UNREACHABLE, Arguments, Command, Failure
from rota.slurm.facts import Facts, Listing, group_name
from rota.slurm.getopt import UsageError


def _size(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"{amount / 2**30:.2f} GB" if amount >= 2**30 else f"{amount / 2**20:.2f} MB"


def _percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}%"


def _identity(row: Facts) -> list[str]:
    job, nodes, cpus = row.job, row.node_count, row.resources.cpus
    code = "" if job.state in LIVE else f" (exit code {max(row.code, 0)})"
    return [
        f"Job ID: {job.id}",
        *[f"Array Job ID: {job.label}"] * (job.array_id is not None),
        f"Cluster: {row.listing.cluster.config.cluster.name}",
        f"User/Group: {job.spec.user}/{group_name(job.spec.gid)}",
        f"State: {job.state}{code}",
        *([f"Nodes: {nodes}", f"Cores per node: {cpus // nodes}"] if cpus > 1 else ["Cores: 1"]),
    ]


def _use(report: Report) -> list[str]:
    elapsed_s, peak, booked = (
        report["elapsed_s"],
        report["memory_peak_bytes"],
        report["memory_bytes"],
    )
    if elapsed_s is None:
        return ["Efficiency not available for a job that has not run."]
    core_time = long_duration(int(elapsed_s) * (report["cpus"] or 0))
    return [
        f"CPU Utilized: {long_duration(report['cpu_time_s'], UNKNOWN)}",
        f"CPU Efficiency: {_percent(report['cpu_efficiency'])} of {core_time} core-walltime",
        f"Job Wall-clock time: {long_duration(elapsed_s)}",
        f"Memory Utilized: {_size(peak)}",
        f"Memory Efficiency: {_percent(percent(peak, booked))} of {_size(booked or 0)}",
        *[f"GPU Efficiency: {_percent(report['gpu_percent'])}"] * bool(report["gpus"]),
    ]


async def seff(call: Call, args: Arguments) -> None:
    if len(args.operands) != 1:
        raise UsageError("name one job")
    (selector,) = filters.selectors(args.operands, "seff: error: Invalid job id: ")
    jobs = [job for job in await call.stored_jobs([selector.job]) if selector.matches(job)]
    if not jobs:
        raise Failure("Job not found.", status=2)
    # As in Slurm, an array's id is also the id of one task. The advice is for them all.
    job = next((job for job in jobs if job.id == selector.job), jobs[0])
    own = await report_on(call, job.label, [job])
    advice = (own if len(jobs) == 1 else await report_on(call, str(selector), jobs))["advice"]
    call.say(*_identity(Facts(Listing(call, call.service.cluster), job)), *_use(own))
    call.say(*["These figures are for the run so far."] * (job.state in ACTIVE))
    call.say(*["", "Next time:", *advice] * bool(advice))


SEFF = Command(
    "seff",
    "Show how well a job used what it asked for",
    "ID",
    [],
    seff,
    is_slurm=True,
    unreachable=f"seff: error: {UNREACHABLE}",
)
