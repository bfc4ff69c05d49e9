"""Saying what is happening to a pod: events, and the condition that autoscalers read."""

import time
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from rota.engine.reasons import Reasons
from rota.kube import manifests
from rota.kube.api import pods_in
from rota.kube.intake import CREATING, Remark
from rota.kube.mirror import id_of
from rota.kube.objects import Pod
from rota.model.job import Event, State
from rota.model.pods import PodId

if TYPE_CHECKING:
    from rota.kube.bridge import Bridge

_WARNINGS = {"PlaceholderCreateFailed", "PlaceholderTimeOut", "GangSchedulingFailed"}
_LOOKED_AT, _TOLD_AT_ONCE = 2000, 50
_PATIENCE_S = 1
# More nodes would help with these.
_LACK_OF_ROOM = {"Resources", "Priority", "PartitionConfig", "ReqNodeNotAvail"}


class Remarks:
    def __init__(self, bridge: "Bridge") -> None:
        self._bridge = bridge
        # The gist of what was last said, by uid and action.
        self._told: dict[str, dict[str, str]] = {}
        self._events: list[tuple[str, dict[str, Any]]] = []
        self._looked_to = 0

    def forget(self, pod: Pod) -> None:
        self._told.pop(pod.metadata.uid, None)

    def tell(self, pod: Pod, remark: Remark, gist: str = "") -> bool:
        """A warning, unless it has been given already."""
        told = self._told.setdefault(pod.metadata.uid, {})
        gist = gist or remark.note.partition(";")[0]
        if is_new := told.get(remark.action) != gist:
            told[remark.action] = gist
            self._post(id_of(pod), True, *remark)
        return is_new

    def on_events(self, events: Iterable[Event]) -> None:
        gangs = self._bridge.service.cluster.gangs.by_id
        for event in events:
            if event.job < 0 and (gang := gangs.get(-event.job)) and gang.owner.pod:
                note = f"Gang {gang.name}: {event.detail or event.name}"
                self._post(
                    gang.owner.pod, event.name in _WARNINGS, "GangScheduling", event.name, note
                )

    def explain_waits(self) -> None:
        """For some of the waiting pods each time, so that a long queue costs no more."""
        cluster, mirror = self._bridge.service.cluster, self._bridge.mirror
        cluster.now = time.time()
        reasons, told, jobs = Reasons(cluster), 0, cluster.waiting.jobs.values()
        self._looked_to *= self._looked_to < len(jobs)
        for job in islice(jobs, self._looked_to, self._looked_to + _LOOKED_AT):
            self._looked_to += 1
            pod = job.spec.is_users_pod and job.spec.pod and mirror.find(job.spec.pod)
            if (
                not pod
                or job.state is not State.PENDING
                or cluster.now - job.submitted_at < _PATIENCE_S
            ):
                continue
            word, detail = reasons.of(job)
            note = f"{word}: {detail}. `rota why {job.id}` says more."
            if word != CREATING and self.tell(
                pod, Remark("FailedScheduling", "Scheduling", note), word
            ):
                reason = "Unschedulable" if word in _LACK_OF_ROOM else word.partition(",")[0]
                condition = {"type": "PodScheduled", "status": "False", "reason": reason}
                self.set_status(id_of(pod), {"conditions": [condition | {"message": note}]})
                if (told := told + 1) == _TOLD_AT_ONCE:
                    break

    def set_status(self, pod: PodId, status: dict[str, Any]) -> None:
        """Of a pod that has not been bound."""
        self._bridge.ensure(("status", pod.uid, *status), partial(self._patch, pod, status))

    async def _patch(self, pod: PodId, status: dict[str, Any]) -> None:
        if (seen := self._bridge.mirror.find(pod)) and not seen.spec.node_name:
            # The version keeps this from undoing a binding. A failure is wanted in any case.
            meta = (
                {"uid": pod.uid}
                if "phase" in status
                else {"resourceVersion": seen.metadata.resource_version}
            )
            path = pods_in(pod.namespace, pod.name, "status")
            body = {"metadata": meta, "status": status}
            if (await self._bridge.api.request("PATCH", path, body)).status == 409:
                self.forget(seen)  # So it is said again.

    def _post(self, pod: PodId, is_warning: bool, reason: str, action: str, note: str) -> None:
        self._events.append((pod.namespace, manifests.event(pod, is_warning, reason, action, note)))
        self._bridge.ensure("events", self._send)

    async def _send(self) -> None:
        """One at a time, so that they keep their order and never crowd out bindings."""
        while self._events:
            namespace, event = self._events.pop(0)
            path = f"/apis/events.k8s.io/v1/namespaces/{namespace}/events"
            await self._bridge.api.request("POST", path, event)
