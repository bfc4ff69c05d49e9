"""Small scripts that give Slurm's commands their own names."""

import os
import shlex
import sys
from pathlib import Path

import rota
from rota.cli.output import JSON, print_object
from rota.controller.call import Call
from rota.model.errors import Refused
from rota.slurm.command import Arguments, Command
from rota.slurm.commands import SLURM_COMMANDS
from rota.slurm.getopt import UsageError
from rota.wire.files import write_atomically

_SIGNATURE = "# Written by `rota shims`."
_MAX_INTERPRETER_BYTES = 120


def _shim(name: str, home: Path | None) -> bytes:
    # -E ignores PYTHONPATH and -S saves a tenth of the start-up.
    first_line = f"#!{sys.executable} -ESP"
    if len(os.fsencode(sys.executable)) > _MAX_INTERPRETER_BYTES or len(first_line.split()) > 2:
        first_line = f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} -ESP \"$0\" \"$@\"\n'''"
    argv = "sys.argv[1:]" if name == "rota" else f"[{name!r}, *sys.argv[1:]]"
    return os.fsencode(f"""\
{first_line}
{_SIGNATURE}
import sys
sys.path.append({str(Path(rota.__file__).parents[1])!a})
from rota.client.relay import main
main({argv}, {str(home or "")!a})
""")


def is_shim(path: Path) -> bool:
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return is_readable and _SIGNATURE.encode() in path.read_bytes()


def write_all(folder: Path, home: Path | None = None) -> list[str]:
    """With `home`, the shims are for that cluster's jobs, and `rota` is among them."""
    names = [command.name for command in SLURM_COMMANDS] + ["rota"] * bool(home)
    for path in (folder / name for name in names):
        if os.path.lexists(path) and not is_shim(path):
            raise Refused(f"{path} exists and is not Rota's", "choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        write_atomically(folder / name, _shim(name, home), 0o755)
    return names


async def shims(call: Call, args: Arguments) -> None:
    if len(args.operands) != 1:
        raise UsageError("name one folder")
    folder = Path(args.operands[0]).absolute()
    try:
        names = write_all(folder)
    except OSError as error:
        raise Refused(f"cannot write to {folder}: {error.strerror}") from None
    if "json" in args:
        print_object(call, [str(folder / name) for name in names])
        return
    call.say(f"Wrote {', '.join(names)} to {folder}.")
    if folder not in map(Path, os.get_exec_path()):
        call.say(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"')


SHIMS = Command("shims", "Write sbatch, srun and the rest into a folder", "DIR", [JSON], shims)
