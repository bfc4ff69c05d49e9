"""Submitting many jobs as one change."""

from collections.abc import Iterator
from contextlib import contextmanager

from rota.engine.cluster import Cluster
from rota.model.errors import Refused


@contextmanager
def all_or_none(cluster: Cluster) -> Iterator[None]:
    """After a refusal, take back the jobs that were submitted in here. None can have started."""
    first, changes = cluster.next_id, cluster.output.changes
    logs = [(log, len(log)) for log in (changes.events, cluster.output.notices, cluster.stirred)]
    cluster.admitted = {}
    try:
        yield
    except Refused:
        ids = range(first, cluster.next_id)
        for job_id in reversed(ids):
            cluster.withdraw(job := cluster.jobs[job_id])
            del cluster.jobs[job_id], changes.jobs[job_id]
            cluster.keyed.pop(job.key, None)
            cluster.families.pop(job_id, None)
        for log, length in logs:
            del log[length:]
        cluster.next_id = first
        raise
    finally:
        cluster.admitted = None
