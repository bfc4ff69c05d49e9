"""Use against every cap. This reads the ledger, so its cost goes by scopes and not by jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rota.engine.accounting.accounts import heritable
from rota.engine.accounting.caps import used
from rota.engine.accounting.ledger import Ledger
from rota.model.accounts import Association, ScopeId
from rota.model.limits import LIMITS, RESOURCES, RULES, Limits, Rule

# These are shown whether or not they are set.
_ALWAYS = {
    "GrpJobs", "GrpSubmitJobs", "GrpTRES", "MaxJobsPU", "MaxSubmitJobsPU", "MaxTRESPU",
    "MaxJobs", "MaxSubmitJobs", "MaxTRES",
}  # fmt: skip
_PER_USER = ("MaxJobsPU", "MaxSubmitJobsPU", "MaxTRESPU")
_PER_ACCOUNT = ("MaxJobsPA", "MaxSubmitJobsPA", "MaxTRESPA")
_PER_GROUP = ("GrpJobs", "GrpSubmitJobs", "GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "GrpWall")
_PER_MEMBER = ("MaxJobs", "MaxSubmitJobs", "MaxTRES")
_GROUP_KEYS = {key for key, rule in RULES.items() if rule.name in _PER_GROUP}
_PER_JOB = [rule for rule in RULES.values() if rule.is_per_job]
_RULES_OF = {
    name: [RULES[name]] if limit.counts else [RULES[f"{name}:{each}"] for each in RESOURCES]
    for name, limit in LIMITS.items()
}


class Gauge(NamedTuple):
    rule: Rule
    limit: int | None
    used: float

    @property
    def is_over(self) -> bool:
        return self.limit is not None and self.used > self.limit and not self.rule.is_per_job


Gauges = dict[str, list[Gauge]]  # by the limit's name


class Section(NamedTuple):
    """A QOS or an account."""

    scope: ScopeId
    limits: Limits
    group: Gauges
    members: list[tuple[ScopeId, Limits, Gauges]]


def members(ledger: Ledger, now: float | None = None) -> Iterator[Association]:
    """Users' associations, and a blank one for each other user who has jobs or, given the time,
    past use."""
    accounts = ledger.accounts
    for own in accounts.of_user.values():
        yield from own.values()
    for scope, tally in ledger.tallies.items():
        if scope.qos or scope in accounts.associations or not scope.user:
            continue
        is_used = not tally.is_idle or (now and tally.usage(now, 0))
        if is_used and accounts.account(scope.account):
            yield Association(scope.account, scope.user)


def scopes_of(ledger: Ledger, users: Collection[str]) -> set[ScopeId]:
    """Where these users have work or an association, and the capped accounts above those."""
    accounts, found = ledger.accounts, set[ScopeId]()
    own = [each for each in members(ledger) if each.user in users]
    own += [accounts.association(user, None) for user in users if user not in accounts.of_user]
    for association in own:
        _, account, *above = accounts.lineage(association)
        found.update(link.id for link in (association, account, *(a for a in above if a.limits)))
        for name in accounts.allowed_qos(association):
            found |= {
                ScopeId(name),
                ScopeId(name, user=association.user),
                ScopeId(name, account.account),
            }
    for standing in ledger.standings.values():
        if standing.party.user in users and (standing.waiting or standing.entries):
            found.update(tally.id for tally in standing.tallies if tally.id.qos)
    return found


def sections(ledger: Ledger, now: float, users: Collection[str] | None = None) -> Iterator[Section]:
    """Every QOS and then every account, or only what concerns these users."""
    accounts, shown = ledger.accounts, None if users is None else scopes_of(ledger, users)

    alike: dict[object, Gauges] = {}

    def shared(scope: ScopeId, limits: Limits, names: tuple[str, ...]) -> Gauges:
        """For limits on what is held. Most users are like many others, and get the same object."""
        key = names, ledger.tallies[scope].holding, *limits.items()
        if (found := alike.get(key)) is None:
            found = alike[key] = gauges(scope, limits, names)
        return found

    def gauges(
        scope: ScopeId, limits: Limits, names: Collection[str], always: Collection[str] = _ALWAYS
    ) -> Gauges:
        tally, found = ledger.tallies[scope], {}
        for name in names:
            rules, is_always = _RULES_OF[name], name in always
            if is_always or (limits and any(rule.key in limits for rule in rules)):
                found[name] = [
                    Gauge(rule, limits.get(rule.key), amount)
                    for rule in rules
                    if (amount := used(rule, tally, now)) or rule.key in limits or not rule.resource
                ]
        return found

    parts: defaultdict[str, list[ScopeId]] = defaultdict(list)
    for scope in shown or [s for s, tally in ledger.tallies.items() if s.qos and not tally.is_idle]:
        if scope.qos and (scope.user or scope.account):
            parts[scope.qos].append(scope)
    for name, qos in sorted(accounts.qos.items()):
        if shown is None or qos.id in shown:
            rows = [
                (part, qos.limits, row)
                for part in sorted(parts[name])
                if (row := shared(part, qos.limits, _PER_USER if part.user else _PER_ACCOUNT))
            ]
            yield Section(qos.id, qos.limits, gauges(qos.id, qos.limits, _PER_GROUP), rows)

    by_account = defaultdict(list)
    blanks = (
        accounts.association(user, None) for user in users or () if user not in accounts.of_user
    )
    for who, member in {each.id: each for each in (*members(ledger), *blanks)}.items():
        if shown is None or who in shown:
            by_account[member.account].append((who, member.limits))
    for scope in sorted([scope for scope in accounts.associations if not scope.user]):
        if shown is None or scope in shown:
            account = accounts.associations[scope]
            inherited, users_rows = accounts.limits_of(account), []
            passed_on = heritable(inherited)
            for who, own in sorted(by_account[scope.account]):
                row = shared(who, passed_on | own, _PER_MEMBER)
                if not _GROUP_KEYS.isdisjoint(own):
                    row = row | gauges(who, own, _PER_GROUP, ())
                users_rows.append((who, own, row))
            yield Section(scope, inherited, gauges(scope, account.limits, _PER_GROUP), users_rows)


def per_job(limits: Limits) -> Gauges:
    """The limits on one job, against which there is no standing use."""
    found: Gauges = {}
    for rule in _PER_JOB if limits else ():
        if rule.key in limits:
            found.setdefault(rule.name, []).append(Gauge(rule, limits[rule.key], 0))
    return found
