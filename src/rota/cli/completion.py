"""Shell completion, written from the table of commands."""

import shlex
from collections.abc import Callable

from rota.controller.call import Call
from rota.slurm.command import Arguments, Command
from rota.slurm.getopt import UsageError

_JOB_IDS = "rota squeue -h -o %F 2>/dev/null"


def _options(command: Command) -> list[tuple[str, str]]:
    return [(option.key, option.help) for option in command.grammar.options if option.help]


def _takes_ids(command: Command) -> bool:
    return command.operands.lstrip("[").startswith("ID")


def _bash(commands: list[Command]) -> str:
    cases = "\n".join(
        f"        {c.name}) options='{' '.join(f'--{name}' for name, _ in _options(c))}'"
        f"{' ids=1' * _takes_ids(c)} ;;"
        for c in commands
    )
    return f"""\
_rota() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} options= ids= words=
    case ${{COMP_WORDS[1]}} in
{cases}
    esac
    if ((COMP_CWORD == 1)); then words='{" ".join(command.name for command in commands)}'
    elif [[ $word == -* ]]; then words=$options
    elif [[ $ids ]]; then words=$({_JOB_IDS})
    fi
    COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _rota rota
"""


def _zsh(commands: list[Command]) -> str:
    setup = "autoload -Uz compinit bashcompinit\n(($+functions[compdef])) || compinit\n"
    return f"{setup}bashcompinit\n{_bash(commands)}"


def _fish(commands: list[Command]) -> str:
    lines = []
    for command in commands:
        lines.append(
            f"-n __fish_use_subcommand -f -a {command.name} -d {shlex.quote(command.summary)}"
        )
        inside = f"-n '__fish_seen_subcommand_from {command.name}'"
        lines += [f"{inside} -l {name} -d {shlex.quote(text)}" for name, text in _options(command)]
        lines += [f"{inside} -f -a '({_JOB_IDS})'"] * _takes_ids(command)
    return "".join(f"complete -c rota {line}\n" for line in lines)


_SHELLS = {"bash": _bash, "zsh": _zsh, "fish": _fish}


def command(all_commands: Callable[[], list[Command]]) -> Command:
    async def completion(call: Call, args: Arguments) -> None:
        if len(args.operands) != 1 or args.operands[0] not in _SHELLS:
            raise UsageError(f"name one of {', '.join(_SHELLS)}")
        call.write(_SHELLS[args.operands[0]](all_commands()))

    notes = """\
In ~/.bashrc or ~/.zshrc:         eval "$(rota completion bash)"    (or zsh)
In ~/.config/fish/config.fish:    rota completion fish | source"""
    return Command(
        "completion",
        "Print the script for shell completion",
        "|".join(_SHELLS),
        [],
        completion,
        notes,
    )
