"""The future of the timeline: running jobs, plus the reservations made so far."""

from collections import defaultdict
from functools import cached_property
from math import inf
from typing import NamedTuple

from rota.engine.memo import Memo
from rota.engine.scheduling import bundle_plan
from rota.engine.scheduling.bundle import Bundle, Layouts
from rota.engine.scheduling.leftovers import Leftovers
from rota.engine.scheduling.profile import Profile
from rota.engine.scheduling.shape import Compact, Layout, Offer, Shape, spread
from rota.engine.scheduling.timeline import Timeline
from rota.engine.scheduling.vectors import (
    CPU,
    GPU,
    NodeKind,
    NodeSet,
    Vector,
    amount,
    fits,
    members,
    vector,
)
from rota.engine.scheduling.windows import Bounds, Seats, Windows

# Trying every way to spread a job's tasks is slow. Once a plan has looked at this many moments
# of nodes, it reserves each job on the fewest nodes instead; the job may still start spread out.
_SPREADING_BUDGET = 2000


class Placement(NamedTuple):
    start: float
    end: float
    layout: Layout
    found_in: Windows | None = None
    seats: Seats = ()


class Plan:
    def __init__(self, timeline: Timeline, now: float, within: str | None = None) -> None:
        self.timeline, self.now, self._within = timeline, now, within
        # The jobs within an advance reservation have its nodes, and so a plan, to themselves.
        self._inner: dict[str | None, Plan] = {}
        self._closures = timeline.closures_for(within) if timeline.closures else []
        self.reserved: NodeSet = 0
        self.profiles: Memo[int, Profile] = Memo(self._profile)
        self._indexes: dict[object, Windows] = {}
        self._trusting: set[Windows] = set()
        self._spreading_budget = _SPREADING_BUDGET
        # `Leftovers` is made once doing without it has cost as much as making it would.
        self._leftovers_price = len(timeline.claims) + len(timeline.kind)
        self._leftovers: Leftovers | None = None
        self._small_bounds: defaultdict[Compact, Bounds] = defaultdict(Bounds)

    def of(self, shape: Shape) -> "Plan":
        within = shape.request.reservation
        if within != self._within and within not in self._inner:
            self._inner[within] = Plan(self.timeline, self.now, within)
        return self._inner.get(within, self)

    def _profile(self, node: int) -> Profile:
        profile = Profile(self.timeline, node, self.now)
        for start, end, nodes, _ in self._closures:
            if nodes >> node & 1 and end > self.now:
                profile.take(max(start, self.now), end, amount(self.timeline.kind[node].stock, CPU))
        return profile

    def fit_now(self, shape: Shape, now: float, duration_s: float) -> Layout | None:
        """Where the job can start at once without delaying a reservation."""
        if shape.request.reservation != self._within:
            return self.of(shape).fit_now(shape, now, duration_s)
        timeline, end, ranked = self.timeline, now + duration_s, []
        for node, need in shape.licences.items():
            if not all(
                fits(need, s) for s in (timeline.free[node], *self.profiles[node].during(now, end))
            ):
                return None
        usable = shape.among(timeline.usable)
        if self._closures:
            usable &= ~timeline.closed(self._within, now, end)
        if isinstance(shape, Bundle):
            return bundle_plan.fit_now(self, shape, usable, now, end)
        for (kind, free), nodes in timeline.vacancies.items():
            if (nodes := nodes & usable) and (room := shape.room(kind, free - shape.headroom)):
                if unreserved := nodes & ~self.reserved:
                    ranked.append((kind, True, free, room, unreserved))
                for node in members(nodes ^ unreserved):
                    if left := shape.room(kind, *self.profiles[node].during(now, end)):
                        ranked.append((kind, False, free, min(room, left), 1 << node))
        if not ranked:
            return None
        if len(ranked) > 1:
            # Spare GPU nodes, fill the gaps before reservations, and pack the fullest node first.
            ranked.sort(
                key=lambda r: (
                    bool(r[0].gpu_types),
                    r[1],
                    amount(r[2], GPU),
                    amount(r[2], CPU),
                    r[4],
                )
            )
        return shape.take([offer[3:] for offer in ranked])

    def earliest(
        self, shape: Shape, duration_s: float, not_before: float = -inf
    ) -> Placement | None:
        """The first placement that delays no reservation."""
        if shape.request.reservation != self._within:
            return self.of(shape).earliest(shape, duration_s, not_before)
        while placement := self._earliest_on_nodes(shape, duration_s, not_before):
            not_before = placement.start
            for node, need in shape.licences.items():
                not_before = self._earliest_on(node, need, duration_s, not_before)
            if not_before == placement.start:
                return placement
            if not_before == inf:
                break
        return None

    def reserve(self, shape: Shape, placement: Placement) -> None:
        if shape.request.reservation != self._within:
            self.of(shape).reserve(shape, placement)
            return
        start, end, layout, index, seats = placement
        if isinstance(layout, Layouts):
            for part, own in zip(shape.parts, layout.parts, strict=True):
                self.reserve(part, Placement(start, end, own))
            return
        kinds, profiles, nodes = self.timeline.kind, self.profiles, 0
        kind = count = None
        need, takes_all_cpus = 0, True
        for node, tasks in layout.items():
            if kinds[node] is not kind or tasks != count:
                kind, count = kinds[node], tasks
                need = shape.need(kind, tasks)
                takes_all_cpus &= amount(kind.stock - need, CPU) == 0
            profiles[node].take(start, end, need)
            nodes |= 1 << node
        for node, need in shape.licences.items():
            profiles[node].take(start, end, need)
        self.reserved |= nodes

        if not (takes_all_cpus and index and index.close(seats, start, end)):
            index = None
        self._distrust(nodes, index)
        if self._leftovers and index:
            # An idle stretch that ends may run on into a shared one.
            self._leftovers.note(end, sum(some for window, some in seats if window[1] < inf))
        elif self._leftovers:
            for node in layout:
                self._leftovers.note_shared(node, start, end)

    def follow_claim(self, end: float, amounts: dict[int, Vector]) -> None:
        """Take in a claim that the timeline has just gained."""
        for plan in self._inner.values():
            plan.follow_claim(end, amounts)
        for node, resources in amounts.items():
            if node in self.profiles:
                self.profiles[node].follow_claim(end, resources)
            if self._leftovers:
                self._leftovers.note_shared(node, self.now, end)
            self._distrust(1 << node, None)

    def _distrust(self, nodes: NodeSet, informed: Windows | None) -> None:
        for index in self._trusting:
            if index is not informed:
                index.trusted &= ~nodes
        if informed:
            self._trusting.add(informed)

    def _earliest_on_nodes(
        self, shape: Shape, duration_s: float, not_before: float
    ) -> Placement | None:
        if isinstance(shape, Bundle):
            found = bundle_plan.earliest(self, shape, duration_s, not_before)
            return found and Placement(found[0], found[0] + duration_s, found[1])
        compact, nodes = shape.compact, shape.among(self.timeline.usable)
        if compact is None or (compact.nodes & nodes).bit_count() < compact.node_count:
            return self._earliest_spread(shape, nodes, duration_s, not_before)
        if (
            shape.is_flexible
            and not shape.confine
            and 2 * nodes.bit_count() < self._spreading_budget // 10
        ):
            return self._earliest_spread(shape, nodes, duration_s, not_before)
        if nodes.bit_count() == 1:
            node = nodes.bit_length() - 1
            need = shape.need(self.timeline.kind[node], shape.tasks)
            start = self._earliest_on(node, need, duration_s, max(self.now, not_before))
            return (
                Placement(start, start + duration_s, {node: shape.tasks}) if start < inf else None
            )

        if nodes != shape.nodes:
            compact = compact._replace(nodes=compact.nodes & nodes)
        # Every job has some CPU, so a node whose CPUs are all free has everything free.
        idle_will_do = not (self.timeline.withheld or shape.request.pod)
        is_small = compact.node_count == 1 and not compact.takes_all_cpus
        if is_small and idle_will_do and self._leftovers_price < 0 and not_before == -inf:
            return self._earliest_small(compact, duration_s)
        index = self._index(
            compact.nodes, () if compact.takes_all_cpus and idle_will_do else compact.needs
        )
        checks = index.checks
        placement = self._earliest_in(index, shape.tasks, compact, duration_s, not_before)
        self._leftovers_price -= (index.checks - checks) * is_small
        return placement

    def _earliest_in(
        self, index: Windows, tasks: int, compact: Compact, duration_s: float, not_before: float
    ) -> Placement | None:
        found = index.find(compact.node_count, duration_s, not_before)
        if found is None:
            return None
        start, seats = found
        rooms = dict.fromkeys(members(sum(nodes for _, nodes in seats)), compact.tasks_each)
        return Placement(start, start + duration_s, spread(tasks, rooms), index, seats)

    def _earliest_small(self, compact: Compact, duration_s: float) -> Placement | None:
        """On a node that is idle throughout or, if that is no sooner, beside other jobs."""
        self._leftovers = self._leftovers or Leftovers(self.timeline, self.profiles)
        tasks, bounds = compact.tasks_each, self._small_bounds[compact]
        best = self._earliest_in(self._index(compact.nodes, ()), tasks, compact, duration_s, -inf)
        latest = best.start if best else inf
        if found := self._leftovers.find(compact, duration_s, bounds.of(duration_s), latest):
            best = Placement(found[0], found[0] + duration_s, {found[1]: tasks})
        if best:
            bounds.note(duration_s, best.start)
        return best

    def _earliest_on(self, node: int, need: Vector, duration_s: float, start: float) -> float:
        while start < inf and (window := self.profiles[node].window(need, start)):
            if window[0] + duration_s <= window[1]:
                return window[0]
            start = window[1]
        return inf

    def _earliest_spread(
        self, shape: Shape, nodes: NodeSet, duration_s: float, not_before: float
    ) -> Placement | None:
        changes: defaultdict[float, set[int]] = defaultdict(set)
        for node in members(nodes):
            for time in self.profiles[node].changes():
                changes[max(time, not_before)].add(node)
        self._spreading_budget -= sum(map(len, changes.values()))

        def room(node: int, start: float) -> int:
            stocks = self.profiles[node].during(start, start + duration_s)
            return shape.room(self.timeline.kind[node], *stocks)

        rooms: Layout = {}
        first_room: dict[int, float] = {}
        for start in sorted(changes):
            # Room grows only where a profile changes, so older entries can only be too high.
            for node in changes[start]:
                before, rooms[node] = rooms.get(node), room(node, start)
                first_room[node] = first_room[node] if before else start
            if sum(rooms.values()) >= shape.tasks:
                rooms = {node: room(node, start) for node in rooms if rooms[node]}
                busiest_first = sorted(rooms, key=lambda node: (-first_room[node], node))
                offers: list[Offer] = [
                    (rooms[node], 1 << node) for node in busiest_first if rooms[node]
                ]
                if layout := shape.lay_out(offers):
                    return Placement(start, start + duration_s, layout)
        return None

    def _index(self, nodes: NodeSet, by_kind: tuple[tuple[NodeKind, Vector], ...]) -> Windows:
        """Without needs, the index of when these nodes are idle."""
        key = nodes, by_kind
        if key not in self._indexes:
            timeline = self.timeline
            needs = dict(by_kind) or {kind: vector(kind.cpus) for kind in timeline.kinds}
            groups = timeline.vacancies.items()
            vacant = nodes & sum(
                alike for (kind, free), alike in groups if kind in needs and fits(needs[kind], free)
            )
            full = nodes ^ vacant
            openings = [
                (self.now, vacant),
                *((t, alike & full) for t, alike in self._first_ends.items()),
            ]
            self._indexes[key] = Windows(
                self.profiles, lambda node: needs[timeline.kind[node]], openings
            )
        return self._indexes[key]

    @cached_property
    def _first_ends(self) -> dict[float, NodeSet]:
        """Nodes by when their first claim ends. Jobs that start later cannot open one sooner."""
        nodes: defaultdict[float, NodeSet] = defaultdict(int)
        for node, ends in enumerate(self.timeline.end_times):
            nodes[max(self.now, ends[0]) if ends else self.now] |= 1 << node
        return nodes
