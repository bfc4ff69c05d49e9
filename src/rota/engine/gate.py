"""Holding jobs to the limits of their accounts and QOS."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rota.engine.accounting.caps import Ask, Cap
from rota.engine.accounting.ledger import Standing
from rota.engine.queues import Breach, Terms
from rota.engine.scheduling.shape import Demand, Layout, Offer, Shape, ceil_divide
from rota.engine.scheduling.timeline import Timeline
from rota.engine.scheduling.vectors import members
from rota.model.errors import Code

Charges = tuple[tuple[Cap, float], ...]


def ask_of(terms: Terms) -> Ask:
    """The least that a job could hold. A job that has no placement counts its request."""
    shape = terms.shapes[0]
    total, nodes = shape.smallest_total, shape.fewest_nodes
    each = Demand(*(ceil_divide(amount, nodes) for amount in total))
    return Ask(total, nodes, each, terms.time_limit_s)


def charges(standing: Standing, terms: Terms) -> Iterator[tuple[Cap, float]]:
    """What the job would take of each cap on what runs together."""
    ask, factor = ask_of(terms), standing.qos.usage_factor
    return ((cap, amount) for cap in standing.gate if (amount := cap.wanted(ask, factor)))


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
    ask = ask_of(terms)
    for cap in standing.caps:
        wanted = cap.wanted(ask, standing.qos.usage_factor)
        if cap.rule.counts != "submitted" and cap.rules_out(wanted):
            return Breach(cap.reason, cap.explain(wanted, now), Code.LIMIT)
    return None


def too_many(standing: Standing, tasks: int, now: float, counted: Standing | None) -> Breach | None:
    """Of submitted jobs. `counted` is where these are counted already, if they are."""
    for cap in (cap for cap in standing.caps if cap.rule.counts == "submitted"):
        if tasks > cap.room(now) and not (counted and cap.tally in counted.tallies):
            return Breach(cap.reason, cap.explain(tasks, now), Code.LIMIT)
    return None


class Confinement(NamedTuple):
    """For a job whose layout decides whether it keeps to its caps."""

    standing: Standing
    time_limit_s: int | None
    timeline: Timeline

    def take(self, now: float, shape: Shape, offers: list[Offer]) -> Layout | None:
        is_allowed = partial(self._allows, now, shape)
        for narrow in (list, partial(self._sift, shape)):
            chosen = narrow(offers)
            if (layout := shape.lay_out(chosen)) and is_allowed(layout):
                grown = shape.grow(dict(layout), chosen)
                while not is_allowed(grown):
                    grown.popitem()
                return grown
        return None

    def _allows(self, now: float, shape: Shape, layout: Layout) -> bool:
        demands = [shape.demand(self.timeline.kind[node], tasks) for node, tasks in layout.items()]
        columns = list(zip(*demands, strict=True))
        total, most = Demand(*map(sum, columns)), Demand(*map(max, columns))
        if shape.request.gpus and not shape.request.exclusive:
            total = total._replace(gpus=shape.request.gpus)
        ask = Ask(total, len(layout), most, self.time_limit_s)
        for cap in (cap for cap in self.standing.caps if cap.rule.resource):
            wanted = cap.wanted(ask, self.standing.qos.usage_factor)
            if cap.rule.is_distinct:
                wanted = len(layout.keys() - cap.tally.nodes.keys())
            if cap.rules_out(wanted) or (
                wanted and not cap.rule.is_per_job and wanted > cap.room(now)
            ):
                return False
        return True

    def _sift(self, shape: Shape, offers: Iterable[Offer]) -> list[Offer]:
        """Nodes that are counted already, then as many others as the caps allow, small first."""
        caps = [cap for cap in self.standing.gate if cap.rule.is_distinct]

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
