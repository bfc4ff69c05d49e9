import csv
import io

from prometheus_client.parser import text_string_to_metric_families

from tests.web.server import serving

HOSTILE = '=1+1"}<img src=x>\x1b[2J\nforged 1'
HOOK = '[housekeeping]\ncommand = ["sh", "-c", "env > $ROTA_HOME/../work/hook"]'


def test_users_text_stays_text_in_pages_csv_metrics_and_hooks(fresh):
    fresh.up("--cpus=2", config=HOOK)
    flags = [f"--{name}={HOSTILE}" for name in ("job-name", "account", "qos", "comment", "wckey")]
    script, variables = f"cat <<'E'\n{HOSTILE}\nE\n", {"LD_AUDIT_NOT": HOSTILE}
    done = fresh.finish(fresh.submit(script, *flags, env=variables))["id"]
    running = fresh.reach(fresh.submit("sleep 600", *flags), "RUNNING")["id"]

    hook = dict(line.split("=", 1) for line in fresh.read("hook").splitlines())
    assert hook["SLURM_JOB_NAME"] == r'=1+1"}<img src=x>\x1b[2J\nforged 1'
    assert "LD_AUDIT_NOT" not in hook
    _, row = csv.reader(io.StringIO(fresh.ok("rota", "usage", "--by=account", "--csv")))
    assert row[0].startswith("'=1+1") and row[0].isprintable()
    with serving(fresh) as web:
        pages = [web.get(path).text for path in ("/", "/jobs", f"/jobs/{done}", f"/jobs/{running}")]
        families = list(text_string_to_metric_families(web.get("/metrics").text))
    assert all("&lt;img" in page for page in pages[1:])
    assert not any("<img src=x" in page for page in pages)
    assert families and not any("forged" in family.name for family in families)
