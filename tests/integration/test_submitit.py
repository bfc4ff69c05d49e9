"""submitit from PyPI, unmodified."""

import sys

PROGRAM = """
import os, time, submitit

class Training:
    def __call__(self, resumed=False):
        if not resumed:
            time.sleep(600)
        return "resumed", os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self, resumed=True)

executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=1, mem_gb=1, slurm_array_parallelism=2)
assert executor.cluster == "slurm"

squares = executor.map_array(pow, range(4), [2] * 4)
failure = executor.submit(divmod, 1, 0)
executor.update_parameters(slurm_signal_delay_s=50)
training = executor.submit(Training())

print([job.job_id for job in squares], [job.result() for job in squares])
print("ZeroDivisionError" in str(failure.exception()))
print(training.result())
os.system(f"rota wait {training.job_id} {failure.job_id}")
print(training.get_info(mode="force")["State"], failure.state)
"""


def test_an_array_a_failure_and_a_checkpoint_on_timeout(fresh):
    assert fresh.up("--cpus=4").ok(sys.executable, "-c", PROGRAM).splitlines() == [
        "['1_0', '1_1', '1_2', '1_3'] [0, 1, 4, 9]",
        "True",
        "('resumed', '1')",
        "COMPLETED FAILED",
    ]
