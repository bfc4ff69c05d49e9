"""All of Slurm's commands that Rota has."""

from rota.slurm.sacct import SACCT
from rota.slurm.sbatch import SBATCH
from rota.slurm.scancel import SCANCEL
from rota.slurm.scontrol import SCONTROL
from rota.slurm.sinfo import SINFO
from rota.slurm.squeue import SQUEUE
from rota.slurm.srun import SRUN

SLURM_COMMANDS = [SBATCH, SRUN, SQUEUE, SCANCEL, SINFO, SACCT, SCONTROL]
