"""What each queue makes of a job: its defaults, its limits and the nodes that it offers."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine.accounting.caps import amount_of
from rota.engine.accounting.ledger import Bounds, Ledger, Standing
from rota.engine.hosts import Hosts
from rota.engine.memo import Memo
from rota.engine.scheduling.bundle import Bundle
from rota.engine.scheduling.shape import Shape
from rota.engine.scheduling.timeline import FOREVER, Closure
from rota.engine.scheduling.vectors import NodeKind, NodeSet, vector
from rota.model import constraint, pods
from rota.model.accounts import QosFlag
from rota.model.config import Config, QueueConfig, TimeLimit
from rota.model.errors import Code, Refused
from rota.model.records import QueueState
from rota.model.reservation import Reservation
from rota.model.spec import Request, Spec
from rota.model.units import counted, format_duration, format_memory

_CACHED_REQUESTS = 20_000
_HEADROOM_MB = 256

# Specs that agree in these have the same terms in every queue, and the same limits.
kind_of = attrgetter("request", "time_limit_s", "queues", "user", "uid", "account", "qos")


class Breach(NamedTuple):
    """A limit of its queue that a job is over."""

    word: str  # Slurm's reason
    problem: str
    code: Code = Code.NEVER_FITS


class Terms(NamedTuple):
    """A request as one queue would run it."""

    request: Request
    time_limit_s: int | None
    shapes: tuple[Shape, ...]  # more than one only for a constraint with alternatives
    breach: Breach | None
    members: "tuple[tuple[Standing, Terms], ...]" = ()  # of a crew

    @property
    def duration_s(self) -> float:
        return self.time_limit_s or 2 * FOREVER


class Queues:
    def __init__(
        self,
        config: Config,
        hosts: Hosts,
        ledger: Ledger,
        states: Mapping[str, QueueState],
        reservations: Mapping[str, Reservation],
    ) -> None:
        self._config, self._hosts, self._ledger = config, hosts, ledger
        self._reservations = reservations
        self.states = {name: states.get(name, QueueState()) for name in config.queues}
        self.nodes = Memo(self._nodes)
        self._terms = lru_cache(_CACHED_REQUESTS)(self._work_out_terms)
        self._shapes = lru_cache(_CACHED_REQUESTS)(self._work_out_shapes)

    def follow_nodes(self) -> None:
        """Call this when a node or a reservation comes, goes or changes."""
        self._hosts.timeline.closures = {
            name: Closure(each.start, each.end, self._hosts.select(each.nodes), each.rank)
            for name, each in self._reservations.items()
        }
        self.nodes.clear()
        vars(self).pop("_enforces_memory", None)
        self._terms.cache_clear()
        self._shapes.cache_clear()

    def follow_definitions(self) -> None:
        self._terms.cache_clear()

    def terms(self, spec: Spec, queue: str) -> Terms:
        barred, bounds = self._hosts.barred_to(spec.uid), self._ledger.standing(spec, queue).bounds
        return self._terms(spec.request, spec.time_limit_s, queue, barred, bounds)

    def together(self, specs: Sequence[Spec]) -> Terms:
        """Jobs that start at once, each in its first queue."""
        members = tuple(
            (self._ledger.standing(spec, spec.queues[0]), self.terms(spec, spec.queues[0]))
            for spec in specs
        )
        each = [terms for _, terms in members]
        parts = [next((s for s in terms.shapes if s.could_run), terms.shapes[0]) for terms in each]
        longest = max(each, key=lambda terms: terms.duration_s)
        breach = next(filter(None, (terms.breach for terms in each)), None)
        return Terms(each[0].request, longest.time_limit_s, (Bundle(parts),), breach, members)

    def kinds(self, queue: str) -> dict[NodeKind, int]:
        """How many nodes of each kind the queue has."""
        counts = (
            (kind, (nodes & self.nodes[queue]).bit_count())
            for kind, nodes in self._hosts.timeline.kinds.items()
        )
        return {kind: count for kind, count in counts if count}

    def _nodes(self, queue: str) -> NodeSet:
        if queue not in self._config.queues:
            return 0
        names = self._config.queues[queue].nodes
        hosts = self._hosts
        kind = hosts.for_pods if queue == pods.QUEUE else ~hosts.for_pods
        # Other queues have nodes of Kubernetes only by naming them.
        kind = -1 if names and queue not in (pods.QUEUE, "main") else kind
        return hosts.select(hosts.named if names is None else names) & kind

    def _work_out_terms(
        self,
        request: Request,
        time_limit_s: int | None,
        queue: str,
        barred: NodeSet,
        bounds: Bounds,
    ) -> Terms:
        config = self._config.queue(queue)
        is_pod = request.pod is not None and request.pod.millicpus is not None
        # A pod runs as it was written, so it gets no defaults, and only its own deadline ends it.
        request = request if is_pod else _with_defaults(request, config)
        shapes = self._shapes(request, queue, barred, QosFlag.OVER_QUEUE_NODES in bounds.flags)
        # A job that names no limit gets the longest that its queue and its caps allow.
        amounts = (
            (most_s, amount_of(name, shapes[0].smallest_total, shapes[0].fewest_nodes))
            for name, most_s in bounds.most_s
        )
        limits = [max(1, most_s // amount) for most_s, amount in amounts if amount >= 1]
        config = _lifted(config, bounds.flags, keeps_time=not (time_limit_s or limits))
        limits += filter(None, [config.max_time, time_limit_s is None and config.default_time])
        limit_s = time_limit_s or int(min(() if is_pod else limits, default=0)) or None
        breach = _breach(config, queue, shapes[0], None if is_pod else limit_s)
        return Terms(request, limit_s, shapes, self._lack(request, config, bounds) or breach)

    def _lack(self, request: Request, config: QueueConfig, bounds: Bounds) -> Breach | None:
        name = request.reservation
        if bounds.lapse:
            return Breach(*bounds.lapse, Code.ACCOUNT)
        if request.pod and (what := request.pod.unsupported):
            return Breach("BadConstraints", f"it has {what}, which Rota cannot keep to")
        if name and name not in self._reservations:
            return Breach(
                "Reservation", f"there is no reservation {name!r}", Code.UNKNOWN_RESERVATION
            )
        if not name and QosFlag.REQUIRES_RESERVATION in bounds.flags:
            return Breach("InvalidQOS", "its QOS is only for jobs in a reservation", Code.QOS)
        if config.qos and config.qos not in self._ledger.accounts.qos:
            return Breach("InvalidQOS", f"its queue's QOS {config.qos!r} does not exist", Code.QOS)
        return None

    def _work_out_shapes(
        self, request: Request, queue: str, barred: NodeSet, is_any_width: bool
    ) -> tuple[Shape, ...]:
        hosts = self._hosts
        allowed = self.nodes[queue] & ~barred & ~hosts.select(request.excluded_nodes)
        allowed &= hosts.admitting[request.pod.rules] if request.pod else ~hosts.for_pods
        if reservation := self._reservations.get(request.reservation or ""):
            allowed &= hosts.select(reservation.nodes)
        required = hosts.select(request.required_nodes)
        if required.bit_count() < len(request.required_nodes):
            allowed = 0
        elif required.bit_count() > (request.max_nodes or request.nodes or FOREVER):
            # More nodes are named than are wanted, so the list is a choice.
            allowed, required = allowed & required, 0
        choices = [-1]
        if request.constraint:
            choices = constraint.evaluate(
                request.constraint, lambda f: hosts.with_feature.get(f, 0)
            )
        kinds, licences = hosts.timeline.kinds, hosts.licence_needs(request.licences)
        config = self._config.queue(queue)
        config = replace(config, max_nodes=None) if is_any_width else config

        def shape_on(nodes: NodeSet) -> Shape:
            shape = Shape(request, kinds, nodes, required, licences)
            # Memory and GPUs go by the node, so spreading out could take a job over its limits.
            counts = range(shape.fewest_nodes, max(shape.max_nodes, shape.grows_to) + 1)
            allowed = bisect_left(
                counts, True, key=lambda count: bool(_too_large(config, queue, shape, count))
            )
            if 0 < allowed < len(counts):
                return Shape(request, kinds, nodes, required, licences, counts[allowed - 1])
            return shape

        shapes = tuple(shape_on(allowed & nodes) for nodes in choices)
        for shape in shapes if request.pod and request.pod.ports else ():
            shape.barred = partial(hosts.using, request.pod.ports if request.pod else ())
        for shape in shapes if self._enforces_memory and not request.pod else ():
            # Such a job lives on what is unbooked, so it must not start where there is none.
            if shape.kinds and not any(shape.demand(kind, 1).memory_mb for kind in shape.kinds):
                least_mb = min(_HEADROOM_MB, *(kind.memory_mb // 8 for kind in shape.kinds))
                shape.headroom = vector(0, least_mb)
        return shapes

    @cached_property
    def _enforces_memory(self) -> bool:
        return any("memory" in host.node.machine.enforces for host in self._hosts.named.values())


def _lifted(config: QueueConfig, flags: tuple[QosFlag, ...], keeps_time: bool) -> QueueConfig:
    if QosFlag.OVER_QUEUE_TIME in flags and not keeps_time:
        config = replace(config, max_time=TimeLimit(0))
    return replace(config, max_nodes=None) if QosFlag.OVER_QUEUE_NODES in flags else config


def _with_defaults(request: Request, config: QueueConfig) -> Request:
    if (
        request.has_gpus
        and config.default_cpus_per_gpu
        and not (request.cpus_per_gpu or request.cpus_per_task)
    ):
        request = replace(request, cpus_per_gpu=config.default_cpus_per_gpu)
    if (request.memory_mb, request.memory_per_cpu_mb, request.memory_per_gpu_mb) != (None,) * 3:
        return request
    if request.has_gpus and config.default_mem_per_gpu:
        return replace(request, memory_per_gpu_mb=int(config.default_mem_per_gpu))
    if config.default_mem_per_cpu:
        return replace(request, memory_per_cpu_mb=int(config.default_mem_per_cpu))
    return request


def _over(queue: str, asked: str, most: object, verb: str = "have") -> str:
    return f"you asked for {asked}, but jobs in {queue!r} may {verb} at most {most}"


def _breach(config: QueueConfig, queue: str, shape: Shape, limit_s: int | None) -> Breach | None:
    if config.max_time and limit_s and limit_s > config.max_time:
        text = _over(queue, format_duration(limit_s), format_duration(config.max_time), "run for")
        return Breach("PartitionTimeLimit", text, Code.TIME_LIMIT)
    return _too_large(config, queue, shape, shape.fewest_nodes)


def _too_large(config: QueueConfig, queue: str, shape: Shape, nodes: int) -> Breach | None:
    if config.max_nodes is not None and nodes > config.max_nodes:
        return Breach("PartitionNodeLimit", _over(queue, counted(nodes, "node"), config.max_nodes))
    if (config.max_cpus, config.max_gpus, config.max_mem) == (None,) * 3 or not shape.nodes:
        return None
    cpus, memory_mb, gpus = shape.largest_total(nodes)
    for count, most, noun in ((cpus, config.max_cpus, "CPU"), (gpus, config.max_gpus, "GPU")):
        if most is not None and count > most:
            return Breach("PartitionConfig", _over(queue, counted(count, noun), most))
    if config.max_mem is not None and memory_mb > config.max_mem:
        asked = f"{format_memory(memory_mb)} of memory"
        return Breach("PartitionConfig", _over(queue, asked, format_memory(config.max_mem)))
    return None


def refuse(breach: Breach) -> Refused:
    if breach.code is Code.LIMIT:
        return Refused(breach.problem, "`rota limits` shows yours", breach.code, breach.word)
    is_size = breach.code in (Code.NEVER_FITS, Code.TIME_LIMIT)
    return Refused(breach.problem, "ask for less, or choose another queue" * is_size, breach.code)
