"""The nodes as the engine sees them, and what is booked on each."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rota.engine.timeline import Claim, Timeline
from rota.engine.vectors import NodeKind, NodeSet, Vector, vector
from rota.model.job import Share
from rota.model.node import Gpu, Health, Machine, Node


@dataclass(slots=True)
class Host:
    node: Node
    index: int
    online: bool = False
    health: Health = field(default_factory=Health)
    shares: dict[int, Share] = field(default_factory=dict)  # by job
    withheld: Vector = 0

    @property
    def name(self) -> str:
        return self.node.machine.name

    def booked_gpus(self) -> set[int]:
        return {index for share in self.shares.values() for index in share.gpus}

    def foreign_gpus(self) -> dict[int, str]:
        """Devices that would be free if nobody outside the cluster were using them."""
        if not self.health.foreign_gpus:
            return {}
        booked = self.booked_gpus()
        return {index: user for index, user in self.health.foreign_gpus if index not in booked}

    def free_gpus(self) -> list[Gpu]:
        taken = self.booked_gpus() | self.foreign_gpus().keys()
        return [gpu for gpu in self.node.machine.gpus if gpu.index not in taken]


class Hosts:
    """Keeps the timeline in step with the nodes and with the shares that jobs hold."""

    def __init__(self) -> None:
        self.timeline = Timeline()
        self.named: dict[str, Host] = {}
        self.indexed: list[Host] = []
        self.usable: NodeSet = 0

    def put(self, node: Node) -> Host:
        host = self.named.get(node.machine.name)
        if host is None:
            host = self.named[node.machine.name] = Host(node, self.timeline.add_node())
            self.indexed.append(host)
        # A new set of devices changes the lanes that the node's claims are written in.
        booked = {job: self._release(job) for job in list(host.shares)}
        host.node = node
        self.timeline.resize(host.index, NodeKind.of(node.machine))
        for job, (shares, end) in booked.items():
            self.book(job, shares, end)
        self.refresh(host)
        return host

    def remove(self, host: Host) -> None:
        host.online = False
        self.put(Node(Machine(host.name, cpus=0, memory_mb=0)))
        del self.named[host.name]

    def refresh(self, host: Host) -> None:
        """Follow a change in whether the node, or a device of it, can take work."""
        bit = 1 << host.index
        takes_work = host.online and not host.node.drain and not host.health.fault
        self.usable = self.usable | bit if takes_work else self.usable & ~bit
        foreign = self._gpu_vector(host, host.foreign_gpus())
        self.timeline.withhold(host.index, foreign - host.withheld)
        host.withheld = foreign

    def select(self, names: Iterable[str]) -> NodeSet:
        return sum(1 << self.named[name].index for name in self.named.keys() & names)

    def book(self, job: int, shares: Iterable[Share], end: float) -> None:
        amounts = {}
        for share in shares:
            host = self.named[share.node]
            host.shares[job] = share
            gpus = self._gpu_vector(host, share.gpus) if share.gpus else 0
            amounts[host.index] = vector(share.cpus, share.memory_mb) + gpus
        self.timeline.claim(job, Claim(end, amounts))

    def release(self, job: int) -> None:
        for share in self._release(job)[0]:
            if (host := self.named[share.node]).health.foreign_gpus:
                self.refresh(host)

    def _release(self, job: int) -> tuple[list[Share], float]:
        end, amounts = self.timeline.claims[job]
        self.timeline.release(job)
        return [self.indexed[node].shares.pop(job) for node in amounts], end

    def _gpu_vector(self, host: Host, indexes: Iterable[int]) -> Vector:
        wanted = set(indexes)
        types = [gpu.type for gpu in host.node.machine.gpus if gpu.index in wanted]
        return self.timeline.kind[host.index].gpu_vector(types)
