"""What can be said of a node or a queue, in Slurm's words."""

from math import ceil

from rota.engine.cluster import Cluster
from rota.engine.hosts import Host
from rota.model.indexes import Indexes
from rota.model.records import QueueState
from rota.slurm.facts import Listing

QUEUE_STATES = {
    "UP": QueueState(enabled=True, started=True),
    "DOWN": QueueState(enabled=True, started=False),
    "DRAIN": QueueState(enabled=False, started=True),
    "INACTIVE": QueueState(enabled=False, started=False),
}


def all_cpus(host: Host) -> int:
    """A node of Kubernetes may have a fraction, which Slurm's tools could not read."""
    return ceil(host.node.machine.cpus)


def booked_cpus(host: Host) -> int:
    return min(all_cpus(host), ceil(sum(share.cpus for share in host.shares.values())))


def booked_memory_mb(host: Host) -> int:
    return sum(share.memory_mb for share in host.shares.values())


def load(listing: Listing, host: Host) -> str:
    sample = listing.call.service.meter.node(host.name)
    return f"{sample.load:.2f}" if sample else "N/A"


def free_memory_mb(listing: Listing, host: Host) -> int | str:
    sample = listing.call.service.meter.node(host.name)
    return min(sample.free_bytes >> 20, host.node.machine.memory_mb) if sample else "N/A"


def outage(host: Host) -> str:
    """Why the node takes no work, if it does not."""
    if host.node.drain:
        return host.node.drain.reason
    if host.is_excluded:
        return "Excluded by the configuration"
    return host.health.fault if host.responds else "Not responding"


def load_state(host: Host) -> str:
    cpus = booked_cpus(host)
    return "allocated" if cpus >= all_cpus(host) else "mixed" if cpus else "idle"


def state(host: Host) -> str:
    if host.node.drain or host.is_excluded or (host.online and host.health.fault):
        return "draining" if host.shares else "drained"
    if host.is_cleaning:
        return "completing"
    if host.reserved_as and host.online and not host.shares:
        return host.reserved_as
    return load_state(host) if host.online or host.shares else "down"


def flagged_state(host: Host) -> str:
    flags = ["DOWN" if state(host) == "down" else load_state(host).upper()]
    flags += ["DRAIN"] * state(host).startswith("drain") + ["NOT_RESPONDING"] * (not host.responds)
    flags += ["COMPLETING"] * host.is_cleaning
    flags += ["MAINTENANCE"] * (host.reserved_as == "maint") + ["RESERVED"] * bool(host.reserved_as)
    return "+".join(flags)


def queue_state(cluster: Cluster, queue: str) -> str:
    return next(
        word for word, state in QUEUE_STATES.items() if state == cluster.queues.states[queue]
    )


def features(host: Host) -> str:
    return ",".join(host.features) or "(null)"


def gres(host: Host, only: set[int] | None = None) -> str:
    """The node's GPUs by type or, as GresUsed has it, those with these indexes."""
    entries = []
    for kind in dict.fromkeys(gpu.type for gpu in host.gpus):
        own = [gpu.index for gpu in host.gpus if gpu.type == kind]
        own = [index for index in own if only is None or index in only]
        which = Indexes.of(range(index, index + 1) for index in sorted(own)) or "N/A"
        name = f"gpu:{kind}" if kind else "gpu"
        entries.append(f"{name}:{len(own)}" + ("" if only is None else f"(IDX:{which})"))
    return ",".join(entries) or "(null)"
