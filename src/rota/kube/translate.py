"""From Kubernetes's pods and nodes to Rota's requests and machines."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil

from rota.kube.objects import Node, Pod, PodSpec, Quantities
from rota.model.errors import Refused
from rota.model.job import Share
from rota.model.node import Gpu, Machine
from rota.model.pods import GPU, PodRequest, Port, Rules, Taint
from rota.model.spec import Request

NOBODY = 2**32 - 2  # A pod has no user, so only administrators see it.

_QUANTITY = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([-+]?[0-9]+)|(\w*))")
_UNITS = {unit: Fraction(1000) ** (n - 3) for n, unit in enumerate([*"num", "", *"kMGTPE"])}
_UNITS |= {f"{unit}i": Fraction(1024) ** n for n, unit in enumerate("KMGTPE", start=1)}
_MOST, _MOST_MILLICPUS, _MOST_GPUS = 2**45, 10**10, 4096
# These can be had on any node.
_FREE_VOLUMES = {
    "name", "configMap", "downwardAPI", "emptyDir", "gitRepo", "hostPath", "image", "nfs",
    "projected", "secret", "csi",
}  # fmt: skip


@lru_cache(4096)
def quantity(text: str, scale: int = 1) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match or (match[3] or "") not in _UNITS:
        raise Refused(f"{text!r} is not a quantity")
    # The API server takes any length and exponent.
    unit = Fraction(10) ** max(-400, min(400, int(match[2][:12]))) if match[2] else _UNITS[match[3]]
    return min(_MOST, ceil(Fraction(match[1][:200]) * unit * scale))


def amounts(quantities: Quantities) -> Counter[str]:
    """CPUs are in thousandths."""
    return Counter({k: quantity(v, 1000 if k == "cpu" else 1) for k, v in quantities.items()})


def _requests(spec: PodSpec) -> Counter[str]:
    """The most that it needs at any time. Sidecars go on beside all that start after them."""
    running, peak = Counter[str](), Counter[str]()
    for container in spec.init_containers:
        peak |= (during := running + amounts(container.resources.requests))
        running = during if container.restart_policy == "Always" else running
    for container in spec.containers:
        running.update(amounts(container.resources.requests))
    if peak or spec.resources or spec.overhead:
        whole = amounts(spec.resources.requests) if spec.resources else {}
        running = Counter({**(running | peak), **whole}) + amounts(spec.overhead)
    return running


def _ports(spec: PodSpec) -> tuple[Port, ...]:
    lasting = [*spec.containers, *(c for c in spec.init_containers if c.restart_policy == "Always")]
    return tuple(
        (port.protocol, "" if port.host_ip == "0.0.0.0" else port.host_ip, port.host_port)
        for container in lasting
        for port in container.ports
        if port.host_port
    )


def _unsupported(spec: PodSpec) -> str:
    affinity, spreads = spec.affinity, spec.topology_spread_constraints
    volumes = [kind for volume in spec.volumes for kind in volume.keys() - _FREE_VOLUMES]
    constraints = {
        "required pod affinity": affinity
        and affinity.pod_affinity
        and affinity.pod_affinity.required,
        "required pod anti-affinity": affinity
        and affinity.pod_anti_affinity
        and affinity.pod_anti_affinity.required,
        "a topology spread constraint": any(
            s.when_unsatisfiable != "ScheduleAnyway" for s in spreads
        ),
        "a resource claim": spec.resource_claims,
        f"a volume of the kind {min(volumes, default='')}": volumes,
    }
    return next((name for name, is_there in constraints.items() if is_there), "")


def request_of(spec: PodSpec) -> Request:
    needs, node_affinity = _requests(spec), spec.affinity and spec.affinity.node_affinity
    required = node_affinity and node_affinity.required
    terms = required.node_selector_terms if required else None
    rules = Rules(tuple(sorted(spec.node_selector.items())), terms, spec.tolerations)
    millicpus, gpus = min(_MOST_MILLICPUS, needs.pop("cpu", 0)), needs.pop(GPU, None)
    extras = tuple(sorted([(name, min(_MOST, n)) for name, n in needs.items() if n]))
    return Request(
        memory_mb=min(_MOST, needs["memory"]) >> 20 or None,
        gpus_per_node=gpus,
        pod=PodRequest(millicpus, extras, _ports(spec), rules, _unsupported(spec)),
    )


def use_of(pod: Pod) -> Counter[str]:
    return _requests(pod.spec) + Counter(pods=1)


def share_of(node: str, use: Mapping[str, int], pods: Iterable[Pod]) -> Share | None:
    """What others' pods take of a node."""
    extras = [(name, min(_MOST, n)) for name, n in use.items() if name not in ("cpu", GPU)]
    return (
        Share(
            node,
            cpus=min(_MOST_MILLICPUS, use.get("cpu", 0)) / 1000,
            memory_mb=min(_MOST, use.get("memory", 0)) >> 20,
            gpus=tuple(range(min(_MOST_GPUS, use.get(GPU, 0)))),
            extras=tuple(sorted(extras)),
            ports=tuple(sorted(port for pod in pods for port in _ports(pod.spec))),
        )
        if use
        else None
    )


def machine_of(node: Node) -> Machine:
    has, name = +amounts(node.status.allocatable), node.metadata.name
    millicpus, gpus = min(_MOST_MILLICPUS, has.pop("cpu", 0)), min(_MOST_GPUS, has.pop(GPU, 0))
    return Machine(
        name,
        millicpus / 1000 if millicpus % 1000 else millicpus // 1000,
        has["memory"] >> 20,
        tuple(map(Gpu, range(gpus))),
        hostname=name,
        architecture=node.metadata.labels.get("kubernetes.io/arch", ""),
        boot_id=node.metadata.uid,
        runs_pods=True,
        labels=node.metadata.labels,
        taints=_taints(node),
        # Pods come first, in case there are more resources than the scheduler can count.
        extras=tuple(
            sorted(has.items(), key=lambda item: (item[0] not in ("pods", "memory"), item))
        ),
    )


def _taints(node: Node) -> tuple[Taint, ...]:
    return tuple(taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")


def admits(node: Node, rules: Rules) -> bool:
    meta = node.metadata
    return not fault_of(node) and rules.admit(meta.name, meta.labels, _taints(node))


def fault_of(node: Node) -> str:
    is_unready = any(c.type == "Ready" and c.status != "True" for c in node.status.conditions)
    return "cordoned" if node.spec.unschedulable else "not ready" if is_unready else ""
