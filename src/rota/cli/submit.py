"""rota submit and rota run: sbatch and srun, and a way to submit many jobs in one commit."""

import asyncio
import dataclasses
from functools import partial
from typing import Annotated

import msgspec
from msgspec.structs import replace

from rota.cli.output import JSON, print_object
from rota.controller.call import Call
from rota.engine.bulk import all_or_none
from rota.engine.cluster import Cluster
from rota.model.dependency import Condition, Dependency, Kind, parse_dependency
from rota.model.errors import Refused
from rota.model.job import Job
from rota.model.spec import Draft
from rota.slurm.command import Arguments, Failure
from rota.slurm.getopt import BadValue, Option, UsageError
from rota.slurm.order import Order
from rota.slurm.sbatch import SBATCH, sbatch
from rota.slurm.srun import SRUN
from rota.slurm.submission import STREAMS, Submission, streams, wrapped

_MAX_JOBS = 100_000
_JOBS_PER_PAUSE = 200
_FOR_ONE_JOB = {"wrap", "wait", "test-only"}
# Jobs that differ only in these are worked out once between them.
_PERSONAL = tuple(f"--{key}=" for key in (*STREAMS, "job-name", "comment", "dependency"))


class Entry(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    command: str
    options: tuple[str, ...] = ()  # each as one word: --mem=1G
    # Jobs that must succeed first: earlier entries, counted from 0, and ids.
    after: tuple[int, ...] = ()
    after_ids: tuple[Annotated[int, msgspec.Meta(ge=1, le=10**15)], ...] = ()


class Many:
    """Reads entries into orders, and places them together."""

    def __init__(self, call: Call, args: Arguments) -> None:
        self._call, self._command, self._keeper = call, args.command, Submission(call, args)
        self._shared = args.command.grammar.from_environment(call.environment, "SBATCH") | args
        self._models: dict[tuple[str, ...], Order] = {}
        self._orders: list[tuple[Order, tuple[int, ...]]] = []

    async def submit(self, entries: list[Entry]) -> list[int]:
        for position, entry in enumerate(entries):
            try:
                self._orders.append((await self._order(entry), entry.after))
            except (Failure, Refused, UsageError, BadValue) as error:
                first, *rest = (failure := self._command.explain(error)).lines
                where = _where(position, len(entries))
                raise Failure(first + where, *rest, status=failure.status) from None
            if position % _JOBS_PER_PAUSE == 0:
                await asyncio.sleep(0)
        awaited = _all_of(*(order.dependency for order, _ in self._orders))
        finished = await self._call.service.finished_jobs(awaited)
        return await self._call.change(partial(self._place, finished), self._keeper.blobs)

    async def _order(self, entry: Entry) -> Order:
        if "\0" in "".join((entry.command, *entry.options)):
            raise Refused("a job cannot hold a NUL character")
        if entry.command.startswith("#!"):
            hint = "sbatch and `submit_script` take scripts"
            raise Refused("a command goes to /bin/sh, which would ignore #! and #SBATCH", hint)
        if not all(0 <= position < len(self._orders) for position in entry.after):
            raise Refused("`after` can name only earlier entries")
        common = tuple([word for word in entry.options if not word.startswith(_PERSONAL)])
        (spec, work), dependency, *rest = self._models.get(common) or await self._model(common)
        own, _ = self._command.grammar.parse([w for w in entry.options if w.startswith(_PERSONAL)])
        if "dependency" in own:
            dependency = parse_dependency(own["dependency"])
        if entry.after or entry.after_ids:
            if dependency and dependency.any_suffices:
                raise Refused("`after` cannot go with a dependency that has '?'")
            dependency = _all_of(dependency, *map(_success_of, entry.after_ids))
            spec = replace(spec, cancel_if_doomed=True)
        work = replace(
            work,
            name=own.get("job-name") or work.name,
            script=self._keeper.keep(wrapped(entry.command)),
            comment=own.get("comment") or work.comment,
            **streams(own),
        )
        return Order._make((Draft(spec, work), dependency, *rest))

    async def _model(self, words: tuple[str, ...]) -> Order:
        values, operands = self._command.grammar.parse(words)
        args = Arguments(self._command, self._shared | values, operands)
        args.refuse_operands()
        if misplaced := args.keys() & _FOR_ONE_JOB:
            raise Refused(f"--{min(misplaced)} is not for a list of jobs")
        submission = Submission(self._call, args, self._keeper.blobs)
        order = self._models[words] = submission.order(await submission.batch("wrap", [""], b""))
        return order

    def _key(self, position: int) -> bytes:
        return self._call.key + position.to_bytes(3)

    def _place(self, finished: list[Job], cluster: Cluster) -> list[int]:
        """Keys take memory, so only a job whose id does not follow on from the last has one."""
        ids: list[int] = []
        if self._key(0) in cluster.keyed:  # It is a retry.
            for position in range(len(self._orders)):
                ids.append(cluster.keyed.get(self._key(position)) or ids[-1] + 1)
            return ids
        cluster.recall(finished)
        try:
            with all_or_none(cluster):
                for order, after in self._orders:
                    if after:
                        earlier = (_success_of(ids[each]) for each in after)
                        order = order._replace(dependency=_all_of(order.dependency, *earlier))
                    follows = ids and cluster.next_id == ids[-1] + 1
                    job = order.place(cluster, b"" if follows else self._key(len(ids)))
                    ids.append(job.array_id or job.id)
        except Refused as refusal:
            raise Refused(f"{refusal}{_where(len(ids), len(self._orders))}") from None
        return ids


def _success_of(job_id: int) -> Dependency:
    return Dependency([Condition(Kind.AFTER_OK, job_id)])


def _all_of(*parts: Dependency | None) -> Dependency:
    return Dependency([condition for part in parts if part for condition in part.conditions])


def _where(position: int, count: int) -> str:
    return f" (in entry {position} of the list, from 0; no job was submitted)" * (count > 1)


async def submit(call: Call, args: Arguments) -> int:
    if "many" not in args:
        return await sbatch(call, args)
    args.refuse_operands()
    ids = await Many(call, args).submit(await _read(call, args["many"]))
    if "json" in args:
        print_object(call, ids)
    else:
        call.say(*map(str, ids))
    return 0


async def _read(call: Call, path: str) -> list[Entry]:
    try:
        data = await call.read_file("" if path == "-" else path)
        entries = msgspec.json.decode(data.decode("utf-8-sig"), type=list[Entry])
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refused(f"the list of jobs cannot be read: {error}") from None
    if len(entries) > _MAX_JOBS:
        raise Refused(f"a list can have at most {_MAX_JOBS} jobs", "split it, or use an array")
    return entries


_MANY = Option("--many=FILE", 'submit a JSON list of {"command", "options"}: all of them or none')
SUBMIT = dataclasses.replace(
    SBATCH,
    name="submit",
    options=[*SBATCH.options, _MANY, JSON],
    run=submit,
    is_slurm=False,
    unreachable="",
)
RUN = dataclasses.replace(SRUN, name="run", is_slurm=False, unreachable="")
