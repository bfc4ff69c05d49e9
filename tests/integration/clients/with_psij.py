from datetime import timedelta
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

config = SlurmExecutorConfig(queue_polling_interval=1, initial_queue_polling_delay=0)
executor, patience = JobExecutor.get_instance("slurm", config=config), timedelta(seconds=100)
output = Path("ranks").absolute()
tasks = ResourceSpecV1(node_count=2, processes_per_node=2, memory=2**28)

good = Job(
    JobSpec("printenv", ["SLURM_PROCID"], stdout_path=output, launcher="srun", resources=tasks)
)
bad, unwanted = Job(JobSpec("/bin/sh", ["-c", "exit 3"])), Job(JobSpec("/bin/sleep", ["600"]))
for job in (good, bad, unwanted):
    executor.submit(job)

assert good.wait(patience).state == JobState.COMPLETED
assert sorted(output.read_text().split()) == ["0", "1", "2", "3"]
assert (bad.wait(patience).state, bad.status.exit_code) == (JobState.FAILED, 3)
unwanted.wait(patience, target_states=JobState.ACTIVE)
assert unwanted.native_id in executor.list()
unwanted.cancel()
assert unwanted.wait(patience).state == JobState.CANCELED
