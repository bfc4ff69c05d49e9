"""The link between the controller and a Kubernetes cluster.

Changes to pods and nodes go into the engine in a turn (`intake.py`). After each commit, whatever
the engine has decided about them is carried out (`errands.py`). Neither keeps anything that a
restart could lose.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from rota.engine import gangs
from rota.engine.cluster import Cluster, Output
from rota.kube.api import Api
from rota.kube.errands import Errands
from rota.kube.intake import CREATING, NEVER_PLACED, Intake, job_of, placeholder_key
from rota.kube.mirror import Mirror
from rota.kube.objects import Node, Pod
from rota.kube.remarks import Remarks
from rota.model.config import KubernetesConfig
from rota.model.job import LIVE

if TYPE_CHECKING:
    from rota.controller.service import Service

log = logging.getLogger(__name__)

Work = Callable[[], Coroutine[Any, Any, None]]

_PODS_PER_TURN = 250
_RETRY_S, _FIRST_NEWS_S = 2, 20


class Bridge:
    def __init__(self, service: "Service", config: KubernetesConfig) -> None:
        self.service, self.config, self.api = service, config, Api(config.kubeconfig)
        self.is_synced = False
        self.tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._stirred = asyncio.Event()
        self.mirror = Mirror(service.store.identity, self._stirred.set)
        self.remarks, self._errands = Remarks(self), Errands(self)
        self._refused: dict[str, Pod] = {}
        self._must_compare_all = True
        mirror, follow = self.mirror, self.api.follow
        self.ensure("pods", lambda: follow("/api/v1/pods", Pod, mirror.list_pods, mirror.put_pod))
        self.ensure(
            "nodes", lambda: follow("/api/v1/nodes", Node, mirror.list_nodes, mirror.put_node)
        )
        self.ensure("intake", self._take_in)
        self.ensure("retries", self._retry)

    @property
    def problem(self) -> str:
        return self.api.problem or ("" if self.is_synced else "the API server has yet to answer")

    async def await_news(self) -> None:
        """Until the nodes and pods are known, or it is clear that they will not be soon."""
        for _ in range(_FIRST_NEWS_S * 20):
            if not (self.is_synced or self.api.problem):
                await asyncio.sleep(0.05)

    def ensure(self, key: Hashable, work: Work) -> None:
        """Have this work going on, once. If it raises, it is begun again."""
        if key not in self.tasks:
            self.tasks[key] = asyncio.create_task(self._persist(key, work))

    async def _persist(self, key: Hashable, work: Work) -> None:
        try:
            while True:
                try:
                    return await work()
                except Exception:
                    log.exception("Kubernetes: %s failed", key)
                    await asyncio.sleep(_RETRY_S)
        finally:
            del self.tasks[key]

    async def close(self) -> None:
        for task in (tasks := list(self.tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.api.close()

    def resync(self) -> None:
        """Call this when the engine has been loaded again."""
        self._must_compare_all = True
        self._stirred.set()

    def publish(self, output: Output) -> None:
        """Call this after each commit."""
        if self.is_synced:
            for job in output.changes.jobs.values():
                if job.spec.request.pod:
                    self._errands.follow(job)
            self.remarks.on_events(output.changes.events)

    async def _take_in(self) -> None:
        mirror = self.mirror
        while await self._stirred.wait():
            self._stirred.clear()
            if len(mirror.lists) < 2:
                continue
            is_whole, self._must_compare_all = self._must_compare_all, False
            if is_whole:
                for pod in list(mirror.pods.values()):
                    mirror.put_pod(pod, is_gone=False)
            uids = list(islice(mirror.changed_pods, _PODS_PER_TURN))
            pods = [mirror.changed_pods.pop(uid) for uid in uids]
            names, mirror.changed_nodes = mirror.changed_nodes, {}
            if mirror.changed_pods:
                self._stirred.set()
            if not (pods or names or is_whole):
                continue
            try:
                await self.service.change(partial(self._apply, pods, names, is_whole))
            except Exception:
                self.resync()
                raise
            cluster = self.service.cluster
            jobs = (
                cluster.jobs.values()
                if is_whole
                else (job_of(cluster, mirror, pod) for pod in pods)
            )
            for job in [job for job in jobs if job and job.spec.request.pod]:
                self._errands.follow(job)
            for pod in pods:
                self._errands.on_pod(pod)

    def _apply(
        self, pods: list[Pod], names: dict[str, None], is_whole: bool, cluster: Cluster
    ) -> None:
        mirror, intake = self.mirror, Intake(cluster, self.mirror, self.remarks.tell)
        # The pass that follows must not use room that some pod has taken meanwhile.
        bound = {
            pod.spec.node_name: None
            for pod in mirror.changed_pods.values()
            if pod.spec.node_name and not job_of(cluster, mirror, pod)
        }
        names = names | mirror.changed_nodes | bound
        if is_whole:
            known = (h.name for h in cluster.hosts.named.values() if h.node.machine.runs_pods)
            names |= dict.fromkeys([*sorted(mirror.nodes), *known])
            self._find_vanished(intake, {*mirror.changed_pods, *(p.metadata.uid for p in pods)})
        for name in names:
            intake.take_node(name)
        for pod in pods:
            self._refused.pop(pod.metadata.uid, None)
            intake.take_pod(pod)
        for name in intake.nodes:
            intake.take_node(name)
        self._refused |= intake.refused
        for pod in intake.doomed:
            self._errands.fail(pod, "its gang has failed")
        self.is_synced = True

    def _find_vanished(self, intake: Intake, coming: set[str]) -> None:
        """Pods that went while nobody was watching."""
        cluster, mirror = intake.cluster, self.mirror
        for job in [job for job in cluster.jobs.values() if job.spec.pod and job.state in LIVE]:
            assert job.spec.pod
            if job.state not in LIVE:
                continue
            if job.spec.is_users_pod and not (
                job.spec.pod.uid in coming or mirror.find(job.spec.pod)
            ):
                intake.follow(job, None, None)
            elif job.spec.is_placeholder and not self.is_synced:
                is_made = cluster.stand_in(job).hold != CREATING
                if is_made and placeholder_key(job) not in mirror.pods:
                    gangs.release(cluster, job, NEVER_PLACED)

    async def _retry(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_S + len(self._refused) / 1000)
            for uid, pod in self._refused.items():
                self.mirror.changed_pods.setdefault(uid, pod)
                self._stirred.set()
            self.remarks.explain_waits()
