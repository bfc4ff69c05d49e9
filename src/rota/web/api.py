"""The REST API. Each answer is the JSON of the matching command."""

import json
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

from litestar import Response, Router, get
from litestar.params import Parameter

from rota.monitor.columns import SHEETS
from rota.monitor.report import Report
from rota.monitor.rows import JobPage, JobRow, NodeRow
from rota.web.visitor import Log, Visitor

PREFIX = "/api/v1"

T = TypeVar("T")
Record = dict[str, Any]
JobId = Annotated[str, Parameter(description="A job or array (7), or an array's task (7_3)")]


class AnyText(Response[T]):
    """Paths need not be UTF-8, and only the standard encoder can carry those."""

    def render(self, content: Any, *_: Any, **__: Any) -> bytes:
        return json.dumps(content).encode()


@get("/jobs", summary="Jobs, newest first", sync_to_thread=True)
def jobs(
    visitor: Visitor,
    wanted: Annotated[str | None, Parameter(query="state", description="Such as RUNNING")] = None,
    user: str | None = None,
    array: Annotated[int | None, Parameter(description="Only this array's tasks", ge=0)] = None,
    before: Annotated[int | None, Parameter(description="Only lower ids", ge=0)] = None,
    limit: Annotated[int, Parameter(ge=1, le=1000)] = 100,
) -> AnyText[list[Record]]:
    """As `rota jobs --all --json`, a page at a time. The `Link` header leads to the next page."""
    query = {"state": wanted, "user": user, "array": array, "before": before, "limit": limit}
    page = visitor.view("history", **query)
    headers = {"X-Total-Count": str(page["total"])}
    if page["total"] > len(page["jobs"]) > 0:
        query = {k: v for k, v in query.items() if v} | {"before": page["jobs"][-1]["id"]}
        headers["Link"] = f'<{PREFIX}/jobs?{urlencode(query)}>; rel="next"'
    return AnyText(page["jobs"], headers=headers)


@get("/jobs/{job_id:str}", summary="One job", sync_to_thread=True)
def job(visitor: Visitor, job_id: JobId) -> Record:
    """As an entry of `rota jobs --json`."""
    found: list[Record] = visitor.ask("jobs", job_id)
    return next((each for each in found if str(each["id"]) == job_id), found[0])


@get("/jobs/{job_id:str}/page", summary="A job's use, nodes and script", sync_to_thread=True)
def page(visitor: Visitor, job_id: JobId) -> JobPage:
    """As `rota top ID --json`."""
    return visitor.view("page", job_id)


@get("/jobs/{job_id:str}/report", summary="What to ask for next time", sync_to_thread=True)
def report(visitor: Visitor, job_id: JobId) -> Report:
    """As `rota report ID --json`."""
    return visitor.ask("report", job_id)


@get("/jobs/{job_id:str}/events", summary="What has happened to a job", sync_to_thread=True)
def events(visitor: Visitor, job_id: JobId) -> list[Record]:
    """As `rota events ID --json`."""
    return visitor.ask("events", job_id)


@get("/jobs/{job_id:str}/why", summary="What a job waits for", sync_to_thread=True)
def why(visitor: Visitor, job_id: JobId) -> Record:
    """As `rota why ID --json`."""
    return visitor.ask("why", job_id)


@get("/jobs/{job_id:str}/logs", summary="The end of a job's output", sync_to_thread=True)
def logs(visitor: Visitor, job_id: JobId) -> list[Log]:
    """The last 64 KiB of each file, for the job's owner and administrators."""
    return visitor.logs(job_id)


@get("/running", summary="Running jobs, least efficient first", sync_to_thread=True)
def running(visitor: Visitor) -> list[JobRow]:
    """As `rota top --json`."""
    return SHEETS["running"].arrange(visitor.view("running"))


@get("/nodes", summary="Nodes", sync_to_thread=True)
def nodes(visitor: Visitor) -> list[NodeRow]:
    """As `rota top --tab nodes --json`."""
    return visitor.view("nodes")


@get("/queues", summary="Queues", sync_to_thread=True)
def queues(visitor: Visitor) -> list[Record]:
    """As `rota queue --json`."""
    return visitor.ask("queue")


@get("/limits", summary="Limits, and their use", sync_to_thread=True)
def limits(visitor: Visitor) -> list[Record]:
    """As `rota limits --json`."""
    return visitor.ask("limits")


ROUTER = Router(
    PREFIX,
    route_handlers=[jobs, job, page, report, events, why, logs, running, nodes, queues, limits],
    response_class=AnyText,
)
