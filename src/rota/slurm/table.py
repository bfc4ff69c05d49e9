"""The format strings of squeue and sinfo, and the printing of long listings."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from rota.controller.call import Call, printable
from rota.controller.pacing import gathered, ordered, paced

Row = TypeVar("Row")

MAX_WIDTH = 4096
_PLAIN = bytes(range(32, 127))
_SHORT = re.compile(r"(\.?)(#|[0-9]*)(.?)(.*)", re.DOTALL)
_LONG = re.compile(r"([^:]*)(?:(:)(\.?)([0-9]*)(.*))?", re.DOTALL)


class Spared(Enum):
    """What Slurm leaves whole, in some columns, when the width is too small."""

    HEADER = auto()  # of a column that is aligned right
    VALUE = auto()  # the same
    STAR = auto()  # at the end of the value


class Column(NamedTuple, Generic[Row]):
    letter: str  # for -o
    names: str  # for -O
    header: str
    show: Callable[[Row], object]
    order: Callable[[Row], Any] | None = None  # for -S, where the text would sort wrongly
    is_constant: bool = False
    spared: Spared | None = None

    def sort_key(self, row: Row) -> Any:
        value = (self.order or self.show)(row)
        return isinstance(value, str), value  # A column of numbers may also hold "n/a".


def constant(letter: str, names: str, header: str, text: str) -> Column[Any]:
    return Column(letter, names, header, lambda _: text, is_constant=True)


def constants(listing: str) -> list[Column[Any]]:
    """Columns that never vary in Rota, each written `[letter/]Name:HEADER=text`."""
    return [constant(*found) for found in re.findall(r"(?:(\w)/)?([\w-]+):(\S+?)=(\S+)", listing)]


class Cell(NamedTuple, Generic[Row]):
    column: Column[Row]
    width: int | None = 0  # 0 is as wide as each value; None, as the widest
    right: bool = False
    suffix: str = ""


def literal(text: str) -> Cell[Any]:
    return Cell(constant("", "", "", ""), suffix=text)


class Columns(Generic[Row]):
    def __init__(self, *columns: Column[Row]) -> None:
        self.all = columns
        self.by_letter = {column.letter: column for column in columns if column.letter}
        self.by_name = {name.lower(): column for column in columns for name in column.names.split()}

    def parse_short(self, text: str, unknown: Callable[[str], None]) -> list[Cell[Row]]:
        if text == "%all":
            return self.parse_short(
                "%" + "|%".join(sorted(self.by_letter, key=str.swapcase)), unknown
            )
        prefix, *pieces = text.split("%")
        cells = [literal(prefix)] if prefix else []
        for match in filter(None, map(_SHORT.fullmatch, filter(None, pieces))):
            dot, width, letter, suffix = match.groups()
            if column := self.by_letter.get(letter):
                cells.append(
                    Cell(column, None if width == "#" else _width(width), bool(dot), suffix)
                )
            else:
                unknown(letter)
                cells.append(literal(f"%{match[0]}"))
        return cells

    def parse_long(self, text: str, unknown: Callable[[str], None]) -> list[Cell[Row]]:
        cells = []
        for match in filter(None, map(_LONG.fullmatch, filter(None, text.split(",")))):
            name, colon, dot, width, suffix = match.groups("")
            if column := self.by_name.get(name.strip().lower()):
                cells.append(Cell(column, _width(width) if colon else 20, bool(dot), suffix))
            else:
                unknown(name)
        return cells

    async def sorted(self, rows: list[Row], text: str) -> list[Row]:
        for sign, key in reversed(re.findall(r"([-+]?)([^-+,#]+)", text)):
            if column := self.by_letter.get(key) or self.by_name.get(key.lower()):
                rows = await ordered(rows, column.sort_key, reverse=sign == "-")
        return rows


def _width(digits: str) -> int:
    return min(int(digits[:9] or 0), MAX_WIDTH)


async def print_table(
    call: Call,
    cells: Sequence[Cell[Row]],
    rows: Iterable[Row],
    header: bool,
    in_common: Callable[[list[Row]], Container[str]] = lambda _: (),
) -> None:
    """`in_common` gives the letters of columns that are the same for some rows."""
    if any(cell.width is None for cell in cells):
        rows = await gathered(rows)
        cells = [cell if cell.width is not None else _fitted(cell, rows) for cell in cells]
    if header:
        call.write("".join(_format(c, Spared.HEADER) % (c.column.header,) for c in cells) + "\n")
    parts = [(cell.column.letter, _format(cell, Spared.VALUE), _shown(cell)) for cell in cells]

    async for some in paced(rows, call.flush):
        same, template, columns = in_common(some), "", []
        for letter, part, show in parts:
            if letter in same:
                template += (part % printable(str(show(some[0])))).replace("%", "%%")
            else:
                template += part
                columns.append(map(show, some))
        # Column by column, and with one look for what may not be printable, which is far quicker.
        table, template = list(zip(*columns, strict=True)) or [()] * len(some), template + "\n"
        text = "".join(map(template.__mod__, table))
        if not text.isascii() or len(text.encode().translate(None, _PLAIN)) > len(some):
            text = "".join(template % tuple(printable(str(v)) for v in values) for values in table)
        call.write(text)


def _fitted(cell: Cell[Row], rows: list[Row]) -> Cell[Row]:
    texts = (cell.column.header, *(str(cell.column.show(row)) for row in rows))
    return cell._replace(width=max(map(len, texts)))


def _shown(cell: Cell[Row]) -> Callable[[Row], object]:
    show, width = cell.column.show, cell.width
    if not width or cell.column.spared is not Spared.STAR:
        return show
    return lambda row: re.sub(rf"(?<=^.{{{width - 1}}}).*(?=\*$)", "", str(show(row)))


def _format(cell: Cell[Any], part: Spared) -> str:
    cut = "" if cell.right and cell.column.spared is part else f".{cell.width}"
    size = f"{'' if cell.right else '-'}{cell.width}{cut}" if cell.width else ""
    return f"%{size}s{cell.suffix.replace('%', '%%')}"


async def print_lines(call: Call, lines: Iterable[str]) -> None:
    """In chunks, so that a long listing delays nobody. Each line brings its own ending."""
    async for some in paced(lines, call.flush):
        call.write("".join(some))
