"""Nodes and their GPUs. Rota's agents find their own sizes, so those become flags for joining."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from rota.importer.draft import Draft, take, word
from rota.importer.lines import Line
from rota.model import hostlist
from rota.model.config import NAME, NAME_RULE
from rota.model.errors import Refused
from rota.slurm.values import listed, positive

_SIZES = {"procs": "cpus", "cpus": "cpus", "realmemory": "mem"}
_OUT_OF_SERVICE = ("down", "drain", "fail", "future")
_GPU = re.compile(r"gpu(?::([a-z][\w.-]*|[0-9]+[a-z][\w.-]*))?(?::([0-9]{1,4}))?")
_DEVICE = re.compile(r"/dev/nvidia([0-9]{1,3})")


@dataclass
class Node:
    features: list[str]
    sizes: dict[str, int]
    gpu_types: set[str] = field(default_factory=set)
    gpu_ids: set[int] = field(default_factory=set)


def with_defaults(lines: list[Line], key: str) -> Iterator[Line]:
    """The lines of one kind, each with what an earlier `DEFAULT` line gave."""
    defaults: Line = {}
    for line in (line for line in lines if next(iter(line)) == key):
        if word(line, key) == "default":
            defaults |= line
        else:
            yield defaults | line


def translate(draft: Draft, lines: list[Line], gres: list[Line]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    excluded: list[str] = []
    for line in with_defaults(lines, "nodename"):
        owner, names = line["nodename"].text, line.pop("nodename").read(hostlist.expand)
        if len(nodes) + len(names) > hostlist.MAX_HOSTS:
            raise Refused(f"there are more than {hostlist.MAX_HOSTS} nodes")
        if word(line, "state").startswith(_OUT_OF_SERVICE):
            excluded += names
        line.pop("state", None)
        sizes = {flag: take(line, key, positive) for key, flag in _SIZES.items() if key in line}
        features = [*take(line, "feature", listed), *take(line, "features", listed)]
        for feature in (feature for feature in features if not NAME.fullmatch(feature)):
            draft.note(f"Feature={feature}", NAME_RULE, owner)
        features, types = [each for each in features if NAME.fullmatch(each)], set[str]()
        for item in take(line, "gres", listed):
            if gpu := _GPU.fullmatch(item.lower()):
                types.add(gpu[1] or "")
            else:
                draft.note(f"Gres={item}", "the only generic resource is `gpu`", owner)
        nodes |= {name: Node(features, sizes, set(types)) for name in names}
        draft.leave_out(line, owner)
    for line in with_defaults(lines, "downnodes"):
        excluded += line["downnodes"].read(hostlist.expand)
    draft.tables["cluster",]["exclude"] = compressed(excluded) or None
    for line in gres:
        _devices(draft, line, nodes)
    _write(draft, nodes)
    return nodes


def _devices(draft: Draft, line: Line, nodes: dict[str, Node]) -> None:
    owner = word(line, "nodename")
    # A line that names no nodes is for every node that has a GPU.
    names = take(line, "nodename", hostlist.expand) or [n for n in nodes if nodes[n].gpu_types]
    if owner and not nodes.keys() & names:
        draft.note(f"gres.conf's NodeName={owner}", "slurm.conf has no such nodes")
    elif word(line, "name") == "gpu":
        kind, files = take(line, "type", str.lower), take(line, "file", hostlist.expand)
        ids = {int(match[1]) for match in map(_DEVICE.fullmatch, files[:1024]) if match}
        for node in filter(None, map(nodes.get, names)):
            node.gpu_types.add(kind)
            node.gpu_ids |= ids
        draft.leave_out({key: line[key] for key in line.keys() - {"name", "count"}}, owner)
    else:
        draft.leave_out(line, owner)


def _write(draft: Draft, nodes: dict[str, Node]) -> None:
    alike = defaultdict(list)
    for name, node in nodes.items():
        types = tuple(sorted(filter(None, node.gpu_types)))
        sizes = node.sizes | {"gpu-ids": ",".join(map(str, sorted(node.gpu_ids)))}
        flags = "".join(f" --{flag} {size}" for flag, size in sizes.items() if size)
        alike[tuple(node.features), types, flags].append(name)
    for (features, types, flags), names in alike.items():
        path = "nodes", compressed(names)
        draft.comments[path].append(f"On each: rota join TOKEN --name NODE{flags}")
        draft.tables[path] |= {
            "features": features or None,
            "gpu_type": types[0] if len(types) == 1 else None,
        }
        if len(types) > 1:
            why = "where a node has several types, they have the names that its driver gives"
            draft.note(f"Gres types {', '.join(types)}", why, path[1])


def compressed(names: list[str]) -> str:
    return hostlist.compress_sorted(set(names))
