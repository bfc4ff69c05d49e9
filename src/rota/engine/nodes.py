"""Nodes coming, going and being taken out of service."""

from rota.engine import lifecycle
from rota.engine.cluster import Cluster, Start
from rota.engine.hosts import Host
from rota.model.errors import Code, Refused
from rota.model.job import Cause, Exit, Job, Step
from rota.model.messages import Inventory, Stop
from rota.model.node import Drain, Health, Node


def host_named(cluster: Cluster, name: str) -> Host:
    if name not in cluster.hosts.named:
        raise Refused(f"there is no node named {name}", code=Code.UNKNOWN_NODE)
    return cluster.hosts.named[name]


def on_inventory(cluster: Cluster, inventory: Inventory) -> None:
    """Bring a node and the records into agreement, whatever either has missed."""
    machine, name = inventory.machine, inventory.machine.name
    host = cluster.hosts.named.get(name)
    rebooted = host is not None and host.node.machine.boot_id != machine.boot_id
    if host is None or host.node.machine != machine:
        host = cluster.hosts.put(Node(machine, host.node.drain if host else None))
        cluster.record_node(name, host.node)
        cluster.follow_nodes()
    host.online = True
    on_health(cluster, name, inventory.health)

    for report in inventory.exited:
        lifecycle.on_exit(cluster, name, report.step, report.exit)
    unexpected = set(inventory.running)
    for job in [cluster.jobs[job_id] for job_id in host.shares]:
        cluster.culprit = job.id
        for step in list(cluster.steps[job.id].values()):
            if name in step.exits or all(share.node != name for share in step.shares):
                continue
            if step.id in unexpected:
                unexpected.remove(step.id)
                _remind(cluster, job, step)
            else:
                _account_for_missing(cluster, name, job, step, rebooted)
    for step_id in sorted(unexpected):
        cluster.send(name, Stop(step_id, grace_s=0, unattended=True))


def _remind(cluster: Cluster, job: Job, step: Step) -> None:
    assert job.run
    lifecycle.tell_step(cluster, step, lifecycle.timing(job, job.run, step))
    if step.stopping:
        lifecycle.stop_step(cluster, step)


def _account_for_missing(cluster: Cluster, node: str, job: Job, step: Step, rebooted: bool) -> None:
    """A shepherd writes its record before it starts anything, so within one boot a step that
    has no record has never run."""
    assert job.run
    if rebooted:
        exit = Exit(cluster.now, cause=Cause.INTERRUPTED, detail=f"node {node} rebooted")
        lifecycle.on_exit(cluster, node, step.id, exit)
    elif step.stopping:
        lifecycle.on_exit(cluster, node, step.id, Exit(cluster.now, cause=Cause.DECLINED))
    else:
        if step.spec is None and len(step.shares) == 1:
            # The time that it spent undelivered does not count against its limit.
            cluster.withdraw(job)
            job.run.started_at = step.started_at = cluster.now
            cluster.file(job)
            cluster.record_step(step)
        cluster.send(node, Start(job, job.run, step))


def on_health(cluster: Cluster, name: str, health: Health) -> None:
    if host := cluster.hosts.named.get(name):
        host.health = health
        cluster.hosts.refresh(host)


def on_disconnect(cluster: Cluster, name: str) -> None:
    if host := cluster.hosts.named.get(name):
        host.online = False
        cluster.hosts.refresh(host)


def set_drain(cluster: Cluster, names: list[str], drain: Drain | None) -> None:
    for host in [host_named(cluster, name) for name in names]:
        host.node.drain = drain
        cluster.hosts.refresh(host)
        cluster.record_node(host.name, host.node)


def remove(cluster: Cluster, names: list[str]) -> None:
    hosts = [host_named(cluster, name) for name in names]
    if busy := next((host for host in hosts if host.shares), None):
        raise Refused(f"jobs are running on node {busy.name}", "wait for them, or cancel them")
    for host in hosts:
        cluster.hosts.remove(host)
        cluster.record_node(host.name, None)
        cluster.follow_nodes()
