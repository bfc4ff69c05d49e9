"""The jobs that are ready to run, until a pass gets as far as them.

Jobs of one standing that would take the same from each cap form a *lot*. Fair share moves a lot as
a whole, and a cap stops it as a whole, so neither costs more when the lot is longer. A stopped lot
is *parked* with those that wait for the same. When the cap eases, only the first of those is woken,
and it wakes the next if room remains.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from heapq import merge
from itertools import islice

from sortedcontainers import SortedList

from rota.engine import gate
from rota.engine.accounting.caps import Cap
from rota.engine.accounting.ledger import Standing
from rota.engine.gate import Charges
from rota.engine.scheduling.line import Ticket
from rota.engine.scheduling.scheduler import Scheduler
from rota.model.limits import Span

Place = tuple[float, tuple[float, float], int, int]  # as a ticket begins
Head = tuple[float, tuple[float, float], int, int, "Lot"]
# The same with the job's own rank, before the lot's lead. It is flat, since every job has one.
Entry = tuple[float, float, float, int, int, "Lot"]
Wait = tuple[Cap, tuple[float, str, Hashable]]  # for this much of a cap, in this line, as this kind


class Lot:
    __slots__ = (
        "charges", "fed", "head", "is_pinned", "kind", "lead", "line", "parked", "standing",
        "unfed", "woken",
    )  # fmt: skip

    def __init__(
        self, standing: Standing, line: str, is_pinned: bool, charges: Charges, kind: Hashable
    ) -> None:
        """`kind` sets apart jobs that fit in different places, where a cap on nodes cares."""
        self.standing, self.line, self.is_pinned = standing, line, is_pinned
        self.charges, self.kind, self.lead = charges, kind, 0.0
        self.unfed: SortedList[Entry] = SortedList()
        self.fed: dict[int, Entry] = {}
        self.head: Head | None = None
        self.parked: Wait | None = None
        self.woken: Wait | None = None

    def ranked(self, entry: Entry) -> Place:
        rank, time, arrival, job, choice, _ = entry
        return rank - self.lead, (time, arrival), job, choice


class Backlog:
    def __init__(
        self, scheduler: Scheduler, tickets: Callable[[Lot, Place, bool], Iterable[Ticket]]
    ) -> None:
        self._scheduler, self._tickets = scheduler, tickets
        self.now, self.has_preemptors = 0.0, False
        self.lots: dict[Standing, dict[Hashable, Lot]] = {}
        # By job: the entry for one of its queues and, for the few that have more, the others.
        self.entries: dict[int, Entry] = {}
        self.more: dict[int, tuple[Entry, ...]] = {}
        self._fronts: defaultdict[str, SortedList[Head]] = defaultdict(SortedList)  # by line
        self._parked: dict[Cap, dict[tuple[float, str, Hashable], SortedList[Head]]] = {}
        # Those of the above that count nodes, and those that ease as time passes.
        self._node_caps: dict[Cap, None] = {}
        self._timed_caps: set[Cap] = set()
        self._fed: defaultdict[Cap, dict[float, dict[Lot, None]]] = defaultdict(dict)
        # Jobs over a cap on nodes get one try on the nodes that are counted already.
        self._trials: dict[Lot, tuple[Place, Wait]] = {}

    def add(self, lot: Lot, entries: list[Entry]) -> None:
        for entry in entries:
            if self.entries.setdefault(job := entry[3], entry) is not entry:
                self.more[job] = *self.more.get(job, ()), entry
        lot.unfed.update(entries)
        if lot.head is None or lot.head[2] != lot.unfed[0][3]:
            self._show_head(lot)

    def entries_of(self, job: int) -> tuple[Entry, ...]:
        return (self.entries[job], *self.more.get(job, ())) if job in self.entries else ()

    def remove(self, job: int) -> None:
        entries = self.entries_of(job)
        self.entries.pop(job, None)
        self.more.pop(job, None)
        for entry in entries:
            lot = entry[-1]
            if lot.fed.pop(job, None):
                self._scheduler.remove(job)
                if not lot.fed:
                    self._note_unfed(lot)
            else:
                lot.unfed.remove(entry)
                if lot.head and lot.head[2] == job:
                    self._show_head(lot)
            if lot.woken:
                self._pass_on(lot)

    def has_more(self) -> bool:
        return self._next() is not None

    def feed_before(self, ticket: Ticket | None) -> bool:
        for lot, (place, wait) in self._trials.items():
            if ticket is None or place[:3] < ticket[:3]:
                self._park(
                    lot, wait if gate.stop(lot.charges, self.now) == (wait[0], wait[1][0]) else None
                )
                return True
        head = self._next()
        if head is None or (ticket and ticket[:4] < head[:4]):
            return False
        self._feed(head[4])
        return True

    def may_reserve(self, ticket: Ticket, planned: dict[Cap, float]) -> bool:
        lot = next(lot for *_, lot in self.entries_of(ticket.job) if lot.line == ticket.line)
        sums = {cap: planned.get(cap, 0) + n for cap, n in lot.charges if not cap.rule.is_distinct}
        if any(cap.rules_out(total) for cap, total in sums.items()):
            return False
        planned |= sums
        return True

    def _next(self) -> Head | None:
        best = None
        for name, front in self._fronts.items():
            if front:
                head = front[0]
                if (not best or head < best) and self._scheduler.lines[name].is_within_depth(head):
                    best = head
        return best

    def _feed(self, lot: Lot) -> None:
        wait = None
        if lot.charges and (stop := gate.stop(lot.charges, self.now)):
            wait = stop[0], (stop[1], lot.line, lot.kind if stop[0].rule.is_distinct else None)
            if lot.fed or not stop[0].rule.is_distinct:
                self._park(lot, wait)
                return
        if not lot.fed:
            for cap, amount in lot.charges:
                self._fed[cap].setdefault(amount, {})[lot] = None
        entry = lot.unfed.pop(0)
        ranked = _, _, job, _ = lot.ranked(entry)
        lot.fed[job] = entry
        self._show_head(lot)
        self._scheduler.focus = job
        self._scheduler.add(job, self._tickets(lot, ranked, wait is not None))
        if wait:
            self._trials[lot] = ranked, wait
        elif lot.woken:
            self._pass_on(lot)

    def take_back(self, lot: Lot) -> None:
        if lot.fed:
            for job in lot.fed:
                self._scheduler.remove(job, lot.line)
            lot.unfed.update(lot.fed.values())
            lot.fed.clear()
            self._note_unfed(lot)
            self._show_head(lot)

    def _note_unfed(self, lot: Lot) -> None:
        self._trials.pop(lot, None)
        for cap, amount in lot.charges:
            by_amount = self._fed[cap]
            del by_amount[amount][lot]
            if not by_amount[amount]:
                del by_amount[amount]

    def set_lead(self, lot: Lot, lead: float) -> None:
        self.take_back(lot)
        lot.lead = lead
        self._show_head(lot)

    def _show_head(self, lot: Lot) -> None:
        self._move(lot, lot.parked if lot.unfed else None)

    def _move(self, lot: Lot, to: Wait | None) -> None:
        """List the lot under its first job, among those parked or else in front of its line."""
        if lot.head and lot.parked:
            cap, key = lot.parked
            pools = self._parked[cap]
            pools[key].remove(lot.head)
            if not pools[key]:
                del pools[key]
            if not pools:
                del self._parked[cap]
                self._node_caps.pop(cap, None)
                self._timed_caps.discard(cap)
        elif lot.head:
            self._fronts[lot.line].remove(lot.head)
        lot.parked, lot.head = to, None
        if lot.unfed:
            lot.head = head = *lot.ranked(lot.unfed[0]), lot
            if to is None:
                self._fronts[lot.line].add(head)
                return
            pools = self._parked.setdefault(to[0], {})
            if to[1] not in pools:
                pools[to[1]] = SortedList()
            pools[to[1]].add(head)
            if to[0].rule.is_distinct:
                self._node_caps[to[0]] = None
            elif to[0].rule.span is Span.AHEAD:
                self._timed_caps.add(to[0])

    def _park(self, lot: Lot, wait: Wait | None) -> None:
        self.take_back(lot)
        if lot.woken == wait:
            lot.woken = None  # Those behind it would fare no better.
        elif lot.woken:
            self._pass_on(lot)
        self._move(lot, wait)

    def _pass_on(self, lot: Lot) -> None:
        assert lot.woken
        (cap, key), lot.woken = lot.woken, None
        if key in self._parked.get(cap, ()):
            self._wake(cap, [key])

    def _wake(self, cap: Cap, keys: Iterable[tuple[float, str, Hashable]]) -> None:
        room = cap.room(self.now)
        for key in [key for key in keys if key[0] <= room or cap.rule.is_distinct]:
            lot = self._parked[cap][key][0][4]
            self._move(lot, None)
            lot.woken = cap, key

    def tighten(self, caps: Iterable[Cap]) -> None:
        """Take back from the lines the jobs that these caps now stop."""
        for cap in caps:
            if by_amount := self._fed.get(cap):
                room = cap.room(self.now)
                for amount in [amount for amount in by_amount if amount > room]:
                    for lot in list(by_amount[amount]):
                        self.take_back(lot)

    def ease(self, caps: Iterable[Cap]) -> None:
        for cap in caps:
            if cap in self._parked:
                self._wake(cap, self._parked[cap])

    def ease_nodes(self, nodes: set[int]) -> None:
        self.ease(
            [
                cap
                for cap in self._node_caps
                if len(cap.tally.nodes) < cap.limit or not nodes.isdisjoint(cap.tally.nodes.keys())
            ]
        )

    def review(self) -> None:
        """Look again at every cap, and tidy."""
        self.ease(list(self._parked))
        for standing, lots in list(self.lots.items()):
            for key in [key for key, lot in lots.items() if not (lot.unfed or lot.fed)]:
                del lots[key]
            if not lots:
                del self.lots[standing]
        self._fed = defaultdict(dict, {cap: fed for cap, fed in self._fed.items() if fed})
        for name in [name for name, front in self._fronts.items() if not front]:
            del self._fronts[name]

    @property
    def depends_on_time(self) -> bool:
        return bool(self._node_caps or self._timed_caps)

    def first_in(self, line: str, count: int) -> Iterator[Place]:
        """The first jobs that no cap stops, whether they have been fed or not."""
        lots = (head[4] for head in self._fronts.get(line, ()))
        able = islice((lot for lot in lots if not gate.stop(lot.charges, self.now)), count)
        fed = (ticket[:4] for ticket in self._scheduler.lines[line].order)
        return islice(merge(fed, *(map(lot.ranked, lot.unfed) for lot in able)), count)
