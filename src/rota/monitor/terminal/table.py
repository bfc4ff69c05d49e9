"""A sorted, filtered table that formats only the rows in sight, however many it has."""

from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from rota.monitor.columns import Column, Row, Sheet
from rota.monitor.terminal.page import cell

_WIDEST_TEXT, _GAP = 32, 2
_LONGEST_MEASURED = 20


class Table(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"table--header", "table--cursor"}
    DEFAULT_CSS = """
    Table { height: 1fr; scrollbar-size: 1 1; }
    Table > .table--header { background: $panel; text-style: bold; }
    Table > .table--cursor { background: $primary 35%; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "Job page"),
        Binding("up", "move(-1, 0)", show=False),
        Binding("down", "move(1, 0)", show=False),
        Binding("pageup", "move(0, -1)", show=False),
        Binding("pagedown", "move(0, 1)", show=False),
        Binding("home", f"move({-(2**31)}, 0)", show=False),
        Binding("end", f"move({2**31}, 0)", show=False),
    ]

    class Chosen(Message):
        def __init__(self, row: Row) -> None:
            super().__init__()
            self.row = row

    def __init__(self, sheet: Sheet) -> None:
        super().__init__()
        self.sheet, self.words, self.is_reversed = sheet, "", False
        self.rows: list[Row] = []
        self.cursor = 0
        self._all: list[Row] = []
        self._widths = [0] * len(sheet.columns)
        # Each column's key is the first letter of its title that is still free. `q` quits.
        self._letters: dict[str, Column] = {}
        for column in sorted(sheet.columns, key=lambda column: column.key == "cluster"):
            free = (c for c in column.title.lower() if c not in (*self._letters, "q", " "))
            self._letters[next(free, column.key)] = column

    def show(self, rows: list[Row]) -> None:
        """The cursor keeps to its job, unless it is at the top, where the worst is."""
        chosen = _identity(self.rows[self.cursor]) if self.cursor else None
        self._all, self.rows = rows, self.sheet.arrange(rows, self.words, self.is_reversed)
        places = (at for at, row in enumerate(self.rows) if _identity(row) == chosen)
        self.cursor = next(places, min(self.cursor, max(0, len(self.rows) - 1))) if chosen else 0
        self._widths = [self._width(column) for column in self.sheet.columns]
        self.virtual_size = Size(sum(self._widths) + _GAP * len(self._widths), len(self.rows) + 1)
        self.refresh()

    def filter(self, words: str) -> None:
        self.words, self.cursor = words, 0
        self.show(self._all)
        self.scroll_to(y=0, animate=False)

    def sort_by(self, column: Column) -> None:
        self.is_reversed = column == self.sheet.order and not self.is_reversed
        self.sheet = self.sheet._replace(order=column)
        self.filter(self.words)

    def _width(self, column: Column) -> int:
        width = column.kind.width
        if not width:
            values = sorted({row[column.key] for row in self.rows}, key=lambda v: len(str(v)))
            texts = (column.text({column.key: value}) for value in values[-_LONGEST_MEASURED:])
            width = max(map(cell_len, texts), default=0)
            width = width if column == self.sheet.columns[-1] else min(width, _WIDEST_TEXT)
        return max(width, len(column.title) + 1)

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        at, style = top + y - 1, self.rich_style
        cells = []
        if y == 0:
            style += self.get_component_rich_style("table--header")
            cells = [self._title(column) for column in self.sheet.columns]
        elif at < len(self.rows):
            style += self.get_component_rich_style("table--cursor") if at == self.cursor else None
            cells = [cell(column, self.rows[at]) for column in self.sheet.columns]
        for text, column, width in zip(cells, self.sheet.columns, self._widths, strict=False):
            text.truncate(width, overflow="ellipsis")
            text.align("right" if column.kind.width else "left", width)
        line = Text.assemble(" ", Text(" " * _GAP).join(cells), end="")
        strip = Strip(line.render(self.app.console)).apply_style(style)
        return strip.crop_extend(left, left + self.size.width, style)

    def _title(self, column: Column) -> Text:
        arrow = "▲▼"[self.is_reversed] if column == self.sheet.order else ""
        title = Text(column.title + arrow)
        letter = next(key for key, each in self._letters.items() if each == column)
        if (at := column.title.lower().find(letter)) >= 0:
            title.stylize("underline", at, at + 1)
        return title

    def on_key(self, event: events.Key) -> None:
        if column := self._letters.get(event.key):
            self.sort_by(column)

    def on_click(self, event: events.Click) -> None:
        x = event.x + self.scroll_offset.x
        if event.y == 0:
            for column, width in zip(self.sheet.columns, self._widths, strict=True):
                x -= width + _GAP
                if x < 0:
                    return self.sort_by(column)
            return None
        self.action_move(self.scroll_offset.y + event.y - 1 - self.cursor, 0)
        return self.action_choose() if event.chain > 1 else None

    def action_move(self, lines: int, pages: int) -> None:
        wanted = self.cursor + lines + pages * (self.size.height - 2)
        self.cursor = max(0, min(wanted, len(self.rows) - 1))
        # With the line above it, which the header covers.
        self.scroll_to_region(Region(self.scroll_offset.x, self.cursor, 1, 2), animate=False)
        self.refresh()

    def action_choose(self) -> None:
        if self.rows and "id" in self.rows[self.cursor]:
            self.post_message(self.Chosen(self.rows[self.cursor]))


def _identity(row: Row) -> tuple[object, ...]:
    return row["cluster"], row.get("id") or row["name"], row.get("scope"), row.get("user")
