"""The objects that Rota writes: events, bindings, and the pods of batch jobs."""

import re
import uuid
from base64 import b64encode
from datetime import UTC, datetime
from typing import Any

from rota.model.job import Job, Share
from rota.model.messages import Launch
from rota.model.pods import FOR_GPUS, GPU, PodId

SCHEDULER = "rota"
CLUSTER_LABEL, JOB_LABEL = "rota/cluster", "rota/job"
UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}

_SCRIPT = "/rota/script"
# These describe the submitter's machine, and the image or the node has its own.
_OF_THE_HOST = re.compile(
    rb"PATH|HOME|PWD|OLDPWD|SHELL|TMPDIR|HOSTNAME|LD_\w+|PYTHON(HOME|PATH)|VIRTUAL_ENV|CONDA_\w+"
    rb"|ROTA_HOME|KUBE\w+|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)


def confined(uid: int, gid: int) -> dict[str, Any]:
    context = {"runAsUser": uid, "runAsGroup": gid, "runAsNonRoot": uid != 0}
    return {
        "securityContext": context | {"seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }


def binding(pod: PodId, node: str) -> dict[str, Any]:
    return {
        "metadata": {"name": pod.name, "uid": pod.uid},
        "target": {"kind": "Node", "name": node},
    }


def event(pod: PodId, is_warning: bool, reason: str, action: str, note: str) -> dict[str, Any]:
    return {
        "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
        "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "reportingController": SCHEDULER,
        "reportingInstance": SCHEDULER,
        "regarding": {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        | {"namespace": pod.namespace},
        "type": "Warning" if is_warning else "Normal",
        "reason": reason,
        "action": action,
        "note": note.encode(errors="replace")[:1000].decode(errors="ignore"),
    }


def secrets(name: str, labels: dict[str, str], launch: Launch) -> list[dict[str, Any]]:
    """The script and the environment, which anyone who may read pods must not see."""
    entries = (entry.partition(b"=") for entry in launch.environment.split(b"\0"))
    variables = {key: value for key, _, value in entries} | launch.tasks[0].variables
    passed = {
        key.decode(): value.decode(errors="replace").encode()
        for key, value in variables.items()
        if re.fullmatch(rb"[A-Za-z_]\w{0,250}", key) and not _OF_THE_HOST.fullmatch(key)
    }
    return [
        {
            "metadata": {"name": f"{name}-{part}", "labels": labels},
            "data": {key: b64encode(value).decode() for key, value in data.items()},
        }
        for part, data in (("script", {"script": launch.script or b""}), ("env", passed))
    ]


def batch_pod(
    name: str, labels: dict[str, str], job: Job, share: Share, grace_s: int
) -> dict[str, Any]:
    spec = job.spec
    amounts = {"cpu": share.cpus, "memory": share.memory_mb << 20, GPU: len(share.gpus)}
    limits = {resource: str(amount) for resource, amount in amounts.items() if amount}
    # Kubernetes would expand $(NAME) in an argument.
    arguments = [word.decode(errors="replace").replace("$", "$$") for word in job.work.argv[1:]]
    container = {
        "name": "job",
        "image": spec.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [_SCRIPT, *arguments],
        "envFrom": [{"secretRef": {"name": f"{name}-env"}}],
        "volumeMounts": [{"name": "script", "mountPath": _SCRIPT.rpartition("/")[0]}],
        "resources": {"limits": limits},
        "securityContext": UNPRIVILEGED,
    }
    script = {"secretName": f"{name}-script", "defaultMode": 0o555}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": confined(spec.uid, spec.gid)
        | {
            "nodeName": share.node,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": grace_s,
            "shareProcessNamespace": True,  # As process 1, the script would not feel SIGTERM.
            "tolerations": [FOR_GPUS] * bool(share.gpus),
            "containers": [container],
            "volumes": [{"name": "script", "secret": script}],
        },
    }
