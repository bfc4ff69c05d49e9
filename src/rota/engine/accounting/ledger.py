"""The one ledger. The gate, fair share and the reports all read these tallies."""

from collections.abc import Iterable
from functools import lru_cache
from math import inf
from typing import NamedTuple

from rota.engine.accounting import caps
from rota.engine.accounting.accounts import Accounts
from rota.engine.accounting.caps import Cap
from rota.engine.accounting.tally import Entry, Tally, pack
from rota.engine.hosts import Hosts
from rota.engine.memo import Memo
from rota.engine.scheduling.vectors import NodeKind
from rota.model.accounts import Association, Qos, QosFlag, ScopeId, Spent
from rota.model.config import Config
from rota.model.job import Job, Share
from rota.model.limits import Span
from rota.model.spec import Spec

_ONE_JOB = pack({"submitted": 1, "jobs": 1})


@lru_cache(4096)
def _held(cpus: float, memory_mb: int, gpus: int, kind: NodeKind) -> int:
    """On one node. Fair share charges for the CPUs that the largest part of it stands for."""
    part = min(1, max(memory_mb / (kind.memory_mb or 1), gpus / (len(kind.gpu_types) or 1)))
    billing = max(cpus, part * kind.cpus)
    return pack({"cpu": cpus, "mem": memory_mb, "node": 1, "gres/gpu": gpus, "billing": billing})


class Party(NamedTuple):
    user: str
    account: str | None
    qos: str | None
    queues: tuple[str, ...]  # several only while a job waits, to count it as submitted


class Bounds(NamedTuple):
    """What a party's limits change in the terms of its queue."""

    most_s: tuple[tuple[str, float], ...] = ()  # resource seconds for one job, by what is counted
    flags: tuple[QosFlag, ...] = ()
    lapse: tuple[str, str] | None = None


class Standing:
    """The jobs of one party, and all that follows for them from the definitions."""

    def __init__(self, party: Party) -> None:
        self.party, self.queue = party, party.queues[0]
        self.waiting = 0  # tasks
        self.entries: dict[int, Entry] = {}  # by job
        self.tallies: tuple[Tally, ...] = ()
        self.caps: tuple[Cap, ...] = ()

    def resolve(self, accounts: Accounts, config: Config, tallies: Memo[ScopeId, Tally]) -> None:
        user, account, qos, queues = self.party
        self.lineage = tuple(accounts.lineage(accounts.association(user, account, self.queue)))
        self.account, self.qos = self.lineage[0].account, accounts.qos_of(self.lineage[0], qos)
        named = (config.queue(queue).qos for queue in queues)
        of_queues = [accounts.qos[name] for name in named if name in accounts.qos]
        order = -1 if QosFlag.OVER_QUEUE_QOS in self.qos.flags else 1
        both = list({each.name: each for each in [*of_queues, self.qos][::order]}.values())

        self.charged = (*(tallies[q.id] for q in both), *(tallies[a.id] for a in self.lineage))
        parts = [
            ScopeId(each.name, *part) for each in both for part in (("", user), [self.account])
        ]
        self.tallies = (*self.charged, *(tallies[part] for part in parts))
        self.caps = tuple(caps.in_force(both, self.lineage, tallies.__getitem__))
        # Those on what runs together. The others can be settled at submission.
        self.gate = tuple(
            cap for cap in self.caps if not cap.rule.is_per_job and cap.rule.counts != "submitted"
        )
        self.budgets = tuple(cap for cap in self.gate if cap.rule.span is Span.EVER)
        self.caps_resources = any(cap.rule.resource for cap in self.caps)
        most_s = tuple(
            (rule.counts, limit * rule.unit_s / (1 if rule.is_per_job else self.qos.usage_factor))
            for rule, limit, *_ in self.caps
            if rule.span is Span.AHEAD and (rule.is_per_job or self.qos.usage_factor)
        )
        self.bounds = Bounds(
            most_s,
            tuple({flag: 0 for each in both for flag in each.flags}),
            accounts.lapse(self.lineage[0], self.qos),
        )

    def count(self, sign: int) -> None:
        for tally in self.tallies:
            tally.waiting += sign * self.waiting
            for entry in self.entries.values():
                (tally.enter if sign > 0 else tally.leave)(entry)


class Ledger:
    def __init__(
        self,
        config: Config,
        hosts: Hosts,
        definitions: Iterable[Association | Qos],
        spent: Iterable[Spent],
    ) -> None:
        self._config, self._hosts = config, hosts
        self.accounts = Accounts(config.accounting, definitions)
        self.tallies = Memo(Tally)
        self.standings = Memo(self._new_standing)
        self.running: dict[int, Standing] = {}  # by job
        # A job can count against a cap that does not hold for it, if its QOS has its own.
        self._caps: dict[Tally, dict[Cap, None]] = {}
        self.budgets_due_at = inf  # No budget runs out before then.
        # What others have yet to take in:
        self.tightened: dict[Cap, None] = {}
        self.eased: dict[Cap, None] = {}
        self.redefined: set[Standing] | None = None
        self._unsaved: dict[ScopeId, Tally] = {}
        for record in spent:
            self.tallies[record.scope].restore(record)

    def standing(self, spec: Spec, *queues: str) -> Standing:
        # A plain tuple finds the same entry, and is much quicker to make.
        return self.standings[spec.user, spec.account, spec.qos, queues]

    def _new_standing(self, key: tuple[str, str | None, str | None, tuple[str, ...]]) -> Standing:
        self._resolve(standing := Standing(Party(*key)))
        return standing

    def _resolve(self, standing: Standing) -> None:
        standing.resolve(self.accounts, self._config, self.tallies)
        for cap in standing.gate:
            self._caps.setdefault(cap.tally, {})[cap] = None

    def count_waiting(self, spec: Spec, tasks: int) -> None:
        standing = self.standings[spec.user, spec.account, spec.qos, spec.queues]
        standing.waiting += tasks
        for tally in standing.tallies:
            tally.waiting += tasks

    def book(
        self, job: Job, queue: str, shares: Iterable[Share], start: float, deadline: float | None
    ) -> None:
        held, nodes = 0, []
        for share in shares:
            nodes.append(node := self._hosts.named[share.node].index)
            held += _held(
                share.cpus, share.memory_mb, len(share.gpus), self._hosts.timeline.kind[node]
            )
        standing = self.running[job.id] = self.standing(job.spec, queue)
        entry = Entry.of(_ONE_JOB + held, standing.qos.usage_factor, start, deadline, tuple(nodes))
        standing.entries[job.id] = entry
        for tally in standing.tallies:
            tally.enter(entry)
            for cap in self._caps.get(tally, ()):
                self.tightened[cap] = None
                if cap.rule.span is Span.EVER:
                    self.budgets_due_at = min(self.budgets_due_at, cap.runs_out_at(start))

    def release(self, job_id: int) -> None:
        standing = self.running.pop(job_id)
        entry = standing.entries.pop(job_id)
        for tally in standing.tallies:
            tally.leave(entry)
            if tally in self._caps:
                self.eased |= self._caps[tally]

    def charge(self, job_id: int, run_s: float, now: float) -> None:
        """Call this when a run has ended, just before it is released."""
        standing, half_life_s = self.running[job_id], self._config.priority.half_life
        cost = standing.entries[job_id].cost(run_s, half_life_s)
        for tally in standing.charged:
            tally.charge(*cost, now, half_life_s)
            self._unsaved[tally.id] = tally

    def forget_use(self, scope: ScopeId) -> None:
        tally = self._unsaved[scope] = self.tallies[scope]
        tally.restore(Spent(scope, {}, 0, 0))

    def take_unsaved(self) -> dict[ScopeId, Spent | None]:
        unsaved, self._unsaved = self._unsaved, {}
        records = (tally.record() for tally in unsaved.values())
        return {record.scope: record if record.usage_at else None for record in records}

    def follow_definitions(self, now: float) -> None:
        """Count every party's jobs where they now belong. The cost goes by parties, not jobs."""
        self.redefined, self.budgets_due_at = self.redefined or set(), now
        self._caps.clear()
        for standing in self.standings.values():
            before = standing.tallies, standing.caps, standing.qos
            self._resolve(standing)
            if standing.tallies != before[0]:
                after, standing.tallies = standing.tallies, before[0]
                standing.count(-1)
                standing.tallies = after
                standing.count(1)
            if (standing.tallies, standing.caps, standing.qos) != before:
                self.redefined.add(standing)
