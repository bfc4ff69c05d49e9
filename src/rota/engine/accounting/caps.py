"""A limit that is in force: what a job would take of it, and what is left."""

from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from rota.engine.accounting.tally import Tally
from rota.engine.scheduling.shape import Demand
from rota.model.accounts import Association, Qos, ScopeId
from rota.model.limits import RULES, Per, Rule, Span
from rota.model.units import format_duration, format_memory

_A_LITTLE = 1e-4
_ROUNDING = 1e-6
_NOUNS = {
    "submitted": "submitted jobs",
    "jobs": "running jobs",
    "cpu": "CPUs",
    "mem": "memory",
    "node": "nodes",
    "gres/gpu": "GPUs",
}
_MINUTES = {"cpu": "CPU", "mem": "megabyte", "node": "node", "gres/gpu": "GPU"}


class Ask(NamedTuple):
    """What one job would hold."""

    total: Demand
    nodes: int
    on_a_node: Demand
    time_limit_s: int | None


def amount_of(name: str, demand: Demand, nodes: int) -> float:
    # A job that books no memory still uses some, so a cap that is used up stops it.
    amounts = {
        "cpu": max(demand.cpus, _A_LITTLE),
        "mem": demand.memory_mb or _A_LITTLE,
        "gres/gpu": demand.gpus,
    }
    return nodes if name == "node" else amounts.get(name, 1)


class Cap(NamedTuple):
    rule: Rule
    limit: int
    tally: Tally
    set_by: ScopeId

    def wanted(self, ask: Ask, factor: float = 1.0) -> float:
        rule = self.rule
        if rule.per is Per.NODE:
            return amount_of(rule.counts, ask.on_a_node, 1)
        amount = amount_of(rule.counts, ask.total, ask.nodes)
        if rule.span is Span.NOW:
            return amount
        amount *= 1 if rule.is_per_job else factor
        if ask.time_limit_s is None:  # It draws on a budget as it goes.
            return min(amount, _A_LITTLE) if rule.span is Span.EVER or amount <= _A_LITTLE else inf
        return amount * ask.time_limit_s / rule.unit_s

    def used(self, now: float) -> float:
        return used(self.rule, self.tally, now)

    def promised(self, now: float) -> float:
        """Of a budget, what running jobs may yet use."""
        is_budget = self.rule.span is Span.EVER
        return self.tally.ahead_s(self.rule.counts, now) / self.rule.unit_s if is_budget else 0

    def room(self, now: float) -> float:
        return self.limit - self.used(now) - self.promised(now) + _ROUNDING

    def rules_out(self, wanted: float) -> bool:
        """Even if nothing else ran."""
        return wanted < self.limit if self.rule.is_floor else wanted > self.limit + _ROUNDING

    def runs_out_at(self, now: float) -> float:
        """When jobs that have no time limit will have used up this budget."""
        rate = self.tally.untimed_rate(self.rule.counts)
        return now + (self.room(now) - _A_LITTLE) * self.rule.unit_s / rate if rate else inf

    @property
    def reason(self) -> str:
        return self.rule.reason(of_qos=bool(self.set_by.qos))

    def __str__(self) -> str:
        rule, owner = self.rule, self.tally.id
        bound = f"{'at least' if rule.is_floor else 'at most'} {self._show(self.limit, True)}"
        each = {Per.JOB: " for each job", Per.NODE: " on each node of a job"}.get(rule.per, "")
        return f"{rule.name} allows {self.set_by if each else owner} {bound}{each}"

    def explain(self, wanted: float, now: float) -> str:
        """The cap, its value and the use."""
        asks = "has no time limit" if wanted == inf else f"needs {self._show(wanted)}"
        asks = "needs some" if wanted == _A_LITTLE else asks
        if self.rule.is_per_job or self.rules_out(wanted):
            return f"{self}, and this job {asks}"
        ahead = self.promised(now)
        more = f", running jobs may use {self._show(ahead)} more" if ahead else ""
        return f"{self}; the use is {self._show(self.used(now))}{more}, and this job {asks}"

    def _show(self, amount: float, with_noun: bool = False) -> str:
        text = show_amount(self.rule, amount)
        if not with_noun or (self.rule.span is not Span.NOW and not self.rule.resource):
            return text
        if self.rule.span is not Span.NOW:
            return f"{text} {_MINUTES[self.rule.resource]} minutes"
        noun = _NOUNS[self.rule.counts]
        return f"{text} {'of memory' if noun == 'memory' else noun[: -1 if amount == 1 else None]}"


def used(rule: Rule, tally: Tally, now: float) -> float:
    if rule.span is Span.NOW:
        return tally.held(rule.counts)
    measure = tally.ahead_s if rule.span is Span.AHEAD else tally.used_s
    return measure(rule.counts, now) / rule.unit_s


def show_amount(rule: Rule, amount: float) -> str:
    if rule.span is Span.NOW:
        return format_memory(round(amount)) if rule.resource == "mem" else f"{amount:.12g}"
    return f"{round(amount, 1):.12g}" if rule.resource else format_duration(amount)


def in_force(
    qos: Sequence[Qos], lineage: Sequence[Association], tally: Callable[[ScopeId], Tally]
) -> Iterator[Cap]:
    """The first to set a limit decides it. But a group limit that no QOS sets holds at every
    level of the tree."""
    member, decided = lineage[0], set[str]()
    records: list[Qos | Association] = [*qos, *lineage]
    for record in records:
        for rule in (rule for key, rule in RULES.items() if key in record.limits):
            if isinstance(record, Qos):
                part = {Per.USER: {"user": member.user}, Per.ACCOUNT: {"account": member.account}}
                scope = record.id._replace(**part.get(rule.per, {}))
            else:
                scope = record.id if rule.per is Per.GROUP else member.id
            if decided.isdisjoint((rule.key, *rule.limit.yields_to)):
                yield Cap(rule, record.limits[rule.key], tally(scope), record.id)
                if scope.qos or rule.per is not Per.GROUP:
                    decided.add(rule.key)
