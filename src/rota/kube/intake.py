"""Bringing the engine into line with what Kubernetes has. This runs inside a turn.

It compares states and does not follow messages, so it may be run again at any time.
"""

import logging
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from rota.engine import admission, control, gangs, lifecycle, nodes
from rota.engine.cluster import Cluster
from rota.kube import translate, yunikorn
from rota.kube.manifests import CLUSTER_LABEL, SCHEDULER
from rota.kube.mirror import Key, Mirror, id_of
from rota.kube.objects import Pod
from rota.model.errors import Refused
from rota.model.gang import Gang, GangState, Group
from rota.model.job import ACTIVE, LIVE, Cause, Exit, Job, Share, State
from rota.model.node import Health
from rota.model.pods import QUEUE, USER_PREFIX
from rota.model.spec import Draft, Request, Spec, Work

log = logging.getLogger(__name__)

CREATING = "CreatingPlaceholders"
NEVER_PLACED = "its pod went away"


class Remark(NamedTuple):
    """Why a pod is not a job yet, for an event on it."""

    reason: str
    action: str
    note: str


def job_of(cluster: Cluster, mirror: Mirror, pod: Pod) -> Job | None:
    """A user's pod is a job, and one that Rota made belongs to one."""
    meta = pod.metadata
    if job := cluster.jobs.get(cluster.keyed.get(meta.uid.encode(), 0)):
        return job
    # Anyone can copy the labels.
    job = cluster.jobs.get(mirror.maker(pod) or 0)
    if job and job.spec.pod and job.spec.is_placeholder:
        return job if placeholder_key(job) == (meta.namespace, meta.name) else None
    return job if job and job.spec.image and meta.name.startswith(mirror.prefix(job.id)) else None


def placeholder_key(job: Job) -> Key:
    assert job.spec.pod and job.spec.gang
    application = job.work.name.removesuffix(f":{job.spec.gang[1]}")
    return job.spec.pod.namespace, yunikorn.placeholder_name(application, job.spec.gang[1], job.id)


def end_step(cluster: Cluster, job: Job, exit: Exit) -> None:
    for step in list(cluster.steps.get(job.id, {}).values()):
        lifecycle.on_exit(cluster, step.shares[0].node, step.id, exit)


def exit_of(pod: Pod, now: float) -> Exit:
    ends = pod.containers("terminated")
    code = max((end.exit_code for end in ends), default=0) or int(pod.status.phase != "Succeeded")
    reasons = {pod.status.reason, *(end.reason for end in ends if end.exit_code)}
    detail = pod.status.message or " ".join(end.message for end in ends if end.exit_code)[:500]
    causes = {
        "OOMKilled": Cause.OUT_OF_MEMORY,
        "DeadlineExceeded": Cause.TIMED_OUT,
        "StartError": Cause.LAUNCH_FAILED,
        "Evicted": Cause.INTERRUPTED,
    }
    cause = next((cause for reason, cause in causes.items() if reason in reasons), Cause.EXITED)
    return Exit(now, (code,), cause, detail)


class Intake:
    def __init__(
        self, cluster: Cluster, mirror: Mirror, tell: Callable[[Pod, Remark], object]
    ) -> None:
        self.cluster, self._mirror, self._tell = cluster, mirror, tell
        self.nodes: dict[str, None] = {}  # to be looked at
        self.refused: dict[str, Pod] = {}  # by uid
        self.doomed: list[Pod] = []  # of hard gangs that have failed

    def take_node(self, name: str) -> None:
        cluster, node = self.cluster, self._mirror.nodes.get(name)
        host = cluster.hosts.named.get(name)
        if host and not host.node.machine.runs_pods:
            log.error("Kubernetes's node %s is left out, since an agent has that name", name)
        elif node:
            health = Health(translate.fault_of(node), taken=self._taken(name))
            nodes.on_pod_host(cluster, translate.machine_of(node), health)
        elif host and not host.node.is_removed:
            for job in nodes.jobs_on(cluster, host):
                pod = job.spec.is_users_pod and job.spec.pod and self._mirror.find(job.spec.pod)
                if pod and not pod.spec.node_name:
                    end_step(
                        cluster,
                        job,
                        Exit(cluster.now, cause=Cause.DECLINED, detail="its node went away"),
                    )
            nodes.dismiss(cluster, host)

    def _taken(self, name: str) -> Share | None:
        """By pods that are not in Rota's books, and by those that have since been made larger."""
        use, others = Counter[str](), []
        for pod in self._mirror.on_node.get(name, {}).values():
            job = job_of(self.cluster, self._mirror, pod)
            if not (job and job.run and job.state in ACTIVE and name in job.run.nodes):
                use += translate.use_of(pod)
                others.append(pod)
            elif job.spec.is_users_pod and (asked := job.spec.request.pod):
                booked = Counter(dict(asked.extras) | {"cpu": asked.millicpus or 0})
                more = translate.use_of(pod) - booked
                use += Counter({key: more[key] for key in ("cpu", "memory")})
        return translate.share_of(name, use, others)

    def take_pod(self, last: Pod) -> None:
        cluster, pod = self.cluster, self._mirror.find(id_of(last))
        job, node = job_of(cluster, self._mirror, last), last.spec.node_name
        cluster.culprit = job.id if job else None
        is_booked = job and job.run and job.state in ACTIVE and node in job.run.nodes
        if node and not is_booked:
            self.nodes[node] = None
        if job is None:
            is_ready = pod and not (
                node or pod.spec.scheduling_gates or pod.metadata.deletion_timestamp
            )
            is_placeholder = last.metadata.labels.keys() >= {CLUSTER_LABEL, "placeholder"}
            if (
                pod
                and is_ready
                and not (pod.has_ended or is_placeholder or self._mirror.maker(pod))
            ):
                self._submit(pod)
        elif job.spec.is_placeholder:
            if pod is None or pod.has_ended:
                gangs.release(cluster, job, NEVER_PLACED)
        elif job.spec.is_users_pod:
            self.follow(job, pod, last)

    def follow(self, job: Job, pod: Pod | None, last: Pod | None) -> None:
        """`last` is the pod as it last was, if that is known."""
        cluster = self.cluster
        if (pod is None or pod.metadata.deletion_timestamp) and (gang := self._gang_of_origin(job)):
            gangs.disband(cluster, gang, "the pod that asked for it went away")
        if job.state not in LIVE:
            return
        if last and last.has_ended and job.run:
            end_step(cluster, job, exit_of(last, cluster.now))
        elif (
            pod is None
            or pod.has_ended
            or (pod.metadata.deletion_timestamp and not pod.spec.node_name)
        ):
            self._end(job, State.CANCELLED, job.detail or "its pod was deleted")
        elif pod.spec.node_name and not (job.run and pod.spec.node_name in job.run.nodes):
            self._end(job, State.FAILED, f"something else bound its pod to {pod.spec.node_name}")
        elif pod.metadata.deletion_timestamp and job.state is State.RUNNING:
            job.detail = "its pod was deleted"
            lifecycle.wind_up(cluster, job, State.CANCELLED)
        elif (
            job.state is State.PENDING
            and (new := translate.request_of(pod.spec)) != job.spec.request
        ):
            cluster.withdraw(job)
            job.spec = replace(job.spec, request=new)
            cluster.file(job, "update", "request")

    def _gang_of_origin(self, job: Job) -> Gang | None:
        gang = self.cluster.gangs.by_id.get(job.spec.gang[0]) if job.spec.gang else None
        return gang if gang and gang.owner.pod == job.spec.pod else None

    def _end(self, job: Job, state: State, detail: str) -> None:
        job.detail = detail
        if job.run:
            job.run.outcome = state if state is State.FAILED else job.run.outcome
            lifecycle.conclude(self.cluster, job, state, 0)
        else:
            lifecycle.finish(self.cluster, job, state)

    def _submit(self, pod: Pod) -> None:
        try:
            spec = _spec(pod, translate.request_of(pod.spec))
            if yunikorn.defines_groups(pod) or yunikorn.group_name(pod):
                gang = self._gang_for(pod, spec)
                if gang and gang.state is GangState.FAILED:
                    self.doomed.append(pod)
                    return
                spec = replace(spec, gang=gang and (gang.id, yunikorn.group_name(pod)))
            draft = Draft(spec, Work(pod.metadata.name))
            admission.submit(self.cluster, draft, pod.metadata.uid.encode())
        except Refused as refusal:
            self.refused[pod.metadata.uid] = pod
            self._tell(pod, Remark("FailedScheduling", "Scheduling", str(refusal)))

    def _gang_for(self, pod: Pod, spec: Spec) -> Gang | None:
        """That of the pod's application, which the pod may begin. Without, it is ordinary."""
        cluster, name = self.cluster, yunikorn.application(pod)
        gang = cluster.gangs.named.get((spec.user, name))
        # Pods that come after their gang has given up share its fate, unless they ask afresh.
        if gang and (
            not gangs.is_over(cluster, gang) or yunikorn.created_at(pod) < gang.changed_at - 1
        ):
            return gang
        if not yunikorn.defines_groups(pod):
            if (pod.metadata.namespace, name) in self._unbegun:
                raise Refused("it waits for its gang, which has not been made")
            return gang
        try:
            definition = yunikorn.definition(pod)
        except Refused as refusal:
            self._tell(pod, Remark("GangScheduling", "TaskGroupsError", str(refusal)))
            return None
        groups = [Group(g.name, g.min_member, _spec(pod, g.request())) for g in definition.groups]
        try:
            gang = gangs.create(cluster, name, groups, definition.is_hard, definition.timeout_s)
        except Refused as refusal:
            deadline = definition.timeout_s and yunikorn.created_at(pod) + definition.timeout_s
            if deadline and deadline <= cluster.now:
                return gangs.create_expired(cluster, name, groups, definition.is_hard, str(refusal))
            self._tell(pod, Remark("GangScheduling", "GangRefused", str(refusal)))
            raise
        control.hold(
            cluster, cluster.jobs[gang.id], CREATING, "its placeholders' pods are being made"
        )
        return gang

    @cached_property
    def _unbegun(self) -> set[tuple[str, str]]:
        """The namespaces and applications in which a pod has yet to begin its gang."""
        return {
            (pod.metadata.namespace, yunikorn.application(pod))
            for pod in self._mirror.pods.values()
            if pod.spec.scheduler_name == SCHEDULER
            and not (pod.spec.node_name or pod.has_ended)
            and yunikorn.defines_groups(pod)
            and pod.metadata.uid.encode() not in self.cluster.keyed
        }


def _spec(pod: Pod, request: Request) -> Spec:
    return Spec(
        USER_PREFIX + pod.metadata.namespace,
        translate.NOBODY,
        translate.NOBODY,
        request,
        queues=(QUEUE,),
        time_limit_s=pod.spec.active_deadline_seconds,
        requeue=False,
        is_detached=True,
        account=pod.metadata.namespace,
        pod=id_of(pod),
    )
