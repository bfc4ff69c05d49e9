"""rota.Executor keeps the contract of concurrent.futures."""

import concurrent.futures as futures
import os
import threading
import time

import pytest

import rota
from tests.cluster import eventually


@pytest.fixture
def executor(cluster, monkeypatch):
    monkeypatch.chdir(cluster.work)
    with rota.Executor(rota.Client(cluster.home), cpus=2) as executor:
        yield executor
        executor.client.cancel(executor.client.jobs())
    assert not os.listdir(cluster.work)


def test_results_and_output_come_back(executor, capsys):
    offset = 10
    future = executor.submit(
        lambda name, end: print("hi") or os.environ[name] + end, "SLURM_JOB_ID", end="!"
    )
    assert list(executor.map(lambda a, b: a * b + offset, range(5), range(9), chunksize=2)) == [
        10, 11, 14, 19, 26,
    ]  # fmt: skip
    assert future.result() == f"{future.job_id}!" and capsys.readouterr().out == "hi\n"
    assert list(executor.map(abs, [])) == []


def test_every_way_to_fail_reaches_the_future(executor):
    class Awkward(Exception):
        def __init__(self, one, two):
            super().__init__("awkward")

    def throw():
        raise Awkward(1, 2)

    raised, crashed = executor.submit(divmod, 1, 0), executor.submit(os._exit, 7)
    unpicklable, awkward = executor.submit(lambda: threading.Lock()), executor.submit(throw)
    assert isinstance(raised.exception(), ZeroDivisionError)
    assert "Traceback" in str(raised.exception().__cause__)
    assert executor.client.job(raised.job_id).state == "FAILED"
    assert (
        isinstance(crashed.exception(), rota.JobFailed) and crashed.exception().job.exit_code == 7
    )
    assert "pickle" in str(unpicklable.exception()) and "awkward" in str(awkward.exception())


def test_only_what_has_not_started_can_be_cancelled(executor):
    first, second, third, fourth = (executor.submit(time.sleep, 600) for _ in range(4))
    eventually(lambda: first.running() and second.running())
    assert not first.cancel() and not third.running() and third.cancel()
    executor.shutdown(wait=False, cancel_futures=True)
    assert futures.wait([third, fourth], timeout=60).done == {third, fourth} and fourth.cancelled()
    with pytest.raises(RuntimeError):
        executor.submit(abs, 1)
    executor.client.cancel(first.job_id)
    with pytest.raises(futures.CancelledError):
        first.result()
