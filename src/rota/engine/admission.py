"""Accepting jobs. One that could never run is refused, with the value and the limit."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from rota.engine import dependencies, gate, reservations
from rota.engine.cluster import Cluster
from rota.engine.queues import Breach, refuse
from rota.engine.shortfall import shortfall
from rota.model import constraint, hostlist, pods, templates
from rota.model.dependency import Dependency
from rota.model.errors import Code, Refused
from rota.model.indexes import Indexes
from rota.model.job import BASE_PRIORITY, Job, State
from rota.model.spec import Draft, Request, Spec
from rota.model.units import counted, format_memory

HELD_BY_USER = "JobHeldUser"
HELD_BY_ADMIN = "JobHeldAdmin"
MAX_JOBS_PER_USER = 500_000  # An array's waiting tasks count as one.


def submit(
    cluster: Cluster,
    draft: Draft,
    key: bytes = b"",
    *,
    indexes: Indexes | None = None,
    dependency: Dependency | None = None,
    held: bool = False,
    priority: int | None = None,
    followers: Sequence[Draft] = (),
) -> Job:
    """With `followers`, it leads a crew."""
    if key in cluster.keyed:
        return cluster.jobs[cluster.keyed[key]]
    spec, work = draft
    if cluster.live_counts[spec.uid] + len(followers) >= MAX_JOBS_PER_USER:
        problem = f"a user can have at most {MAX_JOBS_PER_USER:,} unfinished jobs"
        raise Refused(problem, "wait for some to finish, or submit an array", Code.LIMIT)
    is_crew = bool(followers or spec.is_placeholder)
    if is_crew:
        if indexes:
            raise Refused("a heterogeneous job cannot be an array", code=Code.ARRAY)
        spec, *specs = _admit_together(cluster, [spec, *(each.spec for each in followers)])
        followers = [Draft(own, each.work) for own, each in zip(specs, followers, strict=True)]
    else:
        spec = _admit_alone(cluster, spec, len(indexes) if indexes else 1)
    dependencies.check(cluster, dependency)
    is_pinned = bool(priority)
    # A record leaves a default out only if it is the very same object.
    priority = priority or (max(1, BASE_PRIORITY - spec.nice) if spec.nice else BASE_PRIORITY)
    if priority > BASE_PRIORITY:
        cluster.require_admin("raise a job's priority")
    job = Job(
        cluster.new_id(),
        *templates.shared(spec, work),
        cluster.now,
        key,
        priority=priority,
        is_pinned=is_pinned,
        hold=HELD_BY_USER if held else None,
    )
    if cluster.scheduler.lines[spec.queues[0]].is_responsive:
        job.place = cluster.now + _shift_s(cluster, spec), job.id
    if indexes:
        job.array_id, job.indexes = job.id, indexes
    job.leader = job.id if is_crew else None
    cluster.file(job, "submit")
    for follower in followers:
        part = Job(cluster.new_id(), *follower, cluster.now, priority=priority, leader=job.id)
        part.hold = job.hold if spec.parts else None
        cluster.file(part, "submit")
    if dependency:
        dependencies.attach(cluster, job, dependency)
    return job


def _admit_alone(cluster: Cluster, spec: Spec, tasks: int) -> Spec:
    """Within a list, only a limit on submitted jobs can give like jobs different answers."""
    if cluster.admitted and (known := cluster.admitted.get(spec)):
        return known
    able = admit(cluster, spec, max(0, tasks - _seats(cluster, spec)))
    if cluster.admitted is not None:
        caps = (cap for queue in able.queues for cap in cluster.ledger.standing(able, queue).caps)
        if all(cap.rule.counts != "submitted" for cap in caps):
            cluster.admitted[spec] = able
    return able


def _seats(cluster: Cluster, spec: Spec) -> int:
    """Placeholders that have been counted as submitted, and that no member has yet come for."""
    if not spec.gang or not cluster.ledger.standing(spec, *spec.queues).caps:
        return 0
    roll = cluster.gangs.rolls[spec.gang[0]]
    members = roll.members[spec.gang[1]].values()
    waiting = sum(job.task_count for job in members if job.state is State.PENDING)
    return max(0, len(roll.placeholders[spec.gang[1]]) - waiting)


def _admit_together(cluster: Cluster, specs: list[Spec]) -> list[Spec]:
    admitted = {}
    for spec in dict.fromkeys(specs):
        able = admit(cluster, spec, len(specs))
        admitted[spec] = replace(able, queues=able.queues[:1])
    specs = [admitted[spec] for spec in specs]
    if len({spec.request.reservation for spec in specs}) > 1:
        raise Refused("all its parts must be in the same reservation, or in none")
    terms = cluster.queues.together(specs)
    bundle, where = terms.shapes[0], " and ".join(sorted({repr(s.queues[0]) for s in specs}))
    if terms.breach:
        raise refuse(terms.breach)
    if not bundle.could_run:
        cpus, memory_mb, gpus = bundle.total
        sizes = counted(cpus, "CPU"), f"{format_memory(memory_mb)} of memory", counted(gpus, "GPU")
        asked = ", ".join(text for text, size in zip(sizes, bundle.total, strict=True) if size)
        problem = f"its {len(specs)} parts, with {asked} in all, never fit in {where} at once"
        raise Refused(problem, "ask for less", Code.NEVER_FITS)
    licences = Counter[str]()
    for spec in specs:
        licences.update(dict(spec.request.licences))
    _check_names(cluster, Request(licences=tuple(licences.items())))
    if breach := gate.breach(terms.members[0][0], terms, cluster.now):
        raise refuse(breach)
    return specs


def _shift_s(cluster: Cluster, spec: Spec) -> float:
    queue = spec.queues[0]
    terms, kinds = cluster.queues.terms(spec, queue), cluster.queues.kinds(queue)
    shape = next(shape for shape in terms.shapes if shape.could_run)
    cpus, _, gpus = shape.largest_total(shape.fewest_nodes)
    share = max(
        cpus / sum(kind.cpus * count for kind, count in kinds.items()),
        gpus and gpus / sum(len(kind.gpu_types) * count for kind, count in kinds.items()),
    )
    return cluster.scheduler.experience.shift_s(
        spec.uid, terms.time_limit_s, cpus, min(1, share), cluster.now
    )


def check_queue_name(cluster: Cluster, name: str) -> None:
    if name not in cluster.config.queues:
        hint = f"the queues are {', '.join(cluster.config.queues)}"
        raise Refused(f"invalid partition specified: {name}", hint, Code.UNKNOWN_QUEUE)


def admit(cluster: Cluster, spec: Spec, tasks: int = 1, was: Spec | None = None) -> Spec:
    """The spec with its account, its QOS, and only those of its queues that could run it."""
    accounts = cluster.ledger.accounts
    if spec.pod:
        return _admit_pod(cluster, spec, tasks)
    if (
        spec.image
        or spec.request.pod
        or pods.QUEUE in (spec.queues or [cluster.config.default_queue])
    ):
        spec = _in_container(cluster, spec)
    if accounts.has_accounts or accounts.has_qos:  # Their names are of either case.
        spec = replace(
            spec, account=spec.account and spec.account.lower(), qos=spec.qos and spec.qos.lower()
        )
    queues = spec.queues or (cluster.config.default_queue,)
    for name in queues:
        check_queue_name(cluster, name)
    _check_names(cluster, spec.request)
    refusals = {name: _refusal(cluster, spec, name, tasks, was) for name in queues}
    able = tuple(name for name, refusal in refusals.items() if refusal is None)
    if not able:
        raise next(filter(None, refusals.values()))
    standing = cluster.ledger.standing(spec, able[0])
    account = standing.account if accounts.has_accounts else spec.account
    qos = standing.qos.name if accounts.has_qos else spec.qos
    return replace(spec, queues=able, account=account, qos=qos)


def _admit_pod(cluster: Cluster, spec: Spec, tasks: int) -> Spec:
    """One that does not fit yet is accepted, since Kubernetes's nodes come and go."""
    if not cluster.queues.states[pods.QUEUE].enabled:
        raise Refused(f"the queue {pods.QUEUE!r} is not accepting jobs", code=Code.QUEUE_CLOSED)
    accounts = cluster.ledger.accounts
    if cluster.config.accounting.require_association and not accounts.account(spec.account):
        raise Refused(f"there is no account for the namespace {spec.account!r}", code=Code.ACCOUNT)
    if breach := gate.too_many(cluster.ledger.standing(spec, pods.QUEUE), tasks, cluster.now, None):
        raise refuse(breach)
    return spec


def _in_container(cluster: Cluster, spec: Spec) -> Spec:
    if not cluster.config.kubernetes:
        if spec.image:
            raise Refused("--container-image needs a [kubernetes] section in rota.toml")
        return spec
    if not (spec.is_placeholder or (spec.image and spec.is_batch)):
        problem = "only batch jobs with --container-image run on Kubernetes"
        raise Refused(problem, "give that to sbatch, or choose another queue", Code.NEVER_FITS)
    asked = spec.request
    pod = pods.PodRequest(rules=pods.Rules(tolerations=(pods.FOR_GPUS,) * asked.has_gpus))
    return replace(spec, queues=spec.queues or (pods.QUEUE,), request=replace(asked, pod=pod))


def running_limit(cluster: Cluster, job: Job, spec: Spec) -> int | None:
    """A running job's new time limit."""
    assert job.run
    terms = cluster.queues.terms(spec, job.run.queue)
    if terms.time_limit_s and not job.spec.time_limit_s:
        # A budget no longer ends it once it has a limit, so it must be able to pay for all of it.
        left = terms._replace(
            time_limit_s=max(1, terms.time_limit_s - int(job.elapsed_s(cluster.now)))
        )
        for cap, wanted in gate.charges(standing := cluster.ledger.running[job.id], left):
            if cap in standing.budgets and wanted > cap.room(cluster.now):
                raise refuse(Breach(cap.reason, cap.explain(wanted, cluster.now), Code.LIMIT))
    if terms.breach and terms.breach.code is Code.TIME_LIMIT:
        raise refuse(terms.breach)
    return terms.time_limit_s


def _check_names(cluster: Cluster, request: Request) -> None:
    named, features = cluster.hosts.named, cluster.hosts.with_feature
    if unknown := [n for n in request.required_nodes + request.excluded_nodes if n not in named]:
        known = hostlist.compress_sorted(named)
        problem = f"there is no node named {hostlist.compress(unknown[:100])}"
        raise Refused(problem, f"the nodes are {known}", Code.UNKNOWN_NODE)

    def nodes_with(feature: str) -> int:
        if feature not in features:
            hint = f"the features are: {', '.join(sorted(features)) or 'none'}"
            raise Refused(f"no node has the feature {feature!r}", hint, Code.UNKNOWN_FEATURE)
        return features[feature]

    if request.constraint:
        constraint.evaluate(request.constraint, nodes_with)
    for name, count in request.licences:
        if count > (total := cluster.config.licenses.get(name, 0)):
            problem = f"you asked for {count} of the licence {name!r}, but the cluster has {total}"
            hint = f"its licences are: {', '.join(cluster.config.licenses) or 'none'}"
            raise Refused(problem, hint, Code.UNKNOWN_LICENCE)


def _refusal(
    cluster: Cluster, spec: Spec, queue: str, tasks: int, was: Spec | None
) -> Refused | None:
    if not (was and queue in was.queues) and not cluster.queues.states[queue].enabled:
        return Refused(f"the queue {queue!r} is not accepting jobs", code=Code.QUEUE_CLOSED)
    ledger = cluster.ledger
    try:
        ledger.accounts.check(spec, queue, is_admin=cluster.actor is None)
    except Refused as refusal:
        return refusal
    standing, terms = ledger.standing(spec, queue), cluster.queues.terms(spec, queue)
    if name := spec.request.reservation:
        reservation = reservations.named(cluster, name)
        accounts = {spec.account, *(link.account for link in standing.lineage)}
        is_member = (spec.user in reservation.users or not reservation.users) and not (
            reservation.accounts and accounts.isdisjoint(reservation.accounts)
        )
        if not is_member or not (reservation.users or reservation.accounts):
            problem = f"the reservation {name!r} is not for {spec.user} in {standing.account!r}"
            return Refused(problem, code=Code.RESERVATION_DENIED)
    if not any(shape.could_run for shape in terms.shapes):
        return refuse(Breach("", shortfall(cluster, spec, terms.shapes[0], queue)))
    breach = terms.breach
    if standing.caps and not breach:
        counted_in = ledger.standing(was, *was.queues) if was else None
        breach = gate.too_many(standing, tasks, cluster.now, counted_in)
        breach = breach or gate.breach(standing, terms, cluster.now)
    return breach and refuse(breach)
