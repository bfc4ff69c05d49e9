import signal

import pytest
from hypothesis import settings

from tests.cluster import Cluster, eventually

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# A shell starts background work with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def fresh(tmp_path):
    """A cluster of the test's own, not yet started."""
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def _shared(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("shared"))
    config = '[cluster]\nkill_after = "2s"\n'
    try:
        yield cluster.up("--nodes=1", "--cpus=4", "--mem=16000", "--gpus=2", config=config)
    finally:
        cluster.close()


@pytest.fixture
def cluster(_shared, tmp_path):
    """An idle node n1 with 4 CPUs, 16000M and 2 made-up GPUs. Earlier tests' jobs are on record."""
    _shared.work = tmp_path
    yield _shared
    _shared.ok("scancel", "--me", "--signal=KILL")
    eventually(lambda: not _shared.ok("squeue", "-h"))
