import datetime
import subprocess
from pathlib import Path

from simple_slurm import Slurm

slurm = Slurm(
    array=range(3),
    job_name="squares",
    output=f"{Slurm.JOB_ARRAY_ID}.out",
    time=datetime.timedelta(minutes=5),
    ignore_pbs=True,
)
squares = slurm.sbatch("expr", Slurm.SLURM_ARRAY_TASK_ID, "+ 1")
failure = Slurm(parsable=True, dependency={"afterok": squares}).sbatch("exit 3")
assert subprocess.run(["rota", "wait", str(failure)]).returncode == 3
assert [Path(f"{task}.out").read_text() for task in range(3)] == ["1\n", "2\n", "3\n"]
assert Slurm(ntasks=2).srun("true") == 0

unwanted = Slurm(job_name="unwanted").sbatch("sleep 600")
slurm.squeue.update_squeue()
assert slurm.squeue.jobs[unwanted]["NAME"] == "unwanted"
slurm.scancel.cancel_job(unwanted)
