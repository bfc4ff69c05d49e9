"""rota import-slurm, on a site of our own making."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.importer import omissions
from rota.importer.site import import_site
from rota.model.config_file import parse_config
from rota.model.errors import Refused
from tests.slurm.helpers import variables

SITE = {
    "slurm.conf": """\
# A small site.
ClusterName=Lab
SlurmctldHost=head
StateSaveLocation=state
MailProg= /bin/true
Prolog=/hook
Epilog=/hook
TaskProlog=/task  # has no equal
SchedulerParameters=bf_interval=30
PriorityType=priority/multifactor PriorityWeightAge=700 PriorityMaxAge=7-0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
DefMemPerCPU=2048
Licenses=ansys:2
NodeName=DEFAULT CPUs=4 RealMemory=16000
NodeName=n[1-2] Gres=gpu:2,mps:100 \\
    Feature="ib,fast"
NodeName=n3 State=DRAIN
NodeSet=quick Feature=fast
Include /etc/slurm/%c.conf
""",
    "Lab.conf": """\
PartitionName=DEFAULT MaxTime=1-0
PartitionName=spare Nodes=ALL GraceTime=60 AllowGroups=ALL
PartitionName=gpu Nodes=quick Default=YES PriorityTier=2 MaxTime=90 AllowGroups=staff
""",
    "gres.conf": "Name=gpu Type=A100 File=/dev/nvidia[0-1]\n",
    "cgroup.conf": "ConstrainSwapSpace=yes\n",
    "dump": """\
Cluster - 'lab':Fairshare=1:QOS='normal'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'bio':Description='life: all of it':Fairshare=3:GrpTRES=cpu=8,billing=5:QOS='+fast'
Parent - 'bio'
User - 'daemon':Partition='gpu':DefaultAccount='bio':Fairshare=2147483647:MaxWallDurationPerJob=90
Name|Priority|GraceTime|Flags|UsageThres|MaxWall
fast|10|00:00:00|DenyOnLimit,NoReserve||00:10:00
""",
    "state/job_state": "\0\0\0\x11PROTOCOL_VERSION\0" + "\0" * 10 + "\0\0\x10\0",
}


def imported(files, *dumps):
    async def read(path):
        if path not in files:
            raise FileNotFoundError
        return files[path].encode()

    return asyncio.run(import_site(read, "slurm.conf", dumps))


def test_nodes_queues_and_priorities_carry_over():
    config = parse_config(imported(SITE).config.encode())
    gpu, spare = config.queues["gpu"], config.queues["spare"]
    assert (config.default_queue, gpu.nodes, spare.nodes) == (
        "gpu",
        {"n1", "n2"},
        {"n1", "n2", "n3"},
    )
    assert (gpu.max_time, spare.max_time, gpu.default_mem_per_cpu) == (5400, 86400, 2048)
    assert (gpu.preempts, spare.preempts, spare.grace_time) == (("spare",), (), 60)
    assert gpu.priority > spare.priority and config.priority.age == 100
    assert (config.nodes["n2"].features, config.nodes["n2"].gpu_type) == (("ib", "fast"), "a100")
    assert (config.cluster.exclude, config.cluster.mail) == ({"n3"}, ("/bin/true",))
    assert config.licenses == {"ansys": 2}


def test_what_is_left_out_is_listed_with_protections_first():
    report = "\n".join(omissions.report(imported(SITE, "dump").omissions))
    lost, other, unneeded = report.strip().split("\n\n")
    for words in (
        "AllowGroups=staff (gpu)",
        "TaskProlog",
        "ConstrainSwapSpace",
        "GrpTRES=billing=5",
    ):
        assert words in lost
    assert "mps:100" in other and "SchedulerParameters=bf_interval=30" in other
    assert "SlurmctldHost" in unneeded and "Prolog=/hook" not in report


def test_no_old_job_id_is_used_again():
    def first(files):
        return parse_config(imported(files).config.encode()).cluster.first_job_id

    assert first(SITE) == 4097
    assert first(SITE | {"state/job_state": ""}) == 67_043_329


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("PartitionName=", "  partitionname = ").replace(" ", "\t"),
        lambda text: text.replace("\n", "  \n\n").replace("\\  \n\n", "\\\n").rstrip(),
    ],
)
def test_files_as_people_save_them_give_the_same_result(saved):
    files = SITE | {name: saved(text) for name, text in SITE.items() if name.endswith(".conf")}
    assert imported(files).config == imported(SITE).config


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("PartitionName=a MaxTime=soon", "Lab.conf:1: MaxTime: 'soon' is not"),
        ("\nPartitionName=a Nodes=n1, n2", "Lab.conf:2: 'n2' is not of the form"),
        ("Include missing.conf", "Lab.conf:1: there is no file missing.conf"),
        ("NodeName= CPUs=4", "Lab.conf:1: NodeName has no value"),
        ("Include Lab.conf", "includes itself"),
        ("P\0a\0", "UTF-16"),
        ("", "no PartitionName"),
    ],
)
def test_a_fault_is_named_with_its_place(text, words):
    with pytest.raises(Refused, match=words):
        imported(SITE | {"Lab.conf": text})


def test_an_empty_dump_is_not_taken_for_a_site_without_accounts():
    with pytest.raises(Refused, match="dump is empty"):
        imported(SITE | {"dump": "\n"}, "dump")


WORDS = sorted({word for text in SITE.values() for word in text.replace("=", "= ").split()})
PIECES = [*WORDS, *"\n\n\n   \\\"'#=:|[]-,\x7f²", "9" * 30, "-1", "0"]


@given(st.sampled_from(list(SITE)), st.lists(st.sampled_from(PIECES), max_size=8), st.data())
def test_any_damage_is_read_or_refused(name, pieces, data):
    lines = SITE[name].splitlines()
    at = data.draw(st.integers(0, len(lines) - 1))
    lines[at] = lines[at][: data.draw(st.integers(0, len(lines[at])))] + "".join(pieces)
    with suppress(Refused):
        omissions.report(imported(SITE | {name: "\n".join(lines)}, "dump").omissions)


def test_an_imported_site_runs_with_its_hooks_accounts_and_numbering(fresh):
    hook = fresh.work / "hook"
    hook.write_text('#!/bin/sh\nenv > "$0.$SLURM_SCRIPT_CONTEXT"\n')
    hook.chmod(0o755)
    (fresh.work / "state").mkdir()
    for name, text in SITE.items():
        (fresh.work / name).write_text(text.replace("/hook", str(hook)))
    assert fresh.ok("rota", "import-slurm", "slurm.conf", "dump").startswith("Protections")
    fresh.up("--nodes=2", "--cpus=4", "--mem=16G", "--gpus=2")
    assert "--force" in fresh.run("rota", "import-slurm", "slurm.conf").stderr
    again = json.loads(fresh.ok("rota", "import-slurm", "--json", "slurm.conf", "dump"))
    assert again["left_out"][0]["kind"] == "protection"

    job = fresh.submit("exit 3", "--gres=gpu:a100:1", "-Ja\nb", env={"SECRET": "1"})
    before, after = (variables(fresh.read(f"hook.{each}_slurmd")) for each in ("prolog", "epilog"))
    expected = {
        "SLURM_JOB_ID": "4097", "SLURM_JOBID": "4097", "SLURM_JOB_PARTITION": "gpu",
        "SLURM_JOB_WORK_DIR": str(fresh.work), "SLURM_JOB_GPUS": "0", "CUDA_VISIBLE_DEVICES": "0",
        "SLURM_NODELIST": "n1", "SLURM_CLUSTER_NAME": "lab", "SLURM_JOB_NAME": r"a\nb",
    }  # fmt: skip
    assert job == 4097 and before.items() >= expected.items() and "SECRET" not in before
    assert after.items() >= (expected | {"SLURM_JOB_EXIT_CODE": "768"}).items()

    fresh.ok("sacctmgr", input=again["accounts"])
    members = fresh.ok(
        "sacctmgr", "-nP", "show", "assoc", "account=bio", "format=User,Share,MaxWall,QOS"
    )
    assert members == "|3||fast,normal\ndaemon|parent|01:30:00|fast,normal\n"
    assert fresh.ok("sacctmgr", "-nP", "show", "qos", "fast", "format=MaxWall") == "00:10:00\n"
