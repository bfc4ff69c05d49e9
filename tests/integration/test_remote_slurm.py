"""`rota top --slurm`, on a real Slurm, through a real ssh and sshd."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.cluster import ROTA
from tests.integration.needs import ROOT, require_programs, require_root

PEER = ROOT / "bench" / "slurm-peer"
NAME = "a|b\n$(touch hacked)\x1b[2J"

# It runs in a network namespace of its own. The step of job 1 ends after 3 s of CPU time.
SCRIPT = r"""
set -e
peer=$0 state=$1 rota=$2
await() { for _ in $(seq 300); do eval "$1" && return; sleep 0.2; done; false; }
settings=$("$peer" start "$state" --nodes 2 --cpus 4 --gpus 1 --accounting)
trap 'kill $sshd; "$peer" stop "$state"' EXIT
eval "$settings"

mkdir -p /run/sshd bin
for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
/usr/sbin/sshd -D -f /dev/null -h "$PWD/host" -o ListenAddress=127.0.0.1:2222 -o PidFile=none \
    -o StrictModes=no -o "AuthorizedKeysFile=$PWD/user.pub" -o "SetEnv=SLURM_CONF=$SLURM_CONF" &
sshd=$!
echo "[127.0.0.1]:2222 $(cat host.pub)" >known
cat >bin/ssh <<END
#!/bin/sh
echo >>calls
exec /usr/bin/ssh -F none -p 2222 -i user -o UserKnownHostsFile=known "\$@"
END
chmod +x bin/ssh
PATH=$PWD/bin:$PATH
await 'ssh 127.0.0.1 true'

cat >job.sh <<END
#!/bin/bash
#SBATCH -c2 -t10 --gres=gpu:1
srun prlimit --cpu=3 sha1sum /dev/zero
sleep 99
END
sbatch -Q -J "$3" job.sh
sbatch -Q -a 1-2 -N2 --wrap 'srun sleep 99'
sbatch -Q -H --wrap true
await '[ "$(sacct -nP -j 1.0 -o End | grep T)" ] && [ $(squeue -ht R | grep -c " 2_") = 2 ]'

rm calls
"$rota" top --slurm 127.0.0.1 --json >remote.json
wc -l <calls >count
"$rota" top --slurm 127.0.0.1 --json 1 >page.json
"$rota" top --slurm 127.0.0.1 --slurm local >both.txt
for tab in running pending nodes; do "$rota" top --slurm local --tab $tab --json >$tab.json; done
"""


def test_a_real_slurm_is_read_over_ssh_and_locally(tmp_path):
    require_root()
    require_programs("slurmctld", "slurmd", "slurmdbd", "mariadbd", "sstat", "ssh", "sshd", "ip")
    with tempfile.TemporaryDirectory(prefix="peer") as state:
        command = [PEER, "isolate", "bash", "-c", SCRIPT, PEER, state, ROTA, NAME]
        subprocess.run(command, cwd=tmp_path, env={"PATH": os.defpath}, check=True)

    def read(name):
        return json.loads(Path(tmp_path, name).read_text())

    for name, cluster in (("remote.json", "127.0.0.1"), ("running.json", "local")):
        jobs = {job["id"]: job for job in read(name)}
        first, task = jobs["1"], jobs["2_1"]
        assert jobs.keys() == {"1", "2_1", "2_2"}
        assert (first["cluster"], first["name"], first["cpus"], first["gpus"]) == (
            cluster,
            NAME,
            2,
            1,
        )
        assert first["cpu_efficiency"] / 100 * 2 * first["elapsed_s"] == pytest.approx(3, abs=0.5)
        assert first["remaining_s"] == 600 - first["elapsed_s"]
        assert task["nodes"] == ["n1", "n2"] and task["memory_used_bytes"] > 2**20
    assert read("count") == 3
    page = read("page.json")
    assert page["script"] == (tmp_path / "job.sh").read_text()
    assert page["directory"] == str(tmp_path) and page["submit_arguments"].endswith("job.sh")
    assert page["node_details"][0]["cpus"] == 4 and not page["interactive"]
    assert [job["id"] for job in read("pending.json")] == ["3"]
    assert [node["name"] for node in read("nodes.json")] == ["n1", "n2"]
    table = (tmp_path / "both.txt").read_text()
    assert table.count("\n") == 7 and "\x1b" not in table and not (tmp_path / "hacked").exists()
