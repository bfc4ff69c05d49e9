"""The rules of `rota warn`, and its memory of what it has said."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rota.model.units import counted
from rota.monitor.columns import duration
from rota.monitor.rows import JobRow, NodeRow
from rota.monitor.sources.source import Reading
from rota.wire.files import write_atomically

_OVERLOADED, _UNDERLOADED = 1.2, 0.9  # a node's load, for each of its processors


class Rules(NamedTuple):
    threshold: float = 10  # percent
    min_age_s: float = 600

    def broken_by(self, job: JobRow, nodes: Mapping[str, NodeRow]) -> Iterator[tuple[str, str]]:
        """Each problem's name, and its facts. What is unknown accuses nobody."""
        loads = [
            (node["load"] / node["cpus"], name, node["load"], node["cpus"])
            for name in job["nodes"]
            if (node := nodes.get(name)) and node["load"] is not None and node["cpus"]
        ]
        if loads and max(loads)[0] > _OVERLOADED:
            _, name, load, size = max(loads)
            yield "overload", f"is on an overloaded node: {name} has load {load:g} on {size} CPUs"
        elapsed_s, efficiency = job["elapsed_s"] or 0, job["cpu_efficiency"]
        if elapsed_s <= self.min_age_s:
            return
        age = duration(elapsed_s)
        # A busy node may be running processes of the job that escape the accounts.
        is_quiet = loads and min(loads)[0] < _UNDERLOADED
        if efficiency is not None and efficiency < self.threshold and is_quiet:
            cpus = counted(job["cpus"] or 0, "CPU")
            yield "idle", f"is idle: it has used {efficiency:.1f}% of {cpus} for {age}"
        if unused := sum(mean < self.threshold for mean in job["gpu_means"]):
            gpus = f"{unused} of {counted(job['gpus'] or 0, 'GPU')}"
            yield "unused_gpus", f"holds unused GPUs: {gpus} under {self.threshold:g}% for {age}"


class Warned:
    def __init__(self, path: Path | None) -> None:
        """Without a file, nothing has been said before."""
        self._path = path
        self._told: dict[str, dict[str, list[str]]] = {}  # problems, by job, by cluster
        with suppress(FileNotFoundError, ValueError):
            self._told = json.loads(path.read_bytes()) if path else {}

    def news(
        self, cluster: str, reading: Reading, rules: Rules
    ) -> Iterator[tuple[JobRow, dict[str, str]]]:
        before = self._told.get(cluster, {})
        # A job is forgotten once it has gone, which a reading with errors does not prove.
        told = self._told[cluster] = dict(before) if reading.errors else {}
        nodes = {node["name"]: node for node in reading.sheets.get("nodes", ())}
        for job in reading.sheets.get("running", ()):
            old = before.get(job["id"], [])
            new = {name: facts for name, facts in rules.broken_by(job, nodes) if name not in old}
            if old or new:
                told[job["id"]] = [*old, *new]
            if new:
                yield job, new

    def save(self) -> None:
        if self._path:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._path, json.dumps(self._told).encode(), 0o600)
