"""Batch scripts: checking them, and reading the options in their headers."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rota.controller.call import decode
from rota.model.errors import Refused

_MARK = re.compile(r"#(SBATCH|SLURM|PBS|BSUB)")
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*+"|'[^']*+'|\\\S?|[^\s"'#\\])++|(#.*)|(["'])""")
_QUOTING = re.compile(r""""((?:\\.|[^"\\])*+)"|'([^']*+)'|\\(\S?)""")
_MISPLACED = re.compile(rb"^[ \t]*#SBATCH[ \t]*-|<<", re.MULTILINE)


class BadScript(Exception):
    """Its arguments are the lines of Slurm's message."""


def clean(data: bytes) -> bytes:
    """The script as it would be had it been saved on Linux."""
    script = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if b"\r" in script.partition(b"\n")[0]:
        script = script.replace(b"\r", b"\n")
    if not script:
        raise BadScript("Batch script is empty!")
    if script.isspace():
        raise BadScript("Batch script contains only whitespace!")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadScript("Batch script is saved as UTF-16, which no shell reads; save it as UTF-8.")
    if b"\0" in script:
        raise BadScript(
            "The Slurm controller does not allow scripts that", "contain a NULL character '\\0'."
        )
    if not script.startswith(b"#!"):
        raise BadScript(
            "This does not look like a batch script.  The first",
            "line must start with #! followed by the path to an interpreter.",
            "For instance: #!/bin/sh",
        )
    return script


@dataclass
class Header:
    words: list[str] = field(default_factory=list)  # all #SBATCH lines, as one list of arguments
    foreign: list[str] = field(default_factory=list)  # #PBS and #BSUB lines, translated
    warnings: list[str] = field(default_factory=list)


def read_header(script: bytes) -> Header:
    header, ignored, offset = Header(), [], 0
    for number, match in enumerate(re.finditer(rb".*\n?", script), start=1):
        line = decode(match[0]).rstrip("\n")
        if line.strip() and not line.lstrip().startswith("#"):
            break
        offset = match.end()
        if mark := _MARK.match(line):
            _take(header, mark[1], line[mark.end() :], number)
        elif _MISPLACED.match(match[0]):
            ignored.append((number, "it is indented"))
    late = _MISPLACED.search(script, offset)
    if late and late[0] != b"<<":  # A here-document may well be another job's script.
        ignored.append(
            (script.count(b"\n", 0, late.start()) + 1, "it comes after the first command")
        )
    header.warnings += [f"line {n}: this #SBATCH is ignored because {why}" for n, why in ignored]
    return header


def _take(header: Header, mark: str, text: str, number: int) -> None:
    if mark == "SBATCH":
        header.words += _split(text, number)
    elif mark == "SLURM":
        if text.lstrip().startswith("-"):
            header.words += _split(text, number)
            header.warnings.append(f"line {number}: change #SLURM to #SBATCH")
    else:
        for flag, value in re.findall(r"(?<!\S)-(\w+)(?:\s+(?!-)([^\s#]+))?", text):
            if translate := _FOREIGN.get((mark, flag)):
                header.foreign += translate(value.strip("'\""))
            else:
                header.warnings.append(f"line {number}: #{mark} -{flag} is ignored")


def _split(text: str, number: int) -> Iterator[str]:
    for match in _WORD.finditer(text):
        if match[2]:
            raise Refused(f"line {number}: Unmatched `{match[2]}` in [{text}]")
        if not match[1] and (word := _QUOTING.sub(_unquote, match[0])):
            yield word


def _unquote(match: re.Match[str]) -> str:
    return re.sub(r"\\(.)", r"\1", match[1]) if match[1] else match[2] or match[3] or ""


def _renamed(name: str) -> Callable[[str], list[str]]:
    return lambda value: [f"--{name}={value}"]


_PBS_RESOURCES = {
    "walltime": "time",
    "mem": "mem",
    "pmem": "mem-per-cpu",
    "nodes": "nodes",
    "select": "nodes",
    "ppn": "ntasks-per-node",
    "mpiprocs": "ntasks-per-node",
    "ncpus": "mincpus",
    "ngpus": "gpus-per-node",
    "gpus": "gpus-per-node",
}


def _pbs_mail(letters: str) -> list[str]:
    names = ({"a": "FAIL", "b": "BEGIN", "e": "END"}.get(letter, "") for letter in letters)
    return [f"--mail-type=NONE,{','.join(names)}"]


def _pbs_resources(text: str) -> list[str]:
    pairs = (item.partition("=") for item in re.split(r",|:(?=[a-z])", text))
    return [
        f"--{_PBS_RESOURCES[name]}={value}" for name, _, value in pairs if name in _PBS_RESOURCES
    ]


_FOREIGN: dict[tuple[str, str], Callable[[str], list[str]]] = {
    **{(mark, "o"): _renamed("output") for mark in ("PBS", "BSUB")},
    **{(mark, "e"): _renamed("error") for mark in ("PBS", "BSUB")},
    **{(mark, "q"): _renamed("partition") for mark in ("PBS", "BSUB")},
    **{("PBS", flag): lambda _: [] for flag in "jVS"},
    ("PBS", "M"): _renamed("mail-user"),
    ("PBS", "m"): _pbs_mail,
    ("PBS", "N"): _renamed("job-name"),
    ("PBS", "A"): _renamed("account"),
    ("PBS", "J"): _renamed("array"),
    ("PBS", "t"): _renamed("array"),
    ("PBS", "l"): _pbs_resources,
    ("PBS", "v"): lambda value: [f"--export=ALL,{value}"],
    ("PBS", "h"): lambda _: ["--hold"],
    ("BSUB", "J"): _renamed("job-name"),
    ("BSUB", "n"): _renamed("ntasks"),
    ("BSUB", "M"): _renamed("mem-per-cpu"),
    ("BSUB", "cwd"): _renamed("chdir"),
    ("BSUB", "W"): lambda value: [f"--time={value}:00" if ":" in value else f"--time={value}"],
    ("BSUB", "x"): lambda _: ["--exclusive"],
}
