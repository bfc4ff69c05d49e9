import os
import subprocess
import time

import submitit


class Training:
    def __call__(self, resumed=False):
        if not resumed:
            time.sleep(600)
        return "resumed", os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self, resumed=True)


executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=5, mem_gb=1, slurm_array_parallelism=2)
assert executor.cluster == "slurm"

squares = executor.map_array(pow, range(4), [2] * 4)
failure = executor.submit(divmod, 1, 0)
executor.update_parameters(timeout_min=1, slurm_signal_delay_s=45)
training = executor.submit(Training())
executor.update_parameters(slurm_additional_parameters={"begin": "tomorrow"})
unwanted = executor.submit(time.sleep, 600)
unwanted.cancel()

assert [job.job_id for job in squares] == ["1_0", "1_1", "1_2", "1_3"]
assert [job.result() for job in squares] == [0, 1, 4, 9]
assert "ZeroDivisionError" in str(failure.exception())
assert training.result() == ("resumed", "1")
subprocess.run(["rota", "wait", training.job_id, failure.job_id])
assert training.get_info(mode="force")["State"] == "COMPLETED"
assert failure.state == "FAILED" and unwanted.state.startswith("CANCELLED")
