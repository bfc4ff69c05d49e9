"""scancel: cancel or signal jobs."""

from contextlib import suppress
from functools import partial
from signal import SIGKILL

from rota.controller.call import Call
from rota.engine import control, lifecycle
from rota.engine.cluster import Cluster
from rota.model import hostlist
from rota.model.errors import Code, Refused
from rota.model.job import LIVE, Job, State
from rota.model.selector import Selector, split_list
from rota.slurm import filters
from rota.slurm.command import SLURM_ERRORS, UNREACHABLE, Arguments, Command, Failure
from rota.slurm.facts import state_named
from rota.slurm.getopt import Option
from rota.slurm.options import hidden, refused
from rota.slurm.values import listed, signal_number

_WORDS = {
    Code.FINISHED: "Job/step already completing or completed",
    Code.UNKNOWN_JOB: SLURM_ERRORS[Code.UNKNOWN_JOB],
    Code.NOT_RUNNING: SLURM_ERRORS[Code.NOT_RUNNING],
}


async def scancel(call: Call, args: Arguments) -> int:
    args = args.with_environment(call)
    selectors = filters.selectors(
        split_list(",".join(args.operands)), "scancel: error: Invalid job id "
    )
    wanted, states = filters.job_filter(call, args, "Invalid user name: "), _states(args)
    if not (selectors or wanted or states):
        raise args.command.error("No job identification provided")
    if args.operands and not selectors:  # `scancel --me "$UNSET"` must not cancel everything.
        raise args.command.error("Invalid job id ")
    try:
        number = signal_number(args["signal"]) if "signal" in args else None
    except Refused:
        raise Failure(f"Unknown job signal: {args['signal']}") from None

    def is_wanted(job: Job) -> bool:
        return (not wanted or wanted(job)) and (states is None or job.state in states)

    def act(step: int | None, cluster: Cluster, job: Job) -> None:
        if not is_wanted(job):
            return
        if step is not None:
            _stop_step(cluster, job, step, number)
        elif number is None or (number == SIGKILL and "batch" not in args):
            control.cancel(cluster, job, call.uid, grace_s=None if number is None else 0)
        else:
            script = bool(args.keys() & {"batch", "full"})
            control.signal(cluster, job, number, script, steps="batch" not in args)

    def cancel(cluster: Cluster) -> tuple[list[str], list[tuple[Selector, Refused]]]:
        if selectors:
            each = (control.for_each(cluster, [s], partial(act, s.step)) for s in selectors)
            return list(map(str, selectors)), [failure for some in each for failure in some]
        # Only a running job can take a signal, and a filter does not single out the others.
        able = LIVE if number in (None, SIGKILL) else {State.RUNNING}
        jobs = [
            job
            for job in call.visible(cluster.jobs.values())
            if job.state in able and is_wanted(job)
        ]
        for job in jobs:
            with suppress(Refused):
                act(None, cluster, job)
        return [job.label for job in jobs if "verbose" in args], []

    named, failures = await call.change(cancel)
    if "verbose" in args:
        verb = "Terminating" if number is None else f"Signal {number} to"
        call.warn(*(f"scancel: {verb} job {name}" for name in named))
    status = 0
    for selector, refusal in failures:
        # Cancelling what is already gone is no failure.
        is_gone = refusal.code in (Code.FINISHED, Code.UNKNOWN_JOB)
        harmless = is_gone and ("quiet" in args or (number is None and selector.step is None))
        if not harmless or "verbose" in args:
            what = "job" if selector.step is None else "job step"
            reason = _WORDS.get(refusal.code) or str(refusal)
            call.warn(f"scancel: error: Kill job error on {what} id {selector}: {reason}")
        status |= not harmless
    return status


def _states(args: Arguments) -> set[str] | None:
    try:
        return set(map(state_named, args["state"])) if "state" in args else None
    except Refused as refusal:
        raise Failure(
            str(refusal), "Valid job states are PENDING, RUNNING, and SUSPENDED"
        ) from None


def _stop_step(cluster: Cluster, job: Job, number: int, signal: int | None) -> None:
    step = cluster.steps.get(job.id, {}).get(number)
    if step is None:
        raise Refused("the step is not running", code=Code.UNKNOWN_JOB)
    if signal is None:
        lifecycle.stop_step(cluster, step)
    else:
        control.signal_step(cluster, step, signal)


SCANCEL = Command(
    "scancel",
    "Cancel or signal jobs",
    "[ID...]",
    [
        Option("-s --signal=SIGNAL", "send this signal to the job's steps instead of cancelling"),
        Option("-b --batch", "signal only the batch script", variables="SCANCEL_BATCH"),
        Option(
            "-f --full",
            "signal the batch script and all its processes too",
            variables="SCANCEL_FULL",
        ),
        Option("-u --user=USERS", "only these users' jobs", listed, "SCANCEL_USER"),
        Option("--me", "only your jobs"),
        Option(
            "-n --name --jobname=NAME",
            "only jobs of this name",
            lambda name: [name],
            "SCANCEL_NAME",
        ),
        Option("-t --state=STATE", "only PENDING or RUNNING jobs", listed, "SCANCEL_STATE"),
        Option("-p --partition=QUEUES", "only these queues", listed, "SCANCEL_PARTITION"),
        Option("-A --account=NAMES", "only these accounts", listed, "SCANCEL_ACCOUNT"),
        Option("-q --qos=NAMES", "only these QOS", listed, "SCANCEL_QOS"),
        Option("-w --nodelist=HOSTS", "only jobs on these nodes", hostlist.expand),
        Option("--wckey=KEY", "only jobs with this workload key", listed),
        Option("-R --reservation=NAME", "only jobs in this reservation", listed),
        Option("-Q --quiet", "say nothing of jobs that are already gone"),
        Option("-v --verbose", "say what is done"),
        *hidden("--ctld -H,--hurry -M,--clusters,--cluster="),
        *refused("-i,--interactive --sibling="),
    ],
    scancel,
    notes="An ID is a job (7), array tasks (7_3, 7_[1-5]) or a step (7.0).",
    is_slurm=True,
    unreachable=f"scancel: error: {UNREACHABLE}",
)
