"""Tables and JSON for the `rota` commands."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain

from rota.controller.call import Call, printable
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
    table = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in table) for column in range(len(header))]
    has_colour = Field.COLOUR in call.fields

    def line(row: list[str]) -> str:
        cells = []
        for name, text, width in zip(header, row, widths, strict=True):
            colour = _BOLD if row is table[0] else _COLOURS.get(text) if name == "STATE" else None
            padding = " " * (width - len(text))
            cells.append(
                (f"\x1b[{colour}m{text}\x1b[0m" if colour and has_colour else text) + padding
            )
        return "  ".join(cells).rstrip() + "\n"

    await print_lines(call, map(line, table))
