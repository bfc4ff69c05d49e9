"""rota housekeeping."""

import time
from typing import Any

from rota.cli.output import JSON, print_json, print_rows
from rota.controller.call import Call
from rota.engine import chores
from rota.engine.cluster import Cluster
from rota.model import hostlist
from rota.model.chore import Chore, ChoreKind
from rota.model.errors import Refused
from rota.model.selector import Selector
from rota.model.units import format_duration
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError
from rota.slurm.values import listed, signal_number


def _selected(call: Call, args: Arguments, texts: list[str]) -> list[tuple[Chore, list[str]]]:
    """Housekeeping, and its nodes, as far as the options choose them."""
    selectors, chosen = [Selector.parse(text) for text in (*texts, *args.get("job", ()))], []
    cluster = call.service.cluster
    for chore in cluster.chores.values():
        job = cluster.jobs.get(chore.id.job)
        is_named = any(s.matches(job) if job else s.job == chore.id.job for s in selectors)
        is_named &= call.reader in (None, chore.uid)
        held = [s.node for s in chore.held if s.node in args.get("nodes", (s.node,))]
        if chore.kind is ChoreKind.HOUSEKEEPING and held and (is_named or not selectors):
            chosen.append((chore, held))
    return chosen


async def housekeeping(call: Call, args: Arguments) -> None:
    verb, *texts = args.operands or ["list"]
    if verb not in ("list", "kill"):
        raise UsageError(f"{verb!r} is not one of list, kill")
    if verb == "kill" and not (texts or args.keys() & {"job", "nodes", "all"}):
        raise UsageError("name jobs or --nodes, or give --all")
    rows = [
        {
            "job": chore.id.job if call.reader in (None, chore.uid) else None,
            "nodes": held,
            "active_nodes": [node for node in held if node in chore.active],
            "elapsed_s": time.time() - chore.started_at,
        }
        for chore, held in _selected(call, args, texts)
    ]

    def kill(cluster: Cluster) -> None:
        cluster.require_admin("kill housekeeping")
        if not (chosen := _selected(call, args, texts)) and "all" not in args:
            raise Refused("no such housekeeping is running")
        for chore, held in chosen:
            for node in (node for node in held if node in chore.active):
                chores.kill(cluster, chore, node, args.get("signal"))

    if verb == "kill":
        await call.change(kill)
    if "json" in args:
        await print_json(call, rows)
    else:
        await print_rows(
            call, ("JOBID", "NNODES", "ACTIVE", "RUNTIME", "NODELIST"), map(_cells, rows)
        )


def _cells(row: dict[str, Any]) -> tuple[object, ...]:
    counts = len(row["nodes"]), len(row["active_nodes"])
    return (
        row["job"] or "-",
        *counts,
        format_duration(row["elapsed_s"]),
        hostlist.compress(row["nodes"]),
    )


HOUSEKEEPING = Command(
    "housekeeping",
    "List the clean-up that is running after jobs, or kill it",
    "[list|kill] [ID...]",
    [
        Option("-j --job=IDS", "only after these jobs", listed, repeats=True),
        Option(
            "-w --nodes --targets=HOSTS",
            "only on these nodes",
            lambda text: set(hostlist.expand(text)),
        ),
        Option("-a --all", "kill all of it"),
        Option(
            "-s --signal=SIGNAL",
            "send just this, instead of SIGTERM and then SIGKILL",
            signal_number,
        ),
        JSON,
    ],
    housekeeping,
    "NNODES are still held, and ACTIVE still running. A node whose clean-up is killed drains.",
)
