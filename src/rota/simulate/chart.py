"""A chart of waits and use over time, as SVG."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import ceil, floor, log10

from rota.simulate.results import Outcome

_PERIODS = 100
_LEFT, _WIDTH, _HEIGHT, _TOPS = 64, 800, 190, (70, 330)
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # Apart for colour-blind eyes.
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}

Series = list[float | None]


def svg(outcomes: Sequence[Outcome]) -> str:
    begin = outcomes[0].jobs[0].submitted_at
    span_s = max(outcome.last_end for outcome in outcomes) - begin or 1.0
    waits = [_mean_waits(outcome, begin, span_s / _PERIODS) for outcome in outcomes]
    uses = [_uses(outcome, begin, span_s / _PERIODS) for outcome in outcomes]
    longest_s = max(wait or 0 for series in waits for wait in series)
    wait_unit, time_unit = _unit(longest_s), _unit(span_s)
    scaled = [[wait and wait / _UNITS[wait_unit] for wait in series] for series in waits]
    span = span_s / _UNITS[time_unit]
    parts = [
        *_panel(
            _TOPS[0],
            f"Mean wait in {wait_unit}, by time of submission",
            scaled,
            longest_s / _UNITS[wait_unit],
            span,
        ),
        *_panel(_TOPS[1], "Processors in use, percent", uses, 100, span),
        _text(
            _LEFT + _WIDTH / 2,
            _TOPS[1] + _HEIGHT + 42,
            f"{time_unit} since the first job",
            "middle",
        ),
    ]
    for position, (outcome, colour) in enumerate(zip(outcomes, _COLOURS, strict=False)):
        x = _LEFT + 130 * position
        parts += (
            f'<path d="M{x} 20h22" stroke="{colour}" stroke-width="3"/>',
            _text(x + 28, 24, outcome.policy),
        )
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 890 575" font-family="sans-serif" '
        'font-size="13">\n<rect width="890" height="575" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _mean_waits(outcome: Outcome, begin: float, period_s: float) -> Series:
    totals, counts = [0.0] * (_PERIODS + 1), [0] * (_PERIODS + 1)
    for job, start in outcome.pairs():
        period = int((job.submitted_at - begin) / period_s)
        totals[period] += start - job.submitted_at
        counts[period] += 1
    return [totals[at] / counts[at] if counts[at] else None for at in range(_PERIODS)]


def _uses(outcome: Outcome, begin: float, period_s: float) -> Series:
    # Each start or end changes the use for the rest of its own period, and for all later ones.
    changes = [0.0] * (_PERIODS + 2)
    for job, start in outcome.pairs():
        for time, change in ((start, job.processors), (start + job.run_s, -job.processors)):
            period, gone = divmod((time - begin) / period_s, 1)
            changes[int(period)] += change * (1 - gone)
            changes[int(period) + 1] += change * gone
    return [100 * used / outcome.processors for used in accumulate(changes[:_PERIODS])]


def _unit(seconds: float) -> str:
    return next((name for name, size in _UNITS.items() if seconds >= 3 * size), "seconds")


def _ticks(most: float) -> list[float]:
    power = 10 ** floor(log10(most / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if most / (power * factor) <= 6)
    return [step * n for n in range(ceil(most / step) + 1)]


def _panel(
    top: int, title: str, lines: Sequence[Series], most: float, span: float
) -> Iterator[str]:
    ticks, bottom = _ticks(most or 1), top + _HEIGHT
    yield _text(_LEFT, top - 14, title, extra=' font-weight="bold"')
    for tick in ticks:
        y = bottom - _HEIGHT * tick / ticks[-1]
        yield f'<path d="M{_LEFT} {y:.1f}h{_WIDTH}" stroke="#ddd"/>' + _text(
            _LEFT - 8, y + 4, f"{tick:g}", "end"
        )
    for tick in (tick for tick in _ticks(span) if tick <= span):
        yield _text(_LEFT + _WIDTH * tick / span, bottom + 20, f"{tick:g}", "middle")
    for series, colour in zip(lines, _COLOURS, strict=False):
        points = " ".join(
            f"{_LEFT + _WIDTH * (period + 0.5) / _PERIODS:.1f},"
            f"{bottom - _HEIGHT * value / ticks[-1]:.1f}"
            for period, value in enumerate(series)
            if value is not None
        )
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.6"/>'


def _text(x: float, y: float, text: str, anchor: str = "start", extra: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{extra}>{text}</text>'
