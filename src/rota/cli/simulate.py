"""rota simulate."""

import gc
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rota.cli.daemons import ask_controller, describe
from rota.cli.output import JSON, print_object, print_rows
from rota.controller.call import Call
from rota.model.config import Policy, QueueConfig
from rota.model.errors import Refused
from rota.model.units import counted, format_duration
from rota.simulate import chart, logs
from rota.simulate.replay import replay
from rota.simulate.results import Outcome
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError
from rota.slurm.values import listed, one_of, positive

_ROWS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "jobs": ("Jobs", "{:,}".format),
    "mean_bounded_slowdown": ("Mean bounded slowdown", "{:.2f}".format),
    "mean_wait_s": ("Mean wait", format_duration),
    "max_wait_s": ("Longest wait", format_duration),
    "utilization": ("Utilization", "{:.1%}".format),
}


def _read(call: Call, args: Arguments) -> logs.Log:
    if len(args.operands) != ("history" not in args):
        raise UsageError("name one log, or give --history")
    if "history" in args:
        try:
            log = logs.read_history(
                ask_controller(call.home, "jobs", "--all", "--json", timeout_s=None)
            )
            nodes = describe(call.home)["nodes"].values()
        except OSError:
            raise Refused(
                f"the cluster in {call.home} is not running", "`rota up` starts it"
            ) from None
        log.processors = sum(node["cpus"] for node in nodes)
        return log
    (path,) = args.operands
    try:
        with open(0 if path == "-" else path, "rb") as file:
            return logs.read(file)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except Refused as refusal:
        raise Refused(f"{path}: {refusal}") from None


def _prepare(call: Call, args: Arguments) -> tuple[logs.Log, int]:
    log = _read(call, args)
    processors = args.get("processors") or log.processors
    if not processors and log.jobs:
        processors = log.busiest()
        call.warn(
            f"rota simulate: taking {counted(processors, 'processor')}, "
            "the most that the log shows in use; --processors changes that"
        )
    if (processors or 0) > logs.MAX_PROCESSORS:
        raise Refused(f"{processors:,} processors are over the limit of {logs.MAX_PROCESSORS:,}")
    log.fit(processors or 0)
    for cause, count in log.skipped.items():
        where = (
            f", the first on line {log.first_skipped[cause]}" if cause in log.first_skipped else ""
        )
        call.warn(f"rota simulate: skipped {counted(count, 'row')} ({cause}){where}")
    if not processors or not log.jobs:
        raise Refused("the log has no job that can be replayed")
    if load := args.get("load"):
        begin = log.jobs[0].submitted_at
        log.jobs = [
            j._replace(submitted_at=begin + (j.submitted_at - begin) * 100 // load)
            for j in log.jobs
        ]
    call.send_now()
    return log, processors


def _save(path: str, lines: Iterable[str]) -> None:
    try:
        with open(path, "w") as file:
            file.writelines(lines)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}") from None


async def simulate(call: Call, args: Arguments) -> None:
    from rich.console import Console
    from rich.progress import Progress

    policies = list(dict.fromkeys(args.get("policy") or [Policy.HYBRID]))
    if "schedule" in args and len(policies) > 1:
        raise UsageError("--schedule takes the result of one policy")
    if not args.get("plot", ".svg").lower().endswith(".svg"):
        raise UsageError("the chart is SVG, so name a file that ends in .svg")
    if any(
        os.path.realpath(args[out]) in map(os.path.realpath, args.operands)
        for out in args.keys() & {"schedule", "plot"}
    ):
        raise UsageError("that would overwrite the log")
    gc.disable()  # Collections would only walk the jobs again and again.
    log, processors = _prepare(call, args)
    gc.freeze()
    gc.enable()

    depths = {
        key.replace("-", "_"): args[key]
        for key in args.keys() & {"queue-depth", "reservation-depth"}
    }
    outcomes = []
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bars:
        for policy in policies:
            bar = bars.add_task(policy, total=len(log.jobs))
            queue = QueueConfig(policy=policy, **depths)
            starts = replay(log.jobs, processors, queue, partial(bars.advance, bar))
            outcomes.append(Outcome(policy, processors, log.jobs, starts))

    figures = [outcome.figures() | {"skipped": dict(log.skipped)} for outcome in outcomes]
    if "json" in args:
        print_object(call, figures if len(figures) > 1 else figures[0])
    else:
        rows = (
            [title, *(show(each[key]) for each in figures)] for key, (title, show) in _ROWS.items()
        )
        await print_rows(call, [counted(processors, "processor"), *policies], rows)
    if "schedule" in args:
        _save(args["schedule"], outcomes[0].swf_lines())
    if "plot" in args:
        _save(args["plot"], [chart.svg(outcomes)])


def _policies(text: str) -> list[Policy]:
    return [Policy(one_of(*Policy)(name)) for name in listed(text)]


SIMULATE = Command(
    "simulate",
    "Replay a workload log under one or more policies",
    "[LOG]",
    [
        Option("--policy=NAME,...", f"{', '.join(Policy)} (hybrid)", _policies, repeats=True),
        Option("--history", "replay this cluster's own jobs instead of a log"),
        Option("--processors=N", "the size of the machine, instead of the log's", positive),
        Option("--load=PERCENT", "make jobs arrive faster (120) or slower (80)", positive),
        Option("--queue-depth=N", "jobs that a pass looks at (1000)", positive),
        Option("--reservation-depth=N", "reservations under hybrid (64)", positive),
        Option("--schedule=FILE", "write the jobs as a log, with the simulated wait in field 3"),
        Option("--plot=FILE.svg", "draw waits and use over time"),
        JSON,
    ],
    simulate,
    "LOG is in the Standard Workload Format or is the output of `sacct -P`, plain or gzip.\n"
    "All processors form one pool.",
)
