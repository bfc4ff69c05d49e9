"""What sacctmgr can set and show. One table serves both."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from rota.engine.cluster import Cluster
from rota.engine.definitions import Record
from rota.model.accounts import ROOT, Association, Qos, QosFlag
from rota.model.config import PreemptMode
from rota.model.errors import Refused
from rota.model.limits import LIMITS, RESOURCES, Limit, Limits, Span
from rota.model.units import format_memory, long_duration, parse_duration, parse_memory
from rota.slurm import values

_MAX_LIMIT = 2**62


class Row(NamedTuple):
    cluster: Cluster
    record: Any  # an association or a QOS
    inherits: bool = True
    depth: int = 0

    @property
    def limits(self) -> Limits:
        is_member = self.inherits and isinstance(self.record, Association)
        return (
            self.cluster.ledger.accounts.limits_of(self.record) if is_member else self.record.limits
        )

    @property
    def account(self) -> Association:
        return self.cluster.ledger.accounts.account(self.record.account) or self.record


# Gives a record's new fields, from the old record, the sign of `+=` or `-=`, and the text.
Setter = Callable[[Row, str, str], dict[str, Any]]


class Field(NamedTuple):
    names: str  # The first is the heading.
    width: int
    show: Callable[[Row], object]
    set: Setter | None = None


def find(word: str, fields: Iterable[Field], must_be_clear: bool = False) -> Field | None:
    """Names may be cut short and are of either case."""
    word = word.lower()
    spellings = [(field, field.names.lower().replace("_", "").split()) for field in fields]
    found = [field for field, names in spellings if word in names] or [
        field for field, names in spellings if word and any(n.startswith(word) for n in names)
    ]
    if must_be_clear and len(found) > 1:
        raise Refused(f"{word!r} could be {' or '.join(f.names.split()[0] for f in found)}")
    return found[0] if found else None


def _plain(name: str, parse: Callable[[str], object], cleared: object = None) -> Setter:
    def setter(_row: Row, sign: str, text: str) -> dict[str, Any]:
        if sign:
            raise Refused(f"{sign}= is only for lists")
        return {name: cleared if text == "-1" and cleared is not None else parse(text)}

    return setter


def _names(text: str) -> list[str]:
    return [] if text == "-1" else values.labels(text.lower())


def _set_qos(row: Row, sign: str, text: str) -> dict[str, Any]:
    old = row.cluster.ledger.accounts.allowed_qos(row.record)
    return {"qos": values.edited(old, sign, _names(text)) if _names(text) or sign else None}


def _set_flags(row: Row, sign: str, text: str) -> dict[str, Any]:
    known = {flag.lower(): flag for flag in QosFlag}
    names = values.edited(map(str.lower, row.record.flags), sign, _names(text))
    for name in (name for name in names if name not in known):
        raise Refused(f"Rota has no flag {name!r}", f"it has {', '.join(QosFlag)}")
    return {"flags": tuple(known[name] for name in names)}


def _mode(text: str) -> PreemptMode | None:
    name = values.one_of("cluster", *PreemptMode)(text)
    return None if name == "cluster" else PreemptMode(name)


def _grace(text: str) -> int:
    """A bare number is seconds here, and a clock is exact."""
    if re.fullmatch("[0-9]{1,6}(:[0-9]{1,2}){0,2}", text):
        return sum(int(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
    return parse_duration(text)


def _factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{0,9})?|\.[0-9]{1,9}", text):
        raise Refused(f"{text!r} is not a number from 0 to 9999")
    return round(float(text), 3)


def _amount(resource: str, limit: Limit, text: str) -> int | None:
    """None clears the limit."""
    if text.lower() in ("-1", "unlimited", "infinite"):
        return None
    if not resource and limit.span is not Span.NOW:
        return parse_duration(text)
    if resource == "mem" and not text.isdecimal():
        return parse_memory(text)
    if not re.fullmatch("[0-9]{1,18}", text):
        raise Refused(f"{text!r} is not a whole number", "-1 clears a limit")
    return min(int(text), _MAX_LIMIT)


def _set_limit(limit: Limit, resource: str, row: Row, sign: str, text: str) -> dict[str, Any]:
    if sign:
        raise Refused(f"{sign}= is only for lists")
    texts = {resource: text}
    if not (limit.counts or resource):
        items = (item.lower().partition("=") for item in values.listed(text) or [""])
        texts = dict.fromkeys(RESOURCES, text) if text == "-1" else {k: v for k, _, v in items}
        for name in (name for name in texts if name not in RESOURCES):
            raise Refused(
                f"Rota cannot limit {name!r}", f"write cpu=4, and so for {', '.join(RESOURCES)}"
            )
    new = {f"{limit.name}:{k}" if k else limit.name: _amount(k, limit, v) for k, v in texts.items()}
    return {"limits": {k: v for k, v in (row.record.limits | new).items() if v is not None}}


def _show_limit(limit: Limit, resource: str, row: Row) -> object:
    limits = row.limits
    if resource:
        return limits.get(f"{limit.name}:{resource}", "")
    if limit.counts:
        amount = limits.get(limit.name)
        return "" if amount is None else amount if limit.span is Span.NOW else long_duration(amount)
    amounts = {name: limits[key] for name in RESOURCES if (key := f"{limit.name}:{name}") in limits}
    return ",".join(f"{k}={format_memory(v) if k == 'mem' else v}" for k, v in amounts.items())


def _limits(listing: str) -> list[Field]:
    """Each line has a limit's key, a width, and its other names if the first is the heading."""
    fields = []
    for key, width, *names in map(str.split, listing.strip().splitlines()):
        name, _, resource = key.partition(":")
        spellings = " ".join(names if resource else [*names[:1], name, *names[1:]])
        which = LIMITS[name], resource
        fields.append(
            Field(spellings, int(width), partial(_show_limit, *which), partial(_set_limit, *which))
        )
    return fields


def _blank(listing: str) -> list[Field]:
    pairs = (word.split(":") for word in listing.split())
    return [Field(name, int(width), lambda _: "") for name, width in pairs]


def _admin_level(row: Row) -> str:
    names = (ROOT, *row.cluster.config.cluster.administrators)
    return "Administrator" if row.record.user in names else "None"


_SHARED = _limits("""
    GrpJobs 7
    GrpSubmitJobs 9 GrpSubmit
    GrpWall 11
    GrpTRES 13
    GrpTRESMins 13
    GrpTRESRunMins 13
    MaxWall 11 MaxWall MaxWallDurationPerJob
    MaxTRES 13 MaxTRES MaxTRESPerJob
    MaxTRESMins 13 MaxTRESMins MaxTRESMinsPerJob
    MaxTRESPerNode 14
    GrpTRES:cpu 8 GrpCPUs
    GrpTRES:mem 7 GrpMem GrpMemory
    GrpTRES:node 8 GrpNodes
    GrpTRESMins:cpu 11 GrpCPUMins
    GrpTRESRunMins:cpu 13 GrpCPURunMins
    MaxTRES:cpu 8 MaxCPUs MaxCPUsPerJob
    MaxTRES:node 8 MaxNodes MaxNodesPerJob
    MaxTRESMins:cpu 11 MaxCPUMins MaxCPUMinsPerJob
""")

# fmt: off
ASSOCIATION = [
    Field("Account Acct", 10, lambda r: " " * r.depth + r.record.account),
    Field("User", 10, lambda r: r.record.user),
    Field("Cluster", 10, lambda r: r.cluster.config.cluster.name),
    Field("Partition", 10, lambda r: r.record.queue),
    Field("ParentName Parent", 10, lambda r: r.record.parent, _plain("parent", str.lower)),
    Field("Descr Description", 20, lambda r: r.account.description or r.account.account,
          _plain("description", values.label)),
    Field("Org Organization", 20, lambda r: r.account.organization or r.account.account,
          _plain("organization", values.label)),
    Field("Share Shares Fairshare", 9,
          lambda r: "parent" if r.record.shares is None else r.record.shares,
          _plain("shares", lambda t: None if t.lower() == "parent" else values.natural(t), 1)),
    Field("QOS QosLevel", 20,
          lambda r: ",".join(r.cluster.ledger.accounts.allowed_qos(r.record)), _set_qos),
    Field("Def_QOS DefaultQOS", 9, lambda r: r.cluster.ledger.accounts.named_default_qos(r.record),
          _plain("default_qos", str.lower, "")),
    Field("Def_Acct DefaultAccount", 10,
          lambda r: r.cluster.ledger.accounts.default_account(r.record.user),
          lambda r, _, text: {"is_default": r.record.account == text.lower()}),
    Field("Admin AdminLevel", 9, _admin_level),
    *_limits("MaxJobs 7 \n MaxSubmitJobs 9 MaxSubmit"),
    *_SHARED,
    *_blank("Priority:10 ID:6 ControlHost:15 ControlPort:12 RPC:5"),
]
QOS = [
    Field("Name", 10, lambda r: r.record.name),
    Field("Descr Description", 20, lambda r: r.record.description or r.record.name,
          _plain("description", values.label)),
    Field("Priority", 10, lambda r: r.record.priority, _plain("priority", values.natural, 0)),
    Field("GraceTime", 10, lambda r: long_duration(r.record.grace_s),
          _plain("grace_s", _grace, 0)),
    Field("Preempt", 10, lambda r: ",".join(r.record.preempts),
          lambda r, sign, text: {"preempts": values.edited(r.record.preempts, sign, _names(text))}),
    Field("PreemptMode", 11, lambda r: r.record.preempt_mode or "cluster",
          _plain("preempt_mode", _mode)),
    Field("Flags", 40, lambda r: ",".join(r.record.flags), _set_flags),
    Field("UsageFactor", 11, lambda r: f"{r.record.usage_factor:f}",
          _plain("usage_factor", _factor, 1.0)),
    *_limits("""
        MaxJobsPU 9 MaxJobsPU MaxJobsPerUser MaxJobs
        MaxSubmitJobsPU 11 MaxSubmitPU MaxSubmitJobsPerUser MaxSubmitJobs MaxSubmit
        MaxTRESPU 13 MaxTRESPU MaxTRESPerUser
        MaxJobsPA 9 MaxJobsPA MaxJobsPerAccount
        MaxSubmitJobsPA 11 MaxSubmitPA MaxSubmitJobsPerAccount
        MaxTRESPA 13 MaxTRESPA MaxTRESPerAccount
        MinTRES 13 MinTRES MinTRESPerJob
        MaxTRESPU:cpu 9 MaxCPUsPU MaxCPUsPerUser
        MaxTRESPU:node 10 MaxNodesPU MaxNodesPerUser
    """),
    *_SHARED,
    *_blank("PreemptExemptTime:19 UsageThres:10 ID:6"),
]
# fmt: on

_HINTS = {"Admin": "name administrators in rota.toml, under [cluster]"}


def changed(cluster: Cluster, record: Record, settings: Iterable[tuple[str, str, str]]) -> Record:
    """`settings` are a field's name, a sign and a text."""
    for name, sign, text in settings:
        field = find(name, QOS if isinstance(record, Qos) else ASSOCIATION, must_be_clear=True)
        if field is None or field.set is None:
            hint = _HINTS.get(field.names.split()[0], "") if field else ""
            raise Refused(f"Unknown option: {name}{sign}={text}", hint)
        try:
            new = field.set(Row(cluster, record), sign, text)
        except Refused as refusal:
            raise Refused(f"{name}: {refusal}") from None
        if isinstance(record, Association):
            foreign = {"parent", "description", "organization"} if record.user else {"is_default"}
            if new.keys() & foreign:
                raise Refused(f"{name} is not for {'a user' if record.user else 'an account'}")
        record = replace(record, **new)
    return record
