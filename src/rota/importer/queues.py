"""Partitions, with their order and preemption."""

from rota.importer.cluster import minutes, seconds
from rota.importer.draft import Draft, Renames, Table, renamed, take, word
from rota.importer.lines import Line
from rota.importer.nodes import Node, compressed, with_defaults
from rota.model import hostlist
from rota.model.config import PreemptMode
from rota.model.units import format_memory, parse_memory
from rota.slurm.values import MAX_COUNT, listed, natural

_NO_LIMIT = ("0", "-1", "infinite", "unlimited")
_LEAST_BETWEEN_TIERS = 1_000_000  # to outweigh age and --nice too


def _count(text: str) -> int | None:
    return None if text.lower() in _NO_LIMIT else natural(text)


def _memory(text: str) -> str | None:
    return None if text.lower() in _NO_LIMIT else format_memory(parse_memory(text))


# The cluster may give these for every partition.
_DEFAULTS: Renames = {
    "defmempercpu": ("default_mem_per_cpu", _memory),
    "defmempergpu": ("default_mem_per_gpu", _memory),
    "defcpupergpu": ("default_cpus_per_gpu", _count),
}
_OWN: Renames = {
    "default": ("default", lambda text: text.lower() in ("yes", "true", "1") or None),
    "maxtime": ("max_time", minutes),
    "defaulttime": ("default_time", minutes),
    "maxnodes": ("max_nodes", _count),
    "qos": ("qos", lambda text: None if text.lower() in ("", "n/a") else text.lower()),
    "gracetime": ("grace_time", seconds),
    **_DEFAULTS,
}
# With one node, a limit on a node is a limit on the job.
_ON_ONE_NODE: Renames = {"maxmempernode": ("max_mem", _memory)}


def translate(draft: Draft, settings: Line, lines: list[Line], nodes: dict[str, Node]) -> None:
    shared = renamed(settings, _DEFAULTS)
    if take(settings, "schedulertype", str.lower).endswith("builtin"):
        shared["policy"] = "fcfs"
    sets = {"ALL": list(nodes)}
    for line in with_defaults(lines, "nodeset"):
        feature = take(line, "feature", str)
        having = [name for name, node in nodes.items() if feature in node.features]
        sets[line["nodeset"].text] = [*take(line, "nodes", hostlist.expand), *having]
    preemption = take(settings, "preempttype", str.lower, "none")
    mode = None if preemption.endswith("none") else _mode(settings)

    queues: dict[str, Table] = {}
    tiers: dict[str, int] = {}
    for line in with_defaults(lines, "partitionname"):
        name, named = line.pop("partitionname").text, take(line, "nodes", hostlist.expand)
        hosts = [h for each in named for h in sets.get(each.upper(), sets.get(each, [each]))]
        queue = queues[name] = draft.tables["queues", name]
        queue |= {"nodes": compressed(hosts)} | shared | renamed(line, _OWN)
        queue |= renamed(line, _ON_ONE_NODE) if queue.get("max_nodes") == 1 else {}
        both = take(line, "priority", natural, "1")
        tiers[name] = take(line, "prioritytier", natural, both)
        queue["priority"] = take(line, "priorityjobfactor", natural, both)
        if not preemption.endswith("none"):
            queue["preempt_mode"] = _mode(line) if "preemptmode" in line else mode
        draft.leave_out(line, name)

    if queues and not any(queue.get("default") for queue in queues.values()):
        # Rota would otherwise add `main`, with every node and no limit.
        queues[first := next(iter(queues))]["default"] = True
        draft.note("No partition is the default", f"{first} now is")
    _order(draft, queues, tiers)
    for name, queue in queues.items() if preemption.endswith("partition_prio") else ():
        lower = (other for other in queues if tiers[other] < tiers[name])
        queue["preempts"] = [other for other in lower if queues[other]["preempt_mode"]] or None


def _mode(line: Line) -> str | None:
    """A mode that Rota lacks, such as SUSPEND, stays in the line and preempts nothing."""
    modes = [mode for mode in listed(word(line, "preemptmode")) if mode in tuple(PreemptMode)]
    if modes:
        del line["preemptmode"]
    return modes[0] if modes else None


def _order(draft: Draft, queues: dict[str, Table], tiers: dict[str, int]) -> None:
    """A higher tier always goes first, so it gets more points than all the other parts can give."""
    weights, levels = draft.tables["priority",], sorted(set(tiers.values()))
    differ = len({queue["priority"] for queue in queues.values()}) > 1
    if len(levels) > 1:
        others = sum(weights.get(name, 0) for name in ("fair_share", "qos", "size"))
        step = others + max(_LEAST_BETWEEN_TIERS, 365 * weights["age"])
        weights["queue"] = min(MAX_COUNT, step * (len(levels) - 1))
        if differ:
            draft.note("PriorityJobFactor", "a queue has one priority, which its tier decides")
    for name, queue in queues.items():
        own = queue["priority"] if differ else None
        queue["priority"] = levels.index(tiers[name]) if len(levels) > 1 else own
