"""sshare: each association's shares, use and fair-share factor."""

from collections import Counter
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from rota.controller.call import Call
from rota.engine.accounting import report
from rota.engine.accounting.caps import used
from rota.engine.cluster import Cluster
from rota.model.accounts import Association
from rota.model.limits import RESOURCES, RULES
from rota.slurm.command import UNREACHABLE, Arguments, Command
from rota.slurm.facts import Listing
from rota.slurm.fixed_table import PARSABLE, Heading, choose, print_fixed
from rota.slurm.getopt import Option
from rota.slurm.options import hidden
from rota.slurm.values import listed

_SHORT = "Account User RawShares NormShares RawUsage EffectvUsage FairShare"
_LONG = f"{_SHORT.replace('Eff', 'NormUsage Eff')} LevelFS GrpTRESMins TRESRunMins"


class Row(NamedTuple):
    cluster: Cluster
    lineage: list[Association]
    rivals: int  # the shares of it and its siblings
    depth: int

    def usage(self, level: int = 0) -> float:
        tally = self.cluster.ledger.tallies[self.lineage[min(level, len(self.lineage) - 1)].id]
        return tally.usage(self.cluster.now, self.cluster.config.priority.half_life)

    @property
    def share(self) -> float:
        return (self.lineage[0].shares or 0) / (self.rivals or inf)

    def part_of(self, level: int) -> float:
        return self.usage() / (self.usage(level) or inf) if self.lineage[1:] else 1

    def minutes(self, name: str) -> str:
        tally = self.cluster.ledger.tallies[self.lineage[0].id]
        amounts = ((r, used(RULES[f"{name}:{r}"], tally, self.cluster.now)) for r in RESOURCES)
        return ",".join(f"{resource}={int(amount)}" for resource, amount in amounts)


def _budgets(row: Row) -> str:
    limits = ((key.partition(":"), most) for key, most in sorted(row.lineage[0].limits.items()))
    return ",".join(f"{key[2]}={most}" for key, most in limits if key[0] == "GrpTRESMins")


def _shares(row: Row) -> object:
    shares = row.lineage[0].shares
    return "" if not row.lineage[1:] else "parent" if shares is None else shares


def _fair_share(row: Row) -> float | None:
    priorities = row.cluster.waiting.priorities
    return priorities.fair_share(row.lineage, row.cluster.now) if row.lineage[0].user else None


def _level(row: Row) -> float | None:
    if not row.lineage[1:] or row.lineage[0].shares is None:
        return None
    return row.share / part if (part := row.part_of(1)) else inf


def _ratio(name: str, width: int, get: Callable[[Row], float | None]) -> Heading:
    return Heading(name, width, lambda row: "" if (ratio := get(row)) is None else f"{ratio:f}")


_HEADINGS = [
    Heading("Account", -20, lambda r: " " * r.depth + r.lineage[0].account),
    Heading("Cluster", 10, lambda r: r.cluster.config.cluster.name),
    _ratio("EffectvUsage", 13, lambda r: r.part_of(1)),
    _ratio("FairShare", 10, _fair_share),
    Heading("GrpTRESMins", 30, _budgets),
    Heading("GrpTRESRaw", 30, lambda r: r.minutes("GrpTRESMins")),
    _ratio("LevelFS", 10, _level),
    _ratio("NormShares", 11, lambda r: r.share),
    _ratio("NormUsage", 11, lambda r: r.part_of(len(r.lineage)) if r.lineage[1:] else None),
    Heading("Partition", 12, lambda r: r.lineage[0].queue),
    Heading("RawShares", 10, _shares),
    Heading("RawUsage", 11, lambda r: round(r.usage())),
    Heading("TRESRunMins", 30, lambda r: r.minutes("GrpTRESRunMins")),
    Heading("User", 10, lambda r: r.lineage[0].user),
]


def _rows(call: Call, args: Arguments) -> list[Row]:
    cluster, me = Listing(call, call.service.cluster).cluster, call.account.pw_name
    accounts = cluster.ledger.accounts
    everyone = {record.id: record for record in accounts.associations.values() if not record.user}
    blank = [] if me in accounts.of_user else [accounts.association(me, None)]
    everyone |= {r.id: r for r in (*report.members(cluster.ledger, cluster.now), *blank)}
    lineages = [[*accounts.lineage(r)] for r in sorted(everyone.values(), key=accounts.tree_order)]
    rivals = Counter[object]()
    for own, *above in lineages:
        rivals[(above and above[0].id) or None] += own.shares or 0

    users = None if "all" in args else args.get("users", [me])
    if call.reader is not None:
        mine = {link.id for lineage in lineages if lineage[0].user == me for link in lineage}
        lineages = [lineage for lineage in lineages if lineage[0].id in mine]
    rows = []
    for lineage in lineages:
        own, path = lineage[0], [link.account for link in lineage]
        # Indented from the highest account that was asked for.
        depths = [n for n, name in enumerate(path) if name in args.get("accounts", path)]
        is_wanted = own.user in (users or [own.user]) if own.user else "Users" not in args
        if depths and is_wanted:
            depth = 0 if "Users" in args else depths[-1]
            rows.append(Row(cluster, lineage, rivals[lineage[1].id] if lineage[1:] else 0, depth))
    return rows


async def sshare(call: Call, args: Arguments) -> None:
    args.refuse_operands()
    if "helpformat" in args:
        call.say(" ".join(heading.name for heading in _HEADINGS))
        return
    default = (_LONG if "long" in args else _SHORT).replace(
        "User", "User" + " Partition" * ("partition" in args)
    )
    headings = choose(args, args.get("format") or default.split(), _HEADINGS)
    await print_fixed(call, args, headings, _rows(call, args))


SSHARE = Command(
    "sshare",
    "Show shares, use and fair-share factors",
    "",
    [
        Option("-a --all", "every user, and not only you"),
        Option("-u --users=USERS", "these users", listed),
        Option("-A --accounts=NAMES", "only these accounts", lambda text: listed(text.lower())),
        Option("-U --Users", "no rows for accounts"),
        Option("-l --long", "more columns"),
        Option("-m --partition", "show each association's queue"),
        Option("-o --format=FIELDS", "columns: Account%30,FairShare", listed),
        Option("-e --helpformat", "list the fields"),
        Option("-n -h --noheader", "no header"),
        *PARSABLE,
        *hidden("-M,--clusters,--cluster= -v,--verbose"),
    ],
    sshare,
    notes="RawUsage is in CPU seconds, and decays. FairShare is 0.5 for the waiting user with the\n"
    "best claim, and 0.01 less for each doubling of use against shares.",
    is_slurm=True,
    unreachable=f"sshare: error: {UNREACHABLE}",
)
