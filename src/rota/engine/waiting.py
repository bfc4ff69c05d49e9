"""Keeps the backlog, and through it the scheduler's tickets, in step with the ready jobs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from copy import copy
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING

from rota.engine import gate
from rota.engine.accounting.ledger import Standing
from rota.engine.accounting.priority import Priorities, place_of
from rota.engine.backlog import Backlog, Entry, Lot, Place
from rota.engine.queues import Breach, Terms
from rota.engine.scheduling.bundle import Bundle
from rota.engine.scheduling.line import Line, Ticket, line_name
from rota.engine.scheduling.shape import Shape
from rota.model.job import Job

if TYPE_CHECKING:
    from rota.engine.cluster import Cluster

# A pass reserves for no more of one array, so a larger one's ticket need not change as it shrinks.
_MOST_TASKS = 1000
_CHOICES_PER_QUEUE = 1024
# Fair share is worked out again at most each second, and less often where that would cost more.
_LOTS_REVIEWED_PER_S = 200
_SLOW_REVIEW_S = 30
_LEAST_CHANGE = 25  # in points of priority


class Waiting:
    def __init__(self, cluster: "Cluster") -> None:
        self.jobs: dict[int, Job] = {}
        self._cluster, self._config, self._scheduler = cluster, cluster.config, cluster.scheduler
        self._queues, self._ledger = cluster.queues, cluster.ledger
        self.priorities = Priorities(self._config, self._ledger, self._queues)
        self.backlog = self._scheduler.source = Backlog(self._scheduler, self._feed)
        self._crew_terms: dict[int, Terms] = {}  # by leader
        self._throttled: defaultdict[int, dict[int, Job]] = defaultdict(dict)  # by array
        self._outdated: dict[int, Job] = {}
        self._all_outdated = True
        self._variants = lru_cache(20_000)(self._variant)
        self._reviewed_at, self._review_pause_s, self._is_review_owed = -inf, 1.0, False

    def add(self, job: Job) -> None:
        self.jobs[job.id] = self._outdated[job.id] = job
        if job.leader in self.jobs:
            self._crew_terms.pop(job.leader, None)
            self.note(self.jobs[job.leader])
        if job.array_id and job.spec.array and job.spec.array.throttle:
            self._throttled[job.array_id][job.id] = job

    def remove(self, job: Job) -> None:
        del self.jobs[job.id]
        self._outdated.pop(job.id, None)
        self.backlog.remove(job.leader or job.id)
        self._crew_terms.pop(job.leader or 0, None)
        if job.array_id and job.array_id in self._throttled:
            self._throttled[job.array_id].pop(job.id, None)
            if not self._throttled[job.array_id]:
                del self._throttled[job.array_id]

    def note(self, job: Job) -> None:
        if job.id in self.jobs:
            self._outdated[job.id] = job

    def note_fewer_tasks(self, job: Job) -> None:
        if job.id in self.jobs and job.task_count < _MOST_TASKS:
            self._outdated[job.id] = job

    def note_running_tasks(self, array_id: int) -> None:
        if array_id in self._throttled:
            self._outdated |= self._throttled[array_id]

    def note_queues(self) -> None:
        """Call this when the terms of any job may have changed."""
        self._all_outdated = True

    def update(self, now: float) -> None:
        """Changes are only noted as they happen, since one turn may bring many for the same job."""
        backlog, ledger, timeline = self.backlog, self._ledger, self._scheduler.timeline
        backlog.now = now
        if self._all_outdated or ledger.redefined is not None:
            self._follow_terms()
        if self._outdated:
            outdated, self._outdated, self._is_review_owed = self._outdated, {}, True
            self._enlist(outdated.values(), now)
        for caps, follow in (ledger.tightened, backlog.tighten), (ledger.eased, backlog.ease):
            follow(caps)
            caps.clear()
        if timeline.eased:
            backlog.ease_nodes(timeline.eased)
            timeline.eased.clear()

    def _stands_in_line(self, job: Job) -> bool:
        if job.leader:
            return job.id == job.leader and self._cluster.crews[job.id].keys() <= self.jobs.keys()
        return not self._cluster.gangs.awaited_by(job)

    def terms(self, job: Job, queue: str) -> Terms:
        """For a leader, those of its whole crew."""
        if job.id != job.leader:
            return self._queues.terms(job.spec, queue)
        if job.id not in self._crew_terms:
            specs = [part.spec for part in self._cluster.crew_of(job)]
            self._crew_terms[job.id] = self._queues.together(specs)
        return self._crew_terms[job.id]

    def _follow_terms(self) -> None:
        ledger, backlog = self._ledger, self.backlog
        redefined, ledger.redefined = ledger.redefined or (), None
        self._variants.cache_clear()
        self._outdated |= {job: self.jobs[job] for job in self._crew_terms if job in self.jobs}
        self._crew_terms.clear()
        self.priorities.follow_definitions()
        self._reviewed_at = -inf
        backlog.has_preemptors = any(qos.preempts for qos in ledger.accounts.qos.values()) or any(
            queue.preempts for queue in self._config.queues.values()
        )
        self._scheduler.start_afresh()
        for standing, lots in backlog.lots.items():
            for lot in lots.values():
                backlog.take_back(lot)
                if standing in redefined or (self._all_outdated and self._is_by_shape(standing)):
                    self._outdated |= {job: self.jobs[job] for *_, job, _, _ in lot.unfed}
        self._all_outdated = False

    def _is_by_shape(self, standing: Standing) -> bool:
        """Whether its jobs' lots or places depend on their terms."""
        return bool(standing.gate or self.priorities.weights.size)

    def _enlist(self, jobs: Iterable[Job], now: float) -> None:
        backlog, scheduler, rank = self.backlog, self._scheduler, self.priorities.rank
        known: dict[Hashable, list[tuple[str, int, Lot]]] = {}
        arrivals = defaultdict[Lot, list[Entry]](list)
        for job in jobs:
            scheduler.focus, spec = job.id, job.spec
            if job.id in backlog.entries:
                backlog.remove(job.id)
            if spec.array and not self.allowed_tasks(job):
                continue
            if (job.leader or spec.gang) and not self._stands_in_line(job):
                continue
            if (lots := known.get(likes := (spec, job.is_pinned, job.leader))) is None:
                lots = known[likes] = list(self._lots_for(job, now))
            time, arrival = place_of(job)
            for queue, choice, lot in lots:
                arrivals[lot].append((rank(job, queue), time, arrival, job.id, choice, lot))
        for lot, entries in arrivals.items():
            backlog.add(lot, entries)

    def _lots_for(self, job: Job, now: float) -> Iterator[tuple[str, int, Lot]]:
        """Each with its queue, and the number of the job's first choice there."""
        spec = job.spec
        for position, queue in enumerate(spec.queues):
            if queue not in self._config.queues:
                continue
            standing = self._ledger.standing(spec, queue)
            charges: gate.Charges = ()
            kind = None
            if standing.gate or job.leader:
                terms = self.terms(job, queue)
                charges = gate.charges(standing, terms)
                if node_caps := [cap for cap, _ in charges if cap.rule.is_distinct]:
                    kind = terms.shapes, terms.duration_s, *node_caps
            line = line_name(queue, spec.request.reservation)
            lots = self.backlog.lots.setdefault(standing, {})
            key: Hashable = line, job.is_pinned, charges, kind
            if (lot := lots.get(key)) is None:
                lead = self._lead(standing, job.is_pinned, now)
                lot = lots[key] = Lot(standing, line, job.is_pinned, charges, kind)
                lot.lead = lead
                if line not in self._scheduler.lines:
                    self._scheduler.lines[line] = Line(self._config.queues[queue])
                    self._scheduler.start_afresh()
            yield queue, position * _CHOICES_PER_QUEUE, lot

    def review(self, now: float) -> None:
        """Bring the order up to date with fair share."""
        if 0 <= now - self._reviewed_at < self._review_pause_s:
            return
        backlog, is_exact = self.backlog, self._reviewed_at == -inf
        backlog.review()
        lots = [lot for some in backlog.lots.values() for lot in some.values()]
        self._reviewed_at, self._is_review_owed = now, False
        self._review_pause_s = max(1, len(lots) / _LOTS_REVIEWED_PER_S)
        able = dict.fromkeys(lot.standing for lot in lots if not lot.parked)
        self.priorities.review(backlog.lots, able, now)
        leads = lru_cache(None)(self.priorities.lead)
        for lot in lots:
            lead = leads(lot.standing, lot.is_pinned, now)
            if abs(lead - lot.lead) > (0 if is_exact else 0.5 if lot.is_pinned else _LEAST_CHANGE):
                backlog.set_lead(lot, lead)
        for name in self._scheduler.lines.keys() - self._config.queues.keys():
            if all(lot.line != name for lot in lots):
                del self._scheduler.lines[name]
                self._scheduler.start_afresh()

    def next_review_at(self) -> float | None:
        if self._is_review_owed and len(self.backlog.lots) > 1:
            return self._reviewed_at + self._review_pause_s
        if self.backlog.depends_on_time:
            return self._reviewed_at + max(self._review_pause_s, _SLOW_REVIEW_S)
        return None

    def place(self, job: Job) -> Place | None:
        """Its best place in any line."""
        return min([e[-1].ranked(e) for e in self.backlog.entries_of(job.id)], default=None)

    def order_of(self, job: Job, now: float) -> tuple[float, float, float]:
        """For sorting pending jobs. One that is not in line goes where it would be."""
        if entry := self.backlog.entries.get(job.id):
            rank, time, arrival, _, _, lot = entry
            best = job.id in self.backlog.more and self.place(job)
            return best[0] if best else rank - lot.lead, time, arrival
        queue, priorities = job.spec.queues[0], self.priorities
        standing = self._ledger.standing(job.spec, queue)
        lead = self._lead(standing, job.is_pinned, now)
        return priorities.rank(job, queue) - lead, *place_of(job)

    def priority(self, job: Job, queue: str, now: float) -> int:
        """As the order has it, which is quicker to tell than the sum of its parts."""
        if job.is_pinned:
            return job.priority
        lead = self._lead(self._ledger.standing(job.spec, queue), False, now)
        return self.priorities.from_rank(self.priorities.rank(job, queue) - lead, now)

    def _lead(self, standing: Standing, is_pinned: bool, now: float) -> float:
        """That of the standing's lots if it has any, so that all its jobs keep their order."""
        for lot in self.backlog.lots.get(standing, {}).values():
            if lot.is_pinned == is_pinned:
                return lot.lead
        return self.priorities.lead(standing, is_pinned, now)

    def allowed_tasks(self, job: Job) -> int:
        tasks = min(len(job.indexes), _MOST_TASKS) if job.indexes else 1
        if job.array_id and job.spec.array and (throttle := job.spec.array.throttle):
            return max(0, min(tasks, throttle - self._cluster.families[job.array_id].active))
        return tasks

    def _breach(self, job: Job, queue: str, terms: Terms) -> Breach | None:
        standing = self._ledger.standing(job.spec, queue)
        return terms.breach or (
            gate.breach(standing, terms, self.backlog.now)
            if standing.caps or terms.members
            else None
        )

    def tickets(self, job: Job) -> Iterator[Ticket]:
        """For planning ahead: in all its queues, whether or not it is ready."""
        for choice, queue in enumerate(
            job.spec.queues if self._cluster.stand_in(job) is job else ()
        ):
            line = line_name(queue, job.spec.request.reservation)
            terms = self.terms(job, queue)
            standing = self._ledger.standing(job.spec, queue)
            for shape in self._shapes(job, queue, terms):
                if standing.caps_resources and not (shape.parts or shape.is_fixed):
                    shape = self._variants(shape, standing, terms.time_limit_s, False)
                yield Ticket(0, place_of(job), job.id, choice, line, shape, terms.duration_s)

    def may_run(self, job: Job, queue: str) -> bool:
        """Apart from what other jobs hold."""
        return bool(self._shapes(job, queue, self.terms(job, queue)))

    def _shapes(self, job: Job, queue: str, terms: Terms) -> tuple[Shape, ...]:
        queues = {standing.queue for standing, _ in terms.members} if terms.members else (queue,)
        is_open = all((state := self._queues.states.get(q)) and state.started for q in queues)
        return terms.shapes if is_open and not self._breach(job, queue, terms) else ()

    def _feed(self, lot: Lot, place: Place, is_trial: bool) -> Iterable[Ticket]:
        rank, arrival, job_id, first_choice = place
        job, standing, tickets = self.jobs[job_id], lot.standing, []
        terms = self.terms(job, standing.queue)
        tasks, level = 0 if is_trial else self.allowed_tasks(job), job.priority + lot.lead
        preempts = self.backlog.has_preemptors and bool(
            standing.qos.preempts or self._config.queues[standing.queue].preempts
        )
        for choice, shape in enumerate(self._shapes(job, standing.queue, terms), first_choice):
            if isinstance(shape, Bundle):
                shape = self._confined(shape, terms)
            elif standing.caps_resources and (is_trial or not shape.is_fixed):
                shape = self._variants(shape, standing, terms.time_limit_s, preempts, is_trial)
            elif preempts:
                shape = self._variants(shape, None, None, (standing.qos.name, standing.queue))
            tickets.append(
                Ticket(
                    rank, arrival, job_id, choice, lot.line, shape, terms.duration_s, tasks, level
                )
            )
        return tickets

    def _confined(self, bundle: Bundle, terms: Terms) -> Bundle:
        members = [(standing, own.time_limit_s) for standing, own in terms.members]
        if any(standing.caps_resources for standing, _ in members):
            confinement = gate.Confinement(members, self._scheduler.timeline)
            bundle = copy(bundle)
            bundle.choose = lambda *both: confinement.pack(self.backlog.now, *both)
        return bundle

    def _variant(
        self,
        shape: Shape,
        standing: Standing | None,
        limit_s: int | None,
        preempts: object,
        *_: object,
    ) -> Shape:
        """A pass takes jobs of one shape to be alike, so those that are not need their own."""
        variant = copy(shape)
        if standing:
            confinement = gate.Confinement([(standing, limit_s)], self._scheduler.timeline)
            variant.confine = lambda *both: confinement.take(self.backlog.now, *both)
        if preempts:
            variant.preempts, variant.least_cpus = True, 0
        return variant
