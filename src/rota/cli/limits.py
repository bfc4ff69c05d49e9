"""rota limits."""

from collections.abc import Iterator

from rota.cli.output import JSON, print_json, print_rows
from rota.controller.call import Call
from rota.engine.accounting import report
from rota.engine.accounting.caps import show_amount
from rota.engine.accounting.report import Gauge, Section
from rota.model.accounts import ScopeId
from rota.slurm.assoc_mgr import sections
from rota.slurm.command import Arguments, Command

_BAR_WIDTH = 20


def _gauges(section: Section) -> Iterator[tuple[ScopeId, Gauge]]:
    parts = [(section.scope, section.group | report.per_job(section.limits))]
    for member, limits, gauges in section.members:
        in_all = {name: some for name, some in gauges.items() if name != "MaxTRES"}
        parts.append((member, in_all | ({} if member.qos else report.per_job(limits))))
    return ((who, gauge) for who, found in parts for some in found.values() for gauge in some)


def _scope(who: ScopeId) -> str:
    parts = {"qos": who.qos, "account": who.account, "queue": who.queue}
    return ",".join(f"{kind}:{name}" for kind, name in parts.items() if name)


def _describe(who: ScopeId, gauge: Gauge) -> dict[str, object]:
    return {
        "scope": _scope(who),
        "user": who.user or None,
        "name": gauge.rule.key,
        "limit": gauge.limit,
        "used": int(gauge.used) if gauge.used % 1 == 0 else gauge.used,
        "per_job": gauge.rule.is_per_job,
        "over": gauge.is_over,
    }


def _cells(who: ScopeId, gauge: Gauge) -> tuple[str, ...]:
    rule, limit, used = gauge
    note = "for each job" if rule.is_per_job else ""
    if limit is not None and not rule.is_per_job:
        filled = min(_BAR_WIDTH, int(_BAR_WIDTH * used / limit)) if limit else _BAR_WIDTH
        note = f"{'█' * filled:░<{_BAR_WIDTH}} {'over' * gauge.is_over}"
    amounts = (None if rule.is_per_job else used), limit
    shown = ("-" if amount is None else show_amount(rule, amount) for amount in amounts)
    return _scope(who), who.user or "-", rule.key, *shown, note


async def limits(call: Call, args: Arguments) -> None:
    if set(args.operands) - {call.account.pw_name} and call.reader is not None:
        call.require_admin("see another user's limits")
    rows = [row for section in sections(call, args.operands or None) for row in _gauges(section)]
    if "json" in args:
        await print_json(call, (_describe(*row) for row in rows))
    else:
        shown = (row for row in rows if row[1].limit is not None or row[1].used)
        header = "SCOPE", "USER", "NAME", "USED", "LIMIT", ""
        await print_rows(call, header, (_cells(*row) for row in shown))


LIMITS = Command(
    "limits",
    "Show use against each limit of the accounts and QOS",
    "[USER...]",
    [JSON],
    limits,
    "In JSON, memory is in megabytes, wall time in seconds and resource time in minutes.",
)
