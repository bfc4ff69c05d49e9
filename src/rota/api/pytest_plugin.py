"""The fixture `rota_cluster`, which pytest finds wherever Rota is installed."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

import rota


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "rota(nodes, cpus, mem, gpus, config): the shape of the test's rota_cluster"
    )


@pytest.fixture
def rota_cluster(request: pytest.FixtureRequest) -> Iterator[rota.LocalCluster]:
    """A private Rota cluster, with sbatch, squeue and the rest first on PATH."""
    marker = request.node.get_closest_marker("rota")
    with rota.LocalCluster(**marker.kwargs if marker else {}) as cluster:
        yield cluster
