"""Running the site's commands on nodes. Any that fails on a node drains that node."""

from collections.abc import Iterable

from msgspec.structs import replace

from rota.engine.cluster import Cluster
from rota.model.chore import Chore, ChoreKind
from rota.model.config import HookConfig
from rota.model.job import Cause, Exit, Job, Run, StepId
from rota.model.messages import Signal, Stop
from rota.model.node import Drain

# Nodes keep the time limit themselves. The controller steps in only for one that stays silent.
_SILENCE_MARGIN_S = 5


def begin_for_job(cluster: Cluster, kind: ChoreKind, job: Job, run: Run) -> None:
    """Housekeeping takes over the run's shares, so the job must have let them go."""
    is_prolog = kind is ChoreKind.PROLOG
    config = cluster.config.prolog if is_prolog else cluster.config.housekeeping
    chore = _new(cluster, StepId(job.id, run.attempt, kind.value), config, run.nodes)
    chore.job, chore.uid = replace(job, run=replace(run), dependency=None), job.spec.uid
    if not is_prolog:
        delay = cluster.config.housekeeping.release_after
        chore.held, chore.release_after_s = run.shares, None if delay is None else int(delay)
    cluster.record_event(job.id, str(kind))
    _begin(cluster, chore)
    for node in [node for node in chore.active if cluster.hosts.named[node].is_lost]:
        end_on(cluster, chore, node, "never started, since the node is lost")


def _check_health(cluster: Cluster) -> None:
    config = cluster.config.health_check
    if not config.command or cluster.now < cluster.next_health_check_at:
        return
    cluster.next_health_check_at = cluster.now + max(1, config.interval)
    busy = {node for c in cluster.chores.values() if not c.id.job for node in c.active}
    hosts = (host for host in cluster.hosts.named.values() if not host.node.machine.runs_pods)
    nodes = [h.name for h in hosts if h.responds and not h.node.drain and h.name not in busy]
    if nodes:
        serial = int(cluster.now * 1000)
        _begin(
            cluster, _new(cluster, StepId(0, serial, ChoreKind.HEALTH_CHECK.value), config, nodes)
        )


def _new(cluster: Cluster, chore_id: StepId, config: HookConfig, nodes: Iterable[str]) -> Chore:
    return Chore(chore_id, config.command, cluster.now, cluster.now + config.timeout, list(nodes))


def _begin(cluster: Cluster, chore: Chore) -> None:
    cluster.file_chore(chore)
    for node in chore.active:
        cluster.send(node, chore)


def on_exit(cluster: Cluster, chore: Chore, node: str, exit: Exit) -> None:
    code = exit.codes[0] if exit.codes else 0
    problem = {
        Cause.EXITED: f"failed with exit code {code}"
        if code > 0
        else f"was killed by signal {-code}",
        Cause.TIMED_OUT: "timed out",
        Cause.LAUNCH_FAILED: f"never started: {exit.detail}",
        Cause.DECLINED: f"never started: {exit.detail}",
    }.get(exit.cause, f"was cut short: {exit.detail}")
    succeeded = exit.cause is Cause.EXITED and not code
    # A prolog that we stopped, and a check that a reboot cut short, say nothing of the node.
    blameless = chore.stopping or (not chore.id.job and exit.cause is Cause.INTERRUPTED)
    end_on(cluster, chore, node, "" if succeeded or blameless else problem)


def end_on(cluster: Cluster, chore: Chore, node: str, problem: str) -> None:
    chore.active.remove(node)
    if problem:
        chore.failure = chore.failure or f"{chore.kind} on {node} {problem}"
        cluster.record_event(chore.id.job, f"{chore.kind}_failed", f"{node}: {problem}")
        if not (host := cluster.hosts.named[node]).node.drain:
            cluster.set_drain(host, Drain(f"{chore.title} {problem}", "rota", cluster.now))
    if chore.release_at is None and chore.release_after_s is not None:
        chore.release_at = cluster.now + chore.release_after_s
    _release(cluster, chore)


def _release(cluster: Cluster, chore: Chore) -> None:
    cluster.withdraw_chore(chore)
    if not chore.active:
        if chore.held:
            cluster.record_event(chore.id.job, "clean")
        return
    if chore.release_at is not None and chore.release_at <= cluster.now:
        chore.held = tuple(share for share in chore.held if share.node in chore.active)
    cluster.file_chore(chore)


def stop(cluster: Cluster, chore: Chore) -> None:
    chore.stopping = True
    cluster.output.changes.chores[chore.id] = chore
    for node in chore.active:
        cluster.send(node, Stop(chore.id, int(cluster.config.cluster.kill_after)))


def kill(cluster: Cluster, chore: Chore, node: str, signal: int | None) -> None:
    if not cluster.hosts.named[node].responds:
        end_on(cluster, chore, node, "was given up, since the node does not respond")
    elif signal is None:
        cluster.send(node, Stop(chore.id, int(cluster.config.cluster.kill_after)))
    else:
        cluster.send(node, Signal(chore.id, signal, to_children=True))


def pass_time(cluster: Cluster) -> list[Chore]:
    """Returns the chores that were given up."""
    _check_health(cluster)
    given_up = []
    for chore in list(cluster.chores.values()):
        if cluster.now >= _give_up_at(cluster, chore):
            given_up.append(chore)
            for node in list(chore.active):
                # A silent node is torpid, which clears by itself; its health is not in question.
                end_on(
                    cluster,
                    chore,
                    node,
                    "timed out, with no word from the node" if chore.id.job else "",
                )
        elif (
            chore.release_at
            and chore.release_at <= cluster.now
            and len(chore.held) > len(chore.active)
        ):
            _release(cluster, chore)
    return given_up


def next_wake_at(cluster: Cluster) -> float | None:
    times = [cluster.next_health_check_at] if cluster.config.health_check.command else []
    for chore in cluster.chores.values():
        times.append(_give_up_at(cluster, chore))
        if chore.release_at and len(chore.held) > len(chore.active):
            times.append(chore.release_at)
    return min(times, default=None)


def _give_up_at(cluster: Cluster, chore: Chore) -> float:
    # After a restart, nodes need a moment to hand in what ended meanwhile.
    due = max(chore.deadline, cluster.loaded_at)
    return due + cluster.config.cluster.kill_after + _SILENCE_MARGIN_S


def let_go(cluster: Cluster, chore: Chore, node: str) -> None:
    """Give up a node that is leaving the cluster."""
    cluster.withdraw_chore(chore)
    chore.held = tuple(share for share in chore.held if share.node != node)
    chore.active = [other for other in chore.active if other != node]
    if chore.active:
        cluster.file_chore(chore)
