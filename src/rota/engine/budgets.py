"""A job with a time limit starts only if its budgets can pay for all of it. One without draws on
them as it goes, and is ended when one runs out."""

from math import inf

from rota.engine import lifecycle
from rota.engine.cluster import Cluster
from rota.model.job import State


def enforce(cluster: Cluster) -> None:
    ledger, now = cluster.ledger, cluster.now
    if now < ledger.budgets_due_at:
        return
    ledger.budgets_due_at = inf
    for job_id, standing in list(ledger.running.items()):
        job = cluster.jobs[job_id]
        if not standing.budgets or job.state is not State.RUNNING or job.spec.time_limit_s:
            continue
        for cap in standing.budgets:
            if not standing.entries[job_id].is_charged_for(cap.rule.counts):
                continue
            if (due_at := cap.runs_out_at(now)) <= now + 0.001:
                job.reason, job.detail = "TimeLimit", f"its budget ran out: {cap}"
                lifecycle.wind_up(cluster, job, State.TIMEOUT)
                break
            ledger.budgets_due_at = min(ledger.budgets_due_at, due_at)
