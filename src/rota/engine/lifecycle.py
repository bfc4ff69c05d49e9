"""A job's way from start to finish.

A run ends in two stages. `wind_up` fixes its outcome and stops its steps; only when the last
step has reported does `_close` return its resources. Every way of ending goes through both.
"""

from rota.engine import chores
from rota.engine.cluster import Cluster, Start
from rota.engine.scheduling.timeline import FOREVER
from rota.model import hostlist
from rota.model.chore import Chore, ChoreKind
from rota.model.job import (
    BATCH_STEP,
    EXTERN_STEP,
    Cause,
    Exit,
    Job,
    Run,
    Share,
    State,
    Step,
    StepId,
    worst,
)
from rota.model.messages import Forget, Stop, Timing, Vacate

# The outcome and Slurm's reason, by what ended the leading step.
_ENDINGS = {
    Cause.EXITED: (State.FAILED, "NonZeroExitCode"),
    Cause.TIMED_OUT: (State.TIMEOUT, "TimeLimit"),
    Cause.OUT_OF_MEMORY: (State.OUT_OF_MEMORY, "OutOfMemory"),
    Cause.LAUNCH_FAILED: (State.FAILED, "NonZeroExitCode"),
    Cause.DECLINED: (State.PENDING, None),
    Cause.INTERRUPTED: (State.NODE_FAIL, "NodeDown"),
    Cause.LOST: (State.FAILED, "SystemFailure"),
}
_NOTICES = {
    State.CANCELLED: "",
    State.REQUEUED: " DUE TO JOB REQUEUE",
    State.PREEMPTED: " DUE TO PREEMPTION",
}
PREEMPTED = "it was preempted by another job"
# Interruptions after which a job fails, in case it is what brings the node down.
_MAX_INTERRUPTIONS = 5
_LONGEST_RETRY_S = 60


def start(cluster: Cluster, job: Job, queue: str, shares: tuple[Share, ...]) -> None:
    """`job` must have been withdrawn."""
    if cluster.scheduler.learns and job.eligible_at and not job.spec.array:
        # An array's last task has waited mostly for its own kind.
        cluster.scheduler.experience.note_wait(cluster.now - job.eligible_at, cluster.now)
    job.state = State.RUNNING
    job.run = Run(job.attempts, queue, shares, cluster.now, steps_started=int(not job.leading_step))
    job.run.priority = cluster.waiting.priority(job, queue, cluster.now)
    job.attempts += 1
    job.reason, job.detail = None, ""
    cluster.file(job, "start", hostlist.compress([share.node for share in shares]))
    cluster.stirred.append(job)
    if job.spec.is_placeholder:
        return
    if cluster.config.prolog.command and not job.spec.request.pod:
        chores.begin_for_job(cluster, ChoreKind.PROLOG, job, job.run)
    else:
        _start_leading_step(cluster, job, job.run)


def _start_leading_step(cluster: Cluster, job: Job, run: Run) -> None:
    step_id = StepId(job.id, run.attempt, job.leading_step)
    start_step(
        cluster, job, Step(step_id, run.shares[:1] if job.leading_step else run.shares, cluster.now)
    )


def prolog_of(cluster: Cluster, job: Job) -> Chore | None:
    if not cluster.chores or not job.run:
        return None
    return cluster.chores.get(StepId(job.id, job.run.attempt, ChoreKind.PROLOG))


def after_chore(cluster: Cluster, chore: Chore) -> None:
    job = cluster.jobs.get(chore.id.job)
    if (
        chore.kind is not ChoreKind.PROLOG
        or not job
        or not job.run
        or job.run.attempt != chore.id.attempt
    ):
        return
    if job.run.outcome:
        if not chore.active and job.state is State.COMPLETING:
            _close(cluster, job)
    elif chore.failure:
        job.detail = chore.failure  # That node has drained, so the job goes elsewhere.
        wind_up(cluster, job, State.PENDING)
    elif not chore.active:
        restart_clock(cluster, job)
        _start_leading_step(cluster, job, job.run)


def restart_clock(cluster: Cluster, job: Job) -> None:
    assert job.run
    cluster.withdraw(job)
    job.run.started_at = cluster.now
    cluster.file(job)


def start_step(cluster: Cluster, job: Job, step: Step) -> None:
    assert job.run
    cluster.steps[job.id][step.id.number] = step
    cluster.record_step(step)
    for share in step.shares:
        cluster.send(share.node, Start(job, job.run, step))


def timing(job: Job, run: Run, step: Step) -> Timing:
    limit_s, early = job.spec.time_limit_s, job.spec.early_signal
    deadline = run.started_at + limit_s if limit_s else FOREVER
    if step.spec and step.spec.time_limit_s:
        deadline = min(deadline, step.started_at + step.spec.time_limit_s)
    timing = Timing(step.id, deadline if deadline < FOREVER else None)
    if (
        limit_s
        and early
        and (step.id.number == BATCH_STEP if early.to_script else step.id.number >= 0)
    ):
        # A signal at the very start would kill the job before it had set up its handler.
        warn_at = run.started_at + (
            limit_s - early.lead_s if early.lead_s < limit_s else limit_s / 2
        )
        if warn_at > step.started_at:
            timing.warn_at, timing.warn_signal = warn_at, early.signal
    return timing


def tell_step(cluster: Cluster, step: Step, order: Stop | Timing) -> None:
    for share in step.shares:
        if share.node not in step.exits:
            cluster.send(share.node, order)


def stop_step(
    cluster: Cluster,
    step: Step,
    notice: str | None = "",
    grace_s: float | None = None,
    unattended: bool = False,
) -> None:
    step.stopping = True
    cluster.record_step(step)
    grace_s = int(cluster.config.cluster.kill_after) if grace_s is None else grace_s
    tell_step(cluster, step, Stop(step.id, grace_s, notice, unattended))


def wind_up(cluster: Cluster, job: Job, outcome: State, grace_s: float | None = None) -> None:
    assert job.run
    job.run.outcome = outcome
    if prolog := prolog_of(cluster, job):
        chores.stop(cluster, prolog)
    elif not cluster.steps.get(job.id):
        _close(cluster, job)
        return
    cluster.withdraw(job)
    job.state = State.COMPLETING
    cluster.file(job)
    for step in cluster.steps[job.id].values():
        stop_step(cluster, step, _NOTICES.get(outcome), grace_s)


def on_exit(cluster: Cluster, node: str, step_id: StepId, exit: Exit) -> None:
    if node not in cluster.hosts.named:
        return
    # Nodes repeat an exit until it is acknowledged, so stale ones need an answer too.
    cluster.send(node, Forget(step_id))
    host = cluster.hosts.named[node]
    if step_id in host.stale_steps:
        host.stale_steps.remove(step_id)
        cluster.hosts.refresh(host)
    if (chore := cluster.chores.get(step_id)) and node in chore.active:
        chores.on_exit(cluster, chore, node, exit)
        after_chore(cluster, chore)
    steps = cluster.steps.get(step_id.job, {})
    step = steps.get(step_id.number)
    if step is None or step.id != step_id or node in step.exits:
        return
    if all(share.node != node for share in step.shares):
        return
    cluster.culprit = step_id.job
    job = cluster.jobs[step_id.job]
    step.exits[node] = exit
    cluster.record_step(step)
    if step.ended_at is not None:
        del steps[step_id.number]
        _on_step_end(cluster, job, step)
    elif not step.stopping and _dooms_step(job, step, exit):
        stop_step(cluster, step, notice=None)


def _dooms_step(job: Job, step: Step, exit: Exit) -> bool:
    program = (step.spec or job.spec).program
    return (
        exit.aborts
        or exit.cause is not Cause.EXITED
        or (program.kill_on_bad_exit and any(exit.codes))
    )


def _on_step_end(cluster: Cluster, job: Job, step: Step) -> None:
    run = job.run
    assert run
    cluster.record(job)
    if step.id.number >= 0:
        run.worst_step_code = worst([run.worst_step_code, step.code])
    run.ran_out_of_memory |= any(exit.cause is Cause.OUT_OF_MEMORY for exit in step.exits.values())
    if step.id.number == job.leading_step and not (step.id.number == EXTERN_STEP and run.outcome):
        run.code, run.ended_at = step.code, step.ended_at
    if run.outcome is None and step.id.number == job.leading_step:
        wind_up(cluster, job, _outcome(job, step))
    elif run.outcome and not cluster.steps[job.id]:
        _close(cluster, job)


def _outcome(job: Job, step: Step) -> State:
    exits = list(step.exits.values())
    exit = next((exit for exit in exits if exit.cause is not Cause.EXITED), exits[0])
    succeeded = exit.cause is Cause.EXITED and not step.code
    # A script may well exit with 0 after its steps were told to stop.
    was_told = job.run and job.run.steps_started and not job.spec.request.pod
    if job.run and job.run.preemption and (was_told or not succeeded):
        job.detail = PREEMPTED
        return State.PREEMPTED
    if succeeded:
        return State.COMPLETED
    cause = exit.cause
    if cause is Cause.EXITED and job.run and job.run.ran_out_of_memory:
        cause = Cause.OUT_OF_MEMORY  # It failed because one of its steps did.
    if cause is Cause.DECLINED and len(exits) > 1:
        cause = Cause.LOST  # Its other nodes did start, so it cannot quietly wait again.
    outcome, job.reason = _ENDINGS[cause]
    job.detail = f"launch failed: {exit.detail}" if cause is Cause.LAUNCH_FAILED else exit.detail
    if job.reason == "NonZeroExitCode" and step.code < 0:
        job.reason = "JobLaunchFailure"  # Slurm's word for any death by a signal too
    return outcome


def _close(cluster: Cluster, job: Job) -> None:
    run = job.run
    assert run and run.outcome
    cluster.steps.pop(job.id, None)
    run.ended_at = max(run.started_at, run.ended_at or cluster.now)
    if run.outcome is not State.PENDING:
        cluster.ledger.charge(job.id, run.ended_at - run.started_at, cluster.now)
    if (
        cluster.scheduler.learns
        and run.outcome is not State.PENDING
        and not job.spec.is_placeholder
    ):
        cpus, run_s = sum(share.cpus for share in run.shares), run.ended_at - run.started_at
        cluster.scheduler.experience.note_run(job.spec.uid, job.spec.time_limit_s, cpus, run_s)
    interruptions = sum(earlier.outcome is State.NODE_FAIL for earlier in job.earlier_runs)
    may_restart = job.spec.can_rerun and interruptions < _MAX_INTERRUPTIONS
    returns = {
        State.REQUEUED: True,
        State.NODE_FAIL: may_restart,
        State.PREEMPTED: run.preemption and run.preemption.requeues,
    }
    if run.outcome is State.PENDING:
        # At once the first time, for another node or GPU; after that, the fault may be its own.
        declines = job.attempts - len(job.earlier_runs) - 1
        job.retry_at = cluster.now + min(_LONGEST_RETRY_S, 2 ** min(declines, 8) - 1)
        requeue(cluster, job, "decline")
    elif returns.get(run.outcome):
        requeue(cluster, job)
    else:
        finish(cluster, job, run.outcome)
    if job.spec.is_placeholder or job.spec.request.pod:
        return
    for share in run.shares:
        if cluster.hosts.named[share.node].node.machine.has_tenants:
            cluster.send(share.node, Vacate(job.id, run.attempt))
    if cluster.config.housekeeping.command and (
        run.outcome is not State.PENDING or cluster.config.prolog.command
    ):
        chores.begin_for_job(cluster, ChoreKind.HOUSEKEEPING, job, run)


def finish(cluster: Cluster, job: Job, state: State) -> None:
    cluster.withdraw(job)
    job.state, job.ended_at = state, cluster.now
    cluster.file(job, "finish", f"{state}: {job.detail}" if job.detail else state.value)
    cluster.stirred.append(job)


def requeue(cluster: Cluster, job: Job, event: str = "requeue") -> None:
    cluster.withdraw(job)
    if job.run and job.run.outcome is not State.PENDING:
        job.earlier_runs += (job.run,)
    detail = job.detail
    job.state, job.detail = State.PENDING, detail if event == "decline" else ""
    job.run = job.reason = job.ended_at = job.cancelled_by = job.eligible_at = None
    if job.dependency and job.earlier_runs:
        job.dependency = None
    cluster.file(job, event, detail)
    cluster.stirred.append(job)


def conclude(cluster: Cluster, job: Job, outcome: State, code: int) -> None:
    """End a run without waiting for its nodes to report."""
    assert job.run
    for step in cluster.steps.pop(job.id, {}).values():
        stop_step(cluster, step, grace_s=0, unattended=True)
        step.exits = {share.node: Exit(cluster.now, (code,), Cause.LOST) for share in step.shares}
    if prolog := prolog_of(cluster, job):
        cluster.withdraw_chore(prolog)
    job.run.outcome, job.run.code = job.run.outcome or outcome, code
    _close(cluster, job)
