"""The engine's state: the records, and indexes over them.

Every index follows from the records. A job enters them in `_index` and leaves them in `withdraw`,
so a cluster loaded from the store is the same as the one that wrote it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine.accounting.ledger import Ledger, Party
from rota.engine.family import Family
from rota.engine.finished import Finished
from rota.engine.gang_index import Gangs
from rota.engine.hosts import Host, Hosts, Owner, Promised
from rota.engine.mail import Letter, Post
from rota.engine.memo import Memo
from rota.engine.namesakes import Namesakes
from rota.engine.queues import Queues
from rota.engine.rulings import Rulings
from rota.engine.scheduling.scheduler import Scheduler
from rota.engine.scheduling.timeline import FOREVER
from rota.engine.score import Score
from rota.engine.waiting import Waiting
from rota.model.chore import Chore
from rota.model.config import Config
from rota.model.dependency import Dependency, Kind, Verdict
from rota.model.errors import Code, Refused
from rota.model.hostlist import natural_order
from rota.model.indexes import Indexes
from rota.model.job import ACTIVE, LIVE, Event, Job, Promise, Run, State, Step, StepId
from rota.model.messages import Order
from rota.model.node import Drain, Node
from rota.model.records import Changes, Snapshot
from rota.model.spec import Spec


class Start(NamedTuple):
    """Launch a step's part on a node. The controller adds the script and environment."""

    job: Job
    run: Run
    step: Step


class Notice(NamedTuple):
    event: str  # drained or lost
    node: str
    reason: str


Effect = Start | Chore | Order  # A chore stands for its launch.


@dataclass(slots=True)
class Output:
    """What the caller must store, and then carry out."""

    changes: Changes = field(default_factory=Changes)
    effects: list[tuple[str, Effect]] = field(default_factory=list)
    notices: list[Notice | Letter] = field(default_factory=list)


class Cluster:
    def __init__(self, config: Config, snapshot: Snapshot, now: float) -> None:
        self.config, self.now = config, now
        self.next_id = max(snapshot.next_id, config.cluster.first_job_id)
        self.output, self.post = Output(), Post(self)
        self.hosts = Hosts(config)
        self.jobs: dict[int, Job] = {}
        self.steps: defaultdict[int, dict[int, Step]] = defaultdict(dict)  # live ones, by job
        self.keyed: dict[bytes, int] = {}
        self.live_counts = defaultdict[int, int](int)  # of records, by uid
        self.families: dict[int, Family] = {}
        self.ledger = Ledger(config, self.hosts, snapshot.definitions, snapshot.spent)
        self.reservations, self.reservations_seen_at = dict(snapshot.reservations), 0.0
        self.queues = Queues(config, self.hosts, self.ledger, snapshot.queues, self.reservations)
        self.scheduler = Scheduler(self.hosts.timeline, config.queues)
        self.crews: dict[int, dict[int, Job]] = {}  # live jobs, by their leader
        self.gangs = Gangs(snapshot.gangs)
        self.waiting = Waiting(self)
        self.promised: dict[int, Job] = {}  # preemptors, until their victims have gone
        self.on_notice: dict[int, Job] = {}  # victims, during their grace time
        # Live jobs by uid and name, for those users whose singletons have asked.
        self._by_name: Memo[int, defaultdict[str, Namesakes]] = Memo(self._index_names)
        # Pending jobs, by the job and task that they wait for, or by name for singletons.
        self.dependents: dict[int | tuple[int, str], dict[int | None, set[int]]] = {}
        self.scores: dict[int, Score] = {}  # of those that wait for many
        self.rulings = Rulings(snapshot)
        self.stirred: list[Job] = []  # changed in a way that their dependents have yet to see
        self.chores: dict[StepId, Chore] = {}
        self.next_health_check_at = self.loaded_at = now
        self.members, self.invitations = dict(snapshot.members), dict(snapshot.invitations)
        self.member_names = {member.key: name for name, member in self.members.items()}
        self.leaving = {node.machine.name for node in snapshot.nodes if node.is_removed}
        self.actor: int | None = None  # the uid behind this change, unless an administrator's
        self.admitted: dict[Spec, Spec] | None = None  # while a list of jobs is submitted
        self.culprit: int | None = None  # the job to blame for an exception
        self._begins: list[tuple[float, int]] = []
        self.finished = Finished(config.cluster.keep_finished)

        for node in sorted(snapshot.nodes, key=lambda node: natural_order(node.machine.name)):
            self.hosts.put(node)
        self.follow_nodes()
        self.recall(snapshot.jobs)
        for chore in snapshot.chores:
            self._index_chore(chore)
        for step in snapshot.steps:
            self.steps[step.id.job][step.id.number] = step

    def inherit(self, old: "Cluster") -> None:
        """Take over what is not stored, when only the configuration has changed."""
        self.scheduler.experience = old.scheduler.experience
        for name, host in self.hosts.named.items():
            was = old.hosts.named[name]
            host.online, host.is_torpid, host.is_lost = was.online, was.is_torpid, was.is_lost
            host.health, host.stale_steps = was.health, was.stale_steps
            self.hosts.refresh(host)

    def take_output(self) -> Output:
        output, self.output = self.output, Output()
        output.changes.next_id, output.changes.spent = self.next_id, self.ledger.take_unsaved()
        return output

    def require_admin(self, action: str) -> None:
        if self.actor is not None:
            raise Refused(f"only an administrator can {action}", code=Code.DENIED)

    def require_owner(self, job: Job) -> None:
        if self.actor not in (None, job.spec.uid):
            raise Refused(f"job {job.array_id or job.id} belongs to another user", code=Code.DENIED)

    def new_id(self) -> int:
        self.next_id += 1
        return self.next_id - 1

    def recall(self, jobs: Iterable[Job]) -> None:
        """Take in stored records."""
        for job in jobs:
            if job.id not in self.jobs:
                self._index(job)

    def file(self, job: Job, event: str = "", detail: str = "") -> None:
        """Take in a job that is new, or was withdrawn to be changed."""
        self._index(job)
        self.record(job, event, detail)

    def record(self, job: Job, event: str = "", detail: str = "") -> None:
        """Note a change that no index depends on."""
        self.output.changes.jobs[job.id] = job
        if job.id in self.rulings:
            self.rulings.supersede(job.id, self.output.changes)
        if event:
            self.output.changes.events.append(Event(job.id, self.now, event, detail))
            if job.spec.mail:
                self.post.note_event(job, event)

    def record_event(self, job_id: int, event: str, detail: str = "") -> None:
        if job_id:
            self.output.changes.events.append(Event(job_id, self.now, event, detail))

    def file_chore(self, chore: Chore) -> None:
        self._index_chore(chore)
        self.output.changes.chores[chore.id] = chore

    def withdraw_chore(self, chore: Chore) -> None:
        del self.chores[chore.id]
        self.output.changes.chores[chore.id] = None
        if chore.held:
            self.hosts.release(chore.id, chore.held)

    def _index_chore(self, chore: Chore) -> None:
        self.chores[chore.id] = chore
        if chore.held:  # It is expected to end at any moment.
            self.hosts.book(chore.id, chore.held, (), chore.started_at)

    def set_drain(self, host: Host, drain: Drain | None) -> None:
        if drain and not host.node.drain:
            self.output.notices.append(Notice("drained", host.name, drain.reason))
        host.node.drain = drain
        self.hosts.refresh(host)
        self.record_node(host.name, host.node)

    def record_step(self, step: Step) -> None:
        self.output.changes.steps[step.id] = step

    def record_node(self, name: str, node: Node | None) -> None:
        self.output.changes.nodes[name] = node

    def follow_nodes(self) -> None:
        """Call this when a node or a reservation comes, goes or changes."""
        self.queues.follow_nodes()
        self.waiting.note_queues()

    def follow_definitions(self) -> None:
        self.ledger.follow_definitions(self.now)
        self.queues.follow_definitions()

    def send(self, node: str, effect: Effect) -> None:
        # What an absent node misses follows from its inventory when it returns.
        # Kubernetes's nodes have no agent, and are kept in line with the jobs' records instead.
        host = self.hosts.named[node]
        if host.online and not host.node.machine.runs_pods:
            self.output.effects.append((node, effect))

    def _index(self, job: Job) -> None:
        self.jobs[job.id] = job
        if job.key:
            self.keyed[job.key] = job.id
        if job.array_id is not None:
            if job.array_id not in self.families:
                self.families[job.array_id] = Family()
            self.families[job.array_id].add(job)
        if job.state not in LIVE:
            self.finished.add(job)
            return
        self.live_counts[job.spec.uid] += 1
        if job.spec.uid in self._by_name:
            self._by_name[job.spec.uid][job.work.name].add(job)
        if job.leader:
            self.crews.setdefault(job.leader, {})[job.id] = job
        if job.spec.gang:
            self.gangs.note(job, is_live=True)
        if job.run and job.state in ACTIVE:
            self._book(job.id, job, job.run, job.run.started_at)
            if job.spec.mail:
                self.post.note_running(job)
            if job.run.preemption and not job.run.outcome:
                self.on_notice[job.id] = job
            return
        if job.promise:
            self._book(Promised(job.id), job, job.promise, job.promise.at)
            self.promised[job.id] = job
            return
        self.ledger.count_waiting(job.spec, job.task_count)
        if job.dependency:
            for target, task in _awaited(job, job.dependency):
                self.dependents.setdefault(target, {}).setdefault(task, set()).add(job.id)
        begin_at = earliest_begin(job)
        if begin_at is None or begin_at > self.now:
            job.eligible_at = None
            if begin_at:
                heappush(self._begins, (begin_at, job.id))
        else:
            job.eligible_at = job.eligible_at or self.now
            self.waiting.add(job)

    def _book(self, owner: Owner, job: Job, held: Run | Promise, start: float) -> None:
        deadline = job.spec.time_limit_s and start + job.spec.time_limit_s
        self.hosts.book(owner, held.shares, job.spec.request.licences, deadline or FOREVER)
        self.ledger.book(job, held.queue, held.shares, start, deadline)
        self.waiting.note_running_tasks(job.array_id or 0)

    def withdraw(self, job: Job) -> None:
        """Take a job out of the indexes, and its resources back. Call this before changing it."""
        if job.array_id is not None:
            self.families[job.array_id].remove(job)
        if job.state not in LIVE:
            return
        self.live_counts[job.spec.uid] -= 1
        if names := self._by_name.get(job.spec.uid):
            names[job.work.name].remove(job)
            if not names[job.work.name]:
                del names[job.work.name]
        if job.leader:
            del self.crews[job.leader][job.id]
            if not self.crews[job.leader]:
                del self.crews[job.leader]
        if job.spec.gang:
            self.gangs.note(job, is_live=False)
        if held := job.promise or (job.state in ACTIVE and job.run):
            self.hosts.release(Promised(job.id) if job.promise else job.id, held.shares)
            self.ledger.release(job.id)
            self.waiting.note_running_tasks(job.array_id or 0)
            self.on_notice.pop(job.id, None)
            self.promised.pop(job.id, None)
            job.promise = None  # It was made to the job as it was.
            return
        self.ledger.count_waiting(job.spec, -job.task_count)
        if job.eligible_at is not None:
            self.waiting.remove(job)
        if not job.dependency:
            return
        self.scores.pop(job.id, None)
        for target, task in _awaited(job, job.dependency):
            by_task = self.dependents[target]
            by_task[task].remove(job.id)
            if not by_task[task]:
                del by_task[task]
            if not by_task:
                del self.dependents[target]

    def carve(self, job: Job, wanted: Indexes) -> Job:
        """Give some of an array's waiting tasks a record of their own. The last keep the old id."""
        job = self.split(job, wanted)
        self.file(job)
        return job

    def split(self, job: Job, wanted: Indexes) -> Job:
        """The same, but the record that it returns is withdrawn."""
        assert job.indexes
        taken, left = job.indexes.partition(wanted)
        if left:
            job.indexes = left
            self.ledger.count_waiting(job.spec, -len(taken))
            self.record(job)
            self.waiting.note_fewer_tasks(job)
            dependency = job.dependency and job.dependency.copy()
            job = replace(job, id=self.new_id(), key=b"", dependency=dependency)
        else:
            self.withdraw(job)
        job.task, job.indexes = (taken.first, None) if len(taken) == 1 else (None, taken)
        return job

    def namesakes(self, uid: int, name: str) -> Namesakes:
        """The user's live jobs of this name. No job may be withdrawn at the time."""
        return self._by_name[uid].get(name) or Namesakes()

    def _index_names(self, uid: int) -> defaultdict[str, Namesakes]:
        names = defaultdict[str, Namesakes](Namesakes)
        for job in self.jobs.values():
            if job.spec.uid == uid and job.state in LIVE:
                names[job.work.name].add(job)
        return names

    def active_jobs(self) -> list[Job]:
        jobs = map(self.jobs.__getitem__, self.ledger.running)
        return [job for job in jobs if job.state in ACTIVE]

    def pending_tasks(self) -> Iterator[tuple[Party, int]]:
        """How many wait, without a look at each. A party may come more than once."""
        for standing in self.ledger.standings.values():
            yield standing.party, standing.waiting
        for job in self.promised.values():
            yield self.ledger.standing(job.spec, *job.spec.queues).party, 1

    def live_step(self, step_id: StepId) -> Step | None:
        step = self.steps.get(step_id.job, {}).get(step_id.number)
        return step if step and step.id == step_id else None

    def is_live(self, job_id: int) -> bool:
        """Whether the job, or any task of the array, has yet to finish."""
        if family := self.families.get(job_id):
            return family.is_live
        job = self.jobs.get(job_id)
        return bool(job and (job.state in LIVE or (job.spec.parts and job_id in self.crews)))

    def crew_of(self, job: Job) -> list[Job]:
        """The live jobs that start with this one, in order."""
        crew = self.crews.get(job.leader or 0)
        return [crew[job_id] for job_id in sorted(crew)] if crew else [job]

    def stand_in(self, job: Job) -> Job:
        """The job whose place in line decides when this one starts."""
        gang = self.gangs.awaited_by(job)
        return self.jobs.get(gang.id if gang else job.leader or job.id, job)

    def pass_time(self) -> None:
        """Wake the jobs whose begin time has come, and forget those that finished long ago."""
        while self._begins and self._begins[0][0] <= self.now:
            job = self.jobs.get(heappop(self._begins)[1])
            if job and job.state is State.PENDING and job.eligible_at is None:
                self.withdraw(job)
                self.file(job)
        for ended_at, job_id in self.finished.leaving(self.now):
            if (job := self.jobs.get(job_id)) and job.ended_at == ended_at:
                self._expire(job)

    def next_begin_at(self) -> float | None:
        return self._begins[0][0] if self._begins else None

    def _expire(self, job: Job) -> None:
        leaving = [job]
        if job.array_id is not None:
            family = self.families[job.array_id]
            family.expired[job.id] = job
            if len(family.expired) == len(family.records):
                leaving = list(self.families.pop(job.array_id).records.values())
            elif job.state is State.COMPLETED:
                family.remove(job)
            else:
                return
        for gone in leaving:
            del self.jobs[gone.id]
            self.keyed.pop(gone.key, None)
            self.finished.note_gone(gone, self.now)


def earliest_begin(job: Job) -> float | None:
    """When a pending job may start, or None while a hold or a dependency keeps it."""
    if job.hold or (job.dependency and job.dependency.verdict is not Verdict.MET):
        return None
    if not (job.dependency or job.spec.begin_at):
        return job.retry_at
    return max(
        job.spec.begin_at or 0.0, job.retry_at, job.dependency.met_at if job.dependency else 0.0
    )


def _awaited(job: Job, dependency: Dependency) -> set[tuple[int | tuple[int, str], int | None]]:
    return {
        ((job.spec.uid, job.work.name), None)
        if c.kind is Kind.SINGLETON
        else (c.job, job.task if c.kind is Kind.AFTER_CORRESPONDING and c.task is None else c.task)
        for c in dependency.conditions
    }
