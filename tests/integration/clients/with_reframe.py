import json
import subprocess
from pathlib import Path

partitions = [
    {"name": name, "scheduler": name, "launcher": "srun", "environs": ["builtin"]}
    for name in ("slurm", "squeue")
]
system = {"name": "rota", "hostnames": [".*"], "partitions": partitions}
Path("settings.json").write_text(json.dumps({"systems": [system]}))
Path("checks.py").write_text("""
import reframe as rfm
import reframe.utility.sanity as sn

class Check(rfm.RunOnlyRegressionTest):
    valid_systems, valid_prog_environs = ["rota:slurm"], ["*"]
    executable, time_limit = "printenv SLURMD_NODENAME", "10m"

    @sanity_function
    def ran_everywhere(self):
        return sn.assert_eq(sn.count(sn.findall(r"(?m)^n[12]$", self.stdout)), 2)

@rfm.simple_test
class Flexible(Check):
    valid_systems, num_tasks, num_tasks_per_node = ["*"], 0, 1

@rfm.simple_test
class Failing(Check):
    executable = "false"

@rfm.simple_test
class Waiting(Check):
    max_pending_time = 1

    @run_before("run")
    def hold(self):
        self.job.options = ["--hold"]
""")
subprocess.run(
    "reframe -C settings.json -c checks.py --flex-alloc-nodes=all --report-file=report.json -r",
    shell=True,
)
cases = json.loads(Path("report.json").read_text())["runs"][0]["testcases"]
assert {(case["name"], case["partition"]): case["result"] for case in cases} == {
    ("Flexible", "slurm"): "pass",
    ("Flexible", "squeue"): "pass",
    ("Failing", "slurm"): "fail",
    ("Waiting", "slurm"): "fail",
}, [(case["name"], case["fail_reason"]) for case in cases]
