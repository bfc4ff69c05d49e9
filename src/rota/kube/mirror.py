"""The pods and nodes as the API server last told of them, and which of them have changed."""

from collections import defaultdict
from collections.abc import Callable

from rota.kube.manifests import CLUSTER_LABEL, JOB_LABEL, SCHEDULER
from rota.kube.objects import Node, Pod
from rota.model.pods import PodId

Key = tuple[str, str]  # namespace and name


def id_of(pod: Pod) -> PodId:
    return PodId(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)


class Mirror:
    def __init__(self, identity: str, on_change: Callable[[], object]) -> None:
        self.identity, self._on_change = identity, on_change
        self.pods: dict[Key, Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.on_node: defaultdict[str, dict[Key, Pod]] = defaultdict(dict)  # that hold resources
        self.lists = set[str]()  # what has been listed
        # A pod stays here, as it last was, even once it has gone.
        self.changed_pods: dict[str, Pod] = {}  # by uid
        self.changed_nodes: dict[str, None] = {}

    def find(self, pod: PodId) -> Pod | None:
        found = self.pods.get((pod.namespace, pod.name))
        return found if found and found.metadata.uid == pod.uid else None

    def maker(self, pod: Pod) -> int | None:
        """The job for which this cluster made the pod, if it did."""
        labels = pod.metadata.labels
        text = labels.get(JOB_LABEL, "") if labels.get(CLUSTER_LABEL) == self.identity else ""
        return int(text[:18]) if text.isdecimal() else None

    def prefix(self, job_id: int) -> str:
        """Of the names of a batch job's pods."""
        return f"rota-{self.identity[:6]}-{job_id}-"

    def labels(self, job_id: int) -> dict[str, str]:
        return {CLUSTER_LABEL: self.identity, JOB_LABEL: str(job_id)}

    def list_pods(self, pods: list[Pod]) -> None:
        keys = {(pod.metadata.namespace, pod.metadata.name) for pod in pods}
        for key in self.pods.keys() - keys:
            self.put_pod(self.pods[key], is_gone=True)
        for pod in sorted(pods, key=lambda pod: pod.metadata.creation_timestamp):
            self.put_pod(pod, is_gone=False)
        self.lists.add("pods")
        self._on_change()

    def put_pod(self, pod: Pod, is_gone: bool) -> None:
        key, node = (pod.metadata.namespace, pod.metadata.name), pod.spec.node_name
        old = self.pods.pop(key, None)
        held = old and old.spec.node_name and self.on_node[old.spec.node_name].pop(key, None)
        holds = bool(node) and not is_gone and not pod.has_ended
        if not is_gone:
            self.pods[key] = pod
        if holds:
            self.on_node[node][key] = pod
        for each in (old, pod):
            if each and (each.spec.scheduler_name == SCHEDULER or self.maker(each)):
                self.changed_pods[each.metadata.uid] = each
        is_same = holds and held and held.spec == pod.spec
        if held and not is_same:
            self.changed_nodes[held.spec.node_name] = None
        # One of Rota's own may be in its books already, which the intake will see.
        elif holds and not is_same and pod.metadata.uid not in self.changed_pods:
            self.changed_nodes[node] = None
        self._on_change()

    def list_nodes(self, nodes: list[Node]) -> None:
        self.changed_nodes |= dict.fromkeys(self.nodes)
        self.nodes = {node.metadata.name: node for node in nodes}
        self.changed_nodes |= dict.fromkeys(self.nodes)
        self.lists.add("nodes")
        self._on_change()

    def put_node(self, node: Node, is_gone: bool) -> None:
        self.nodes[name := node.metadata.name] = node
        if is_gone:
            del self.nodes[name]
        self.changed_nodes[name] = None
        self._on_change()
