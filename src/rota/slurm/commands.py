"""All of Slurm's commands that Rota has."""

from rota.slurm.sacct import SACCT
from rota.slurm.sacctmgr import SACCTMGR
from rota.slurm.salloc import SALLOC
from rota.slurm.sbatch import SBATCH
from rota.slurm.scancel import SCANCEL
from rota.slurm.scontrol import SCONTROL
from rota.slurm.seff import SEFF
from rota.slurm.sinfo import SINFO
from rota.slurm.sprio import SPRIO
from rota.slurm.squeue import SQUEUE
from rota.slurm.srun import SRUN
from rota.slurm.sshare import SSHARE
from rota.slurm.sstat import SSTAT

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
    SSTAT,
    SEFF,
]
