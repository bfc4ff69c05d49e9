"""Holding jobs to the limits of their accounts and QOS."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from math import ceil
from typing import NamedTuple

from rota.engine.accounting.caps import Ask, Cap
from rota.engine.accounting.ledger import Standing
from rota.engine.queues import Breach, Terms
from rota.engine.scheduling.bundle import Bundle, Layouts, Stocks
from rota.engine.scheduling.shape import Demand, Layout, Offer, Shape, ceil_divide
from rota.engine.scheduling.timeline import Timeline
from rota.engine.scheduling.vectors import CPU, amount, members
from rota.model.errors import Code

Charges = tuple[tuple[Cap, float], ...]


def ask_of(terms: Terms) -> Ask:
    """The least that a job could hold. A job that has no placement counts its request."""
    shape = terms.shapes[0]
    total, nodes = shape.smallest_total, shape.fewest_nodes
    each = Demand(
        total.cpus if nodes == 1 else ceil(total.cpus / nodes),
        *(ceil_divide(n, nodes) for n in total[1:]),
    )
    return Ask(total, nodes, each, terms.time_limit_s)


def charges(standing: Standing, terms: Terms) -> Charges:
    """What the job, or a whole crew, would take of each cap on what runs together."""
    if terms.members:
        sums = defaultdict[Cap, float](float)
        for member, count in Counter(terms.members).items():
            for cap, wanted in charges(*member):
                sums[cap] += count * wanted
        nodes = terms.shapes[0].fewest_nodes  # They can share them.
        return tuple((cap, min(n, nodes) if cap.rule.is_distinct else n) for cap, n in sums.items())
    ask, factor = ask_of(terms), standing.qos.usage_factor
    return tuple([(cap, wanted) for cap in standing.gate if (wanted := cap.wanted(ask, factor))])


def stop(charges: Charges, now: float) -> tuple[Cap, float] | None:
    """A cap on nodes comes last, since a job may yet fit on those that are counted already."""
    found = None
    for charge in charges:
        if charge[1] > charge[0].room(now):
            if not charge[0].rule.is_distinct:
                return charge
            found = found or charge
    return found


def breach(standing: Standing, terms: Terms, now: float) -> Breach | None:
    """A limit that the job could never pass."""
    if terms.members:
        of_parts = (breach(*member, now) for member in dict.fromkeys(terms.members))
        if found := next(filter(None, of_parts), None):
            return found
        asks: Iterable[tuple[Cap, float]] = charges(standing, terms)
    else:
        ask, factor = ask_of(terms), standing.qos.usage_factor
        asks = ((cap, cap.wanted(ask, factor)) for cap in standing.caps)
    for cap, wanted in asks:
        if cap.rule.counts != "submitted" and cap.rules_out(wanted):
            return Breach(cap.reason, cap.explain(wanted, now), Code.LIMIT)
    return None


def too_many(standing: Standing, tasks: int, now: float, counted: Standing | None) -> Breach | None:
    """Of submitted jobs. `counted` is where these are counted already, if they are."""
    for cap in (cap for cap in standing.caps if cap.rule.counts == "submitted"):
        if tasks > max(0, cap.room(now)) and not (counted and cap.tally in counted.tallies):
            return Breach(cap.reason, cap.explain(tasks, now), Code.LIMIT)
    return None


class Confinement(NamedTuple):
    """For a job or crew whose layout decides whether it keeps to its caps."""

    members: Sequence[tuple[Standing, int | None]]  # with their time limits
    timeline: Timeline

    def take(self, now: float, shape: Shape, offers: list[Offer]) -> Layout | None:
        for narrow in (list, partial(self._sift, shape)):
            chosen = narrow(offers)
            if (layout := shape.lay_out(chosen)) and self._allows(now, [shape], [layout]):
                grown = shape.grow(dict(layout), chosen)
                while not self._allows(now, [shape], [grown]):
                    grown.popitem()
                return grown
        return None

    def pack(self, now: float, bundle: Bundle, stocks: Stocks) -> Layouts | None:
        offers = [(amount(free, CPU), nodes) for (_, free), nodes in stocks.items()]
        sifted = sum(nodes for _, nodes in self._sift(bundle.parts[0], offers))
        for allowed in (-1, sifted):
            layouts = bundle.pack({group: nodes & allowed for group, nodes in stocks.items()})
            if layouts and self._allows(now, bundle.parts, layouts.parts):
                return layouts
        return None

    def _allows(self, now: float, shapes: Sequence[Shape], layouts: Sequence[Layout]) -> bool:
        sums, new_nodes = defaultdict[Cap, float](float), defaultdict[Cap, set[int]](set)
        for (standing, limit_s), shape, layout in zip(self.members, shapes, layouts, strict=True):
            demands = [shape.demand(self.timeline.kind[node], n) for node, n in layout.items()]
            columns = list(zip(*demands, strict=True))
            total, most = Demand(*map(sum, columns)), Demand(*map(max, columns))
            if shape.request.gpus and not shape.request.exclusive:
                total = total._replace(gpus=shape.request.gpus)
            ask = Ask(total, len(layout), most, limit_s)
            for cap in (cap for cap in standing.caps if cap.rule.resource):
                wanted = cap.wanted(ask, standing.qos.usage_factor)
                if cap.rule.is_distinct:
                    new_nodes[cap] |= layout.keys() - cap.tally.nodes.keys()
                    sums[cap] = len(new_nodes[cap])
                elif not cap.rule.is_per_job:
                    sums[cap] += wanted
                elif cap.rules_out(wanted):
                    return False
        return all(wanted <= max(0, cap.room(now)) for cap, wanted in sums.items())

    def _sift(self, shape: Shape, offers: Iterable[Offer]) -> list[Offer]:
        """Nodes that are counted already, then as many others as the caps allow, small first."""
        caps = {
            cap for standing, _ in self.members for cap in standing.gate if cap.rule.is_distinct
        }

        def new_to(node: int) -> Sequence[Cap]:
            return [cap for cap in caps if node not in cap.tally.nodes]

        def preference(offer: tuple[int, int]) -> tuple[float, ...]:
            room, node = offer
            cost = shape.demand(self.timeline.kind[node], shape.least)
            return -(shape.required >> node & 1), len(new_to(node)), -room, *cost

        added, kept = Counter[Cap](), []
        singles = ((room, node) for room, nodes in offers for node in members(nodes))
        for room, node in sorted(singles, key=preference):
            if all(len(cap.tally.nodes) + added[cap] < cap.limit for cap in new_to(node)):
                added.update(new_to(node))
                kept.append((room, 1 << node))
        return kept
