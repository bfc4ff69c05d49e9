"""The dashboard. Its pages are made here, whole: they have no script, and load nothing else."""

from math import ceil
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import MediaType, Router, get
from litestar.params import Parameter
from litestar.response import Redirect

from rota.client.request import RequestFailed
from rota.controller.call import printable
from rota.model.job import State
from rota.monitor import columns as c
from rota.monitor.columns import SHEETS, Column
from rota.monitor.highlight import harmless, pieces
from rota.monitor.report import comparison
from rota.monitor.sources.source import read_sheet
from rota.web import drawing
from rota.web.visitor import Visitor

_ROWS_PER_PAGE, _WORST_SHOWN = 100, 10

_JOBS = (
    *(Column("Id", "label"), c.NAME, c.USER, c.QUEUE, c.IN_STATE, c.CPUS, c.GPUS),
    *(c.SUBMITTED, c.ELAPSED, Column("Nodes", "nodes", c.HOSTS), c.REASON),
)
_QUEUES = (
    c.NAME,
    Column("Default", "default", c.FLAG),
    Column("Accepts jobs", "enabled", c.FLAG),
    Column("Starts jobs", "started", c.FLAG),
    Column("Policy", "policy"),
    Column("Time limit", "max_time_s", c.DURATION, c.NONE),
    Column("Running", "running", c.COUNT),
    Column("Pending", "pending", c.COUNT),
    Column("Nodes", "nodes", c.HOSTS),
)
_EVENTS = Column("Time", "time", c.MOMENT), Column("Event", "name"), Column("Detail", "detail")

_templates = Environment(
    loader=PackageLoader("rota.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"c": c, "area": drawing.area, "pieces": pieces}
_templates.filters |= {"printable": printable, "harmless": harmless}


def render(template: str, title: str, visitor: Visitor | None, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(
        title=title, visitor=visitor, **values
    )


def _page(path: str) -> get:
    return get(path, media_type=MediaType.HTML, sync_to_thread=True)


class Pager:
    """Which rows of a long list are shown, and the links to the others."""

    def __init__(self, number: int, total: int, **query: object) -> None:
        self.number, self.total, self.query = number, total, query
        self.last = max(1, ceil(total / _ROWS_PER_PAGE))

    def link(self, **changes: object) -> str:
        return "?" + urlencode({k: v for k, v in (self.query | changes).items() if v})


def _offset(page: int) -> int:
    return (page - 1) * _ROWS_PER_PAGE


PageNumber = Annotated[int, Parameter(ge=1, le=10**7)]


@_page("/")
def overview(visitor: Visitor) -> str:
    nodes, running = visitor.view("nodes"), visitor.view("running")
    return render(
        "overview",
        "Overview",
        visitor,
        tiles=drawing.tiles(nodes, running, visitor.view("counts")),
        worst=SHEETS["running"].arrange(running)[:_WORST_SHOWN],
        nodes=nodes,
        queues=visitor.ask("queue"),
        queue_columns=_QUEUES,
    )


@_page("/running")
def running(
    visitor: Visitor, page: PageNumber = 1, sort: str = "", reverse: bool = False, q: str = ""
) -> str:
    sheet = SHEETS["running"]
    sheet = sheet._replace(order=next((k for k in sheet.columns if k.key == sort), sheet.order))
    rows = sheet.arrange(visitor.view("running"), q, reverse)
    pager = Pager(page, len(rows), sort=sheet.order.key, reverse=int(reverse), q=q)
    shown = rows[_offset(page) :][:_ROWS_PER_PAGE]
    return render("running", "Running", visitor, columns=sheet.columns, rows=shown, pager=pager)


@_page("/jobs")
def jobs(
    visitor: Visitor,
    page: PageNumber = 1,
    wanted: Annotated[str, Parameter(query="state")] = "",
    user: str = "",
    array: str = "",
    go: str = "",
) -> Any:
    if go.strip():
        return Redirect(f"/jobs/{quote(go.strip(), safe='')}")
    query = {"state": wanted or None, "user": user.strip() or None, "array": array or None}
    found = visitor.view("history", offset=_offset(page), limit=_ROWS_PER_PAGE, **query)
    states = [state for state in State if state is not State.REQUEUED]
    pager = Pager(page, found["total"], **query)
    return render(
        "jobs", "Jobs", visitor, columns=_JOBS, rows=found["jobs"], pager=pager, states=states
    )


@_page("/jobs/{job_id:str}")
def job(visitor: Visitor, job_id: str) -> str:
    page, report = visitor.view("page", job_id), visitor.ask("report", job_id)
    try:
        logs, no_logs = visitor.logs(page["id"]), "It has no output file."
    except RequestFailed as refusal:
        logs, no_logs = [], str(refusal)
    return render(
        "job",
        f"Job {page['id']}",
        visitor,
        page=page,
        report=report,
        comparison=list(comparison(report)) if report["cpus"] else [],
        why=visitor.ask("why", page["id"]) if page["state"] == State.PENDING else None,
        events=visitor.ask("events", page["id"]),
        event_columns=_EVENTS,
        logs=logs,
        no_logs=no_logs,
    )


@_page("/timeline")
def timeline(visitor: Visitor) -> str:
    found = visitor.view("timeline")
    drawn = drawing.Timeline(found["jobs"])
    return render("timeline", "Timeline", visitor, timeline=drawn, total=found["total"])


@_page("/nodes")
def nodes(visitor: Visitor) -> str:
    return render("nodes", "Nodes", visitor, nodes=visitor.view("nodes"))


@_page("/queues")
def queues(visitor: Visitor) -> str:
    return render("table", "Queues", visitor, columns=_QUEUES, rows=visitor.ask("queue"))


@_page("/limits")
def limits(visitor: Visitor) -> str:
    columns, rows = SHEETS["limits"].columns, read_sheet(visitor.controller, "limits")
    return render("table", "Limits", visitor, columns=columns, rows=rows)


ROUTER = Router(
    "/",
    route_handlers=[overview, running, jobs, job, timeline, nodes, queues, limits],
    include_in_schema=False,
)
