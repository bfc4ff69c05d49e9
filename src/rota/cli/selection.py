"""From the ids on a command line to the jobs that they name."""

from rota.controller.call import Call
from rota.engine import control
from rota.engine.cluster import Cluster
from rota.model.errors import Refused
from rota.model.job import Job
from rota.model.selector import Selector, split_list
from rota.slurm.command import Arguments
from rota.slurm.facts import id_order, narrow
from rota.slurm.getopt import UsageError

IDS = "An ID is a job or a whole array (7), or array tasks (7_3, 7_[1-5])."


def selected(args: Arguments) -> list[Selector]:
    if not args.operands:
        raise UsageError("name a job")
    return [Selector.parse(text) for text in split_list(",".join(args.operands))]


def _at_hand(cluster: Cluster, selector: Selector) -> list[Job]:
    """The selected jobs if all are in memory, which an array's early tasks may have left."""
    jobs, family = control.find(cluster, selector), cluster.families.get(selector.job)
    if selector.tasks:
        held = (job.indexes.partition(selector.tasks)[0] if job.indexes else [job] for job in jobs)
        return jobs if sum(map(len, held)) == len(selector.tasks) else []
    return [] if family or any(job.spec.parts for job in jobs) else jobs


async def look_up(call: Call, selectors: list[Selector]) -> list[Job]:
    """The selected jobs, however old. One that never existed is an error."""
    cluster = call.service.cluster
    selection = {each: [*call.visible(_at_hand(cluster, each))] for each in selectors}
    older = {selector.job for selector, jobs in selection.items() if not jobs}
    by_id: dict[int | None, list[Job]] = {}
    for job in await call.stored_jobs(older) if older else ():
        for job_id in {job.id, job.whole_id}:
            by_id.setdefault(job_id, []).append(job)
    found: dict[int, Job] = {}
    for selector, jobs in selection.items():
        jobs = jobs or [job for job in by_id.get(selector.job, ()) if selector.matches(job)]
        if not jobs:
            raise Refused(f"{'there is' if call.reader is None else 'you have'} no job {selector}")
        found |= {job.id: job for job in jobs}
    return sorted((narrow(j, selectors) if j.indexes else j for j in found.values()), key=id_order)
