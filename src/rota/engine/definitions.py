"""Adding, changing and deleting accounts, associations and QOS. Each applies at once."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from rota.engine.accounting.accounts import BUILT_IN, Accounts
from rota.engine.cluster import Cluster
from rota.model.accounts import ROOT, Association, Qos
from rota.model.config import NAME, NAME_RULE, find_circle
from rota.model.errors import Refused

Record = Association | Qos

_MAX_DEPTH = 32


def put(cluster: Cluster, records: Collection[Record]) -> None:
    """Add these, or replace those of the same names: all of them or none."""
    cluster.require_admin("change accounts or QOS")
    accounts = cluster.ledger.accounts
    before = [(record, _current(accounts, record)) for record in records]
    try:
        for record in records:
            accounts.put(record)
        for record in records:
            _check(cluster, record)
        if circle := find_circle({name: qos.preempts for name, qos in accounts.qos.items()}):
            raise Refused(f"preemption would go in a circle: {', '.join(circle)}")
    except Refused:
        for record, old in before:
            if old:
                accounts.put(old)
            elif _current(accounts, record):
                accounts.remove(record)
        raise
    for record in records:
        _save(cluster, record, record)
    _give_defaults(cluster, records)
    cluster.follow_definitions()


def _current(accounts: Accounts, record: Record) -> Record | None:
    if isinstance(record, Qos):
        return accounts.qos.get(record.name)
    return accounts.associations.get(record.id)


def _check(cluster: Cluster, record: Record) -> None:
    accounts = cluster.ledger.accounts
    name = record.name if isinstance(record, Qos) else record.account
    if not NAME.fullmatch(name):
        raise Refused(f"{name!r} is not a name", NAME_RULE)
    listed = (
        record.preempts if isinstance(record, Qos) else (*(record.qos or ()), record.default_qos)
    )
    for qos in (qos for qos in listed if qos and qos not in accounts.qos):
        raise Refused(f"there is no QOS {qos!r}")
    if isinstance(record, Qos):
        return
    if "/" in record.user:
        raise Refused(f"{record.user!r} is not a user's name")
    if record.queue and record.queue not in cluster.config.queues:
        raise Refused(f"there is no queue {record.queue!r}")
    above = record.account if record.user else record.parent
    if (name, record.user) == (ROOT, ""):
        if above or record.shares is None:
            raise Refused("the account root has no parent")
    elif not accounts.account(above):
        raise Refused(f"there is no account {above!r}")
    for depth, _ in enumerate(accounts.lineage(record)):
        if depth > _MAX_DEPTH:
            raise Refused(f"{name!r} would be beneath itself, or over {_MAX_DEPTH} accounts deep")
    if record.default_qos and record.default_qos not in accounts.allowed_qos(record):
        raise Refused(f"the default QOS {record.default_qos!r} is not one that {record.id} may use")


def _give_defaults(cluster: Cluster, changed: Iterable[Record]) -> None:
    """Leave each user with one default account: the one just chosen, or else the old or first."""
    accounts, fresh = cluster.ledger.accounts, [r for r in changed if isinstance(r, Association)]
    chosen = {record.user: record.account for record in fresh if record.is_default}
    for user in {record.user for record in fresh} & accounts.of_user.keys():
        own = list(accounts.of_user[user].values())
        first = min(own, key=lambda record: (not record.is_default, record in BUILT_IN))
        account = chosen.get(user) if any(r.account == chosen.get(user) for r in own) else None
        for record in own:
            is_default = record.account == (account or first.account) and record not in BUILT_IN
            if record.is_default != is_default:
                accounts.put(record := replace(record, is_default=is_default))
                _save(cluster, record, record)


def _save(cluster: Cluster, record: Record, value: Record | None) -> None:
    changes = cluster.output.changes
    if isinstance(record, Qos):
        changes.qos[record.name] = record if value else None
    else:
        changes.associations[record.id] = record if value else None


def delete(cluster: Cluster, records: Collection[Record]) -> None:
    """An account takes its users' associations with it, but must have no accounts beneath."""
    cluster.require_admin("change accounts or QOS")
    ledger, accounts = cluster.ledger, cluster.ledger.accounts
    names = {r.account for r in records if isinstance(r, Association) and not r.user}
    members = (r for r in accounts.associations.values() if r.account in names)
    doomed = {record.id: record for record in (*records, *members)}
    for scope in doomed:
        if any(scope == record.id for record in BUILT_IN):
            raise Refused(f"{scope} is built in")
        if not ledger.tallies[scope].is_idle:
            raise Refused(f"{scope} has jobs", "wait for them, or cancel them")
    for child in accounts.associations.values():
        if child.parent in names and child.id not in doomed:
            raise Refused(
                f"the account {child.account!r} is beneath {child.parent!r}",
                "move it, or delete it too",
            )
    for record in doomed.values():
        accounts.remove(record)
        _save(cluster, record, None)
        ledger.forget_use(record.id)
    if gone := {record.name for record in records if isinstance(record, Qos)}:
        others: list[Record] = [*accounts.qos.values(), *accounts.associations.values()]
        for old in others:
            if (new := _without(old, gone)) != old:
                accounts.put(new)
                _save(cluster, new, new)
    _give_defaults(cluster, doomed.values())
    cluster.follow_definitions()


def _without(record: Record, gone: set[str]) -> Record:
    if isinstance(record, Qos):
        return replace(record, preempts=tuple(n for n in record.preempts if n not in gone))
    kept = record.qos and (tuple(name for name in record.qos if name not in gone) or None)
    return replace(
        record, qos=kept, default_qos="" if record.default_qos in gone else record.default_qos
    )


def forget_use(cluster: Cluster, records: Iterable[Record]) -> None:
    """Start budgets and fair share afresh. For an account, that includes all beneath it."""
    cluster.require_admin("change accounts or QOS")
    ledger, scopes = cluster.ledger, {record.id for record in records}
    for scope in list(ledger.tallies):
        account = None if scope.qos else ledger.accounts.account(scope.account)
        above = ledger.accounts.lineage(account) if account else ()
        if scope in scopes or any(link.id in scopes for link in above):
            ledger.forget_use(scope)
    cluster.follow_definitions()
