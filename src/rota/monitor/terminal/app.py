"""The full-screen view. Each cluster is read on its own, so a slow one holds up no other."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Input, Static, TabbedContent, TabPane

from rota.controller.call import printable
from rota.model.errors import Refused
from rota.model.units import counted
from rota.monitor.columns import Row, Sheet
from rota.monitor.sources.source import Reading, Source
from rota.monitor.terminal.page import drawn
from rota.monitor.terminal.table import Table

_REST = 4  # times as long as a reading took, so that watching never keeps a cluster busy


class JobScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "dismiss", "Back")]

    def __init__(self, source: Source, job_id: str) -> None:
        super().__init__()
        self._source, self._job_id = source, job_id

    def compose(self) -> ComposeResult:
        with VerticalScroll():
            yield Static("Reading...", id="page")
        yield Footer()

    def on_mount(self) -> None:
        self.run_worker(self._keep_reading())

    async def _keep_reading(self) -> None:
        view = self.query_one("#page", Static)
        while True:
            try:
                view.update(drawn(await self._source.page(self._job_id)))
            except Refused as refusal:
                view.update(Text(printable(str(refusal)), "red"))
            await asyncio.sleep(self._source.period_s)


class Top(App[None]):
    TITLE = "rota top"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "VerticalScroll"
    CSS = """
    TabbedContent { height: 1fr; }
    #summary { padding: 0 1; background: $panel; }
    #errors { padding: 0 1; color: $text-error; background: $error 15%; max-height: 30%; }
    #filter { border: none; height: 1; padding: 0 1; }
    #page { padding: 1 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "Filter"),
        Binding("escape", "unfilter", show=False),
        Binding("tab", "turn(1)", "Next tab", priority=True),
        Binding("shift+tab", "turn(-1)", show=False, priority=True),
        *(Binding(str(at + 1), f"go({at})", show=False) for at in range(4)),
        Binding("f5", "read", "Refresh"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(
        self, sources: Sequence[Source], sheets: dict[str, Sheet], first: str, words: str = ""
    ) -> None:
        super().__init__()
        self.tables = {name: Table(sheet) for name, sheet in sheets.items()}
        self.readings: dict[Source, Reading] = {}
        self._due = {source: asyncio.Event() for source in sources}
        self._tabs = TabbedContent(initial=first)
        self._summary, self._errors = Static(id="summary"), Static(id="errors")
        self._filter = Input(words, "Words to look for", id="filter")
        self._errors.display, self._filter.display = False, bool(words)

    @property
    def table(self) -> Table:
        return self.tables[self._tabs.active]

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._errors
        with self._tabs:
            for name, table in self.tables.items():
                yield TabPane(table.sheet.title, table, id=name)
        yield self._filter
        yield Footer()

    def on_mount(self) -> None:
        for source in self._due:
            self.run_worker(self._keep_reading(source))

    async def _keep_reading(self, source: Source) -> None:
        while True:
            self._due[source].clear()
            began = time.monotonic()
            self.readings[source] = await source.read({"running", self._tabs.active or "running"})
            rest_s = max(source.period_s, _REST * (time.monotonic() - began))
            self._draw()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._due[source].wait(), rest_s)

    def _rows(self, sheet: str) -> list[Row]:
        return [
            {**row, "source": source}
            for source, reading in self.readings.items()
            for row in reading.sheets.get(sheet, ())
        ]

    def _draw(self) -> None:
        if not self._tabs.active:
            return
        self.table.words = self._filter.value
        self.table.show(self._rows(self._tabs.active))
        errors = [f"{s.name}: {e}" for s, each in self.readings.items() for e in each.errors]
        self._errors.update(Text("\n".join(map(printable, errors))))
        self._errors.display = bool(errors)
        waiting = [source.name for source in self._due if source not in self.readings]
        state = f"reading {', '.join(waiting)}..." if waiting else time.strftime("%H:%M:%S")
        totals = _totals(self._rows("running"))
        self._summary.update(Text.assemble((self.TITLE, "bold"), f"   {totals}   ", (state, "dim")))

    @on(TabbedContent.TabActivated)
    def _turned(self) -> None:
        self.table.focus()
        self._draw()
        for source, reading in self.readings.items():
            if self._tabs.active not in reading.sheets and not reading.errors:
                self._due[source].set()

    @on(Table.Chosen)
    def _open(self, chosen: Table.Chosen) -> None:
        self.push_screen(JobScreen(chosen.row["source"], chosen.row["id"]))

    @on(Input.Changed)
    def _filtered(self, changed: Input.Changed) -> None:
        if self._tabs.active:
            self.table.filter(changed.value)

    @on(Input.Submitted)
    def _leave_filter(self) -> None:
        self._filter.display = bool(self._filter.value)
        self.table.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("filter", "turn", "go", "read") or len(self.screen_stack) == 1

    def action_filter(self) -> None:
        self._filter.display = True
        self._filter.focus()

    def action_unfilter(self) -> None:
        self._filter.value = ""
        self._leave_filter()

    def action_go(self, at: int) -> None:
        self.set_focus(None)  # A table that kept the focus would bring its tab back.
        self._tabs.active = list(self.tables)[at % len(self.tables)]
        self.call_after_refresh(self.table.focus)

    def action_turn(self, step: int) -> None:
        self.action_go(list(self.tables).index(self._tabs.active) + step)

    def action_read(self) -> None:
        for due in self._due.values():
            due.set()


def _totals(running: list[Row]) -> str:
    text = (
        f"{counted(len(running), 'job')} on {counted(sum(j['cpus'] or 0 for j in running), 'CPU')}"
    )
    known = [job for job in running if job["cpu_efficiency"] is not None]
    idle = sum(job["cpus"] * max(0, 1 - job["cpu_efficiency"] / 100) for job in known)
    return f"{text}, of which {idle:,.1f} sit idle" if known else text
