"""rota wait and rota events, which follow jobs."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from math import inf

from rota.cli.jobs import note, print_jobs
from rota.cli.output import JSON, print_json, print_object, print_rows
from rota.cli.selection import IDS, look_up, selected
from rota.controller.call import Call
from rota.engine import control
from rota.engine.cluster import Cluster
from rota.model.dependency import Verdict
from rota.model.job import LIVE, Event, Job, State
from rota.model.selector import Selector
from rota.model.units import parse_duration
from rota.slurm.clock import Clock
from rota.slurm.command import Arguments, Command
from rota.slurm.facts import Facts, Listing
from rota.slurm.getopt import Option
from rota.slurm.sbatch import exit_status

# Looking at jobs costs a little for each, so the more there are, the longer the pause.
_PAUSE_S, _PAUSE_S_PER_JOB = 0.01, 1e-4


def _has_settled(selector: Selector, cluster: Cluster) -> bool:
    family = cluster.families.get(selector.job)
    if selector.tasks is None and family and family.active:
        return False
    return all(job.state not in LIVE or _is_doomed(job) for job in control.find(cluster, selector))


def _is_doomed(job: Job) -> bool:
    return job.state is State.PENDING and bool(
        job.dependency and job.dependency.verdict is Verdict.NEVER
    )


async def _until_any(call: Call, selectors: list[Selector]) -> None:
    """By looking, since to watch each of thousands would cost more than the wait is worth."""
    service, seen = call.service, None
    while True:
        await asyncio.sleep(_PAUSE_S + len(selectors) * _PAUSE_S_PER_JOB)
        was, seen = seen, service.generation
        if was != seen and any(_has_settled(each, service.cluster) for each in selectors):
            return


async def wait(call: Call, args: Arguments) -> int:
    service, selectors = call.service, selected(args)
    await look_up(call, selectors)
    deadline = float(call.token or time.time() + args.get("timeout", inf))
    await call.persist(deadline)
    with suppress(TimeoutError):
        async with asyncio.timeout(None if deadline == inf else deadline - time.time()):
            if "any" in args:
                await _until_any(call, selectors)
            for selector in () if "any" in args else selectors:
                await service.until(selector.job, partial(_has_settled, selector))
    if "any" in args:
        selectors = [each for each in selectors if _has_settled(each, service.cluster)]
    found = await look_up(call, selectors)
    if args.keys() & {"json", "any"}:
        await print_jobs(call, args, found)
    if "quiet" in args:
        return 0
    listing = Listing(call, service.cluster)
    for job in found:
        if job.state is not State.COMPLETED:
            cause = note(Facts(listing, job))
            call.warn(f"rota wait: job {job.label} is {job.state}{f' ({cause})' if cause else ''}")
    statuses = (124 if j.state in LIVE and not _is_doomed(j) else exit_status(j) for j in found)
    return max(statuses, default=124)


async def _history(call: Call, selectors: Iterable[Selector]) -> list[tuple[str, Event]]:
    """Each event, with its job's label."""
    found = await look_up(call, list(selectors))
    labels = {job.id: job.label for job in found}
    # An array's submission is recorded once, on the record that has the array's id.
    arrays = {job.array_id for job in found if job.array_id}
    stored = await asyncio.to_thread(call.service.history.events, [*labels, *arrays])
    return [
        (str(e.job) if e.name == "submit" else labels[e.job], e)
        for e in stored
        if e.job in labels or e.name == "submit"
    ]


def _described(label: str, event: Event) -> dict[str, object]:
    return {"time": event.time, "name": event.name, "job": label, "detail": event.detail}


async def events(call: Call, args: Arguments) -> None:
    if "follow" in args:
        return await _follow(call, args, set(selected(args)))
    history = await _history(call, selected(args))
    if "json" in args:
        return await print_json(call, (_described(*each) for each in history))
    show = Clock(call.environment).show
    rows = ((show(e.time), job, e.name, e.detail) for job, e in history)
    return await print_rows(call, ("TIME", "JOB", "EVENT", "DETAIL"), rows)


async def _follow(call: Call, args: Arguments, live: set[Selector]) -> None:
    """Only jobs that have changed are read again. The token is the time up to which all is told."""
    changed, has_news, told = set(live), asyncio.Event(), Counter[Event]()
    show, told_until = Clock(call.environment).show, float(call.token or 0)

    def notice(selector: Selector, cluster: Cluster) -> bool:
        changed.add(selector)
        has_news.set()
        if _has_settled(selector, cluster):
            live.remove(selector)
        return selector not in live

    watching = asyncio.gather(*(call.service.until(s.job, partial(notice, s)) for s in live))
    try:
        while live or changed:
            await has_news.wait()
            began = time.time()
            await asyncio.sleep(0)  # so that every change until then has been noticed
            batch, met = list(changed), Counter[Event]()
            changed.clear()
            has_news.clear()
            for label, event in await _history(call, batch):
                met[event] += 1
                if met[event] > told[event] and event.time > told_until:
                    told[event] += 1
                    if "json" in args:
                        print_object(call, _described(label, event))
                    else:
                        call.say(
                            f"{show(event.time)}  {label}  {event.name}  {event.detail}".strip()
                        )
            await call.persist(began)
            await asyncio.sleep(_PAUSE_S + len(met) * _PAUSE_S_PER_JOB)
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)


def _timeout(text: str) -> float:
    is_seconds = re.fullmatch(r"[0-9]{1,9}\.[0-9]+s", text)
    return float(text[:-1]) if is_seconds else parse_duration(text)


WAIT = Command(
    "wait",
    "Wait for jobs to finish",
    "ID...",
    [
        Option("--timeout=TIME", "give up after 30s, 5m...", _timeout),
        Option("--any", "only until one has, and list those that have"),
        Option("-q --quiet", "report no failures, and exit with 0"),
        JSON,
    ],
    wait,
    f"{IDS}\n"
    "The exit code is the highest of the jobs', 1 for any other failure, and 124 on timeout.",
)
EVENTS = Command(
    "events",
    "Show what has happened to jobs",
    "ID...",
    [Option("-f --follow", "go on until they have ended; JSON is then one object a line"), JSON],
    events,
    IDS,
)
