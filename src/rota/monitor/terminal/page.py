"""A job's page, for the full-screen view and as plain text. Nothing in it is read as markup."""

from bisect import bisect_left
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from rota.controller.call import printable
from rota.monitor.columns import SHEETS, Column, Row, Series, duration, facts, series
from rota.monitor.highlight import pieces
from rota.monitor.rows import JobPage

STYLES = {
    "good": "green",
    "fair": "yellow",
    "poor": "bold red",
    "faint": "dim",
    "directive": "bold cyan",
    "module": "bold magenta",
    "comment": "dim",
    "string": "green",
    "variable": "yellow",
    "keyword": "blue",
    "": "",
}
_BLOCKS = " ▁▂▃▄▅▆▇█"
_CHART_WIDTH, _CHART_HEIGHT = 60, 3
_UNFOLDED = 2**16


def cell(column: Column, row: Row) -> Text:
    return Text(column.text(row), STYLES[column.tone(row)], end="")


def drawn(page: JobPage) -> RenderableType:
    return Group(*_sections(page))


def as_text(page: JobPage, has_colour: bool) -> str:
    console = Console(width=_UNFOLDED, color_system="standard" if has_colour else None)
    with console.capture() as capture:
        console.print(drawn(page))
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())


def _sections(page: JobPage) -> Iterator[RenderableType]:
    yield Text(printable(f"Job {page['id']}  {page['name'] or ''}") + "\n", "bold")
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for column in facts(page):
        grid.add_row(column.title, cell(column, page))
    yield grid

    yield Text("\nNodes", "bold")
    columns, nodes = SHEETS["nodes"].columns, Table(box=None, pad_edge=False, header_style="dim")
    for column in columns:
        nodes.add_column(column.title, justify="right" if column.kind.width else "left")
    for node in page["node_details"]:
        nodes.add_row(*(cell(column, node) for column in columns))
    yield nodes if page["node_details"] else Text("It has no nodes at present.", "dim")

    for each in series(page["history"]):
        length = duration(page["history"][-1]["elapsed_s"])
        yield Text.assemble(
            (f"\n{each.title}", "bold"), (f"  0 to {each.top}, over {length}", "dim")
        )
        yield Text("\n".join(_chart(each)), "cyan", no_wrap=True)

    yield Text("\nScript", "bold")
    if page["script"]:
        yield Text.assemble(*((text, STYLES[kind]) for kind, text in pieces(page["script"])))
    if page["script_notice"]:
        yield Text(printable(page["script_notice"]), "dim")


def _chart(each: Series) -> Iterator[str]:
    ends, levels = [end for end, _ in each.steps], []
    for column in range(_CHART_WIDTH):
        height = each.steps[bisect_left(ends, (column + 0.5) / _CHART_WIDTH)][1]
        # A thin line tells nought from unknown.
        levels.append(0 if height is None else max(1, round(height * 8 * _CHART_HEIGHT)))
    for line in reversed(range(_CHART_HEIGHT)):
        yield "│" + "".join(_BLOCKS[max(0, min(8, level - 8 * line))] for level in levels)
