"""Running the same shell lines on a private, real Slurm and on Rota."""

import os
import re
import subprocess
import tempfile

from tests.integration.needs import ROOT, require_programs, require_root

PEER = ROOT / "bench" / "slurm-peer"
ON_SLURM = """
settings=$("$0" start "$1/peer" --nodes 2 --accounting "${@:3}") || exit
trap '"$0" stop "$1/peer"' EXIT
eval "$settings"
# Some clients drop SLURM_CONF before they call srun, and count on a file in /etc.
printf '#!/bin/sh\\nSLURM_CONF=%s exec /usr/bin/srun "$@"\\n' "$SLURM_CONF" >"$1/srun"
chmod +x "$1/srun"
PATH=$1:$PATH timeout "$2" bash "$1/script" </dev/null
"""


def script_of(lines):
    return "".join(f'{{ {line}\n}} </dev/null; echo "[exit $?]"\n' for line in lines)


def answers(lines, output, folder):
    """Each line's output and exit code, without times and folders."""
    output = re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}", "TIME", output.replace(str(folder), "$PWD"))
    return dict(zip(lines, re.findall(r"(?s).*?\[exit \d+\]\n", output), strict=True))


def on_slurm(script, folder, *flags, path=os.defpath, timeout_s=200):
    require_root()
    require_programs("slurmctld", "slurmd", "slurmdbd", "munged", "mariadbd", "sbatch", "ip")
    # Slurm's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="peer") as state:
        with open(f"{state}/script", "w") as file:
            file.write(script)
        command = [PEER, "isolate", "bash", "-c", ON_SLURM, PEER, state, str(timeout_s), *flags]
        environment = {"PATH": path, "TZ": "UTC", "HOME": str(folder)}
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)
