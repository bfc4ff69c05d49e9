"""Slurm's clients, unmodified. Each program in `clients/` does real work through one of them, with
a failure and a cancellation, and checks what the client reports."""

from pathlib import Path

import pytest

from tests.cluster import eventually

pytestmark = pytest.mark.timeout(400)

# What the cluster has on record afterwards. A failing task of Dask's is no failing job.
ALL = {"COMPLETED", "FAILED", "CANCELLED"}
STATES = {
    "submitit": ALL,
    "dask": {"CANCELLED"},
    "snakemake": ALL,
    "parsl": {"FAILED", "CANCELLED"},
    "psij": {"COMPLETED", "CANCELLED"},  # Its job script keeps the exit code to itself.
    "reframe": ALL,
    "simple_slurm": ALL,
}


@pytest.mark.parametrize("client", STATES)
def test_a_client_runs_work_and_sees_a_failure_and_a_cancellation(sealed, client):
    config = '[cluster]\nkill_after = "2s"'
    cluster = sealed.host().up("--nodes=2", "--cpus=4", "--mem=16G", config=config)
    with cluster.spawn("python", Path(__file__).with_name("clients") / f"with_{client}.py") as run:
        try:
            assert run.wait(300) == 0
        finally:
            run.kill()
    eventually(lambda: not cluster.json("jobs"))
    assert {job["state"] for job in cluster.json("jobs", "--all")} >= STATES[client]
