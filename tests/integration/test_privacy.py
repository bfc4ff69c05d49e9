"""A user who is not an administrator sees nothing of another's, through any command."""

import json

from tests.integration.needs import as_user

LOOKS = """
squeue -t all; squeue -j 1; squeue -s; squeue -u daemon -r; squeue -A theirs --start
sacct -a; sacct -j 1,2; sacct -A theirs; sprio -l; sprio -j 2; sshare -al; sshare -u daemon
scontrol show job; scontrol show job 1; scontrol show step; scontrol show reservation
scontrol show assoc_mgr; scontrol show assoc_mgr daemon; scontrol hold name=hush
scancel -v -u 1; sbatch -d afterok:1 --wrap true; srun --jobid=1 true
for of in account user assoc qos 'user withassoc' 'account withassoc'; do sacctmgr show $of; done
for what in jobs 'jobs --all' 'jobs 1' 'why 2' 'why 3' 'events 1' 'wait --timeout=1s 1' limits \\
    'usage --by=user,account' 'housekeeping list' nodes; do rota $what --json; done
rota logs 1; rota why 3
"""
SECRETS = "daemon", "theirs", "gold", "secret"


def test_jobs_and_use_are_private_unless_the_site_opens_the_queue(site):
    ana, raj = as_user("daemon"), as_user("nobody")
    site.up("--multi-user", "--nodes=1", "--cpus=1")
    definitions = "add qos gold\nadd account theirs,ours\nadd user daemon account=theirs qos=gold"
    site.ok("sacctmgr", input=f"{definitions}\nadd user nobody account=ours")
    reservation = "StartTime=now+9days", "Duration=5", "Nodes=ALL", "Users=daemon"
    site.ok("scontrol", "create", "reservation", *reservation)
    for _ in range(2):
        site.submit("echo secret; sleep 600", "-Jsecret", "-t5", **ana)
    site.read("slurm-1.out")
    own = site.submit("true", "-t5", "--nice=900000", **raj)

    seen = site.run("sh", "-c", LOOKS, **raj)
    assert [word for word in SECRETS if word in seen.stdout + seen.stderr] == []
    assert "Account=ours" in seen.stdout and "1 job of other users" in seen.stdout
    why = json.loads(site.ok("rota", "why", own, "--json", **raj))
    assert (why["blocked_by"], why["blocked_by_others"]) == ([], 2)
    for command in (
        "sacctmgr add account mine",
        "sacctmgr modify user nobody set qos=gold",
        "sacctmgr delete user daemon",
        "scontrol create reservation Duration=5 Nodes=ALL Users=nobody",
        "scontrol delete ReservationName=resv_1",
        "rota limits daemon",
    ):
        assert "only an administrator" in site.run(*command.split(), **raj).stderr

    (site.home / "rota.toml").write_text("[cluster]\nopen_queue = true")
    site.ok("rota", "reload")
    seen = site.run("sh", "-c", LOOKS.replace("srun", ":"), **raj).stdout
    assert all(word in seen for word in SECRETS)
