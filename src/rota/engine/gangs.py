"""Gangs, from their creation to their end.

A placeholder is a job that runs nothing, so it is planned, limited and stored as any other. A
gang's placeholders are one crew.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from math import inf

from msgspec.structs import replace

from rota.engine import admission, control, lifecycle, takeover
from rota.engine.cluster import Cluster
from rota.engine.gang_index import everyone
from rota.model import hostlist
from rota.model.errors import Code, Refused
from rota.model.gang import DEFAULT_CLAIM_S, MAX_PLACEHOLDERS, Gang, GangState, Group
from rota.model.job import Job, State
from rota.model.spec import Draft, Work
from rota.model.units import counted, format_duration

FAILED = "GangSchedulingFailed"
_KEPT_S = 86400  # once it has no jobs


def named(cluster: Cluster, user: str, name: str) -> Gang:
    if (user, name) not in cluster.gangs.named:
        hint = "`rota gang list` shows yours"
        raise Refused(f"{user} has no gang named {name!r}", hint, Code.UNKNOWN_JOB)
    return cluster.gangs.named[user, name]


def is_over(cluster: Cluster, gang: Gang) -> bool:
    roll = cluster.gangs.rolls[gang.id]
    return not any(roll.placeholders.values()) and not any(roll.members.values())


def create(
    cluster: Cluster,
    name: str,
    groups: Sequence[Group],
    is_hard: bool = False,
    timeout_s: int | None = None,
    key: bytes = b"",
) -> Gang:
    if old := cluster.gangs.named.get((groups[0].spec.user, name)):
        if key and old.key == key:
            return old
        if not (old.is_cancelled or is_over(cluster, old)):
            raise Refused(f"the gang {name!r} is in use", "cancel it, or choose another name")
    if len({group.name for group in groups}) < len(groups):
        raise Refused("two groups have the same name")
    if (size := sum(group.size for group in groups)) > MAX_PLACEHOLDERS:
        raise Refused(f"the gang has {size} members, but may have at most {MAX_PLACEHOLDERS}")
    drafts = []
    for group in groups:
        draft, mark = Draft(group.spec, Work(f"{name}:{group.name}")), (cluster.next_id, group.name)
        drafts += [draft.changed(is_placeholder=True, is_detached=True, gang=mark)] * group.size
    leader = admission.submit(cluster, drafts[0], followers=drafts[1:])
    placeholders = list(cluster.crews[leader.id].values())
    admitted = {job.spec.gang[1]: job.spec for job in placeholders if job.spec.gang}
    groups = tuple(replace(group, spec=admitted[group.name]) for group in groups)
    gang = Gang(leader.id, name, groups, cluster.now, is_hard, timeout_s, key)
    if old:
        _forget(cluster, old)
    cluster.gangs.put(gang)
    for job in placeholders:
        cluster.gangs.note(job, is_live=True)
    _become(
        cluster, gang, GangState.RESERVING, "CreatingPlaceholders", counted(size, "placeholder")
    )
    return gang


def create_expired(
    cluster: Cluster, name: str, groups: Sequence[Group], is_hard: bool, why: str
) -> Gang:
    """One whose timeout passed while it was being refused."""
    if old := cluster.gangs.named.get((groups[0].spec.user, name)):
        _forget(cluster, old)
    cluster.gangs.put(gang := Gang(cluster.new_id(), name, tuple(groups), cluster.now, is_hard))
    give_up(cluster, gang, "PlaceholderTimeOut", why)
    return gang


def _become(cluster: Cluster, gang: Gang, state: GangState, event: str, detail: str = "") -> None:
    gang.state, gang.changed_at = state, cluster.now
    cluster.output.changes.gangs[str(gang.id)] = gang
    cluster.gangs.stirred[gang.id] = None
    _tell(cluster, gang, event, detail)
    for member in everyone(cluster.gangs.rolls[gang.id].members):
        cluster.waiting.note(member)


def _tell(cluster: Cluster, gang: Gang, event: str, detail: str = "") -> None:
    cluster.record_event(-gang.id, event, detail)  # Apart from its first placeholder's own.


def _forget(cluster: Cluster, gang: Gang) -> None:
    cluster.gangs.remove(gang)
    cluster.output.changes.gangs[str(gang.id)] = None


def cancel(cluster: Cluster, gang: Gang, uid: int) -> None:
    if cluster.actor not in (None, gang.owner.uid):
        raise Refused(f"the gang {gang.name!r} belongs to another user", code=Code.DENIED)
    roll = cluster.gangs.rolls[gang.id]
    for job in (*everyone(roll.placeholders), *everyone(roll.members)):
        control.cancel(cluster, job, uid)
    if not gang.is_cancelled and gang.state is not GangState.FAILED:
        gang.is_cancelled = True
        _become(cluster, gang, GangState.DONE, "GangCancelled", f"by uid {uid}")


def give_up(cluster: Cluster, gang: Gang, event: str, detail: str) -> None:
    """A soft gang's members go on as ordinary jobs, and a hard one's fail."""
    _tell(cluster, gang, event, detail)
    roll = cluster.gangs.rolls[gang.id]
    disband(cluster, gang, detail)
    for member in everyone(roll.members) if gang.is_hard else ():
        member.reason, member.detail = FAILED, f"its gang failed: {detail}"
        lifecycle.finish(cluster, member, State.FAILED)
    state = GangState.FAILED if gang.is_hard else GangState.RESUMED
    outcome = "its members fail" if gang.is_hard else "its members go on as ordinary jobs"
    _become(cluster, gang, state, FAILED, outcome)


def disband(cluster: Cluster, gang: Gang, detail: str) -> None:
    """No more members are to be expected."""
    for placeholder in everyone(cluster.gangs.rolls[gang.id].placeholders):
        release(cluster, placeholder, detail)


def release(cluster: Cluster, placeholder: Job, detail: str) -> None:
    if placeholder.state is State.PENDING:
        placeholder.detail = detail
        lifecycle.finish(cluster, placeholder, State.CANCELLED)
    elif placeholder.state is State.RUNNING:
        placeholder.detail = detail
        lifecycle.wind_up(cluster, placeholder, State.COMPLETED)


def settle(cluster: Cluster) -> None:
    gangs = cluster.gangs
    gangs.stirred |= gangs.stalled
    gangs.stalled.clear()
    while gangs.timers and gangs.timers[0][0] <= cluster.now:
        gang_id = heappop(gangs.timers)[1]
        gangs.due_at.pop(gang_id, None)
        gangs.stirred[gang_id] = None
    while gangs.stirred:
        gang_id = next(iter(gangs.stirred))
        del gangs.stirred[gang_id]
        if gang := gangs.by_id.get(gang_id):
            cluster.culprit = gang.id
            due_at = _STEPS.get(gang.state, _tidy)(cluster, gang)
            if due_at < gangs.due_at.get(gang.id, inf) and gangs.has_timers:
                gangs.due_at[gang.id] = due_at
                heappush(gangs.timers, (due_at, gang.id))
    cluster.culprit = None


# Each of these returns when the gang next needs a look, if nothing happens to it meanwhile.


def _reserve(cluster: Cluster, gang: Gang) -> float:
    placeholders = cluster.crews.get(gang.id, {})
    first = next(iter(placeholders.values()), None)
    if len(placeholders) < gang.size:
        ended = (cluster.jobs.get(n) for n in range(gang.id, gang.id + gang.size))
        by = next((job.cancelled_by for job in ended if job and job.cancelled_by is not None), None)
        if by is None:
            give_up(cluster, gang, "PlaceholderCreateFailed", "a placeholder was lost")
        else:
            cancel(cluster, gang, by)
    elif first and first.run:
        for job in placeholders.values():
            where = hostlist.compress(job.run.nodes if job.run else ())
            _tell(cluster, gang, "PlaceholderAllocated", f"{job.work.name} on {where}")
        _become(cluster, gang, GangState.RUNNING, "GangReservationComplete")
    elif gang.timeout_s and cluster.gangs.has_timers:
        if (due_at := gang.created_at + gang.timeout_s) > cluster.now:
            return due_at
        detail = f"there was no room for all of it within {format_duration(gang.timeout_s)}"
        give_up(cluster, gang, "PlaceholderTimeOut", detail)
    return inf


def _run(cluster: Cluster, gang: Gang) -> float:
    roll = cluster.gangs.rolls[gang.id]
    for group, placeholders in roll.placeholders.items():
        if placeholders:
            takeover.seat(cluster, list(roll.members[group].values()), placeholders)
    if is_over(cluster, gang):
        _become(cluster, gang, GangState.DONE, "GangDone")
        return inf
    first = next((job for jobs in roll.placeholders.values() for job in jobs.values()), None)
    if first is None or first.state is not State.RUNNING or not cluster.gangs.has_timers:
        return inf
    due_at = min(gang.changed_at + (gang.timeout_s or DEFAULT_CLAIM_S), first.deadline or inf)
    if due_at > cluster.now:
        return due_at
    unclaimed = everyone(roll.placeholders)
    _tell(
        cluster, gang, "PlaceholderTimeOut", f"{counted(len(unclaimed), 'placeholder')} unclaimed"
    )
    for placeholder in unclaimed:
        release(cluster, placeholder, "no member claimed it")
    return inf


def _tidy(cluster: Cluster, gang: Gang) -> float:
    if not is_over(cluster, gang):
        return inf
    if cluster.now < gang.changed_at + _KEPT_S:
        return gang.changed_at + _KEPT_S
    _forget(cluster, gang)
    return inf


_STEPS = {GangState.RESERVING: _reserve, GangState.RUNNING: _run}
