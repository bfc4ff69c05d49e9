"""A real etcd and API server, and if wanted a kubelet, in a network namespace of their own."""

import ctypes
import http.client
import json
import os
import secrets
import ssl
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from tests.cluster import eventually

TOOLS = Path(sys.prefix) / "kubernetes" / "bin"
MANIFESTS = Path(__file__).parents[2] / "examples" / "kubernetes"
IMAGE = "localhost/busybox:1"

_SET_UP = """
ip netns add $0; ip -n $0 link set lo up; ip -n $0 address add 10.99.0.1/32 dev lo
openssl ecparam -name prime256v1 -genkey -noout -out sa.key
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -keyout tls.key \
    -out tls.crt -subj /CN=test -addext subjectAltName=IP:127.0.0.1,IP:10.99.0.1
"""
_ETCD = """
etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379
--advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380
"""
_API_SERVER = """
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1
--advertise-address=10.99.0.1 --tls-cert-file=tls.crt --tls-private-key-file=tls.key
--token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-key-file=sa.key
--service-account-signing-key-file=sa.key --service-account-issuer=test
--service-cluster-ip-range=10.96.0.0/24 --kubelet-preferred-address-types=InternalIP
--disable-admission-plugins=ServiceAccount,TaintNodesByCondition
"""


def pod(name, requests=None, metadata=None, command=None, container=None, **spec):
    own = {"name": "main", "image": IMAGE, "imagePullPolicy": "Never", "command": command}
    extended = {key: value for key, value in (requests or {}).items() if "/" in key}
    own |= {"resources": {"requests": requests or {}, "limits": extended}} | (container or {})
    defaults = {
        "schedulerName": "rota",
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
    }
    return {
        "metadata": {"name": name} | (metadata or {}),
        "spec": defaults | {"containers": [own]} | spec,
    }


def node(name, labels=None, spec=None, **resources):
    has = {"cpu": "4", "memory": "8Gi", "pods": "110"} | resources
    status = {
        "capacity": has,
        "allocatable": has,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return {
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec or {},
        "status": status,
    }


class Kubernetes:
    def __init__(self, folder):
        self.folder, self.name, self.servers = folder, f"rota-{uuid.uuid4().hex[:8]}", {}
        self.prefix = ["nsenter", f"--net=/run/netns/{self.name}"]
        self.env = {"PATH": f"{TOOLS}:/usr/sbin:/usr/bin", "HOME": str(folder)}
        self._token = secrets.token_hex()
        self._inside = ThreadPoolExecutor(8, initializer=self._enter)

    def start(self):
        """With the shipped rules for Rota, whose kubeconfig is `rota.yaml`."""
        subprocess.run(["sh", "-ec", _SET_UP, self.name], cwd=self.folder, check=True, stderr=-3)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self._tls = ssl.create_default_context(cafile=self.folder / "tls.crt")
        self._write_kubeconfig("admin.yaml", self._token)
        self.serve(*_ETCD.split())
        self.start_api_server()
        self.kubectl("apply", "-f", MANIFESTS / "rbac.yaml")
        self._write_kubeconfig("rota.yaml", self.kubectl("create", "token", "-n", "rota", "rota"))

    def start_api_server(self):
        self.serve(*_API_SERVER.split())

        def is_ready():
            with suppress(OSError):
                return self.send("GET", "/readyz")[0] == 200

        eventually(is_ready, 120)

    def start_kubelet(self):
        sealed = "unshare --mount --pid --fork --kill-child --mount-proc --uts --ipc"
        self.serve(*sealed.split(), "bash", Path(__file__).with_name("kubelet.sh"))
        eventually(lambda: " Ready " in self.kubectl("get", "nodes"), 120)

    def serve(self, *argv):
        with open(self.folder / f"{argv[0]}.log", "ab") as log:
            self.servers[argv[0]] = subprocess.Popen(
                [*self.prefix, *argv],
                cwd=self.folder,
                env=self.env,
                stdin=-3,
                stdout=log,
                stderr=log,
            )

    def stop(self, name):
        (server := self.servers.pop(name)).kill()
        server.wait()

    def close(self):
        for name in reversed(list(self.servers)):
            self.stop(name)
        self._inside.shutdown()
        subprocess.run(["ip", "netns", "delete", self.name], check=False)

    def _write_kubeconfig(self, name, token):
        server = {"server": "https://127.0.0.1:6443", "certificate-authority": "tls.crt"}
        context = {"cluster": "test", "user": "test", "namespace": "rota-jobs"}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token.strip()}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (self.folder / name).write_text(json.dumps(config))

    def kubectl(self, *words):
        argv = [*self.prefix, "kubectl", "--kubeconfig=admin.yaml", *words]
        return subprocess.check_output(argv, cwd=self.folder, env=self.env, text=True, stderr=-2)

    def _enter(self):
        namespace = os.open(f"/run/netns/{self.name}", os.O_RDONLY)
        assert ctypes.CDLL(None).setns(namespace, 0) == 0
        os.close(namespace)

    def connect(self):
        connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=self._tls, timeout=120)
        self._inside.submit(connection.connect).result()
        return connection

    def ask(self, connection, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        path = path if path.startswith("/") else f"/api/v1/namespaces/default/{path}"
        connection.request(method, path, body and json.dumps(body), headers)
        return connection.getresponse()

    def send(self, method, path, body=None):
        """A path without a leading slash is in the namespace `default`."""
        with closing(self.connect()) as connection:
            response = self.ask(connection, method, path, body)
            return response.status, response.read()

    def ok(self, method, path, body=None):
        status, reply = self.send(method, path, body)
        assert status < 300, reply
        return json.loads(reply)

    def add(self, *objects):
        for each in objects:
            self.ok("POST", "pods" if "containers" in each["spec"] else "/api/v1/nodes", each)

    def pods(self, path="pods"):
        return {item["metadata"]["name"]: item for item in self.ok("GET", path)["items"]}

    def placed(self):
        return {name: item["spec"].get("nodeName") for name, item in self.pods().items()}

    def events(self, name):
        items = self.ok("GET", f"events?fieldSelector=involvedObject.name={name}")["items"]
        ours = (item for item in items if item["reportingComponent"] == "rota")
        return sorted(ours, key=lambda item: item["eventTime"])
