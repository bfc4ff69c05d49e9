"""A small store with something in every table, and all that it holds as JSON.

`python -m tests.store.sample` writes the fixture for today's format. Never run it again for a
format that has been released. It needs root.
"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import msgspec

from rota.store import schema
from rota.store.lookups import Lookups
from rota.store.store import Store
from tests.cluster import ROTA

FOLDER = Path(__file__).with_name("fixtures")
CONFIG = '[housekeeping]\ncommand = ["sh", "-c", "[ $ROTA_JOB_ID != 1 ] || sleep 600"]\n'
# These would put this machine's names and paths in the fixture.
OWN_MACHINE = """
    hostname sample; mount -t tmpfs none /mnt; cd /mnt; mkdir -m 700 rota; cp $1 rota/
    exec env -i PATH=/usr/bin:/bin ROTA_HOME=/mnt/rota sh -ec "$2" $0 $3
"""
HISTORY = """
    $0 up --nodes=2 --cpus=8 --mem=16G --gpus=1 --listen=127.0.0.1:7000
    PATH=/mnt/rota/bin:$PATH
    trap '$0 housekeeping kill --all; $0 down --cancel; ROTA_HOME=/mnt/other $0 down' EXIT
    sacctmgr -i add qos gold; sacctmgr -i add account lab GrpJobs=50
    sbatch -W -J naïve --wrap 'srun true; exit 3' || true
    sbatch -W --wrap 'sleep 7'
    sbatch -t 600 --gpus=1 -w n1 --wrap 'srun sleep 600'
    sbatch --array=1-9%1 -w n2 --wrap 'sleep 600'
    sbatch --dependency=afterok:3 --wrap true; held=$(sbatch --parsable --hold --wrap true)
    gone=$(sbatch --parsable --hold --wrap true)
    sbatch --dependency=afterany:$held:$gone --wrap true; scancel $gone
    rota gang create pair --group workers:2:cpus=1
    scontrol create reservation StartTime=now+9days Duration=5 Nodes=n1 Users=root Flags=IGNORE_JOBS
    rota nodes drain n2 fan; rota queue stop main; rota token --api
    rota token --login | ROTA_HOME=/mnt/other $0 join --name=door
    sleep 1; rota backup $1
"""


def contents(path):
    """Everything that a store gives the controller and its queries."""
    store, lookups = Store(path), Lookups(path)
    snapshot = store.load(finished_since=0)
    ids = [job.id for job in snapshot.jobs]
    digests = sorted(
        {d for j in snapshot.jobs for d in (j.work.script, j.spec.program.context) if d}
    )
    everything = snapshot._asdict() | {
        "identity": store.identity,
        "damaged": sorted(store.damaged),
        "all_steps": sorted(lookups.steps(ids).items()),
        "events": lookups.events([*ids, *(-gang.id for gang in snapshot.gangs)]),
        "usage": lookups.usage(ids),
        "tokens": lookups.tokens(),
        "blobs": [store.blob(digest) for digest in digests],
    }
    return json.loads(msgspec.json.encode(everything))


def main():
    path = FOLDER.absolute() / f"format-{len(schema.MIGRATIONS)}.db"
    with tempfile.TemporaryDirectory() as folder:
        config, copy = Path(folder, "rota.toml"), Path(folder, "copy.db")
        config.write_text(CONFIG)
        private = "unshare", "--uts", "--mount", "--net", "sh", "-ec"
        script = f"ip link set lo up; {OWN_MACHINE}"
        subprocess.run([*private, script, ROTA, config, HISTORY, copy], check=True, timeout=120)
        shutil.copyfile(copy, path)
        path.with_suffix(".json").write_text(json.dumps(contents(copy), sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
