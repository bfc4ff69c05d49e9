import subprocess

import parsl
import pytest
from parsl.app.errors import BashExitFailure
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def job_and_square(number):
    import os

    return os.environ["SLURM_JOB_ID"], number * number


@parsl.bash_app
def fail():
    return "exit 3"


provider = SlurmProvider(
    cores_per_node=1, mem_per_node=4, exclusive=False, launcher=SrunLauncher(), cmd_timeout=60
)
executor = HighThroughputExecutor(address="127.0.0.1", provider=provider, max_workers_per_node=1)

with parsl.load(parsl.Config(executors=[executor], strategy_period=0.5)):
    assert [job_and_square(n).result() for n in range(3)] == [("1", 0), ("1", 1), ("1", 4)]
    with pytest.raises(BashExitFailure):
        fail().result()
    assert provider.status(["1"])[0].state == JobState.RUNNING

provider.worker_init = "exit 3"
broken = provider.submit("true", 1)
subprocess.run(["rota", "wait", broken])
assert provider.status([broken])[0].state == JobState.FAILED
