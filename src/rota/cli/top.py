"""rota top and rota warn. They run in the caller's process, since they use the caller's ssh."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

from rota.cli import shims
from rota.cli.output import JSON, print_json, print_object, print_rows
from rota.client.home import personal_home
from rota.client.request import Controller
from rota.controller.call import Call
from rota.model.errors import Refused
from rota.model.units import parse_duration
from rota.monitor.columns import SHEETS, Sheet
from rota.monitor.sources.moab import SCRIPT_COMMAND, Moab
from rota.monitor.sources.shell import Shell, host_name
from rota.monitor.sources.slurm import Slurm
from rota.monitor.sources.source import Own, Reading, Source
from rota.monitor.waste import Rules, Warned
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import Option, UsageError
from rota.slurm.values import natural, one_of
from rota.wire.relay import Field

_TIMEOUT_S = 20
_WARNED = "warned.json"


def _sources(call: Call, args: Arguments) -> list[Source]:
    path = os.pathsep.join(f for f in os.get_exec_path() if not shims.is_shim(Path(f, "squeue")))

    def shells(option: str) -> list[Shell]:
        hosts = dict.fromkeys(args.get(option, ()))
        return [Shell(host, args.get("timeout", _TIMEOUT_S), path) for host in hosts]

    script = args.get("script-command") or os.environ.get("ROTA_SCRIPT_COMMAND") or SCRIPT_COMMAND
    others: list[Source] = [
        *(Moab(s, script) for s in shells("moab")),
        *map(Slurm, shells("slurm")),
    ]
    return others if others and "rota" not in args else [Own(Controller(str(call.home))), *others]


async def _read(call: Call, args: Arguments, sources: list[Source], *sheets: str) -> list[Reading]:
    readings = await asyncio.gather(*(source.read(sheets) for source in sources))
    for source, reading in zip(sources, readings, strict=True):
        call.warn(*(f"{args.command.program}: error: {source.name}: {e}" for e in reading.errors))
    return readings


def _status(readings: Iterable[Reading]) -> int:
    return int(any(reading.errors for reading in readings))


def _sorted_by(sheet: Sheet, word: str) -> Sheet:
    for column in sheet.columns:
        if word and (column.title.lower().startswith(word.lower()) or column.key == word):
            return sheet._replace(order=column)
    titles = ", ".join(column.title.lower() for column in sheet.columns)
    raise UsageError(f"{word!r} is not one of {titles}")


async def _show_page(call: Call, args: Arguments, sources: list[Source]) -> None:
    if len(sources) > 1 or len(args.operands) > 1:
        raise UsageError("name one job, of one cluster")
    page = await sources[0].page(args.operands[0])
    if "json" in args:
        return print_object(call, page)
    from rota.monitor.terminal.page import as_text

    return call.write(as_text(page, Field.COLOUR in call.fields))


async def top(call: Call, args: Arguments) -> int | None:
    sources, tab, words = _sources(call, args), args.get("tab", "running"), args.get("filter", "")
    if args.operands:
        await _show_page(call, args, sources)
        return 0
    sheets = {name: sheet.among(len(sources)) for name, sheet in SHEETS.items()}
    sheet = sheets[tab] = _sorted_by(sheets[tab], args.get("sort", sheets[tab].order.key))
    if not args.keys() & {"once", "json"} and os.isatty(0) and os.isatty(1):
        from rota.monitor.terminal.app import Top

        app = Top(sources, sheets, tab, words)
        app.tables[tab].is_reversed = "reverse" in args
        await app.run_async()
        return app.return_code
    readings = await _read(call, args, sources, tab)
    found = [row for reading in readings for row in reading.sheets.get(tab, ())]
    rows = sheet.arrange(found, words, "reverse" in args)
    if "json" in args:
        await print_json(call, rows)
    elif rows or not all(reading.errors for reading in readings):
        header = [column.title.upper() for column in sheet.columns]
        await print_rows(call, header, ([c.text(row) for c in sheet.columns] for row in rows))
    return _status(readings)


def _own_folder(home: Path) -> Path:
    is_anothers = home.exists() and home.stat().st_uid != os.geteuid()
    return Path(personal_home()) if is_anothers else home


async def warn(call: Call, args: Arguments) -> int:
    args.refuse_operands()
    sources, usual = _sources(call, args), Rules()
    rules = Rules(args.get("threshold", usual.threshold), args.get("min-age", usual.min_age_s))
    readings = await _read(call, args, sources, "running", "nodes")
    try:
        warned = Warned(None if "all" in args else _own_folder(call.home) / _WARNED)
        found = [
            culprit
            for source, reading in zip(sources, readings, strict=True)
            for culprit in warned.news(f"{type(source).__name__} {source.name}", reading, rules)
        ]
        if "json" in args:
            await print_json(call, ({**job, "problems": problems} for job, problems in found))
        for job, problems in () if "json" in args else found:
            who = f"{job['cluster']}: job {job['id']} ({job['name']}) of {job['user']}"
            call.say(f"{who} {'; it '.join(problems.values())}")
        call.send_now()  # What cannot be printed has not been reported.
        warned.save()
    except OSError as error:
        raise Refused(f"cannot remember what has been reported: {error}") from None
    return _status(readings)


def _hosts(text: str) -> list[str]:
    return list(map(host_name, text.split(",")))


_CLUSTERS = [
    Option("--moab=HOST", "read this Moab cluster, over ssh", _hosts, repeats=True),
    Option("--slurm=HOST", "the same for Slurm; `local` is this machine's", _hosts, repeats=True),
    Option("--rota", "with those, read Rota's own cluster too"),
    Option("--timeout=TIME", f"the limit on each ssh call ({_TIMEOUT_S}s)", parse_duration),
]

COMMANDS = [
    Command(
        "top",
        "Watch running jobs, with the least efficient first",
        "[ID]",
        [
            Option("--once", "print a table, and exit"),
            Option("--tab=NAME", f"which to show: {', '.join(SHEETS)}", one_of(*SHEETS)),
            Option("--sort=COLUMN", "sort by this column"),
            Option("--reverse", "sort the other way"),
            Option("--filter=WORDS", "only rows whose text has these words"),
            *_CLUSTERS,
            Option("--script-command=COMMAND", "what prints a Moab job's script, on its HOST"),
            JSON,
        ],
        top,
        f"""\
With an ID, it prints that job's page. On screen, a column's underlined letter sorts by it.
In the script command, {{id}} is a job's id, and {{number}} is that without any array index.
It can also be set in ROTA_SCRIPT_COMMAND, and is by default:
  {SCRIPT_COMMAND}""",
    ),
    Command(
        "warn",
        "Report jobs that are idle, hold unused GPUs or overload a node; each only once",
        "",
        [
            Option("--threshold=PERCENT", "CPU or GPU use below this is idle (10)", natural),
            Option("--min-age=TIME", "only older jobs count as idle (10m)", parse_duration),
            Option("-a --all", "also those reported before, and remember none"),
            *_CLUSTERS,
            JSON,
        ],
        warn,
        "It prints nothing if there is nothing new, so that cron sends no mail.",
    ),
]
