"""Where and when a bundle fits in a plan."""

from collections import defaultdict
from functools import reduce
from typing import TYPE_CHECKING

from rota.engine.scheduling.bundle import Bundle, Layouts, Stocks, move
from rota.engine.scheduling.vectors import GUARDS, NodeSet, Stock, fits, least, members

if TYPE_CHECKING:
    from rota.engine.scheduling.plan import Plan

# After this many packings have failed, ever more moments are passed over.
_PACKINGS_TRIED = 30


def _lasting(plan: "Plan", node: int, start: float, end: float) -> Stock:
    stocks = plan.profiles[node].during(start, end)
    return reduce(least, stocks) if all(fits(0, stock) for stock in stocks) else GUARDS


def fit_now(
    plan: "Plan", bundle: Bundle, usable: NodeSet, now: float, end: float
) -> Layouts | None:
    stocks: Stocks = {}
    for (kind, free), nodes in plan.timeline.vacancies.items():
        if (nodes := nodes & usable) and fits(0, free):
            stocks[kind, free] = stocks.get((kind, free), 0) | nodes
            for node in members(nodes & plan.reserved):
                move(stocks, node, kind, free, least(free, _lasting(plan, node, now, end)))
    return bundle.choose(bundle, stocks) if bundle.choose else bundle.pack(stocks)


def earliest(
    plan: "Plan", bundle: Bundle, duration_s: float, not_before: float
) -> tuple[float, Layouts] | None:
    changes: defaultdict[float, set[int]] = defaultdict(set)
    for node in members(bundle.nodes & plan.timeline.usable):
        for time in plan.profiles[node].changes():
            changes[max(time, not_before)].add(node)
    stocks: Stocks = {}
    free: dict[int, Stock] = {}

    def look(nodes: set[int], start: float) -> bool:
        for node in nodes:
            new = _lasting(plan, node, start, start + duration_s)
            move(stocks, node, plan.timeline.kind[node], free.get(node), new)
            free[node] = new
        return bundle.might_fit(stocks)

    times, failures, next_try = sorted(changes), 0, 0
    for position, start in enumerate(times):
        # Room grows only where a profile changes, so older entries can only be too high.
        is_due = position >= min(next_try, len(times) - 1)
        if look(changes[start], start) and is_due and look(set(free), start):
            if layouts := bundle.pack(stocks):
                return start, layouts
            failures += 1
            next_try = position + 2 ** max(0, failures - _PACKINGS_TRIED)
    return None
