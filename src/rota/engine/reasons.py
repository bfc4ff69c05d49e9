"""Why jobs are not running, in Slurm's word and in plain words. Worked out only when asked."""

import itertools
from collections import defaultdict
from typing import NamedTuple
from weakref import proxy

from rota.engine import gate
from rota.engine.accounting.ledger import Standing
from rota.engine.cluster import Cluster, earliest_begin
from rota.engine.memo import Memo
from rota.engine.queues import Terms, kind_of
from rota.engine.scheduling.shape import Shape
from rota.engine.scheduling.vectors import fits
from rota.engine.shortfall import shortfall
from rota.model import hostlist
from rota.model.dependency import Verdict
from rota.model.job import Job, State
from rota.model.spec import Spec
from rota.model.units import format_duration


class Reason(NamedTuple):
    word: str
    detail: str = ""


PRIORITY = Reason("Priority", "jobs ahead of it go first")
RESOURCES = Reason("Resources", "it is next, once running jobs free enough")
THROTTLED = Reason("JobArrayTaskLimit", "the array has as many tasks running as it allows")
PREEMPTING = Reason("Resources", "it starts as soon as the jobs that it preempts have ended")
CREW = Reason("Resources", "its other parts are still ending")
LICENCES = "Licenses"
_PENDING = State.PENDING


class Reasons:
    """Reasons for one listing. It remembers what it has worked out, so do not keep it."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        this = proxy(self)  # In a cycle, all that it remembers would wait for a rare collection.
        self._of_leader = Memo[int, Reason](lambda leader: this.of(cluster.jobs[leader]))
        self._obstacles = Memo[Shape, Reason | None](lambda shape: this._obstacle(shape))
        self._limits = Memo[tuple[Standing, Terms], Reason | None](lambda key: this._limit(key))
        self._by_kind: dict[object, tuple[Reason | None]] = {}
        # A number stands for each kind, since that is quicker to look up.
        numbers = defaultdict[object, int](itertools.count(-1, -1).__next__)
        self._kinds = Memo[Spec, int](lambda spec: numbers[kind_of(spec)])
        self._next = {
            place[2]
            for line in cluster.scheduler.lines
            for place in cluster.waiting.backlog.first_in(line, 1)
        }

    def of(self, job: Job) -> Reason:
        cluster = self.cluster
        if job.state is not _PENDING:
            return Reason(job.reason or "None", job.detail)
        if job.promise:
            return PREEMPTING
        if job.hold:
            return Reason(job.hold, job.detail or f"held until `scontrol release {job.label}`")
        if job.dependency and job.dependency.verdict is Verdict.NEVER:
            return Reason("DependencyNeverSatisfied", f"it needed {job.dependency}")
        if job.eligible_at is None:
            begin_at = earliest_begin(job)
            if begin_at is None:
                return Reason("Dependency", f"it waits for {job.dependency}")
            if begin_at == job.retry_at:
                return Reason("BeginTime", f"it will be tried again shortly: {job.detail}")
            word = "BeginTime" if begin_at == job.spec.begin_at else "Dependency"
            return Reason(
                word, f"it may begin in {format_duration(max(0, begin_at - cluster.now))}"
            )
        if job.array_id in cluster.families and not cluster.waiting.allowed_tasks(job):
            return THROTTLED
        if (job.leader or job.spec.gang) and (leader := cluster.stand_in(job)) is not job:
            return self._of_leader[leader.id] if leader.state is State.PENDING else CREW
        if job.leader and (others := cluster.crews[job.id].keys() - cluster.waiting.jobs.keys()):
            other = cluster.jobs[min(others)]
            return self.of(other) if other.state is State.PENDING else CREW
        return self.obstacle(job) or (RESOURCES if job.id in self._next else PRIORITY)

    def obstacle(self, job: Job) -> Reason | None:
        """What keeps it from running in any of its queues, apart from waiting its turn."""
        spec = job.spec
        kind = job.id if job.leader or spec.pod else self._kinds[spec]
        if (found := self._by_kind.get(kind)) is None:
            obstacles = [self._in_queue(job, queue) for queue in spec.queues]
            found = self._by_kind[kind] = (obstacles[0] if all(obstacles) else None,)
        return found[0]

    def _in_queue(self, job: Job, queue: str) -> Reason | None:
        queues = self.cluster.queues
        if queue not in queues.states:
            return Reason("PartitionInactive", f"its queue {queue} no longer exists")
        if not queues.states[queue].started:
            return Reason("PartitionDown", f"its queue is stopped until `rota queue start {queue}`")
        terms = self.cluster.waiting.terms(job, queue)
        if terms.breach:
            return Reason(terms.breach.word, terms.breach.problem)
        standing = self.cluster.ledger.standing(job.spec, queue)
        if (standing.caps or terms.members) and (limit := self._limits[standing, terms]):
            return limit
        if job.spec.is_users_pod and not terms.shapes[0].could_run:
            return Reason(
                "PartitionConfig", shortfall(self.cluster, job.spec, terms.shapes[0], queue)
            )
        obstacles = [
            self._obstacles[shape] or self._closure(shape, terms.duration_s)
            for shape in terms.shapes
        ]
        return obstacles[0] if all(obstacles) else None

    def _limit(self, key: tuple[Standing, Terms]) -> Reason | None:
        now = self.cluster.now
        if breach := gate.breach(*key, now):
            return Reason(breach.word, breach.problem)
        stop = gate.stop(gate.charges(*key), now)
        return stop and Reason(stop[0].reason, stop[0].explain(stop[1], now))

    def _closure(self, shape: Shape, duration_s: float) -> Reason | None:
        cluster, timeline = self.cluster, self.cluster.hosts.timeline
        if not cluster.reservations:
            return None
        now, within = cluster.now, shape.request.reservation
        if within and (wait_s := cluster.reservations[within].start - now) > 0:
            return Reason("Reservation", f"its reservation begins in {format_duration(wait_s)}")
        if shape.fits_when_idle(timeline.usable & ~timeline.closed(within, now, now + duration_s)):
            return None
        first = min(
            (each.start, name)
            for name, each in timeline.closures.items()
            if name != within and each.nodes & shape.nodes
        )
        r = cluster.reservations[first[1]]
        start, end, names = r.start, r.end, hostlist.compress(r.nodes)
        kind = "Reserved for maintenance" if "MAINT" in r.flags else "May be reserved for other job"
        detail = f"the reservation {r.name} has {names} for another {format_duration(end - now)}"
        if start > now:
            detail = (
                f"the reservation {r.name} takes {names} in {format_duration(start - now)}, "
                "and this job's time limit does not end it before then"
            )
        return Reason(f"ReqNodeNotAvail, {kind}", detail)

    def _obstacle(self, shape: Shape) -> Reason | None:
        hosts, timeline = self.cluster.hosts, self.cluster.hosts.timeline
        if not shape.could_run:
            return Reason("PartitionConfig", "its queue no longer has nodes that could run it")
        if not shape.fits_when_idle(timeline.usable):
            down = hosts.among(shape.nodes & ~timeline.usable)
            why = down[0].node.drain.reason if down[0].node.drain else down[0].health.fault
            why = why or "excluded" * down[0].is_excluded
            names = hostlist.compress(host.name for host in down)
            return Reason(
                "ReqNodeNotAvail",
                f"it needs {names}, which cannot take work ({why or 'not responding'})",
            )
        if shape.barred and not shape.among(timeline.usable):
            return Reason("Resources", "its host port is taken on every node that it may use")
        for name, count in () if shape.parts else shape.request.licences:
            node = hosts.licences[name]
            if not fits(shape.licences[node], timeline.free[node]):
                total = self.cluster.config.licenses.get(name, 0)
                lack = "too few are free" if count <= total else f"the cluster has only {total}"
                return Reason(LICENCES, f"it needs {count} of the licence {name}, and {lack}")
        holders = []
        for host in (
            ()
            if shape.parts
            else hosts.among(shape.nodes & sum(1 << node for node in timeline.withheld))
        ):
            suitable = {
                gpu.index for gpu in host.gpus if shape.request.gpu_type in (None, gpu.type)
            }
            free = sum(gpu.index in suitable for gpu in host.free_gpus())
            if shape.demand(timeline.kind[host.index], shape.least).gpus > free:
                users = host.foreign_gpus().items()
                holders += [
                    f"GPU {n} on {host.name} is {user}" for n, user in users if n in suitable
                ]
        return Reason("GpuInUseOutsideRota", "; ".join(holders)) if holders else None
