import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster import eventually
from tests.web.server import serving

PAGES = "/ /running /jobs /timeline /nodes /queues /limits /metrics /api/v1/openapi.json"


@pytest.fixture(scope="module")
def server(_shared):
    with serving(_shared) as server:
        yield server


def test_every_request_needs_a_live_token(cluster, server):
    assert server.origin.startswith("http://127.0.0.1:")
    token = cluster.ok("rota", "token", "--api").strip()
    expired = cluster.ok("rota", "token", "--api", "--expires=0s").strip()
    for path in (*PAGES.split(), "/api/v1/jobs"):
        assert server.get(path, token).status == 200, path
        assert {server.get(path, bad).status for bad in ("", "--help", expired)} == {401}, path
    assert token.encode() not in b"".join(f.read_bytes() for f in cluster.home.glob("*.db*"))
    assert "only for reading" in cluster.run("rota", "_with_token", token, "cancel", 1).stderr


def test_revoking_ends_a_users_tokens(fresh):
    token = fresh.up().ok("rota", "token", "--api").strip()
    fresh.kill("controller")
    fresh.up().ok("rota", "_with_token", token, "jobs")
    assert fresh.json("token", "--api", "--revoke") == {"revoked": 1}
    assert "revoked" in fresh.run("rota", "_with_token", token, "jobs").stderr


def test_jobs_come_in_pages_as_the_command_line_shows_them(cluster, server):
    folder = cluster.work / "caf\udce9"
    folder.mkdir()
    array = cluster.submit("echo '<i>out'", "--array=1-5", cwd=folder)
    cluster.ok("rota", "wait", array)
    path, jobs = f"/api/v1/jobs?array={array}&limit=2", []
    while path:
        answer = server.get(path)
        jobs += answer.json
        path = "".join(re.findall("<(.*)>", answer.headers.get("Link", "")))
    assert jobs == sorted(cluster.json("jobs", array), key=lambda job: -job["id"])
    for command in ("report", "events", "why"):
        assert server.get(f"/api/v1/jobs/{array}/{command}").json == cluster.json(command, array)
    assert server.get(f"/api/v1/jobs/{array}_2/logs").json[0]["text"] == "<i>out\n"
    assert "&lt;i&gt;out" in server.get(f"/jobs/{array}_2").text
    assert "/api/v1/jobs/{job_id}/logs" in server.get("/api/v1/openapi.json").json["paths"]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/v1/jobs/99999", 404, "no job 99999"),
        ("/api/v1/jobs/--all", 404, "not a job id"),
        ("/api/v1/jobs/1%00--all", 404, "NUL"),
        ("/api/v1/jobs?state=odd", 400, "Invalid job state"),
        ("/api/v1/jobs?limit=9999", 400, "limit"),
        ("/jobs/%3Cb%3E", 404, "&lt;b&gt;"),
    ],
)
def test_bad_requests_are_told_why(server, path, status, words):
    answer = server.get(path)
    assert answer.status == status and words in answer.text


def test_a_log_that_is_no_file_is_not_read(cluster, server):
    cluster.finish(job := cluster.submit("true", "--output=/dev/zero"))
    assert "not a file" in server.get(f"/api/v1/jobs/{job}/logs").json[0]["problem"]


def test_placeholders_and_heterogeneous_jobs_have_pages(cluster, server):
    cluster.ok("rota", "gang", "create", "g", "--group", "w:1:cpus=1")
    (placeholder,) = eventually(lambda: cluster.json("top"))
    assert placeholder["cpu_efficiency"] is None
    whole = cluster.submit("sleep 600", "-c1", ":", "-c2")
    eventually(lambda: len(cluster.json("top")) == 3)
    for path in ("/", "/timeline", "/metrics", f"/jobs/{placeholder['id']}", f"/jobs/{whole}%2B1"):
        assert server.get(path).status == 200, path
    reports = [cluster.json("report", job) for job in (whole, f"{whole}+1")]
    assert [(r["id"], r["cpus"]) for r in reports] == [(f"{whole}+0", 1), (f"{whole}+1", 2)]
    cluster.ok("rota", "gang", "cancel", "g")


def test_metrics(cluster, server):
    cluster.reach(job := cluster.submit("sleep 600", "-c3", "--gpus=1"), "RUNNING")

    def scrape():
        families = text_string_to_metric_families(server.get("/metrics").text)
        return {
            (s.name, *sorted(s.labels.values())[:1]): s.value for f in families for s in f.samples
        }

    found = eventually(lambda: ("rota_job_cpu_efficiency_ratio", str(job)) in (s := scrape()) and s)
    assert found["rota_jobs", "RUNNING"] == 1 and found["rota_node_booked_cpus", "n1"] == 3
    assert found["rota_job_cpu_efficiency_ratio", str(job)] < 0.1
    assert ("rota_job_gpu_use_ratio", str(job)) not in found
