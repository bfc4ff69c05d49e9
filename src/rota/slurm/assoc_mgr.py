"""scontrol show assoc_mgr: `Limit(Consumed)` for every QOS, account and user."""

from collections.abc import Iterator
from functools import lru_cache

from rota.controller.call import Call, printable
from rota.engine.accounting import report
from rota.engine.accounting.report import Gauge, Gauges, Section
from rota.model.limits import RULES, Limits, Span
from rota.model.units import long_duration
from rota.slurm.command import Arguments
from rota.slurm.facts import Listing
from rota.slurm.table import print_lines
from rota.slurm.values import listed

_QOS_HEADING = ("MaxWall", "MaxJobsPU", "MaxSubmitJobsPU", "MaxTRESPU")


def sections(call: Call, users: list[str] | None) -> Iterator[Section]:
    """Those of these users, or of all, as far as the caller may see them."""
    if call.reader is not None:
        users = [name for name in [call.account.pw_name] if users is None or name in users]
    cluster = Listing(call, call.service.cluster).cluster
    return report.sections(cluster.ledger, cluster.now, users) if users != [] else iter(())


def _number(gauge: Gauge, amount: float | None) -> str:
    if amount is None:
        return "N"
    if gauge.rule.span is Span.NOW:
        return f"{amount:.12g}"
    return str(int(amount)) if gauge.rule.resource else long_duration(amount)


@lru_cache(4096)
def _field(name: str, with_use: bool, *gauges: Gauge) -> str:
    texts = [
        (f"{g.rule.resource}=" if g.rule.resource else "")
        + (f"{_number(g, g.limit)}({_number(g, g.used)})" if with_use else _number(g, g.limit))
        for g in gauges
    ]
    return f"{name}={','.join(texts) or 'N'}"


def _fields(found: Gauges, with_use: bool = True) -> list[str]:
    return [_field(name, with_use, *gauges) for name, gauges in found.items()]


def _with_use(found: Gauges) -> list[str]:
    over = {name: 0 for name, gauges in found.items() for gauge in gauges if gauge.is_over}
    return [*_fields(found), f"OverLimit={','.join(over)}"] if over else _fields(found)


def _heading(limits: Limits, always: tuple[str, ...]) -> list[str]:
    found: Gauges = {name: [] for name in always}
    for rule in [rule for key, rule in RULES.items() if key in limits]:
        if not rule.name.startswith("Grp"):
            found.setdefault(rule.name, []).append(Gauge(rule, limits[rule.key], 0))
    return _fields(found, with_use=False)


def _member(gauges: Gauges, limits: Limits) -> str:
    own, used = report.per_job(limits), _with_use(gauges)
    others = _fields({name: own[name] for name in own if name not in gauges}, with_use=False)
    return " ".join([*used[: len(gauges)], *others, *used[len(gauges) :]])


def _lines(section: Section, written: dict[object, tuple[Gauges, str]]) -> Iterator[str]:
    """`written` has the text of gauges that members share, and keeps their ids in use."""
    scope = section.scope
    if scope.qos:
        yield " ".join([f"QOS={scope.qos}", *_heading(section.limits, _QOS_HEADING)])
    else:
        yield " ".join([f"Account={scope.account}", *_heading(section.limits, ("MaxWall",))])
    yield " ".join(["  ", *_with_use(section.group)])
    for member, limits, gauges in section.members:
        key = (id(gauges),) if scope.qos else (id(gauges), *limits.items())
        if (known := written.get(key)) is None:
            known = written[key] = gauges, _member(gauges, {} if scope.qos else limits)
        who = f"User={member.user}" if member.user else f"Account={member.account}"
        queue = f" Partition={member.queue}" if member.queue else ""
        yield f"   {who}{queue} {known[1]}"


async def show_assoc_mgr(call: Call, args: Arguments, _text: str) -> None:
    users = None
    for word in args.operands[2:]:
        key, equals, names = word.rpartition("=")
        if equals and key.lower() not in ("user", "users"):
            raise args.command.error(f"assoc_mgr cannot select by {key!r}; it takes users=NAME")
        users = [*(users or ()), *listed(names)]
    lines: dict[bool, list[str]] = {True: ["QOS Records"], False: ["", "Association Records"]}
    written: dict[object, tuple[Gauges, str]] = {}
    for section in sections(call, users):
        lines[bool(section.scope.qos)] += _lines(section, written)
    await print_lines(call, (printable(line) + "\n" for line in lines[True] + lines[False]))
