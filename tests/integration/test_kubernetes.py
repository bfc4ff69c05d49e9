"""Rota as a scheduler of a real Kubernetes, with only the rights that its manifests give it."""

import json
import os
import re
import shutil
import signal

import pytest

from tests.cluster import eventually
from tests.integration.kubernetes import IMAGE, MANIFESTS, TOOLS, Kubernetes, node, pod
from tests.integration.needs import as_user, require, require_programs, require_root

pytestmark = pytest.mark.timeout(400)

ONE_CPU = {"cpu": "1"}
YUNIKORN = "yunikorn.apache.org/"


@pytest.fixture
def kube(tmp_path_factory):
    require_root()
    require_programs("ip", "openssl", "containerd", "runc", "busybox")
    require(
        (TOOLS / "kube-apiserver").exists(), "Kubernetes, which `make test-integration` installs"
    )
    kubernetes = Kubernetes(tmp_path_factory.mktemp("kube"))
    try:
        kubernetes.start()
        yield kubernetes
    finally:
        kubernetes.close()


def up(cluster, kube, *flags, config=""):
    cluster.prefix = kube.prefix
    config += f'\n[kubernetes]\nkubeconfig = "{kube.folder}/rota.yaml"'
    return cluster.up(*flags, config=config)


def job_named(cluster, name):
    return eventually(lambda: [j for j in cluster.json("jobs", "--all") if j["name"] == name])[-1]


def warning(kube, name):
    return eventually(lambda: kube.events(name))[-1]["message"]


def await_placing(kube, **wanted):
    eventually(lambda: {name: kube.placed().get(name) for name in wanted} == wanted)


def test_pods_are_placed_only_where_they_may_be(kube, fresh):
    def zone(name):
        return {"nodeSelector": {"zone": name}}

    def container(name, cpu, **fields):
        return {"name": name, "image": IMAGE, "resources": {"requests": {"cpu": cpu}}} | fields

    port = {"container": {"ports": [{"containerPort": 80, "hostPort": 8080}]}} | zone("ports")
    taint = {"key": "only", "value": "us", "effect": "NoSchedule"}
    newer = {"matchExpressions": [{"key": "age", "operator": "Gt", "values": ["4"]}]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    apart = {"podAntiAffinity": {required: [{"topologyKey": "zone", "labelSelector": {}}]}}
    kube.ok("POST", "/apis/node.k8s.io/v1/runtimeclasses", {
        "metadata": {"name": "heavy"}, "handler": "heavy",
        "overhead": {"podFixed": {"cpu": "250m"}},
    })  # fmt: skip
    kube.add(
        node("cpus", {"zone": "cpus"}, cpu="3500m"),
        node("bytes", {"zone": "bytes"}, memory="1G"),
        node("few", {"zone": "few"}, pods="1"),
        node("ports", {"zone": "ports"}),
        node("devices", {"age": "5"}, **{"nvidia.com/gpu": "2", "example.com/fpga": "1"}),
        node("tainted", {"zone": "tainted"}, {"taints": [taint]}),
        node("cordoned", {"zone": "cordoned"}, {"unschedulable": True}),
        pod("foreign", {"cpu": "750m"}, schedulerName="other", nodeName="cpus"),
        pod("foreign-gpu", {"nvidia.com/gpu": "1"}, schedulerName="other", nodeName="devices"),
        pod("not-ours", schedulerName="other"),
    )
    up(fresh, kube, "--nodes=1", config='[queues.kubernetes]\nmax_time = "1s"')
    queues = {queue["name"]: queue["nodes"] for queue in fresh.json("queue")}
    assert (queues["main"], len(queues["kubernetes"])) == (["n1"], 7)
    starters = [container("side", "500m", restartPolicy="Always"), container("init", "2")]
    placed = {
        # It peaks at 2.5 CPUs while it starts. With its overhead that fills the node.
        "cpus": [
            pod("peak", ONE_CPU, initContainers=starters, runtimeClassName="heavy", **zone("cpus")),
            pod("nothing", **zone("cpus")),
        ],
        "bytes": [pod(f"half{n}", {"memory": "500M"}, **zone("bytes")) for n in (1, 2)],
        "few": [pod("only", **zone("few"))],
        "ports": [pod("port", **port)],
        "devices": [
            pod("gpu", {"nvidia.com/gpu": "1", "example.com/fpga": "1"}),
            pod("new", affinity={"nodeAffinity": {required: {"nodeSelectorTerms": [newer]}}}),
        ],
        "tainted": [pod("tolerant", tolerations=[taint], **zone("tainted"))],
        None: [
            pod("milli", {"cpu": "1m"}, **zone("cpus")),
            pod("byte", {"memory": "1"}, **zone("bytes")),
            pod("second", **zone("few")),
            pod("same-port", **port),
            pod("gpu2", {"nvidia.com/gpu": "1"}),
            pod("fpga2", {"example.com/fpga": "1"}),
            pod("intolerant", **zone("tainted")),
            pod("absurd", {"memory": "1e300"}),
            pod("late", **zone("cordoned")),
            pod("gated", schedulingGates=[{"name": "wait"}], **zone("ports")),
            pod("apart", affinity=apart),
            pod("claim", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]),
        ],
    }
    kube.add(*(each for some in placed.values() for each in some))
    assert "required pod anti-affinity" in warning(kube, "apart")
    assert "persistentVolumeClaim" in warning(kube, "claim")
    assert "host port" in warning(kube, "same-port") and "cordoned" in warning(kube, "late")
    wanted = {each["metadata"]["name"]: where for where, some in placed.items() for each in some}
    await_placing(kube, **wanted, **{"not-ours": None})
    eventually(lambda: "Unschedulable" in str(kube.pods()["milli"]["status"]))
    why = fresh.json("why", job_named(fresh, "second")["id"])
    assert why["blocked_by"] == [job_named(fresh, "only")["id"]]

    for name in ("foreign", "port"):
        kube.ok("DELETE", f"pods/{name}")
    kube.ok("PATCH", "pods/only/status", {"status": {"phase": "Succeeded"}})
    kube.ok("PATCH", "pods/gated", {"spec": {"schedulingGates": None}})
    kube.ok("PATCH", "pods/intolerant", {"spec": {"tolerations": [taint]}})
    kube.ok("PATCH", "/api/v1/nodes/cordoned", {"spec": {"unschedulable": False}})
    freed = {"milli": "cpus", "same-port": "ports", "second": "few", "gated": "ports"}
    await_placing(kube, **freed, intolerant="tainted", late="cordoned")
    states = [job_named(fresh, name)["state"] for name in ("only", "port", "peak")]
    assert states == ["COMPLETED", "CANCELLED", "RUNNING"]

    fresh.ok("sacctmgr", "add", "account", "default", "GrpJobs=1")
    kube.add(pod("limited"))
    assert "AssocGrpJobsLimit" in warning(kube, "limited")
    fresh.ok("scancel", job_named(fresh, "peak")["id"], job_named(fresh, "apart")["id"])
    eventually(lambda: kube.pods().keys().isdisjoint({"peak", "apart"}))
    before = kube.placed()
    fresh.ok("rota", "down", "--cancel")
    assert kube.placed() == before
    kube.kubectl(
        "apply", "--dry-run=server", "--validate=strict", "-f", MANIFESTS / "controller.yaml"
    )


def test_it_survives_restarts_expired_watches_and_refusals(kube, fresh):
    kube.add(node("a"), node("b", {"zone": "b"}))
    up(fresh, kube, "--no-jobs")
    kube.add(pod("goes", ONE_CPU), pod("stays", ONE_CPU), pod("lost", nodeSelector={"zone": "b"}))
    eventually(lambda: all(kube.placed().values()))

    # A new API server has no record of the version at which the frozen watch left off.
    controller = fresh.daemons()["controller"]
    os.kill(controller, signal.SIGSTOP)
    try:
        kube.stop("kube-apiserver")
        kube.start_api_server()
        kube.ok("DELETE", "pods/goes")
        kube.add(pod("comes", ONE_CPU), node("c"))
        kube.stop("kube-apiserver")
        kube.start_api_server()
    finally:
        os.kill(controller, signal.SIGCONT)
    eventually(lambda: kube.placed()["comes"] and job_named(fresh, "goes")["state"] == "CANCELLED")
    kube.ok("DELETE", "/api/v1/nodes/b")
    eventually(lambda: job_named(fresh, "lost")["state"] == "NODE_FAIL")
    assert "lost" in kube.pods()

    # With no share of the server, bindings that come together get 429.
    flow = "/apis/flowcontrol.apiserver.k8s.io/v1"
    limited = {
        "nominalConcurrencyShares": 0,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    }
    level = {"metadata": {"name": "none"}, "spec": {"type": "Limited", "limited": limited}}
    rule = {"verbs": ["*"], "apiGroups": [""], "resources": ["pods/binding"], "namespaces": ["*"]}
    subject = {"kind": "ServiceAccount", "serviceAccount": {"name": "rota", "namespace": "rota"}}
    schema = {"priorityLevelConfiguration": {"name": "none"}, "matchingPrecedence": 2}
    schema["rules"] = [{"subjects": [subject], "resourceRules": [rule]}]
    kube.ok("POST", f"{flow}/prioritylevelconfigurations", level)
    kube.ok("POST", f"{flow}/flowschemas", {"metadata": {"name": "none"}, "spec": schema})
    eventually(lambda: "status" in str(kube.ok("GET", f"{flow}/flowschemas/none")["status"]))
    fresh.ok("rota", "queue", "stop", "kubernetes")
    kube.add(*(pod(f"p{n}") for n in range(60)))
    job_named(fresh, "p59")
    fresh.ok("rota", "queue", "start", "kubernetes")
    eventually(lambda: "answered 429" in (fresh.home / "logs/controller.log").read_text())
    kube.ok("DELETE", f"{flow}/flowschemas/none")
    fresh.kill("controller")
    kube.ok("DELETE", "pods/stays")
    # Without the right to watch, Rota hears late of what another binder does, and so gets 409.
    rule = '[{"op": "replace", "path": "/rules/1/verbs", "value": ["list"]}]'
    kube.kubectl("patch", "clusterrole", "rota", "--type=json", f"--patch={rule}")
    fresh.up()

    def has_had_a_conflict():
        fresh.ok("rota", "queue", "stop", "kubernetes")
        kube.add(pod(name := f"raced{len(kube.pods())}"))
        job_named(fresh, name)
        kube.ok(
            "POST", f"pods/{name}/binding", {"metadata": {"name": name}, "target": {"name": "z"}}
        )
        fresh.ok("rota", "queue", "start", "kubernetes")
        eventually(lambda: job_named(fresh, name)["state"] == "FAILED")
        return re.search(b'code="409".*subresource="binding"', kube.send("GET", "/metrics")[1])

    eventually(has_had_a_conflict, 120)
    eventually(lambda: all(kube.placed().values()))
    running = {job["name"]: job["nodes"][0] for job in fresh.json("jobs")}
    assert running == {name: at for name, at in kube.placed().items() if at in ("a", "c")}


def member(name, application, count=0, cpu="2", parameters="", **fields):
    marks = {f"{YUNIKORN}task-group-name": "workers"}
    if count:
        groups = [{"name": "workers", "minMember": count, "minResource": {"cpu": cpu}}]
        marks[f"{YUNIKORN}task-groups"] = json.dumps(groups)
        marks[f"{YUNIKORN}schedulingPolicyParameters"] = parameters
    metadata = {"labels": {"applicationId": application}, "annotations": marks}
    return pod(name, {"cpu": cpu}, metadata, **fields)


def actions(kube, name, last):
    def told():
        events = [e for e in kube.events(name) if e["reason"] == "GangScheduling"]
        names = [e["action"] + "!" * (e["type"] == "Warning") for e in events]
        return names if last in names else None

    return eventually(told)


def holders(kube):
    return {name: each for name, each in kube.pods().items() if name.startswith("tg-")}


def test_yunikorns_annotations_make_gangs(kube, fresh):
    kube.add(node("a"), node("b"), pod("blocker", {"cpu": "3"}, nodeName="a"))
    up(fresh, kube, "--no-jobs")
    kube.add(member("first", "one", 3), member("second", "one"))
    eventually(lambda: len(holders(kube)) == 3)
    origin = kube.pods()["first"]["metadata"]["uid"]
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in holders(kube).values()} == {
        origin
    }
    fresh.kill("controller")
    fresh.up()
    assert warning(kube, "second") and {*kube.placed().values()} == {"a", None}

    for name in holders(kube):
        kube.ok("PATCH", f"pods/{name}", {"metadata": {"finalizers": ["example.com/slow"]}})
    kube.ok("DELETE", "pods/blocker")
    complete = "GangReservationComplete"
    assert actions(kube, "first", complete) == [
        "CreatingPlaceholders",
        *["PlaceholderAllocated"] * 3,
        complete,
    ]
    eventually(
        lambda: sum("deletionTimestamp" in h["metadata"] for h in holders(kube).values()) == 2
    )
    assert (kube.placed()["first"], kube.placed()["second"]) == (None, None)
    for name in holders(kube):
        kube.ok("PATCH", f"pods/{name}", {"metadata": {"finalizers": None}})
    eventually(lambda: len(holders(kube)) == 1 and all(kube.placed().values()))
    kube.add(member("third", "one"))
    eventually(lambda: not holders(kube) and kube.placed()["third"])

    timeout = "placeholderTimeoutInSeconds=2"
    kube.add(member("hard", "two", 4, "1", f"{timeout} gangSchedulingStyle=Hard"))
    kube.add(member("soft", "three", 4, "1", timeout), member("huge", "four", 9))
    gave_up = ["CreatingPlaceholders", "PlaceholderTimeOut!", "GangSchedulingFailed!"]
    assert [actions(kube, name, gave_up[-1]) for name in ("hard", "soft")] == [gave_up] * 2
    eventually(lambda: kube.placed()["soft"] and kube.pods()["hard"]["status"]["phase"] == "Failed")
    assert "never fit" in warning(kube, "huge")
    eventually(lambda: not holders(kube))

    kube.add(member("origin", "six", 4, "1"))
    eventually(lambda: len(holders(kube)) == 4)
    # A pod with a placeholder's labels has no hold on any job.
    labels = next(iter(holders(kube).values()))["metadata"]["labels"]
    labels |= {"rota/job": str(job_named(fresh, "third")["id"])}
    kube.add(pod("copy", metadata={"labels": labels}))
    kube.ok("DELETE", "pods/origin")
    eventually(lambda: not holders(kube) and "copy" not in kube.pods())
    assert job_named(fresh, "third")["state"] == "RUNNING"

    # The quota has room for the pod and for one of its two placeholders.
    count = len(kube.pods())
    quota = {"metadata": {"name": "few"}, "spec": {"hard": {"count/pods": str(count + 2)}}}
    quota = kube.ok("POST", "resourcequotas", quota)
    status = quota["spec"] | {"used": {"count/pods": str(count)}}
    kube.ok("PATCH", "resourcequotas/few/status", {"status": status})
    kube.add(member("over", "five", 2, "100m"))
    assert actions(kube, "over", gave_up[-1])[1] == "PlaceholderCreateFailed!"
    eventually(lambda: kube.placed()["over"] and not holders(kube))
    assert kube.placed()["huge"] is None


def test_scripts_and_gangs_run_on_a_real_kubelet(kube, site):
    kube.start_kubelet()
    ana = as_user("daemon")
    up(site, kube, "--multi-user", "--no-jobs")
    image = "-pkubernetes", f"--container-image={IMAGE}"
    script = """#!/bin/sh
id -u; grep CapEff /proc/self/status; ls /var/run/secrets 2>/dev/null
echo "$1 $SECRET $SLURM_JOB_ID"; printf unfinished; exit 3
"""
    (site.work / "job.sh").write_text(script)
    done = site.run("sbatch", "-W", *image, "job.sh", "$(SECRET)", env={"SECRET": "hush"}, **ana)
    assert done.returncode == 3, done
    output = "1\nCapEff:\t0000000000000000\n$(SECRET) hush 1\nunfinished"
    assert site.ok("rota", "logs", 1, **ana) == output
    assert (site.work / "slurm-1.out").stat().st_uid == 1
    assert site.ok("sacct", "-nXP", "-j1", "-ostate,exitcode,nodelist") == "FAILED|3:0|real\n"

    counter = site.submit("for n in $(seq 600); do echo $n; sleep 0.2; done", *image, **ana)
    site.read(f"slurm-{counter}.out")
    assert "hush" not in str(kube.pods("/api/v1/pods"))
    site.kill("controller")
    site.up()
    seen = len(site.read(f"slurm-{counter}.out"))
    eventually(lambda: len(site.read(f"slurm-{counter}.out")) > seen + 20)
    site.ok("scancel", counter, **ana)
    late = site.submit("sleep 600", "-t1s", *image, **ana)
    missing = site.submit("true", "--container-image=No Such", **ana)
    assert [site.finish(job)["state"] for job in (counter, late)] == ["CANCELLED", "TIMEOUT"]
    assert "launch failed" in site.finish(missing)["detail"]
    numbers = site.read(f"slurm-{counter}.out").split()
    assert numbers == [str(n + 1) for n in range(len(numbers))]

    # A leader in another home has no record of the pod, and must not empty its output.
    moved = site.submit("trap exit TERM; echo begun; sleep 600 & wait", *image, **ana)
    site.read(f"slurm-{moved}.out")
    site.kill("controller")
    shutil.rmtree(site.home / "kubernetes")
    (site.work / f"slurm-{moved}.out").write_text("rotated away\n")
    site.up()
    eventually(lambda: site.read(f"slurm-{moved}.out") == "rotated away\nbegun\n")
    site.ok("scancel", "-sKILL", moved, **ana)
    eventually(lambda: not kube.pods("/api/v1/pods") and not kube.pods("/api/v1/secrets"), 60)
    assert "--container-image" in site.run("srun", "-pkubernetes", "true", **ana).stderr

    # The gang fills the node, so the kubelet would refuse a member beside its placeholder.
    half = f"{os.cpu_count() * 500}m"
    kube.add(member("first", "one", 2, half, command=["sleep", "600"]))
    eventually(
        lambda: [each["status"]["phase"] for each in holders(kube).values()] == ["Running"], 60
    )
    kube.add(member("second", "one", 0, half, command=["sh", "-c", "exit 7"]))
    assert site.finish(job_named(site, "second")["id"])["exit_code"] == 7
    assert kube.pods()["first"]["status"]["phase"] == "Running"
