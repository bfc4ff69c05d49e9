"""What the API takes and gives. Times are epoch seconds."""

import os
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TypeAlias

from msgspec import Struct

Word: TypeAlias = str | int | float | os.PathLike[str]
Command: TypeAlias = str | Sequence[Word]
"""A line for /bin/sh, or a program and its arguments, which no shell interprets."""
Option: TypeAlias = Word | bool | timedelta | None
"""The value of one of sbatch's options. True gives a flag; None and False leave it out."""


class JobSpec:
    """One job of `Client.submit_many`, with options of its own.

    It starts once the jobs in `after` have succeeded, and is cancelled if one of them does not.
    Those are ids, or specs that come before it in the same call.
    """

    __slots__ = ("after", "command", "options")

    def __init__(
        self, command: Command, *, after: Iterable["JobSpec | int"] = (), **options: Option
    ) -> None:
        self.command, self.after, self.options = command, tuple(after), options


class Job(Struct, frozen=True):
    """A job, a task of an array, or an array's waiting tasks, as of one moment."""

    id: int
    label: str  # 7, 7_3 or 7_[4-9]
    array_id: int | None
    task: int | None
    name: str
    user: str
    account: str
    qos: str
    queue: str
    priority: int
    state: str  # PENDING, RUNNING, COMPLETING, COMPLETED, FAILED, CANCELLED, TIMEOUT...
    reason: str | None  # Slurm's word for why it waits or failed
    detail: str  # the same in plain words
    nodes: list[str]
    cpus: int | float
    memory_bytes: int
    gpus: int
    submit_time: float
    start_time: float | None
    end_time: float | None
    start_estimate: float | None
    elapsed_s: float
    time_limit_s: int | None
    exit_code: int | None
    signal: int | None
    restarts: int
    directory: str
    output: str | None  # the path of its standard output

    @property
    def succeeded(self) -> bool:
        return self.state == "COMPLETED"

    @property
    def is_over(self) -> bool:
        """It has ended, or waits for a dependency that can never be met."""
        is_live = self.state in ("PENDING", "RUNNING", "COMPLETING")
        return not is_live or self.reason == "DependencyNeverSatisfied"


class Event(Struct, frozen=True):
    time: float
    name: str  # submit, start, finish...
    job: str  # its label
    detail: str


class Suggestion(Struct, frozen=True):
    options: list[str]  # for sbatch
    start_estimate: float


class Why(Struct, frozen=True):
    """What a job waits for."""

    id: int
    state: str
    reason: str
    explanation: str
    start_estimate: float | None
    nodes: list[str]  # where it should start
    blocked_by: list[int]
    suggestions: list[Suggestion]  # changes that would start it sooner


class Node(Struct, frozen=True):
    name: str
    states: list[str]
    cpus: int | float
    memory_bytes: int
    gpus: int
