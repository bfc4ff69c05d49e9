"""The gang's driver. Its workers take the room that the gang holds, so they never queue."""

import os

from dask_jobqueue import SLURMCluster
from distributed import Client

cluster = SLURMCluster(
    cores=1,
    memory="1GB",
    walltime="00:10:00",
    nanny=False,
    job_extra_directives=["--gang=dask:workers"],
    interface=os.environ.get("INTERFACE"),  # such as ib0
    scheduler_options={"dashboard_address": None},
)
with cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2)
    print("sum of squares:", client.submit(sum, client.map(pow, range(100), [2] * 100)).result())
