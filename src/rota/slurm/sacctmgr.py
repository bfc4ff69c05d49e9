"""sacctmgr: manage accounts, users' associations and QOS."""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import product

from rota.controller.call import Call, decode
from rota.engine import definitions
from rota.engine.accounting import report
from rota.engine.cluster import Cluster
from rota.engine.definitions import Record
from rota.model.accounts import ROOT, Association, Qos
from rota.model.errors import Refused
from rota.slurm import sacctmgr_fields as fields
from rota.slurm.command import UNREACHABLE, Arguments, Command, Failure
from rota.slurm.fixed_table import PARSABLE, Heading, print_fixed, with_width
from rota.slurm.getopt import Option
from rota.slurm.options import hidden
from rota.slurm.pairs import by_prefix
from rota.slurm.sacctmgr_fields import Row
from rota.slurm.values import labels

_ENTITIES = ("accounts", "acct", "associations", "clusters", "qos", "users")
_SELECTORS = ("names", "accounts", "acct", "users", "partitions", "clusters", "qos", "parents")
_SWITCHES = ("withassoc", "tree", "wopl", "woplimits", "withdeleted")
_MAX_RECORDS = 100_000

_MEMBERSHIP = "Share Priority MaxJobs MaxNodes MaxCPUs MaxSubmit MaxWall MaxCPUMins QOS DefQOS"
_FORMATS = {
    "accounts": "Account Descr Org",
    "accounts withassoc": "Account Descr Org Cluster ParentName User "
    + _MEMBERSHIP.replace(
        "MaxJobs", "GrpJobs GrpNodes GrpCPUs GrpMem GrpSubmit GrpWall GrpCPUMins MaxJobs"
    ),
    "users": "User DefAcct Admin",
    "users withassoc": f"User DefAcct Admin Cluster Account Partition {_MEMBERSHIP}",
    "associations": """
        Cluster Account User Partition Share Priority GrpJobs GrpTRES GrpSubmit GrpWall GrpTRESMins
        MaxJobs MaxTRES MaxTRESPerNode MaxSubmit MaxWall MaxTRESMins QOS DefQOS GrpTRESRunMins
    """,
    "clusters": """
        Cluster ControlHost ControlPort RPC Share GrpJobs GrpTRES GrpSubmit MaxJobs MaxTRES
        MaxSubmit MaxWall QOS DefQOS
    """,
    "qos": """
        Name Priority GraceTime Preempt PreemptExemptTime PreemptMode Flags UsageThres UsageFactor
        GrpTRES GrpTRESMins GrpTRESRunMins GrpJobs GrpSubmit GrpWall MaxTRES MaxTRESPerNode
        MaxTRESMins MaxWall MaxTRESPU MaxJobsPU MaxSubmitPU MaxTRESPA MaxJobsPA MaxSubmitPA MinTRES
    """,
}


@dataclass
class Statement:
    """One command's words, sorted by what they do."""

    entity: str
    where: dict[str, list[str]] = field(default_factory=dict)
    settings: list[tuple[str, str, str]] = field(default_factory=list)
    switches: set[str] = field(default_factory=set)
    format: list[str] = field(default_factory=list)

    def matches(self, record: Record) -> bool:
        if isinstance(record, Qos):
            return record.name in self.where.get("qos", [record.name])
        own = {"accounts": record.account, "users": record.user, "partitions": record.queue}
        own["parents"] = record.parent
        return all(own[key] in self.where[key] for key in own.keys() & self.where.keys())


def parse(verb: str, words: list[str]) -> Statement:
    entity = by_prefix(words[0], _ENTITIES) if words else None
    if entity is None:
        raise Refused(f"name one of account, association, cluster, qos or user to {verb}")
    asked, is_setting = Statement(entity.replace("acct", "accounts")), False
    for word in words[1:]:
        match = re.fullmatch(r"(?s)([^=]*?)([-+]?)=(.*)", word)
        name, sign, text = match.groups() if match else ("names", "", word)
        key = by_prefix(name, _SELECTORS) if len(name) > 2 else None
        if word.lower() in ("set", "where"):
            is_setting = word.lower() == "set"
        elif word.lower() in _SWITCHES:
            asked.switches.add(word.lower().removesuffix("imits"))
        elif verb == "show" and name.lower() == "format":
            asked.format += labels(text)
        elif match and (is_setting or (verb == "add" and key in (None, "qos", "parents"))):
            asked.settings.append((name, sign, text.strip("'\"")))
        elif key is None or sign or (key == "qos" and asked.entity != "qos" and verb != "show"):
            raise Refused(f"Unknown condition: {word}", "a new value goes after `set`")
        else:
            key = asked.entity if key == "names" else key.replace("acct", "accounts")
            names = labels(text if key in ("users", "partitions") else text.lower())
            asked.where.setdefault(key, []).extend(names or [""])
    if "associations" in asked.where:
        raise Refused("choose associations with Account= or User=")
    return asked


def _selected(cluster: Cluster, asked: Statement) -> list[Record]:
    accounts = cluster.ledger.accounts
    if asked.entity == "qos":
        return list(filter(asked.matches, accounts.qos.values()))
    is_kind: Callable[[Association], object] = {
        "accounts": lambda record: not record.user or "withassoc" in asked.switches,
        "users": lambda record: record.user,
        "clusters": lambda record: (record.account, record.user) == (ROOT, ""),
    }.get(asked.entity, bool)
    return [r for r in accounts.associations.values() if is_kind(r) and asked.matches(r)]


def _add(cluster: Cluster, asked: Statement) -> list[Record]:
    where, accounts = asked.where, cluster.ledger.accounts
    names = where.get(asked.entity, [])
    if asked.entity in ("associations", "clusters") or not all(names or [""]):
        raise Refused("name the account, user or qos to add")
    new: Iterable[Record] = map(Qos, names)
    if asked.entity == "accounts":
        new = (Association(name, parent=ROOT) for name in names)
    elif asked.entity == "users":
        defaults = [
            text.lower() for name, _, text in asked.settings if name.lower().startswith("defaulta")
        ]
        if not (homes := where.get("accounts") or defaults):
            raise Refused("Need name of account to add user to.")
        triples = homes, names, where.get("partitions", [""])
        if len(triples[0]) * len(triples[1]) * len(triples[2]) > _MAX_RECORDS:
            raise Refused(f"that is more than {_MAX_RECORDS} associations at once")
        new = (Association(*triple) for triple in product(*triples))
    known = accounts.associations.keys() | {qos.id for qos in accounts.qos.values()}
    return _put(
        cluster, asked, {record.id: record for record in new if record.id not in known}.values()
    )


def _put(cluster: Cluster, asked: Statement, records: Iterable[Record]) -> list[Record]:
    resets = [each for each in asked.settings if each[0].lower() == "rawusage"]
    if any(text != "0" for _, _, text in resets):
        raise Refused("RawUsage can only be set to 0")
    settings = [each for each in asked.settings if each not in resets]
    new = [fields.changed(cluster, record, settings) for record in records]
    for name, _, text in settings:
        is_default = (isinstance(record, Association) and record.is_default for record in new)
        if (
            name.lower().startswith(("defaulta", "defa"))
            and "q" not in name.lower()
            and new
            and not any(is_default)
        ):
            raise Refused(f"the default account {text!r} is not one of those chosen")
    definitions.put(cluster, new)
    if resets:
        definitions.forget_use(cluster, new)
    return new


def _named(cluster: Cluster, asked: Statement) -> list[Record]:
    if not asked.where.keys() - {"clusters"} and asked.entity != "clusters":
        raise Refused("name what to change")
    return _selected(cluster, asked)


def _modify(cluster: Cluster, asked: Statement) -> list[Record]:
    if not asked.settings:
        raise Refused("say what to change, after `set`")
    return _put(cluster, asked, _named(cluster, asked))


def _delete(cluster: Cluster, asked: Statement) -> list[Record]:
    if asked.settings or (asked.entity == "accounts" and "users" in asked.where):
        raise Refused("to take a user out of an account, write `delete user NAME Account=NAME`")
    definitions.delete(cluster, records := _named(cluster, asked))
    return records


CHANGES = {
    "add": (_add, " Adding", " Nothing new added."),
    "modify": (_modify, " Modified", " Nothing modified"),
    "delete": (_delete, " Deleting", " Nothing deleted"),
}
_VERBS = {"create": "add", "list": "show", "remove": "delete", "update": "modify"}


async def _change(call: Call, verb: str, asked: Statement) -> None:
    call.require_admin("change accounts or QOS")
    if (verb, asked.entity) == ("add", "clusters") and not asked.settings:
        call.say(f" This is the cluster {call.service.config.cluster.name}, and it is ready.")
        return
    change, done, nothing = CHANGES[verb]
    if not (records := await call.change(lambda cluster: change(cluster, asked))):
        call.say(nothing)
        raise Failure
    call.say(f"{done} {asked.entity}...")
    for record in records:
        queue = f", in {record.id.queue}" if record.id.queue else ""
        call.say(f"  {record.id}{queue}")


async def _show(call: Call, args: Arguments, asked: Statement) -> None:
    cluster = call.service.cluster
    accounts, has_members = cluster.ledger.accounts, "withassoc" in asked.switches
    records = _selected(cluster, asked)
    if call.reader is not None and asked.entity != "clusters":
        visible = report.scopes_of(cluster.ledger, [call.account.pw_name])
        records = [record for record in records if record.id in visible]
    rows = [Row(cluster, record, "wopl" not in asked.switches) for record in records]
    if asked.entity != "qos":
        if wanted := set(asked.where.get("qos", ())):
            rows = [row for row in rows if wanted & set(accounts.allowed_qos(row.record))]
        rows.sort(key=lambda row: accounts.tree_order(row.record))
    if asked.entity == "users":
        rows.sort(key=lambda row: row.record.user)
        rows = rows if has_members else list({row.record.user: row for row in rows}.values())
    elif asked.entity == "accounts":
        rows.sort(key=lambda row: row.record.account)
    if "tree" in asked.switches and asked.entity == "associations":
        rows = [row._replace(depth=len([*accounts.lineage(row.record)]) - 1) for row in rows]

    headings = []
    default = _FORMATS.get(f"{asked.entity} withassoc" * has_members, _FORMATS[asked.entity])
    for item in asked.format or default.split():
        found = fields.find(
            item.partition("%")[0], fields.QOS if asked.entity == "qos" else fields.ASSOCIATION
        )
        if found is None:
            raise Failure(f"Unknown field '{item}'")
        name = found.names.split()[0].replace("_", " ")
        width = -20 if name == "Account" and "tree" in asked.switches else found.width
        headings.append(with_width(Heading(name, width, found.show), item))
    await print_fixed(call, args, headings, rows)


async def _run(call: Call, args: Arguments, words: list[str]) -> None:
    verb = by_prefix(words[0], [*CHANGES, "show", *_VERBS])
    if verb is None:
        raise Refused(
            f"invalid keyword: {words[0]}", "Rota's sacctmgr has add, modify, delete and show"
        )
    asked = parse(verb := _VERBS.get(verb, verb), words[1:])
    if "associations" in args:
        asked.switches.add("withassoc")
    await (_show(call, args, asked) if verb == "show" else _change(call, verb, asked))


async def sacctmgr(call: Call, args: Arguments) -> int:
    if args.operands:
        await _run(call, args, args.operands)
        return 0
    status = 0
    for number, line in enumerate(
        decode(await call.read_file("")).lstrip("\ufeff").splitlines(), 1
    ):
        try:
            if (words := shlex.split(line, comments=True)) in (["quit"], ["exit"]):
                break
            if words:
                await _run(call, args, words)
        except (Refused, ValueError) as error:
            call.warn(f"sacctmgr: error: line {number}: {error}")
            status = 1
        except Failure as failure:
            call.warn(*failure.lines)
            status = 1
    return status


SACCTMGR = Command(
    "sacctmgr",
    "Manage accounts, users' associations and QOS",
    "[COMMAND]",
    [
        Option("-n --noheader", "no header"),
        *PARSABLE,
        Option("-s --associations", "show accounts and users with their associations"),
        *hidden("-i,--immediate -Q,--quiet -v,--verbose"),
    ],
    sacctmgr,
    notes="""\
Commands, which come from standard input if none is given:
  add account NAME [Parent=NAME] [KEY=VALUE...]
  add user NAME Account=NAME [Partition=QUEUE] [KEY=VALUE...]
  add qos NAME [KEY=VALUE...]
  modify account|user|qos NAME [Account=NAME] set KEY=VALUE...
  delete account|user|qos NAME [Account=NAME]
  show account|association|cluster|qos|user [NAME] [format=KEY,...] [withassoc] [tree]

Changes apply at once, and ask for no confirmation. A limit of -1 is no limit.""",
    is_slurm=True,
    unreachable=f"sacctmgr: error: {UNREACHABLE}",
)
