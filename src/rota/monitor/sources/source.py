"""What every cluster can be asked, and Rota's own answers."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from rota.client.request import Controller, RequestFailed
from rota.engine.accounting.caps import show_amount
from rota.model.errors import Refused
from rota.model.limits import RULES
from rota.model.usage import percent
from rota.monitor.rows import JobPage


class Reading(NamedTuple):
    sheets: dict[str, list[Any]]
    errors: list[str]


class Source(Protocol):
    name: str
    period_s: float

    async def read(self, sheets: Iterable[str]) -> Reading:
        """As much of these sheets as can be had. A failure is among the errors."""

    async def page(self, job_id: str) -> JobPage:
        """Raises `Refused` if there is none."""


class Own:
    name, period_s = "rota", 2.0

    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    async def read(self, sheets: Iterable[str]) -> Reading:
        try:
            rows = {s: await asyncio.to_thread(read_sheet, self._controller, s) for s in sheets}
        except RequestFailed as error:
            return Reading({}, [str(error)])
        return Reading(rows, [])

    async def page(self, job_id: str) -> JobPage:
        try:
            page: JobPage = await asyncio.to_thread(self._controller.ask, "_view", "page", job_id)
        except RequestFailed as error:
            raise Refused(str(error)) from None
        return page


def read_sheet(controller: Controller, name: str) -> list[Any]:
    if name == "limits":
        return [
            _limit(row)
            for row in controller.ask("limits")
            if row["limit"] is not None or row["used"]
        ]
    rows: list[Any] = controller.ask("_view", name)
    return rows


def _limit(row: dict[str, Any]) -> dict[str, Any]:
    """Each limit has a unit of its own, so its amounts bring their text."""
    amounts = {"limit": row["limit"], "used": None if row["per_job"] else row["used"]}
    rule, share = RULES[row["name"]], percent(amounts["used"], amounts["limit"])
    texts = {f"{k}_text": show_amount(rule, v) for k, v in amounts.items() if v is not None}
    return row | amounts | texts | {"cluster": Own.name, "used_percent": share}
