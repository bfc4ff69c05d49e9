"""Tables and JSON for the `rota` commands."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain

from rota.controller.call import Call, printable
from rota.controller.pacing import paced
from rota.slurm.getopt import Option
from rota.slurm.table import print_lines
from rota.wire.relay import Field

JSON = Option("--json", "print JSON")

_RED, _GREEN, _YELLOW, _BOLD = 31, 32, 33, 1
_COLOURS = {"RUNNING": _GREEN, "PENDING": _YELLOW} | dict.fromkeys(
    ("FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"), _RED
)


def print_object(call: Call, value: object) -> None:
    call.write(json.dumps(value) + "\n")


async def print_json(call: Call, items: Iterable[object]) -> None:
    lines = (
        f"{',' if position else ''}\n{json.dumps(item)}" for position, item in enumerate(items)
    )
    await print_lines(call, chain(["["], lines, ["\n]\n"]))


async def print_rows(call: Call, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table, widths = [tuple(header)], list(map(len, header))
    async for some in paced(map(_texts, rows)):
        table += some
        columns = zip(widths, zip(*some, strict=True), strict=True)
        widths = [max(width, *map(len, texts)) for width, texts in columns]
    template = "  ".join(f"%-{width}s" for width in widths)

    def plain(row: tuple[str, ...]) -> str:
        return (template % row).rstrip() + "\n"

    def coloured(row: tuple[str, ...]) -> str:
        cells = []
        for name, text, width in zip(header, row, widths, strict=True):
            colour = _BOLD if row is table[0] else _COLOURS.get(text) if name == "STATE" else None
            padding = " " * (width - len(text))
            cells.append((f"\x1b[{colour}m{text}\x1b[0m" if colour else text) + padding)
        return "  ".join(cells).rstrip() + "\n"

    await print_lines(call, map(coloured if Field.COLOUR in call.fields else plain, table))


def _texts(row: Sequence[object]) -> tuple[str, ...]:
    texts = tuple(map(str, row))
    return texts if "".join(texts).isprintable() else tuple(map(printable, texts))
