"""scontrol create, update, show and delete, for advance reservations; and `sinfo -T`."""

from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from rota.controller.call import Call
from rota.engine import admission, reservations
from rota.engine.cluster import Cluster
from rota.model import hostlist
from rota.model.errors import Refused
from rota.model.reservation import Reservation
from rota.model.units import long_duration, parse_time_limit
from rota.slurm import values
from rota.slurm.clock import Clock
from rota.slurm.command import SLURM_ERRORS, Arguments, Failure
from rota.slurm.facts import Listing
from rota.slurm.pairs import by_prefix, read_pairs

_KEYS = [
    "ReservationName", "Name", "StartTime", "EndTime", "Duration", "Nodes", "NodeCnt", "NodeCount",
    "PartitionName", "Users", "Accounts", "Flags",
]  # fmt: skip
_FLAGS = ("MAINT", "MAINTENANCE", "IGNORE_JOBS", "OVERLAP")
_YEAR_S = 365 * 86400  # Slurm's meaning of an infinite duration


def _flag(text: str) -> str:
    if (flag := by_prefix(text, _FLAGS)) is None:
        raise Refused(
            f"Rota has no reservation flag {text!r}", "it has MAINT, IGNORE_JOBS and OVERLAP"
        )
    return flag.removesuffix("ENANCE")


def _user(name: str) -> str:
    if values.user_id(name) is None:
        raise Refused(f"there is no user {name!r}")
    return name


def _changed(call: Call, cluster: Cluster, old: Reservation, pairs: dict[str, str]) -> Reservation:
    clock = Clock(call.environment)
    start = clock.parse(pairs["StartTime"]) if "StartTime" in pairs else old.start
    length_s = old.end - old.start
    if (text := pairs.get("Duration", ""))[:1] in ("+", "-") and text != "-1":
        length_s += (parse_time_limit(text[1:]) or 0) * int(f"{text[0]}1")
    elif text:
        length_s = parse_time_limit(text) or (0 if text.strip("0:") == "" else _YEAR_S)
    end = clock.parse(pairs["EndTime"]) if "EndTime" in pairs else start + length_s

    nodes: Iterable[str] = old.nodes
    if pairs.get("Nodes", "ALL").upper() != "ALL":
        nodes = hostlist.expand(pairs["Nodes"])
    elif queue := pairs.get("PartitionName"):
        admission.check_queue_name(cluster, queue)
        nodes = (host.name for host in cluster.hosts.among(cluster.queues.nodes[queue]))
    elif pairs.keys() & {"Nodes", "NodeCnt"}:
        nodes = cluster.hosts.named

    lists = {}
    for key, read in (("Users", _user), ("Accounts", str.lower), ("Flags", _flag)):
        if key in pairs:
            was, text = getattr(old, key.lower()), pairs[key]
            sign, text = (text[0], text[1:]) if text[:1] in ("+", "-") else ("", text)
            if sign == "-" and not was:
                raise Refused(f"a reservation lists whom it is for, so it cannot leave out {text}")
            lists[key.lower()] = values.edited(was, sign, [*map(read, values.labels(text))])
    new = replace(old, start=start, end=end, nodes=tuple(nodes), **lists)
    if not (new.users or new.accounts or "MAINT" in new.flags):
        raise Refused("give Users= or Accounts=, or Flags=MAINT")
    return new


async def _put(call: Call, words: list[str], is_new: bool) -> Reservation:
    pairs = read_pairs(words, _KEYS)
    name = pairs.get("ReservationName") or pairs.get("Name")
    size = pairs.pop("NodeCount", None) or pairs.get("NodeCnt")
    pairs |= {"NodeCnt": size} if size else {}

    def put(cluster: Cluster) -> Reservation:
        cluster.require_admin("make or change a reservation")
        if not is_new:
            old = reservations.named(cluster, name or "")
        elif name in cluster.reservations:
            raise Refused(f"there is a reservation {name!r} already")
        elif not pairs.keys() & {"Duration", "EndTime"}:
            raise Refused("give Duration= or EndTime=")
        else:
            unused = (f"resv_{n}" for n in count(1) if f"resv_{n}" not in cluster.reservations)
            old = Reservation(name or next(unused), cluster.now, cluster.now, ())
        new = _changed(call, cluster, old, pairs)
        return reservations.put(cluster, new, values.positive(size) if size else None)

    return await call.change(put)


def _words(words: list[str]) -> list[str]:
    """`reservation NAME` is `ReservationName=NAME`."""
    if by_prefix(words[0], ["reservations"]):
        return [word if "=" in word else f"Name={word}" for word in words[1:]]
    if not any(by_prefix(word.partition("=")[0], _KEYS[:1]) for word in words):
        raise Refused("only reservations are made and deleted here; queues are in rota.toml")
    return words


async def create(call: Call, _args: Arguments, words: list[str]) -> None:
    try:
        call.say(f"Reservation created: {(await _put(call, _words(words), is_new=True)).name}")
    except Refused as refusal:
        line = f"Error creating the reservation: {SLURM_ERRORS[refusal.code]}"
        raise Failure(f"scontrol: error: {refusal}", line) from None


async def update(call: Call, _args: Arguments, words: list[str]) -> None:
    await _put(call, words, is_new=False)
    call.say("Reservation updated.")


async def delete(call: Call, _args: Arguments, words: list[str]) -> None:
    name = "".join(read_pairs(_words(words), _KEYS[:2]).values())
    try:
        await call.change(lambda cluster: reservations.delete(cluster, name))
    except Refused as refusal:
        line = f"delete_reservation ReservationName={name}: {SLURM_ERRORS[refusal.code]}"
        raise Failure(f"scontrol: error: {refusal}", line) from None


def summarise(call: Call, header: bool) -> None:
    cluster, clock = call.service.cluster, Clock(call.environment)
    rows = [
        (
            each.name,
            each.state(clock.now),
            clock.show(each.start),
            clock.show(each.end),
            long_duration(round(each.end - each.start)),
            hostlist.compress(each.nodes),
        )
        for each in cluster.reservations.values()
    ]
    if not rows:
        return call.say("No reservations in the system")
    titles = "RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"
    width = max(len(row[0]) for row in (titles, *rows))
    line = f"{{:{width}}}  {{:>8}}  {{:>19}}  {{:>19}}  {{:>11}}  {{}}"
    return call.say(*(line.format(*row) for row in [titles] * header + rows))


def record(listing: Listing, reservation: Reservation) -> list[str]:
    cluster, call, when = listing.cluster, listing.call, listing.clock.show
    name, start, end, nodes = (
        reservation.name,
        reservation.start,
        reservation.end,
        reservation.nodes,
    )
    cpus = sum(h.node.machine.cpus for h in cluster.hosts.among(cluster.hosts.select(nodes)))
    flags = ",".join([*sorted(reservation.flags, key=_FLAGS.index), "SPEC_NODES"])
    users, accounts = reservation.users, reservation.accounts
    if call.reader is not None:
        own = {
            each.account
            for each in cluster.ledger.accounts.of_user.get(call.account.pw_name, {}).values()
        }
        users = tuple(dict.fromkeys(u if u == call.account.pw_name else "(others)" for u in users))
        accounts = tuple(dict.fromkeys(a if a in own else "(others)" for a in accounts))
    return [
        f"ReservationName={name} StartTime={when(start)} EndTime={when(end)} "
        f"Duration={long_duration(round(end - start))}",
        f"Nodes={hostlist.compress(nodes)} NodeCnt={len(nodes)} CoreCnt={cpus} Features=(null) "
        f"PartitionName=(null) Flags={flags}",
        f"TRES=cpu={cpus}",
        f"Users={','.join(users) or '(null)'} Groups=(null) "
        f"Accounts={','.join(accounts) or '(null)'} "
        f"Licenses=(null) State={reservation.state(cluster.now)} BurstBuffer=(null) Watts=n/a",
        "MaxStartDelay=(null)",
    ]
