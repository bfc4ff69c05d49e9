"""The dashboard in a real browser, and the web server among several users."""

import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cluster import eventually
from tests.integration.needs import ROOT, as_user, require_programs
from tests.web.server import serving

pytestmark = pytest.mark.timeout(300)

MARKUP = '"><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}'


@pytest.fixture
def page():
    require_programs("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        expect.set_options(timeout=30_000)
        yield browser.new_page()
        browser.close()


def test_the_dashboard_as_a_user_clicks_through_it(fresh, page):
    fresh.up("--nodes=2", "--cpus=2")
    fresh.ok("rota", "wait", fresh.submit("true", "--array=1-150", "--output=/dev/null"))
    fresh.ok("rota", "nodes", "drain", "n2", MARKUP)
    fresh.ok("sacctmgr", "-i", "modify", "qos", "normal", "set", "GrpTRES=mem=8G")
    flags = "-c2", "--time=30", f"--job-name={MARKUP}"
    runs, waits = (fresh.submit("echo '<img src=log>'; sleep 600", *flags) for _ in range(2))
    eventually(lambda: fresh.json("top", runs)["history"])
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))

    def shows(*texts):
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        assert page.locator("img, script").count() == 0

    def follow(name):
        page.get_by_role("link", name=name, exact=True).first.click()

    with serving(fresh) as server:
        assert page.goto(server.origin).status == 401
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(server.link)
        assert page.url == f"{server.origin}/"
        shows(MARKUP, "1 allocated", "1 drained", "and 1 waiting")
        follow(str(runs))
        shows(MARKUP, "<img src=log>", "--cpus-per-task=1", "submit", "sleep 600")
        assert page.get_by_role("img", name="Memory over time").bounding_box()["height"] > 50
        follow("Timeline")
        shows(MARKUP)
        first, second = (
            page.locator(f".lane .{kind}").bounding_box() for kind in ("running", "pending")
        )
        assert second["x"] == pytest.approx(first["x"] + first["width"], abs=3)
        follow(str(waits))
        shows(f"It waits for running job {runs}")
        follow("Jobs")
        shows("152 in all; page 1 of 2", MARKUP)
        follow("Next")
        expect(page.locator("tbody tr")).to_have_count(52)
        page.get_by_label("State").select_option("PENDING")
        page.get_by_role("button").click()
        shows("1 in all")
        for name, text in (
            ("Running", MARKUP),
            ("Nodes", MARKUP),
            ("Queues", "hybrid"),
            ("Limits", "8G"),
        ):
            follow(name)
            shows(text)

        def brightness(scheme):
            page.emulate_media(color_scheme=scheme)
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            return int(colour.removeprefix("rgb(").partition(",")[0])

        assert brightness("dark") < 64 and brightness("light") > 192
    assert complaints == [] and all(url.startswith(server.origin) for url in requests)


def test_each_user_sees_and_reads_only_what_is_theirs(site):
    ana, raj = as_user("daemon"), as_user("nobody")
    pip = Path(site.env["PATH"].split(":")[1], "pip"), "install", "--quiet"
    subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", f"{ROOT}[web]"], check=True)
    site.up("--multi-user", "--cpus=4")
    (site.work / "roots").write_text("root-secret\n")
    (site.work / "roots").chmod(0o640)
    job = site.submit("echo log-secret; sleep 600 # script-secret", "-Janas", **ana)
    site.finish(link := site.submit("ln -sf roots out", "--output=out", **ana))
    eventually(lambda: site.json("top", job)["history"])
    anas, rajs = (site.ok("rota", "token", "--api", **user).strip() for user in (ana, raj))
    listings = "/ /running /jobs /jobs?user=daemon /timeline /metrics /api/v1/jobs /api/v1/running"
    parts = "", "/page", "/report", "/events", "/why", "/logs"
    details = [f"/jobs/{job}", *(f"/api/v1/jobs/{job}{part}" for part in parts)]

    with serving(site) as roots, serving(site, **raj) as others:
        for path in listings.split():
            word = 'user="daemon"' if path == "/metrics" else "anas"
            assert word in roots.get(path, anas).text and word not in roots.get(path, rajs).text
        assert {roots.get(path, rajs).status for path in details} == {404}
        for argv in (["rota", "top"], ["rota", "top", job], ["rota", "report", job], ["seff", job]):
            assert "daemon" not in (text := site.run(*argv, **raj).stdout) and "anas" not in text
        assert site.ok("sstat", "-nj", job, **raj) == ""
        assert roots.get(f"/api/v1/jobs/{job}/logs", anas).json[0]["text"] == "log-secret\n"
        assert roots.get(f"/api/v1/jobs/{link}/logs", anas).json[0]["text"] is None
        assert "another user's" in others.get(f"/api/v1/jobs/{job}/logs", anas).json[0]["problem"]

        (site.home / "rota.toml").write_text("[cluster]\nopen_queue = true\n")
        site.ok("rota", "reload")
        assert "anas" in roots.get(f"/jobs/{job}", rajs).text
        assert not any("secret" in roots.get(path, rajs).text for path in details)
        assert "script-secret" in roots.get(f"/jobs/{job}").text


def test_running_out_of_memory_is_named_with_what_to_raise(site):
    site.up("--multi-user")
    job = site.submit("python3 -c 'b\"x\" * 400 * 2**20'", "--mem=100M", **as_user("daemon"))
    assert site.finish(job)["state"] == "OUT_OF_MEMORY"
    (line,) = site.json("report", job)["advice"]
    assert line.startswith("#SBATCH --mem=200M ") and "OUT_OF_MEMORY" in line
