"""A pod's log that cannot be read. Rota tries for 30 s before it gives up."""

import pytest

from tests.integration.conftest import public, site, system_rota  # noqa: F401
from tests.integration.kubernetes import IMAGE, MANIFESTS
from tests.integration.needs import as_user
from tests.integration.test_kubernetes import kube, up  # noqa: F401


@pytest.mark.timeout(400)
def test_a_job_says_that_its_output_was_lost(kube, site):  # noqa: F811
    kube.start_kubelet()
    rights = (MANIFESTS / "rbac.yaml").read_text().replace("pods/log", "pods/none")
    (site.work / "rights.yaml").write_text(rights)
    kube.kubectl("apply", "-f", site.work / "rights.yaml")
    up(site, kube, "--multi-user", "--no-jobs")
    job = site.submit("echo hi", "-pkubernetes", f"--container-image={IMAGE}", **as_user("daemon"))
    assert site.finish(job)["state"] == "COMPLETED"
    events = {event["name"]: event["detail"] for event in site.json("events", job)}
    assert "answered 403" in events["output_lost"]
