"""Printing results as Markdown tables."""

from statistics import median


def table(title: str, unit: str, samples: dict[str, list[float]], baseline: str) -> None:
    print(f"\n| {title} | Median, {unit} | Range | Ratio to {baseline} |\n|---|---|---|---|")
    for name, values in samples.items():
        ratio = median(values) / median(samples[baseline])
        spread = f"{_number(min(values))} to {_number(max(values))}"
        print(f"| {name} | {_number(median(values))} | {spread} | {ratio:.2f} |", flush=True)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
