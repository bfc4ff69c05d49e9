"""The options that select jobs, as squeue, scancel and sacct share them."""

from collections.abc import Callable, Iterable

from rota.controller.call import Call
from rota.model.errors import Code, Refused
from rota.model.job import ACTIVE, Job
from rota.model.selector import Selector
from rota.slurm.command import Arguments, Failure
from rota.slurm.facts import Facts, Listing
from rota.slurm.values import label, user_id

# For each option, the values of a job of which one must be listed.
# An empty list matches nothing, so `scancel -p "$UNSET"` is harmless.
_ATTRIBUTES: dict[str, Callable[[Job], Iterable[object]]] = {
    "account": lambda job: [job.spec.account or job.spec.user],
    "name": lambda job: [job.work.name],
    "nodelist": lambda job: job.run.nodes if job.run else (),
    "partition": lambda job: [job.run.queue] if job.run else job.spec.queues,
    "qos": lambda job: [job.spec.qos or "normal"],
    "reservation": lambda job: [job.spec.request.reservation],
    "user": lambda job: [job.spec.uid],
    "wckey": lambda job: [job.spec.wckey],
}


def job_filter(call: Call, args: Arguments, complaint: str = "") -> Callable[[Job], bool] | None:
    """None if no option selects anything. With a `complaint`, an unknown user is fatal."""
    wanted: dict[str, set[object]] = {k: set(map(label, args[k])) for k in _ATTRIBUTES if k in args}
    if "user" in wanted:
        uids = {name: user_id(name) for name in args["user"]}
        for name in (name for name, uid in uids.items() if uid is None):
            if complaint:
                raise args.command.error(complaint + name)
            call.warn(f"{args.command.program}: error: Invalid user: {name}", "")
        wanted["user"] = set(uids.values())
    if "me" in args:
        wanted["user"] = {call.uid}
    tests = [(_ATTRIBUTES[key], values) for key, values in wanted.items()]
    if not tests:
        return None

    def is_wanted(job: Job) -> bool:
        for attribute, values in tests:  # noqa: SIM110 - `all` would take three times as long.
            if values.isdisjoint(attribute(job)):
                return False
        return True

    return is_wanted


def step_numbers(selectors: Iterable[Selector] | None, job: Job) -> set[int | None]:
    """The steps of this job that were named. None stands for the job with all its steps."""
    return {selector.step for selector in selectors or () if selector.matches(job)} or {None}


def running_steps(listing: Listing, jobs: list[Job], named: list[Selector] | None) -> list[Facts]:
    rows = []
    for job in (job for job in jobs if job.state in ACTIVE):
        numbers, steps = step_numbers(named, job), listing.cluster.steps[job.id]
        for number in sorted(steps, key=lambda number: (number < 0, number)):
            if numbers & {None, number}:
                rows.append(Facts(listing, job, step=steps[number]))
    return rows


def selectors(texts: Iterable[str], complaint: str) -> list[Selector]:
    """`complaint` is Slurm's line for a malformed id, which goes at its end."""
    found = []
    for text in texts:
        try:
            found.append(Selector.parse(text))
        except Refused as refusal:
            why = [str(refusal)] if refusal.code is Code.ARRAY else []
            raise Failure(*why, complaint + text) from None
    return found
