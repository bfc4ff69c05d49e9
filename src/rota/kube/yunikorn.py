"""Gangs, as YuniKorn's annotations describe them, and the pods that hold their places."""

import re
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from rota.kube import translate
from rota.kube.manifests import UNPRIVILEGED, confined
from rota.kube.objects import Object, Pod, PodSpec
from rota.model.errors import Refused
from rota.model.spec import Request

_PREFIX = "yunikorn.apache.org/"
_APPLICATION_KEYS = (f"{_PREFIX}app-id", "applicationId", "spark-app-selector")


class TaskGroup(Object):
    name: str
    min_member: int
    min_resource: dict[str, str | int | float]
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[Any] | None = None
    affinity: dict[str, Any] | None = None
    topology_spread_constraints: list[Any] | None = None

    def pod_spec(self) -> dict[str, Any]:
        amounts = {name: str(amount) for name, amount in self.min_resource.items()}
        return {
            "containers": [{"name": "hold", "resources": {"requests": amounts, "limits": amounts}}],
            "nodeSelector": self.node_selector or {},
            "tolerations": self.tolerations or [],
            "affinity": self.affinity,
            "topologySpreadConstraints": self.topology_spread_constraints or [],
        }

    def request(self) -> Request:
        return translate.request_of(msgspec.convert(self.pod_spec(), PodSpec))


class Definition(NamedTuple):
    groups: list[TaskGroup]
    is_hard: bool
    timeout_s: int | None


def application(pod: Pod) -> str:
    marks = pod.metadata.labels | pod.metadata.annotations
    named = (marks[key] for key in _APPLICATION_KEYS if marks.get(key))
    return next(named, f"yunikorn-{pod.metadata.namespace}-autogen")[:253]


def group_name(pod: Pod) -> str:
    return pod.metadata.annotations.get(f"{_PREFIX}task-group-name", "")


def defines_groups(pod: Pod) -> bool:
    return f"{_PREFIX}task-groups" in pod.metadata.annotations


def created_at(pod: Pod) -> float:
    return datetime.fromisoformat(pod.metadata.creation_timestamp).timestamp()


def definition(pod: Pod) -> Definition:
    annotations = pod.metadata.annotations
    try:
        groups = msgspec.json.decode(
            annotations.get(f"{_PREFIX}task-groups", ""), type=list[TaskGroup]
        )
        for group in groups:
            if not (group.name and group.min_member > 0 and group.min_resource):
                raise Refused("each needs a name, a minMember above 0 and a minResource")
            group.request()
        if len({group.name for group in groups}) != max(1, len(groups)):
            raise Refused("there must be at least one, and no two of the same name")
    except (msgspec.DecodeError, RecursionError, Refused) as error:
        raise Refused(f"its task groups cannot be read: {error}") from None
    words = annotations.get(f"{_PREFIX}schedulingPolicyParameters", "").split()
    parameters = dict(word.partition("=")[::2] for word in words)
    timeout = parameters.get("placeholderTimeoutInSeconds", "")
    return Definition(
        groups,
        parameters.get("gangSchedulingStyle", "").lower() == "hard",
        int(timeout) or None if re.fullmatch("[0-9]{1,9}", timeout) else None,
    )


def placeholder_name(application: str, group: str, job_id: int) -> str:
    return re.sub("[^a-z0-9]+", "-", f"tg-{application[:24]}-{group[:16]}-{job_id}".lower())


def placeholder(
    origin: Pod, group: TaskGroup, name: str, labels: dict[str, str], image: str | None
) -> dict[str, Any]:
    """By default it has the originating pod's image, which is then there when the member comes."""
    spec, first, meta = group.pod_spec(), origin.spec.containers[0], origin.metadata
    spec["containers"][0] |= {
        "securityContext": UNPRIVILEGED,
        "image": image or first.image,
        **(
            {}
            if image
            else {"command": ["sleep", "2147483647"], "imagePullPolicy": first.image_pull_policy}
        ),
    }
    spec |= confined(65534, 65534) | {
        "schedulerName": origin.spec.scheduler_name,
        "imagePullSecrets": origin.spec.image_pull_secrets,
        "terminationGracePeriodSeconds": 0,
    }
    marks = {f"{_PREFIX}placeholder": "true", f"{_PREFIX}task-group-name": group.name}
    of_application = {key: meta.labels[key] for key in _APPLICATION_KEYS[:2] if key in meta.labels}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta.name, "uid": meta.uid}
    return {
        "metadata": {
            "name": name,
            "labels": (group.labels or {}) | {"placeholder": "true"} | labels | of_application,
            "annotations": (group.annotations or {}) | marks,
            "ownerReferences": [owner],
        },
        "spec": spec,
    }
