"""What a command is, and what all of them share: parsing, help and the reporting of errors."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from rota import __version__
from rota.controller.call import Call
from rota.model.errors import Code, Refused
from rota.slurm.getopt import BadValue, Grammar, Option, UsageError, Values
from rota.slurm.values import NotANumber

SLURM_VERSION = "22.05.8"  # the release whose behaviour the commands follow
UNREACHABLE = "Unable to contact slurm controller (connect failure)"

# Tools read these words, so they are Slurm's.
SLURM_ERRORS = {
    Code.OTHER: "Unspecified error",
    Code.UNKNOWN_JOB: "Invalid job id specified",
    Code.UNKNOWN_QUEUE: "Invalid partition name specified",
    Code.UNKNOWN_NODE: "Invalid node name specified",
    Code.UNKNOWN_FEATURE: "Invalid feature specification",
    Code.UNKNOWN_LICENCE: "Invalid license specification",
    Code.UNKNOWN_RESERVATION: "Requested reservation is invalid",
    Code.QUEUE_CLOSED: "Required partition not available (inactive or drain)",
    Code.DENIED: "Access/permission denied",
    Code.ACCOUNT: "Invalid account or account/partition combination specified",
    Code.QOS: "Invalid qos specification",
    Code.LIMIT: "Job violates accounting/QOS policy "
    "(job submit limit, user's size and/or time limits)",
    Code.RESERVATION_DENIED: "Access denied to requested reservation",
    Code.RESERVATION_OVERLAP: "Requested reservation overlaps with another reservation",
    Code.RESERVATION_IN_USE: "Requested reservation is in use",
    Code.NODES_BUSY: "Requested nodes are busy",
    Code.NEVER_FITS: "Requested node configuration is not available",
    Code.STEP_MEMORY: "Memory required by task is not available",
    Code.TIME_LIMIT: "Requested time limit is invalid (missing or exceeds some limit)",
    Code.DEPENDENCY: "Job dependency problem",
    Code.ARRAY: "Invalid job array specification",
    Code.FINISHED: "Job has already finished",
    Code.NOT_PENDING: "Job is no longer pending execution",
    Code.NOT_RUNNING: "Job is pending execution",
    Code.NOT_BATCH: "Requested operation is presently disabled",
    Code.NOT_SAVED: "I/O error writing script/environment to file",
}


class Failure(Exception):
    """Ends a command with exactly these lines on stderr."""

    def __init__(self, *lines: str, status: int = 1) -> None:
        self.lines, self.status = lines, status


@dataclass(eq=False)
class Command:
    name: str
    summary: str
    operands: str
    options: Iterable[Option]
    run: Callable[[Call, "Arguments"], Awaitable[int | None]]
    notes: str = ""
    is_slurm: bool = False
    stop_at_operand: bool = False
    usage_status: int = 1
    unreachable: str = ""  # what goes before the reason when no controller answers
    grammar: Grammar = field(init=False)

    def __post_init__(self) -> None:
        own = list(self.options)
        taken = any("-h" in option.names for option in own)
        own.append(Option("--help --usage" if taken else "-h --help --usage", "show this help"))
        if self.is_slurm:
            own.append(Option("-V --version", "show the version"))
        self.grammar = Grammar(own, self.stop_at_operand)

    @property
    def program(self) -> str:
        return self.name if self.is_slurm else f"rota {self.name}"

    async def execute(self, call: Call) -> int:
        try:
            values, operands = self.grammar.parse(call.argv[1:])
            if "help" in values:
                call.say(*self.help().splitlines())
            elif "version" in values:
                call.say(f"slurm {SLURM_VERSION}")
            else:
                return await self.run(call, Arguments(self, values, operands)) or 0
            return 0
        except (Failure, Refused, UsageError, BadValue) as error:
            failure = self.explain(error)
            call.warn(*failure.lines)
            return failure.status

    def error(self, *lines: str, status: int = 1) -> Failure:
        return Failure(*(f"{self.program}: error: {line}" for line in lines), status=status)

    def explain(self, error: Exception) -> Failure:
        if isinstance(error, Failure):
            return error
        if isinstance(error, UsageError):
            hint = f'Try "{self.program} --help" for more information'
            return Failure(f"{self.program}: {error}", hint, status=self.usage_status)
        if not isinstance(error, BadValue):
            return self.error(str(error))
        name = f"--{error.option.key}"
        if isinstance(error.refusal, NotANumber):
            return self.error(f'Invalid numeric value "{error.text}" for {name}.')
        if not self.is_slurm:
            return self.error(f"{name}: {error.refusal}", status=self.usage_status)
        return self.error(
            str(error.refusal), f"Invalid {name} specification", status=self.usage_status
        )

    def help(self) -> str:
        rows = [(_spelled(o.spelling), o.help) for o in self.grammar.options if o.help]
        width = min(30, max(len(spelling) for spelling, _ in rows))
        lines = [
            f"Usage: {self.program} [OPTIONS] {self.operands}".rstrip(),
            "",
            f"{self.summary}.",
            "",
        ]
        lines += ["Options:", *(f"  {spelling:{width}}  {text}" for spelling, text in rows)]
        if self.notes:
            lines += ["", self.notes]
        if self.is_slurm:
            lines += ["", f"This is Rota {__version__}, which follows Slurm {SLURM_VERSION}."]
        return "\n".join(lines)


def _spelled(spelling: str) -> str:
    """Only the short name and the first long one: the rest are old or rare."""
    spelling = re.sub(r"(--[\w-]+)( --[\w-]+)+", r"\1", spelling).replace(" -", ", -")
    return f"    {spelling}" if spelling.startswith("--") else spelling


class Arguments(Values):
    """A command's options by name, and its operands."""

    def __init__(self, command: Command, values: Values, operands: list[str]) -> None:
        super().__init__(values)
        self.command, self.operands = command, operands

    def with_environment(self, call: Call) -> "Arguments":
        inherited = self.command.grammar.from_environment(call.environment)
        return Arguments(self.command, inherited | self, self.operands)

    def refuse_operands(self) -> None:
        if self.operands:
            raise self.command.error(f"Unrecognized option: {self.operands[0]}")
