"""The table of all commands, and the choice of one."""

import difflib

from rota import __version__
from rota.cli import (
    cluster,
    completion,
    foreground,
    internal,
    jobs,
    membership,
    queues,
    shims,
    tokens,
    top,
)
from rota.cli.doctor import DOCTOR
from rota.cli.gangs import GANG
from rota.cli.housekeeping import HOUSEKEEPING
from rota.cli.import_slurm import IMPORT_SLURM
from rota.cli.limits import LIMITS
from rota.cli.nodes import NODES
from rota.cli.report import REPORT
from rota.cli.shell import SHELL
from rota.cli.simulate import SIMULATE
from rota.cli.submit import RUN, SUBMIT
from rota.cli.usage import USAGE
from rota.cli.views import VIEW
from rota.cli.waiting import EVENTS, WAIT
from rota.cli.web import WEB
from rota.cli.why import WHY
from rota.controller.call import Call
from rota.slurm.command import Command
from rota.slurm.commands import SLURM_COMMANDS

SECTIONS = {
    "Jobs": [RUN, SUBMIT, *jobs.COMMANDS, WAIT, EVENTS, WHY, SHELL, GANG],
    "Cluster": [*cluster.COMMANDS, *queues.COMMANDS, NODES, HOUSEKEEPING, SIMULATE],
    "Accounts": [LIMITS, USAGE],
    "Monitoring": [*top.COMMANDS, REPORT, WEB],
    "Set-up": [
        shims.SHIMS,
        IMPORT_SLURM,
        completion.command(lambda: PUBLIC),
        *membership.COMMANDS,
        DOCTOR,
        *foreground.COMMANDS,
    ],
    "Slurm's commands": SLURM_COMMANDS,
}
PUBLIC: list[Command] = [command for section in SECTIONS.values() for command in section]
_INTERNAL = [*internal.COMMANDS, VIEW, tokens.with_token(lambda: COMMANDS)]
COMMANDS: dict[str, Command] = {command.name: command for command in (*PUBLIC, *_INTERNAL)}


def _overview() -> list[str]:
    lines = [
        "Usage: rota COMMAND [OPTIONS]",
        "",
        "Rota runs jobs on a machine or a cluster. Try `rota run hostname`.",
    ]
    for title, commands in SECTIONS.items():
        lines += ["", f"{title}:", *(f"  {c.name:14}{c.summary}" for c in commands)]
    return [*lines, "", "`rota COMMAND --help` says more about each."]


async def dispatch(call: Call) -> int:
    if call.argv[0] == "help" and call.argv[1:]:
        call.argv = [call.argv[1], "--help"]
    name = call.argv[0]
    if name in COMMANDS:
        return await COMMANDS[name].execute(call)
    if name in ("help", "--help", "-h"):
        call.say(*_overview())
    elif name in ("version", "--version", "-V"):
        call.say(f"rota {__version__}")
    else:
        near = difflib.get_close_matches(name, [command.name for command in PUBLIC], n=1)
        hint = f"did you mean {near[0]!r}?" if near else "`rota --help` lists them"
        call.warn(f"rota: error: there is no command {name!r}; {hint}")
        return 2
    return 0
