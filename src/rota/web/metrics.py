"""/metrics, for Prometheus."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from litestar import Response, get
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rota.monitor.columns import Row
from rota.web.visitor import Visitor

_FORMAT = "text/plain; version=0.0.4"


class Gauge(NamedTuple):
    name: str
    key: str
    help: str
    scale: float = 1


_NODES = (
    Gauge("node_cpus", "cpus", "CPUs of the node"),
    Gauge("node_booked_cpus", "booked_cpus", "CPUs that are booked"),
    Gauge("node_memory_bytes", "memory_bytes", "Memory of the node"),
    Gauge("node_booked_memory_bytes", "booked_memory_bytes", "Memory that is booked"),
    Gauge("node_gpus", "gpus", "GPUs of the node"),
    Gauge("node_booked_gpus", "booked_gpus", "GPUs that are booked"),
    Gauge("node_load", "load", "Load average over a minute"),
)
_QUEUES = (
    Gauge("queue_running_jobs", "running", "Jobs running in the queue"),
    Gauge("queue_pending_jobs", "pending", "Jobs waiting in the queue"),
)
_JOBS = (
    Gauge("job_cpus", "cpus", "CPUs that a running job has booked"),
    Gauge("job_cpu_efficiency_ratio", "cpu_efficiency", "CPU time over CPU time booked", 0.01),
    Gauge("job_memory_used_bytes", "memory_used_bytes", "Memory that a running job is using"),
    Gauge("job_gpu_use_ratio", "gpu_percent", "How busy a running job's GPUs are", 0.01),
)


class _Scrape(Collector):
    def __init__(self, visitor: Visitor) -> None:
        self._visitor = visitor

    def collect(self) -> Iterator[GaugeMetricFamily]:
        visitor = self._visitor
        counts = [{"state": state, "n": n} for state, n in visitor.view("counts").items()]
        nodes = [{**node, "n": 1} for node in visitor.view("nodes")]
        yield from _families([Gauge("jobs", "n", "Live jobs")], counts, state="state")
        yield from _families(
            [Gauge("node_state", "n", "1 for the node's state")], nodes, node="name", state="state"
        )
        yield from _families(_NODES, nodes, node="name")
        yield from _families(_QUEUES, visitor.ask("queue"), queue="name")
        # Prometheus keeps the label `job` for itself.
        yield from _families(_JOBS, visitor.view("running"), id="id", user="user", queue="queue")


def _families(
    gauges: Sequence[Gauge], rows: Sequence[Row], **labels: str
) -> Iterator[GaugeMetricFamily]:
    """A figure that is unknown has no series."""
    for gauge in gauges:
        family = GaugeMetricFamily(f"rota_{gauge.name}", gauge.help, labels=list(labels))
        for row in (row for row in rows if row[gauge.key] is not None):
            family.add_metric([row[key] for key in labels.values()], row[gauge.key] * gauge.scale)
        yield family


@get("/metrics", summary="Metrics for Prometheus", media_type=_FORMAT, sync_to_thread=True)
def metrics(visitor: Visitor) -> Response[bytes]:
    return Response(generate_latest(_Scrape(visitor)))
