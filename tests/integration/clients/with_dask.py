import subprocess

import pytest
from dask_jobqueue import SLURMCluster
from distributed import Client

shape = {"cores": 1, "memory": "1GB", "walltime": "00:10:00", "nanny": False, "interface": "lo"}
options = {"log_directory": "logs", "scheduler_options": {"dashboard_address": None}}

with SLURMCluster(**shape, **options) as cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2)
    assert client.submit(sum, client.map(abs, range(-10, 0))).result() == 55
    with pytest.raises(ZeroDivisionError):
        client.submit(divmod, 1, 0).result()

    # A worker's job is cancelled under it, and the other carries on.
    subprocess.run(["scancel", "1"], check=True)
    subprocess.run(["rota", "wait", "1"])
    assert client.submit(pow, 2, 10).result() == 1024

# A job that never starts is one that Dask itself must cancel.
with SLURMCluster(**shape, **options, job_extra_directives=["--hold"]) as cluster:
    cluster.scale(jobs=1)
    cluster.sync(cluster._correct_state)
