"""The examples in docs/python.md."""

import re
import sys

from tests.integration.needs import ROOT

PAGE = ROOT / "docs" / "python.md"


def test_every_example_runs(cluster):
    *programs, suite = re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text())
    for program in programs:
        cluster.ok(sys.executable, "-c", program)
    (cluster.work / "test_it.py").write_text(suite)
    assert "1 passed" in cluster.ok(sys.executable, "-m", "pytest", "--strict-markers")
