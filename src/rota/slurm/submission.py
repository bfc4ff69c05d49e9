"""From the options of sbatch or srun to a job for the engine."""

import os.path
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.msgpack import encode as pack
from msgspec.structs import replace

from rota.controller.call import Call, encode
from rota.controller.environment import DESCRIPTIVE_PREFIXES
from rota.controller.launch import NO_FILE, SYSTEM_PATH
from rota.engine import forecast, turn
from rota.engine.cluster import Cluster
from rota.model import hostlist
from rota.model.dependency import parse_dependency
from rota.model.errors import Code, Refused
from rota.model.indexes import Indexes
from rota.model.job import Job, Share
from rota.model.spec import Array, Context, Draft, Mail, Program, Request, Spec, Work
from rota.slurm import caveats, values
from rota.slurm.clock import Clock
from rota.slurm.command import SLURM_ERRORS, Arguments, Failure
from rota.slurm.facts import Facts, Listing, lack_of_estimate
from rota.slurm.getopt import BadValue, Option, Values
from rota.slurm.options import PASSED_ON
from rota.slurm.order import Order
from rota.slurm.values import MAX_LABEL, label
from rota.store.rows import digest
from rota.wire.relay import Field

# This is an allocation's leading step: its shepherd keeps the time limit and the locks on the GPUs.
_HOLD = ["/bin/sleep", "2147483647"]
_MAX_PARTS = 128
STREAMS = {"input": "stdin", "output": "stdout", "error": "stderr"}


@contextmanager
def reporting(
    args: Arguments, prefix: str, words: Mapping[Code, str] = SLURM_ERRORS
) -> Iterator[None]:
    """Give a refusal in plain words and then in Slurm's, which tools look for."""
    try:
        yield
    except Refused as refusal:
        slurm = [*filter(None, [refusal.reason]), f"{prefix}: {words[refusal.code]}"]
        slurm *= args.command.is_slurm
        raise args.command.error(str(refusal), *slurm) from None


def streams(args: Values) -> dict[str, Any]:
    """The fields of its work that name its files."""
    return {
        name: NO_FILE if args[option] == "none" else encode(args[option])
        for option, name in STREAMS.items()
        if args.get(option, "all") not in ("all", "")
    }


def passed_on(args: Values) -> dict[str, object]:
    return {variable: args[key] for key, variable in PASSED_ON.items() if key in args}


def wrapped(command: str) -> bytes:
    return b"#!/bin/sh\n%s\n" % encode(command)


class Submission:
    def __init__(
        self, call: Call, args: Arguments, blobs: dict[bytes, bytes] | None = None
    ) -> None:
        """Submissions that are committed together share their `blobs`."""
        self.call, self.args, self.blobs = call, args, {} if blobs is None else blobs

    def keep(self, data: bytes) -> bytes:
        self.blobs[key := digest(data)] = data
        return key

    async def request(self, within: tuple[Share, ...] = ()) -> Request:
        """A step is `within` the shares of its job."""
        args, program = self.args, self.args.command.program
        if len(args.keys() & {"mem", "mem-per-cpu", "mem-per-gpu"}) > 1:
            raise Failure(
                f"{program}: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."
            )
        nodes, max_nodes = args.get("nodes", (None, None))
        tasks = args.get("ntasks")
        if nodes and tasks and tasks < nodes:
            self.call.warn(
                f"{program}: Warning: can't run {tasks} processes on {nodes} nodes, "
                f"setting nnodes to {tasks}"
            )
            nodes, max_nodes = tasks, None
        gpus = [
            args.get("gpus"),
            args.get("gpus-per-node") or self._gres(),
            args.get("gpus-per-task"),
        ]
        types = {wanted.type for wanted in gpus if wanted and wanted.type}
        if len(types) > 1:
            raise Refused(f"a job can have only one type of GPU, not {' and '.join(sorted(types))}")
        in_all, per_node, per_task = (wanted and wanted.number for wanted in gpus)
        request = Request(
            nodes=nodes,
            max_nodes=max_nodes,
            tasks=tasks,
            tasks_per_node=args.get("ntasks-per-node"),
            tasks_per_gpu=args.get("ntasks-per-gpu"),
            cpus_per_task=args.get("cpus-per-task"),
            cpus_per_gpu=args.get("cpus-per-gpu"),
            min_cpus=args.get("mincpus"),
            memory_mb=args.get("mem"),
            memory_per_cpu_mb=args.get("mem-per-cpu"),
            memory_per_gpu_mb=args.get("mem-per-gpu"),
            gpus=in_all,
            gpus_per_node=per_node,
            gpus_per_task=per_task,
            gpu_type=next(iter(types), None),
            exclusive=args.get("exclusive") in (True, "exclusive"),
            overcommit="overcommit" in args,
            required_nodes=await self._hosts("nodelist") + await self._hosts("nodefile"),
            excluded_nodes=await self._hosts("exclude"),
            constraint=args.get("constraint") or None,
            licences=args.get("licenses", ()),
            reservation=args.get("reservation") or None,
        )
        caveats.check(self.call, args, request, within)
        return request

    def _gres(self) -> values.Gpus | None:
        try:
            return values.gres(self.args["gres"]) if "gres" in self.args else None
        except Refused as refusal:
            words = "Invalid generic resource (gres) specification"
            raise self.args.command.error(str(refusal), words) from None

    async def _hosts(self, option: str) -> tuple[str, ...]:
        text = self.args.get(option, "")
        try:
            if text and (option == "nodefile" or "/" in text):
                lines = (await self.call.read_file(text)).decode("utf-8-sig", "replace")
                path, text = text, re.sub("#[^\r\n]*", "", lines)
                if option != "exclude" and not text.strip():
                    raise Refused(f"{path} names no nodes")
            return tuple(dict.fromkeys(hostlist.expand(text)))
        except (Refused, OSError) as error:
            problem = (
                f"cannot read {text}: {error.strerror}" if isinstance(error, OSError) else error
            )
            raise Refused(f"--{option}: {problem}", code=Code.UNKNOWN_NODE) from None

    def program(self, **fields: Any) -> Program:
        call, args = self.call, self.args
        context = Context(
            self._environment(),
            encode(call.environment.get("PATH", "")),
            int(call.fields[Field.UMASK]),
            call.fields[Field.LIMITS] if args.get("propagate", True) else b"",
        )
        directory = call.directory
        return Program(
            directory=os.path.join(directory, encode(args["chdir"]))
            if "chdir" in args
            else directory,
            submit_directory=directory,
            context=self.keep(pack(context)),
            append=args["open-mode"].startswith("a") if "open-mode" in args else None,
            **fields,
        )

    def work(self, name: str, argv: list[str], **defaults: Any) -> Work:
        return Work(
            name=self.args.get("job-name") or label(name),
            argv=tuple(map(encode, argv)),
            comment=self.args.get("comment") or None,
            submit_line=label(" ".join(self.call.argv)[:MAX_LABEL]),
            **defaults | streams(self.args),
        )

    async def batch(self, name: str, argv: list[str], script: bytes) -> Draft:
        log = b"slurm-%A_%a.out" if "array" in self.args else b"slurm-%j.out"
        work = self.work(name, argv, script=self.keep(script), stdin=NO_FILE, stdout=log)
        return await self.draft(work, self.program())

    def _environment(self) -> bytes:
        entries = [e for e in self.call.raw_environment.split(b"\0") if e]
        entries = [e for e in entries if not e.startswith(DESCRIPTIVE_PREFIXES)]
        export = self.args.get("export") or "ALL"
        items = [encode(item) for item in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", export)]
        exports_all = any(item.upper() == b"ALL" for item in items)
        if not exports_all:
            names = set(items)
            entries = [e for e in entries if e[:6] == b"SLURM_" or e.partition(b"=")[0] in names]
        if not exports_all or "get-user-env" in self.args:
            user = self.call.account
            login = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
            login |= {"SHELL": user.pw_shell, "PATH": SYSTEM_PATH, "SLURM_GET_USER_ENV": "1"}
            entries[:0] = (encode(f"{name}={value}") for name, value in login.items())
        entries += (encode(f"{name}={value}") for name, value in passed_on(self.args).items())
        if export.upper() != "ALL":
            entries.append(encode(f"SLURM_EXPORT_ENV={export}"))
        for name, _, value in (item.partition(b"=") for item in items if b"=" in item):
            entries.append(b"%s=%s" % (name, re.sub(rb"""^(["'])(.*)\1$""", rb"\2", value)))
        return b"\0".join(entries)

    async def draft(self, work: Work, program: Program) -> Draft:
        call, args, request = self.call, self.args, await self.request()
        try:
            begin_at = Clock(call.environment).parse(args["begin"]) if "begin" in args else None
        except Refused as refusal:
            raise BadValue(Option("--begin"), args["begin"], refusal) from None
        spec = Spec(
            user=call.account.pw_name,
            uid=call.uid,
            gid=call.gid,
            request=request,
            program=program,
            queues=tuple(dict.fromkeys(args.get("partition", ()))),
            time_limit_s=args.get("time"),
            begin_at=begin_at,
            nice=100 if args.get("nice") is True else args.get("nice", 0),
            requeue=args.get("requeue", True),
            is_batch=work.script is not None,
            cancel_if_doomed=args.get("kill-on-invalid-dep") == "yes",
            early_signal=args.get("signal"),
            account=args.get("account") or None,
            qos=args.get("qos") or None,
            image=args.get("container-image") or None,
            wckey=args.get("wckey") or None,
            mail=self._mail(),
            submit_host=call.caller.host,
        )
        return Draft(spec, work)

    def _mail(self) -> Mail | None:
        occasions, address = self.args.get("mail-type"), self.args.get("mail-user")
        if not (occasions and self.call.service.config.cluster.mail):
            return None
        own = self.call.account.pw_name
        return Mail(values.mail_address(address) if address else own, occasions)

    async def allocation(self, name: str) -> Draft:
        """A job that runs nothing of its own."""
        work = replace(self.work(name, _HOLD), stdin=NO_FILE, stdout=NO_FILE, stderr=None)
        draft = await self.draft(work, replace(self.program(), directory=b"/"))
        return draft.changed(is_allocation=True)

    async def with_parts(self, first: Draft, others: Iterable[Values]) -> list[Draft]:
        """It, and an allocation for each further part of a heterogeneous job."""
        drafts, can_rerun = [], first.spec.can_rerun
        for own in others:
            part = Submission(self.call, Arguments(self.args.command, own, []), self.blobs)
            allocation = await part.allocation(first.work.name)
            drafts.append(allocation.changed(is_detached=True, mail=None))
        if (parts := 1 + len(drafts)) > _MAX_PARTS:
            raise Refused(f"a heterogeneous job can have at most {_MAX_PARTS} parts")
        whole = [each.changed(parts=parts, requeue=can_rerun) for each in (first, *drafts)]
        return whole if drafts else [first]

    async def submit(self, *drafts: Draft) -> Job:
        return await self.call.change(await self._placing(self.order(*drafts)), self.blobs)

    def order(self, draft: Draft, *followers: Draft) -> Order:
        args, indexes = self.args, None
        if "array" in args:
            text, percent, throttle = args["array"].partition("%")
            indexes = Indexes.parse(text)
            if percent and not re.fullmatch(r"[0-9]{1,9}\]?", throttle):
                raise Refused(f"the throttle {throttle!r} is not a number", code=Code.ARRAY)
            most = int(throttle.rstrip("]") or 0) or None
            draft = draft.changed(
                array=Array(len(indexes), indexes.first, indexes.last, indexes.step, most)
            )
        dependency, priority = parse_dependency(args.get("dependency", "")), args.get("priority")
        is_held = "hold" in args or priority == 0
        return Order(draft, dependency, followers, indexes, is_held, priority, args.get("gang"))

    async def _placing(self, order: Order) -> Callable[[Cluster], Job]:
        service = self.call.service
        finished = await service.finished_jobs(order.dependency) if order.dependency else []

        def place(cluster: Cluster) -> Job:
            cluster.recall(finished)
            return order.place(cluster, self.call.key)

        return place

    async def report_start(self, *drafts: Draft) -> None:
        """Answer --test-only, by submitting the job to a copy of the cluster."""
        call, submit = self.call, await self._placing(self.order(*drafts))

        def describe(cluster: Cluster, has_time: forecast.HasTime) -> str:
            cluster.actor = None if call.is_admin else call.uid
            job = submit(cluster)
            turn.advance(cluster, effort=0)
            row = Facts(Listing(call, cluster), job)
            cpus, cause = row.resources.cpus, row.reason
            estimate = forecast.full(cluster, has_time).get(job.id)
            if estimate and estimate.is_known:
                names = (cluster.hosts.indexed[node].name for node in estimate.nodes)
                return (
                    f"Job {job.id} to start at {row.listing.clock.show(estimate.start)} "
                    f"using {cpus} processors on nodes "
                    f"{hostlist.compress_sorted(names)} "
                    f"in partition {estimate.queue}"
                )
            why = lack_of_estimate(estimate, row.listing.clock) if estimate else cause.detail
            return f"Job {job.id} would wait in partition {row.queue}, with no start time: {why}"

        call.warn(
            f"{self.args.command.program}: {await call.service.forecasts.on_a_copy(describe)}"
        )
