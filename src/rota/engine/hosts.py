"""The nodes and licences as the engine sees them, and what is booked on each."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine.memo import Memo
from rota.engine.scheduling.timeline import Claim, Timeline
from rota.engine.scheduling.vectors import NodeSet, Vector, members, node_kind, vector
from rota.model.config import Config, NodeConfig
from rota.model.job import Share, StepId
from rota.model.node import Gpu, Health, Machine, Node
from rota.model.pods import Port, Rules, clash
from rota.model.spec import Licences

NODE_STATES = ("avail", "exclude", "allocated", "housekeeping", "torpid", "draining", "drained")


class Promised(NamedTuple):
    job: int


Owner = int | StepId | Promised  # a job, the housekeeping after it, or the room that it waits for


@dataclass(slots=True)
class Host:
    node: Node
    index: int
    gpus: tuple[Gpu, ...] = ()  # with their types as configured
    features: tuple[str, ...] = ()
    online: bool = False
    health: Health = field(default_factory=Health)
    shares: dict[Owner, Share] = field(default_factory=dict)
    is_excluded: bool = False
    is_torpid: bool = False
    is_lost: bool = False
    reserved_as: str = ""  # maint or reserved, during an advance reservation
    stale_steps: set[StepId] = field(default_factory=set)  # of attempts that were given up

    @property
    def name(self) -> str:
        return self.node.machine.name

    @property
    def responds(self) -> bool:
        return self.online and not self.is_torpid

    @property
    def is_cleaning(self) -> bool:
        return any(isinstance(owner, StepId) for owner in self.shares)

    def states(self) -> list[str]:
        is_drained = bool(self.node.drain or (self.online and self.health.fault))
        flags = (
            not (self.is_excluded or self.is_torpid or is_drained),
            self.is_excluded,
            bool(self.shares),
            self.is_cleaning,
            self.is_torpid,
            is_drained and bool(self.shares),
            is_drained and not self.shares,
        )
        return [state for state, holds in zip(NODE_STATES, flags, strict=True) if holds]

    def booked_gpus(self, but: Container[Hashable] = ()) -> set[int]:
        return {n for owner, share in self.shares.items() if owner not in but for n in share.gpus}

    def foreign_gpus(self) -> dict[int, str]:
        """Devices that would be free if nobody outside the cluster were using them."""
        if not self.health.foreign_gpus:
            return {}
        booked = self.booked_gpus()
        return {index: user for index, user in self.health.foreign_gpus if index not in booked}

    def free_gpus(self, leaving: Container[Hashable] = ()) -> list[Gpu]:
        taken = self.booked_gpus(leaving) | self.foreign_gpus().keys()
        return [gpu for gpu in self.gpus if gpu.index not in taken]


class Hosts:
    """Keeps the timeline in step with the nodes and with the shares that jobs hold."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.timeline = Timeline()
        self.named: dict[str, Host] = {}
        self.indexed: dict[int, Host] = {}
        self.with_feature: defaultdict[str, NodeSet] = defaultdict(int)
        self._barred: dict[int, NodeSet] = {}
        self.for_pods: NodeSet = 0
        self.admitting = Memo(self._admitting)
        self.licences = Memo(self._add_licence)  # the node that stands for each

    def put(self, node: Node) -> Host:
        machine = node.machine
        host = self.named.get(machine.name)
        if host is None:
            host = Host(node, self.timeline.add_node())
            self.named[machine.name] = self.indexed[host.index] = host
        config = self._config.nodes.get(machine.name, NodeConfig())
        host.node, host.features = node, config.features
        host.is_excluded = machine.name in self._config.cluster.exclude
        self._barred.clear()
        self.admitting.clear()
        self.for_pods = self.for_pods & ~(1 << host.index) | machine.runs_pods << host.index
        host.gpus = tuple(
            replace(gpu, type=(config.gpu_type or gpu.type).lower()) for gpu in machine.gpus
        )
        for feature in host.features:
            self.with_feature[feature] |= 1 << host.index
        gpu_types = tuple(sorted(gpu.type for gpu in host.gpus))
        self.timeline.resize(
            host.index, node_kind(machine.cpus, machine.memory_mb, gpu_types, machine.extras)
        )
        # A new set of devices changes the lanes that the node's claims are written in.
        for owner, share in host.shares.items():
            end, amounts = self.timeline.claims[owner]
            self.timeline.release(owner)
            self.timeline.claim(
                owner, Claim(end, amounts | {host.index: self._vector(host, share)})
            )
        self.refresh(host)
        return host

    def remove(self, host: Host) -> None:
        host.online, host.health = False, Health()
        self.put(Node(Machine(host.name, cpus=0, memory_mb=0)))
        del self.named[host.name], self.indexed[host.index]

    def refresh(self, host: Host) -> None:
        """Follow a change in whether the node, or a device of it, can take work."""
        is_out = host.is_excluded or host.node.drain or host.health.fault or host.stale_steps
        takes_work = host.responds and not is_out
        self.timeline.set_usable(host.index, takes_work)
        taken = self._vector(host, host.health.taken) if host.health.taken else 0
        self.timeline.withhold(host.index, taken + self._gpu_vector(host, host.foreign_gpus()))

    def _admitting(self, rules: Rules) -> NodeSet:
        machines = ((host.index, host.node.machine) for host in self.among(self.for_pods))
        return sum(1 << index for index, m in machines if rules.admit(m.name, m.labels, m.taints))

    def using(self, ports: Sequence[Port]) -> NodeSet:
        """The nodes on which one of these ports is taken."""
        return sum(
            1 << host.index
            for host in self.among(self.for_pods)
            if any(
                clash(port, held)
                for share in filter(None, (host.health.taken, *host.shares.values()))
                for held in share.ports
                for port in ports
            )
        )

    def barred_to(self, uid: int) -> NodeSet:
        """The nodes that will not run this user's jobs."""
        if uid not in self._barred:
            machines = ((host.index, host.node.machine) for host in self.named.values())
            self._barred[uid] = sum(
                1 << index
                for index, m in machines
                if m.only_uid not in (None, uid) or (m.refuses_root and not uid)
            )
        return self._barred[uid]

    def select(self, names: Iterable[str]) -> NodeSet:
        return sum(1 << self.named[name].index for name in self.named.keys() & names)

    def among(self, nodes: NodeSet) -> list[Host]:
        return [self.indexed[node] for node in members(nodes)]

    def licence_needs(self, licences: Licences) -> dict[int, Vector]:
        return {self.licences[name]: vector(0, count) for name, count in licences}

    def book(self, owner: Owner, shares: Iterable[Share], licences: Licences, end: float) -> None:
        amounts = self.licence_needs(licences) if licences else {}
        for share in shares:
            host = self.named[share.node]
            host.shares[owner] = share
            amounts[host.index] = self._vector(host, share)
        self.timeline.claim(owner, Claim(end, amounts))

    def release(self, owner: Owner, shares: Iterable[Share]) -> None:
        self.timeline.release(owner)
        for share in shares:
            host = self.named[share.node]
            del host.shares[owner]
            if host.health.foreign_gpus:
                self.refresh(host)

    def _add_licence(self, name: str) -> int:
        node = self.timeline.add_node()
        self.timeline.resize(node, node_kind(0, self._config.licenses.get(name, 0), ()))
        return node

    def _vector(self, host: Host, share: Share) -> Vector:
        gpus = self._gpu_vector(host, share.gpus) if share.gpus else 0
        extras = self.timeline.kind[host.index].extra_vector(share.extras) if share.extras else 0
        return vector(share.cpus, share.memory_mb) + gpus + extras

    def _gpu_vector(self, host: Host, indexes: Iterable[int]) -> Vector:
        wanted = set(indexes)
        types = [gpu.type for gpu in host.gpus if gpu.index in wanted]
        return self.timeline.kind[host.index].gpu_vector(types)
