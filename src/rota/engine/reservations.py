"""Advance reservations: whole nodes, set aside for a time."""

from msgspec.structs import replace

from rota.engine import nodes
from rota.engine.cluster import Cluster
from rota.engine.scheduling.timeline import FOREVER
from rota.engine.scheduling.vectors import NodeSet, lowest
from rota.model import hostlist
from rota.model.config import NAME, NAME_RULE
from rota.model.errors import Code, Refused
from rota.model.job import LIVE
from rota.model.reservation import Reservation


def named(cluster: Cluster, name: str) -> Reservation:
    if name not in cluster.reservations:
        raise Refused(f"there is no reservation {name!r}", code=Code.UNKNOWN_RESERVATION)
    return cluster.reservations[name]


def put(cluster: Cluster, reservation: Reservation, count: int | None = None) -> Reservation:
    """Make one, or replace that of the same name. With `count`, choose so many of its nodes."""
    cluster.require_admin("make or change a reservation")
    if not NAME.fullmatch(reservation.name):
        raise Refused(f"{reservation.name!r} is not a name", NAME_RULE)
    if reservation.end <= max(reservation.start, cluster.now):
        raise Refused("the reservation would end before it began, or in the past")
    accounts = cluster.ledger.accounts
    for name in reservation.accounts if accounts.has_accounts else ():
        if not accounts.account(name):
            raise Refused(f"there is no account {name!r}", code=Code.ACCOUNT)
    wanted = sum({1 << nodes.host_named(cluster, name).index for name in reservation.nodes})
    reserved, busy = _taken(cluster, reservation)
    if count is not None:
        free = wanted & ~reserved & ~busy & cluster.hosts.timeline.usable
        if free.bit_count() < count:
            problem = f"only {free.bit_count()} nodes are free for all of that time"
            raise Refused(problem, code=Code.NODES_BUSY)
        wanted = lowest(free, count)
    for clash, problem, flag, code in (
        (wanted & reserved, "another reservation has", "OVERLAP", Code.RESERVATION_OVERLAP),
        (wanted & busy, "jobs may still be running on", "IGNORE_JOBS", Code.NODES_BUSY),
    ):
        if clash:
            names = hostlist.compress(_names(cluster, clash))
            raise Refused(f"{problem} {names} then", f"Flags={flag} allows that", code)
    if not wanted:
        raise Refused("the reservation would have no nodes", code=Code.UNKNOWN_NODE)
    reservation = replace(reservation, nodes=_names(cluster, wanted))
    _set(cluster, reservation.name, reservation)
    return reservation


def _names(cluster: Cluster, chosen: NodeSet) -> tuple[str, ...]:
    names = (host.name for host in cluster.hosts.among(chosen))
    return tuple(sorted(names, key=hostlist.natural_order))


def _taken(cluster: Cluster, reservation: Reservation) -> tuple[NodeSet, NodeSet]:
    """The nodes that other reservations have meanwhile, and those that other jobs may."""
    reserved = busy = 0
    for other in () if reservation.rank else cluster.reservations.values():
        overlaps = other.start < reservation.end and reservation.start < other.end
        if overlaps and other.name != reservation.name:
            reserved |= cluster.hosts.select(other.nodes)
    for job_id in () if "IGNORE_JOBS" in reservation.flags else cluster.ledger.running:
        job = cluster.jobs[job_id]
        holding = job.run or job.promise
        is_own = job.spec.request.reservation == reservation.name
        if holding and not is_own and (job.deadline or FOREVER) > reservation.start:
            busy |= cluster.hosts.select(share.node for share in holding.shares)
    return reserved, busy


def delete(cluster: Cluster, name: str) -> None:
    cluster.require_admin("delete a reservation")
    named(cluster, name)
    for job in cluster.jobs.values():
        if job.state in LIVE and job.spec.request.reservation == name:
            problem = f"job {job.label} is in the reservation {name!r}"
            raise Refused(problem, "cancel its jobs, or move them", Code.RESERVATION_IN_USE)
    _set(cluster, name, None)


def _set(cluster: Cluster, name: str, reservation: Reservation | None) -> None:
    cluster.output.changes.reservations[name] = reservation
    if reservation:
        cluster.reservations[name] = reservation
    else:
        del cluster.reservations[name]
    cluster.follow_nodes()
    _mark_nodes(cluster)


def _mark_nodes(cluster: Cluster) -> None:
    active = [each for each in cluster.reservations.values() if each.start <= cluster.now]
    active.sort(key=lambda each: "MAINT" in each.flags)
    marks = {n: "maint" if "MAINT" in r.flags else "reserved" for r in active for n in r.nodes}
    for name, host in cluster.hosts.named.items():
        host.reserved_as = marks.get(name, "")


def pass_time(cluster: Cluster) -> None:
    for reservation in list(cluster.reservations.values()):
        if reservation.end <= cluster.now:
            _set(cluster, reservation.name, None)
        elif cluster.reservations_seen_at < reservation.start <= cluster.now:
            cluster.scheduler.start_afresh()
            _mark_nodes(cluster)
    cluster.reservations_seen_at = cluster.now


def next_wake_at(cluster: Cluster) -> float | None:
    times = (time for each in cluster.reservations.values() for time in (each.start, each.end))
    return min((time for time in times if time > cluster.reservations_seen_at), default=None)
