"""The few fields of Kubernetes's objects that Rota reads. Decoding skips all the rest."""

from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct, field

from rota.model.pods import Taint, Term, Toleration

T = TypeVar("T")
Quantities = dict[str, str]


class Object(Struct, rename="camel", gc=False):
    pass


class Meta(Object):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    continuation: str = field(default="", name="continue")


class Resources(Object):
    requests: Quantities = {}


class ContainerPort(Object):
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class Container(Object):
    image: str = ""
    image_pull_policy: str = ""
    restart_policy: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: list[ContainerPort] = []


class Selector(Object):
    node_selector_terms: tuple[Term, ...] = ()


class NodeAffinity(Object):
    required: Selector | None = field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinity(Object):
    required: list[Any] = field(
        default_factory=list, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Object):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Spread(Object):
    when_unsatisfiable: str = ""


class PodSpec(Object):
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Resources | None = None
    overhead: Quantities = {}
    scheduler_name: str = ""
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: list[Spread] = []
    scheduling_gates: list[Any] = []
    resource_claims: list[Any] = []
    volumes: list[dict[str, Any]] = []
    active_deadline_seconds: int | None = None
    image_pull_secrets: list[Any] = []


class Phase(Object):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerStatus(Object):
    state: dict[str, Phase] = {}  # under waiting, running or terminated


class PodStatus(Object):
    phase: str = ""
    reason: str = ""
    message: str = ""
    container_statuses: list[ContainerStatus] = []


class Pod(Object):
    metadata: Meta
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def containers(self, state: str) -> list[Phase]:
        return [each.state[state] for each in self.status.container_statuses if state in each.state]


class NodeSpec(Object):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Condition(Object):
    type: str = ""
    status: str = ""


class NodeStatus(Object):
    allocatable: Quantities = {}
    conditions: list[Condition] = []


class Node(Object):
    metadata: Meta
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Page(Struct, Generic[T]):
    metadata: Meta
    items: list[T]


class Change(Struct, gc=False):
    type: str
    object: Raw
