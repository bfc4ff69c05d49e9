"""Every command and endpoint, tried by a user who has no rights on another's job."""

import re
import subprocess

import pytest

from rota.cli.commands import COMMANDS
from rota.client.home import SOCKET
from rota.client.relay import LOCAL_COMMANDS
from tests.cluster import eventually
from tests.integration.needs import SYSTEM_PYTHON, as_user
from tests.web.server import serving

pytestmark = pytest.mark.timeout(600)

OPERANDS = [
    *("", "1", "2", "1.0", "n1", "main", "--all", "--jobid=1 true", "show secret", "cancel secret"),
    *(
        "drain n1 why",
        "remove n1",
        "stop main",
        "kill --all",
        "--copy --seal=1",
        "--cancel --only n1",
    ),
    *("hold 1", "release 2", "requeue 1", "update JobId=1 Name=x", "show job 1", "-j 1"),
]
# These serve until they are stopped, and only ever act with their caller's own rights.
ENDLESS = "web", "top", "warn"
SECRETS = "hush-script", "hush-variable", "hush-name"


def test_a_second_user_can_neither_see_nor_change_anything(site):
    ana, raj = as_user("daemon"), as_user("nobody")
    site.up("--multi-user", "--nodes=1", "--cpus=1")
    script = "echo hush-script $WORD; srun sleep 600"
    for flags in ((), ("--hold",)):
        site.submit(script, "-Jhush-name", *flags, env={"WORD": "hush-variable"}, umask=0o77, **ana)
    site.ok("rota", "gang", "create", "secret", "--group=a:1:cpus=1", **ana)
    site.read("slurm-1.out")

    def state():
        jobs = site.ok("squeue", "-u", "daemon", "-o", "%i %j %t %r")
        return jobs, site.ok("sinfo"), site.daemons(), site.ok("squeue", "-s", "-ho", "%i")

    site.reach(1, "RUNNING")
    before = eventually(lambda: "1.0" in (found := state())[3] and found)
    lines = [
        f"rota {name} {operands}"
        for name in COMMANDS.keys() - {*ENDLESS, "srun", "run", "salloc", "shell"}
        for operands in (OPERANDS if name not in LOCAL_COMMANDS else ["", "1"])
    ]
    lines += [f"rota {name} --jobid=1 true" for name in ("srun", "run", "salloc")]
    lines += ["rota shell 1", "rota top --once", f"cat {site.home}/rota.db {site.home}/logs/*"]
    lines = [f"timeout 20 {line} </dev/null 2>&1" for line in sorted(lines)]
    scripts = ("\n".join(lines[at : at + 50]) for at in range(0, len(lines), 50))
    seen = "".join(site.run("sh", input=script, **raj).stdout for script in scripts)
    assert "only an administrator" in seen
    assert not re.findall(".*(?:internal error|Traceback).*", seen)

    with serving(site) as web:
        token = site.ok("rota", "token", "--api", **raj).strip()
        paths = [*web.get("/api/v1/openapi.json").json["paths"], "/", "/jobs", "/jobs/1"]
        answers = [web.get(re.sub("{.*}", "1", path), token) for path in paths]
    assert {answer.status for answer in answers} <= {200, 403, 404}
    seen += "".join(answer.text for answer in answers)
    assert [secret for secret in SECRETS if secret in seen] == []
    assert state() == before


HOG = """
import socket, subprocess, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(200)]
for each in held:
    each.connect(sys.argv[1])
    each.send(b"Q")
print(subprocess.run("squeue", capture_output=True, text=True).stderr, end="", flush=True)
sys.stdin.read()
"""


def test_a_user_who_hogs_connections_keeps_nobody_else_out(site):
    site.ok("prlimit", "--nofile=256", "rota", "up", "--multi-user")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    argv = SYSTEM_PYTHON, "-c", HOG, site.home / SOCKET
    with site.spawn(*argv, **pipes, **as_user("nobody")) as hog:
        assert "the limit of 128 commands at once" in hog.stdout.readline()
        assert site.ok("srun", "echo", "served", **as_user("daemon")) == "served\n"
