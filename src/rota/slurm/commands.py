"""All of Slurm's commands that Rota has."""

from rota.slurm.sacct import SACCT
from rota.slurm.sacctmgr import SACCTMGR
from rota.slurm.salloc import SALLOC
from rota.slurm.sbatch import SBATCH
from rota.slurm.scancel import SCANCEL
from rota.slurm.scontrol import SCONTROL
from rota.slurm.sinfo import SINFO
from rota.slurm.sprio import SPRIO
from rota.slurm.squeue import SQUEUE
from rota.slurm.srun import SRUN
from rota.slurm.sshare import SSHARE

SLURM_COMMANDS = [
    SBATCH,
    SRUN,
    SALLOC,
    SQUEUE,
    SCANCEL,
    SINFO,
    SACCT,
    SCONTROL,
    SACCTMGR,
    SSHARE,
    SPRIO,
]
