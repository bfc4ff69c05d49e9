"""`rota.Executor`: functions as jobs. Calls and results travel in files that the nodes share."""

import concurrent.futures
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from rota.api.client import Client
from rota.api.records import Job, JobSpec, Option
from rota.client.request import RequestFailed

P = ParamSpec("P")
T = TypeVar("T")
Call = tuple[tuple[Any, ...], dict[str, Any]]

# A round of waiting knows only the jobs that there were when it began, and costs a little for each.
_ROUND_S, _ROUND_S_PER_JOB = 0.1, 1e-4
_LAST_WORDS = 2000


class JobFailed(Exception):
    """A job ended without a result: it ran out of time or memory, crashed, or lost its node."""

    def __init__(self, job: Job, output: str) -> None:
        cause = job.detail or (f"signal {job.signal}" if job.signal else f"code {job.exit_code}")
        super().__init__(f"job {job.label} is {job.state} ({cause})\n{output}".strip())
        self.job = job


class RemoteTraceback(Exception):
    """The cause of an exception that a job raised, which says where it did."""


class JobFuture(concurrent.futures.Future[T]):
    def __init__(self, client: Client, job_id: int, call: Path) -> None:
        super().__init__()
        self.job_id, self._client, self._call = job_id, client, call

    def running(self) -> bool:
        return not self.done() and self._client.job(self.job_id).state != "PENDING"

    def cancel(self) -> bool:
        """As with any future, only until it starts. `Client.cancel` ends one that has."""
        if not self.done() and self._client.cancel(self.job_id, only_pending=True):
            return super().cancel()
        return self.cancelled()

    def _settle(self, end: Job | Exception) -> None:
        if isinstance(end, Job) and end.state == "CANCELLED":
            super().cancel()
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(self._load(end))
            except BaseException as error:
                self.set_exception(error)
        for suffix in (".call", ".result", ".log"):
            self._call.with_suffix(suffix).unlink(missing_ok=True)

    def _load(self, end: Job | Exception) -> Any:
        if isinstance(end, Exception):
            raise end
        log, result = self._call.with_suffix(".log"), self._call.with_suffix(".result")
        output = log.read_text(errors="replace") if log.exists() else ""
        if not result.exists():
            raise JobFailed(end, output[-_LAST_WORDS:])
        with suppress(OSError, ValueError):  # A closed stream must not cost the result.
            print(output, end="")
        outcome, trace = pickle.loads(result.read_bytes())
        if not trace:
            return pickle.loads(outcome)
        try:
            error = pickle.loads(outcome)
        except Exception:
            error = RuntimeError(trace.splitlines()[-1])
        raise error from RemoteTraceback(f"in job {end.label}\n{trace}")


class Executor(concurrent.futures.Executor):
    """Runs each call as a job with these options of sbatch, such as `cpus_per_task=4, gpus=1`.

    The nodes must see this Python and `folder`, in which it keeps its files for the time being.
    What a call prints is printed here when it ends, unless `output` names a file.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        folder: str | os.PathLike[str] = ".",
        env: Mapping[str, str] = {},
        **options: Option,
    ) -> None:
        self.client, self._env, self._options = client or Client(), env, options
        self._folder = Path(tempfile.mkdtemp(prefix=".rota-executor-", dir=folder)).absolute()
        self._remove_folder = weakref.finalize(self, shutil.rmtree, self._folder, True)
        self._numbers, self._lock = count(), threading.Lock()
        self._futures: dict[int, JobFuture[Any]] = {}
        self._watcher: threading.Thread | None = None
        self._is_shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """The job is on disk when this returns. The future's `job_id` is its id."""
        return self._submit(fn, _name(fn), [(args, kwargs)])[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Submits every call in one request, with `chunksize` of them in each job."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        rows, began = list(zip(*iterables, strict=False)), time.monotonic()
        chunks: list[Call] = [
            ((rows[n : n + chunksize],), {}) for n in range(0, len(rows), chunksize)
        ]
        futures = self._submit(lambda chunk: [fn(*row) for row in chunk], _name(fn), chunks)

        def results() -> Iterator[list[T]]:
            try:
                for future in futures:
                    yield future.result(timeout and timeout - (time.monotonic() - began))
            finally:
                self._cancel_pending(futures)

        return chain.from_iterable(results())

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down, watcher, futures = True, self._watcher, [*self._futures.values()]
        if cancel_futures:
            self._cancel_pending(futures)
        if not watcher:
            self._remove_folder()
        elif wait:
            watcher.join()

    def _cancel_pending(self, futures: list[JobFuture[Any]]) -> None:
        self.client.cancel([each.job_id for each in futures if not each.done()], only_pending=True)

    def _submit(self, fn: Callable[..., T], name: str, calls: list[Call]) -> list[JobFuture[T]]:
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            paths = [self._keep(cloudpickle.dumps(call), "call") for call in calls]
            function = self._keep(pickle.dumps(sys.path) + cloudpickle.dumps(fn), "function")
            worker = sys.executable, "-Pm", "rota.api.worker", function
            specs = (JobSpec([*worker, path], **self._own_options(path)) for path in paths)
            ids = self.client.submit_many(specs, env=self._env, **{"name": name} | self._options)
            futures = [JobFuture[T](self.client, *pair) for pair in zip(ids, paths, strict=True)]
            self._futures |= {future.job_id: future for future in futures}
            if not self._watcher:
                self._watcher = threading.Thread(target=self._watch, name="rota.Executor")
                self._watcher.start()
        return futures

    def _own_options(self, call: Path) -> dict[str, Any]:
        log = str(call.with_suffix(".log")).replace("%", "%%")
        return {} if "output" in self._options else {"output": log}

    def _keep(self, data: bytes, kind: str) -> Path:
        path = self._folder / f"{next(self._numbers)}.{kind}"
        path.write_bytes(data)
        return path

    def _watch(self) -> None:
        while ids := self._outstanding():
            ends: dict[int, Job | Exception] = {}
            try:
                ended = self.client.wait_any(ids, _ROUND_S + len(ids) * _ROUND_S_PER_JOB)
                ends |= {job.id: job for job in ended}
            except RequestFailed as error:
                # Jobs outlive a controller that has died or stalled, so it is waited for.
                if not isinstance(error.__cause__, ConnectionError | TimeoutError):
                    ends |= dict.fromkeys(ids, error)
            with self._lock:
                futures = {self._futures.pop(id): end for id, end in ends.items()}
            for future, end in futures.items():
                future._settle(end)

    def _outstanding(self) -> list[int]:
        with self._lock:
            if not self._futures:
                self._watcher = None
                # A function may bring large data with it.
                for path in self._folder.glob("*.function"):
                    path.unlink()
                if self._is_shut_down:
                    self._remove_folder()
            return list(self._futures)


def _name(fn: object) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))
