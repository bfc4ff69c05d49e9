"""Nodes coming, going and being taken out of service."""

from collections.abc import Iterator

from rota.engine import chores, lifecycle
from rota.engine.cluster import Cluster, Notice, Start
from rota.engine.hosts import Host
from rota.model.errors import Code, Refused
from rota.model.job import Cause, Exit, Job, State, Step, StepId
from rota.model.messages import Inventory, Stop, Vacate
from rota.model.node import Drain, Health, Machine, Node
from rota.model.records import RESTORED


def host_named(cluster: Cluster, name: str) -> Host:
    if name not in cluster.hosts.named:
        raise Refused(f"there is no node named {name}", code=Code.UNKNOWN_NODE)
    return cluster.hosts.named[name]


def on_inventory(cluster: Cluster, inventory: Inventory) -> None:
    """Bring a node and the records into agreement, whatever either has missed."""
    machine, name = inventory.machine, inventory.machine.name
    host = cluster.hosts.named.get(name)
    last_boot = host.node.machine.boot_id if host else machine.boot_id
    rebooted = last_boot not in (machine.boot_id, RESTORED)
    if host is None or host.node.machine != machine:
        host = _put(cluster, machine)
    host.online, host.is_torpid, host.is_lost = True, False, False
    _take_health(cluster, host, inventory.health)
    chores_before = [chore for chore in cluster.chores.values() if name in chore.active]
    steps_before = list(_steps_on(cluster, host))

    for report in inventory.exited:
        lifecycle.on_exit(cluster, name, report.step, report.exit)
    host.stale_steps = set(inventory.running)
    if rebooted:
        _interrupt(cluster, host, f"node {name} rebooted", steps_before)
    for job, step in steps_before:
        cluster.culprit = job.id
        if last_boot == RESTORED and step.id not in host.stale_steps:
            exit = Exit(cluster.now, cause=Cause.INTERRUPTED, detail="a backup was restored")
            lifecycle.on_exit(cluster, name, step.id, exit)
        elif name not in step.exits:
            _resume(cluster, host, job, step)
    for chore in (chore for chore in chores_before if name in chore.active):
        if chore.id in host.stale_steps:
            host.stale_steps.remove(chore.id)
        elif rebooted or chore.stopping:
            exit = Exit(cluster.now, cause=Cause.INTERRUPTED, detail="the node rebooted")
            lifecycle.on_exit(cluster, name, chore.id, exit)
        else:
            cluster.send(name, chore)

    # The node takes no work until what is left of earlier attempts has gone.
    for step_id in sorted(host.stale_steps):
        cluster.send(name, Stop(step_id, grace_s=0, unattended=True))
    for job_id, attempt in inventory.tenants:
        run = cluster.jobs[job_id].run if job_id in host.shares else None
        if run is None or run.attempt != attempt:
            cluster.send(name, Vacate(job_id, attempt))
    cluster.hosts.refresh(host)


def on_pod_host(cluster: Cluster, machine: Machine, health: Health) -> None:
    """A node of Kubernetes is there, as it was or otherwise."""
    host = cluster.hosts.named.get(machine.name)
    if host is None or host.node.machine != machine or host.node.is_removed:
        host = _put(cluster, machine)
        cluster.leaving.discard(machine.name)
    if not host.online or host.health != health:
        host.online, host.is_lost = True, False
        on_health(cluster, machine.name, health)


def _put(cluster: Cluster, machine: Machine) -> Host:
    """A drain outlasts a change of hardware."""
    old = cluster.hosts.named.get(machine.name)
    host = cluster.hosts.put(Node(machine, old.node.drain if old else None))
    cluster.record_node(machine.name, host.node)
    cluster.follow_nodes()
    return host


def jobs_on(cluster: Cluster, host: Host) -> list[Job]:
    return [cluster.jobs[owner] for owner in host.shares if isinstance(owner, int)]


def _steps_on(cluster: Cluster, host: Host) -> Iterator[tuple[Job, Step]]:
    for job in jobs_on(cluster, host):
        for step in cluster.steps[job.id].values():
            if host.name not in step.exits and any(s.node == host.name for s in step.shares):
                yield job, step


def _resume(cluster: Cluster, host: Host, job: Job, step: Step) -> None:
    """A shepherd writes its record before it starts anything, so within one boot a step that
    has no record has never run."""
    assert job.run
    if step.id in host.stale_steps:
        host.stale_steps.remove(step.id)
        cluster.send(host.name, lifecycle.timing(job, job.run, step))
        if step.stopping:
            lifecycle.stop_step(cluster, step)
    elif step.stopping:
        lifecycle.on_exit(cluster, host.name, step.id, Exit(cluster.now, cause=Cause.DECLINED))
    else:
        if step.spec is None and len(step.shares) == 1:
            # The time that it spent undelivered does not count against its limit.
            lifecycle.restart_clock(cluster, job)
            step.started_at = cluster.now
            cluster.record_step(step)
        cluster.send(host.name, Start(job, job.run, step))


def _interrupt(cluster: Cluster, host: Host, detail: str, steps: list[tuple[Job, Step]]) -> None:
    """End the jobs that have lost this node, even those that had nothing running on it."""
    for job in jobs_on(cluster, host):
        if job.state is State.RUNNING:
            job.reason, job.detail = "NodeDown", detail
            lifecycle.wind_up(cluster, job, State.NODE_FAIL)
    for _, step in steps:
        exit = Exit(cluster.now, cause=Cause.INTERRUPTED, detail=detail)
        lifecycle.on_exit(cluster, host.name, step.id, exit)


def on_health(cluster: Cluster, name: str, health: Health) -> None:
    if host := cluster.hosts.named.get(name):
        _take_health(cluster, host, health)
        cluster.hosts.refresh(host)


def _take_health(cluster: Cluster, host: Host, health: Health) -> None:
    if health.fault and not host.health.fault:
        cluster.output.notices.append(Notice("drained", host.name, health.fault))
    host.health = health


def on_disconnect(cluster: Cluster, name: str) -> None:
    if host := cluster.hosts.named.get(name):
        host.online = False
        cluster.hosts.refresh(host)


def on_silence(cluster: Cluster, name: str, is_torpid: bool, is_lost: bool) -> None:
    if host := cluster.hosts.named.get(name):
        host.is_torpid = is_torpid
        if is_lost and not host.is_lost:
            _lose(cluster, host, f"node {name} stopped responding")
            cluster.output.notices.append(Notice("lost", name, "not responding"))
        cluster.hosts.refresh(host)


def _lose(cluster: Cluster, host: Host, detail: str) -> None:
    host.online, host.is_lost = False, True
    cluster.hosts.refresh(host)
    _interrupt(cluster, host, detail, list(_steps_on(cluster, host)))
    for chore in [chore for chore in cluster.chores.values() if host.name in chore.active]:
        exit = Exit(cluster.now, cause=Cause.INTERRUPTED, detail=detail)
        lifecycle.on_exit(cluster, host.name, chore.id, exit)


def set_drain(cluster: Cluster, names: list[str], drain: Drain | None) -> None:
    cluster.require_admin("drain or resume a node")
    for host in [host_named(cluster, name) for name in names]:
        cluster.set_drain(host, drain)


def remove(cluster: Cluster, names: list[str]) -> None:
    """A host that joined loses its key, and its jobs lose the node. This machine's must be idle."""
    cluster.require_admin("remove a node")
    for name in (name for name in names if name not in cluster.members):
        if host_named(cluster, name).shares:
            raise Refused(f"jobs are running on node {name}", "wait for them, or cancel them")
    for name in dict.fromkeys(names):
        if member := cluster.members.pop(name, None):
            del cluster.member_names[member.key]
            cluster.output.changes.members[name] = None
        if host := cluster.hosts.named.get(name):
            dismiss(cluster, host)
    finish_removals(cluster)


def dismiss(cluster: Cluster, host: Host) -> None:
    _lose(cluster, host, f"node {host.name} was removed")
    # Jobs that span other nodes may take a moment to let go of this one.
    host.node.is_removed = True
    cluster.record_node(host.name, host.node)
    cluster.leaving.add(host.name)


def finish_removals(cluster: Cluster) -> None:
    for name in list(cluster.leaving):
        host = cluster.hosts.named[name]
        for chore in [cluster.chores[owner] for owner in host.shares if isinstance(owner, StepId)]:
            chores.let_go(cluster, chore, name)
        if not host.shares:
            cluster.leaving.remove(name)
            cluster.hosts.remove(host)
            cluster.record_node(name, None)
            cluster.follow_nodes()
