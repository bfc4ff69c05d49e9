"""Carrying out the engine's decisions: binding, making and deleting pods.

Each errand looks at the present state of the job and the pod, so it may be begun again at any time.
"""

import asyncio
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING

from rota.engine import control, gangs
from rota.engine.cluster import Cluster
from rota.kube import manifests, translate, yunikorn
from rota.kube.api import pods_in
from rota.kube.batch import BatchPod
from rota.kube.intake import CREATING, end_step, job_of, placeholder_key
from rota.kube.mirror import Key, id_of
from rota.kube.objects import Pod
from rota.model.errors import Refused
from rota.model.gang import GangState
from rota.model.job import ACTIVE, BATCH_STEP, LIVE, Cause, Exit, Job, State
from rota.model.pods import PodId

if TYPE_CHECKING:
    from rota.kube.bridge import Bridge

# Only these endings were Rota's own decision.
_EVICTING = (State.CANCELLED, State.PREEMPTED, State.TIMEOUT)


class Errands:
    def __init__(self, bridge: "Bridge") -> None:
        self._bridge, self._mirror, self._service = bridge, bridge.mirror, bridge.service
        # By node: released placeholders that have yet to go. The kubelet still counts them.
        self._leaving: defaultdict[str, set[Key]] = defaultdict(set)
        self._bound: set[str] = set()  # uids, until the watch tells of it

    def follow(self, job: Job) -> None:
        if job.spec.image:
            self._follow_batch(job)
        elif job.spec.pod and job.spec.is_placeholder:
            self._follow_placeholder(job)
        elif job.spec.pod and (pod := self._mirror.find(job.spec.pod)) and not pod.has_ended:
            if job.state is State.RUNNING:
                self._bind(job, pod)
            elif job.reason == gangs.FAILED:
                self.fail(pod, job.detail)
            elif (job.run.outcome if job.run else job.state) in _EVICTING:
                self._delete(pod)

    def on_pod(self, last: Pod) -> None:
        pod = self._mirror.find(id_of(last))
        if pod is None or pod.spec.node_name:
            self._bound.discard(last.metadata.uid)
        if pod is None:
            self._bridge.remarks.forget(last)
        elif self._mirror.maker(pod):
            job, name = job_of(self._service.cluster, self._mirror, pod), pod.metadata.name
            if pod.spec.scheduler_name != manifests.SCHEDULER:
                if ("run", name) not in self._bridge.tasks:
                    self._bridge.ensure(
                        ("run", name), partial(BatchPod.tidy, self._bridge, id_of(pod))
                    )
            elif job is None:
                self._delete(pod)

    def _follow_batch(self, job: Job) -> None:
        step = self._service.cluster.steps.get(job.id, {}).get(BATCH_STEP)
        for share in step.shares if step else ():
            if step and share.node not in step.exits:
                pod = BatchPod(self._bridge, step.id, share.node, step.shares.index(share))
                self._bridge.ensure(("run", pod.name), partial(self._run, pod))

    async def _run(self, pod: BatchPod) -> None:
        await self._await_room(pod.node)
        await pod.run()

    def _follow_placeholder(self, job: Job) -> None:
        pod = self._mirror.pods.get(key := placeholder_key(job))
        if job.hold == CREATING and job.state is State.PENDING:
            self._bridge.ensure(("create", job.id), partial(self._create_placeholders, job.id))
        elif pod and self._mirror.maker(pod) == job.id:
            if job.state is State.RUNNING:
                self._bind(job, pod)
            elif job.state not in LIVE:
                for node in job.run.nodes if job.run else ():
                    self._leaving[node].add(key)
                self._delete(pod)

    async def _create_placeholders(self, gang_id: int) -> None:
        cluster, mirror = self._service.cluster, self._mirror
        gang, jobs = cluster.gangs.by_id[gang_id], list(cluster.crews.get(gang_id, {}).values())
        origin = gang.owner.pod and mirror.find(gang.owner.pod)

        async def create(origin: Pod, groups: dict[str, yunikorn.TaskGroup], job: Job) -> None:
            namespace, name = key = placeholder_key(job)
            if job.spec.gang is None or job.spec.gang[1] not in groups:
                raise Refused("its task groups have changed")
            image, labels = self._bridge.config.placeholder_image, mirror.labels(job.id)
            body = yunikorn.placeholder(origin, groups[job.spec.gang[1]], name, labels, image)
            # No member may be bound before the mirror knows of the placeholder that it replaces.
            while key not in mirror.pods and self._service.cluster.is_live(job.id):
                reply = await self._bridge.api.request("POST", pods_in(namespace), body)
                if not reply.is_ok and reply.status != 409:
                    raise Refused(reply.problem)
                for _ in range(200):
                    if key not in mirror.pods:
                        await asyncio.sleep(0.02)
            if key in mirror.pods and mirror.maker(mirror.pods[key]) != job.id:
                raise Refused(f"another pod is named {name}")

        problem = ""
        try:
            if not origin:
                raise Refused("the pod that asked for it went away")
            groups = {group.name: group for group in yunikorn.definition(origin).groups}
            async with asyncio.TaskGroup() as tasks:
                for job in jobs:
                    tasks.create_task(create(origin, groups, job))
        except* Refused as refusals:
            problem = str(refusals.exceptions[0])
        await self._service.change(partial(_after_creating, gang_id, problem))

    def _bind(self, job: Job, pod: Pod) -> None:
        if job.run and not pod.spec.node_name and pod.metadata.uid not in self._bound:
            work = partial(
                self._see_bound, job.id, job.run.attempt, id_of(pod), job.run.shares[0].node
            )
            self._bridge.ensure(("bind", job.id, job.run.attempt), work)

    async def _await_room(self, node: str) -> None:
        while node in self._leaving:
            self._leaving[node] = {key for key in self._leaving[node] if key in self._mirror.pods}
            if self._leaving[node]:
                await asyncio.sleep(0.02)
            else:
                del self._leaving[node]

    async def _see_bound(self, job_id: int, attempt: int, pod: PodId, node: str) -> None:
        path = pods_in(pod.namespace, pod.name, "binding")

        def is_wanted() -> bool:
            job, seen = self._service.cluster.jobs.get(job_id), self._mirror.find(pod)
            is_running = job and job.state is State.RUNNING and job.attempts == attempt + 1
            return bool(is_running and seen and not seen.spec.node_name)

        def is_allowed() -> bool:
            seen = self._mirror.nodes.get(node)
            asked = self._service.cluster.jobs[job_id].spec.request.pod
            return bool(seen and asked and translate.admits(seen, asked.rules))

        await self._await_room(node)
        while is_wanted():
            if not is_allowed():
                problem = f"{node} changed before it could be bound"
                await self._service.change(partial(_decline, job_id, attempt, problem))
                return
            body = manifests.binding(pod, node)
            reply = await self._bridge.api.request(
                "POST", path, body, lambda: is_wanted() and is_allowed()
            )
            if reply.is_ok:
                self._bound |= {pod.uid} if is_wanted() else set()
                return
            if reply.status not in (404, 409) and is_wanted():
                await self._service.change(partial(_decline, job_id, attempt, reply.problem))
                return
            await asyncio.sleep(0.5)  # If it is bound or gone, the watch is about to say so.

    def _delete(self, pod: Pod) -> None:
        if not pod.metadata.deletion_timestamp:
            self._bridge.ensure(
                ("delete", pod.metadata.uid), partial(self._see_deleted, id_of(pod))
            )

    async def _see_deleted(self, pod: PodId) -> None:
        body, api = {"preconditions": {"uid": pod.uid}}, self._bridge.api
        while (seen := self._mirror.find(pod)) and not seen.metadata.deletion_timestamp:
            reply = await api.request("DELETE", pods_in(pod.namespace, pod.name), body)
            if reply.status not in (200, 202, 404, 409):
                api.note(reply.problem)
            await asyncio.sleep(1)

    def fail(self, pod: Pod, message: str) -> None:
        status = {"phase": "Failed", "reason": "ResourceReservationTimeout", "message": message}
        self._bridge.remarks.set_status(id_of(pod), status)


def _after_creating(gang_id: int, problem: str, cluster: Cluster) -> None:
    gang = cluster.gangs.by_id.get(gang_id)
    if gang and gang.state is GangState.RESERVING and cluster.is_live(gang_id):
        if problem:
            gangs.give_up(cluster, gang, "PlaceholderCreateFailed", problem)
        else:
            control.hold(cluster, cluster.jobs[gang_id], None)


def _decline(job_id: int, attempt: int, problem: str, cluster: Cluster) -> None:
    job = cluster.jobs.get(job_id)
    if job and job.state in ACTIVE and job.attempts == attempt + 1:
        if job.spec.is_placeholder:
            gangs.release(cluster, job, problem)
        else:
            end_step(cluster, job, Exit(cluster.now, cause=Cause.DECLINED, detail=problem))
