"""Pods bound a second, beside kube-scheduler with its rate limit lifted, on a real API server."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager

from bench import peers, report
from tests.cluster import Cluster
from tests.integration.kubernetes import Kubernetes, node, pod

PODS, NODES, ROUNDS = 5000, 500, 3


@contextmanager
def rota(kube: Kubernetes) -> Iterator[None]:
    cluster = Cluster(kube.folder / "rota")
    cluster.prefix = kube.prefix
    (cluster.home / "rota.toml").write_text(f'[kubernetes]\nkubeconfig = "{kube.folder}/rota.yaml"')
    with cluster.spawn("rota", "controller", stderr=-3) as controller:
        try:
            yield
        finally:
            controller.terminate()


@contextmanager
def kube_scheduler(kube: Kubernetes) -> Iterator[None]:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "admin.yaml", "qps": 10_000, "burst": 10_000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "rota"}],
    }
    (kube.folder / "scheduler.yaml").write_text(json.dumps(config))
    kube.serve("kube-scheduler", "--config=scheduler.yaml", "--secure-port=0")
    yield


def fill(kube: Kubernetes) -> None:
    def add(path: str, objects: list[object]) -> None:
        with closing(kube.connect()) as connection:
            for each in objects:
                response = kube.ask(connection, "POST", path, each)
                assert response.status == 201, response.read()
                response.read()

    nodes = [node(f"n{n}", cpu="16", memory="64Gi") for n in range(NODES)]
    sizes = [{"cpu": f"{250 * (1 + n % 8)}m", "memory": f"{1 + n % 3}Gi"} for n in range(PODS)]
    pods = [pod(f"p{n}", size) for n, size in enumerate(sizes)]
    with ThreadPoolExecutor(8) as threads:
        for path, objects in (("/api/v1/nodes", nodes), ("pods", pods)):
            list(threads.map(add, [path] * 8, [objects[n::8] for n in range(8)]))


def rate(scheduler: Callable[[Kubernetes], AbstractContextManager[None]]) -> float:
    """From the first binding to the last, as a watch sees them."""
    with peers.scratch() as folder, closing(Kubernetes(folder)) as kube:
        kube.start()
        fill(kube)
        version = kube.ok("GET", "pods?limit=1")["metadata"]["resourceVersion"]
        with closing(kube.connect()) as connection, scheduler(kube):
            times = []
            while len(times) < PODS:  # The server may end a watch at any time.
                path = f"pods?watch=1&resourceVersion={version}&fieldSelector=spec.nodeName!%3D"
                for line in kube.ask(connection, "GET", path):
                    change = json.loads(line)
                    assert change["type"] != "ERROR", change
                    version = change["object"]["metadata"]["resourceVersion"]
                    times += [time.perf_counter()] * (change["type"] == "ADDED")
                    if len(times) == PODS:
                        break
        used = Counter[str]()
        for each in kube.pods().values():
            cpu = each["spec"]["containers"][0]["resources"]["requests"]["cpu"]
            used[each["spec"]["nodeName"]] += int(cpu[:-1]) if "m" in cpu else 1000 * int(cpu)
        assert max(used.values()) <= 16_000
    return PODS / (times[-1] - times[0])


def main() -> None:
    rates = defaultdict(list)
    for name, scheduler in [("Rota", rota), ("kube-scheduler", kube_scheduler)] * ROUNDS:
        rates[name].append(rate(scheduler))
    report.table(f"{PODS:,} pods on {NODES} nodes", "pods/s", rates, "kube-scheduler")
