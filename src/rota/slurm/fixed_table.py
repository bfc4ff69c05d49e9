"""The tables of sacct, sacctmgr and sshare: columns of a fixed width, or parted by bars."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rota.controller.call import Call, printable
from rota.slurm.command import Arguments
from rota.slurm.getopt import Option
from rota.slurm.table import MAX_WIDTH, print_lines
from rota.slurm.values import integer

PARSABLE = (
    Option("-P --parsable2", "separate columns with |"),
    Option("-p --parsable", "the same, with a | at the end"),
)


class Heading(NamedTuple):
    name: str
    width: int  # negative to align left
    show: Callable[[Any], object]


def with_width(heading: Heading, item: str) -> Heading:
    """As asked for by `Name%20`."""
    size = max(-MAX_WIDTH, min(MAX_WIDTH, integer(item.partition("%")[2] or "0")))
    return heading._replace(width=size or heading.width)


def choose(args: Arguments, items: Iterable[str], headings: Sequence[Heading]) -> list[Heading]:
    """Each item names the first heading that begins with it, or is `all`."""
    chosen = []
    for item in items:
        name = item.partition("%")[0]
        first = [h for h in headings if name and h.name.lower().startswith(name.lower())][:1]
        if not (found := headings if name.lower() == "all" else first):
            raise args.command.error(f'Invalid field requested: "{name}"')
        chosen += [with_width(heading, item) for heading in found]
    return chosen


def _formatter(args: Arguments, headings: Sequence[Heading]) -> Callable[[list[str]], str]:
    if args.keys() & {"parsable", "parsable2"}:
        bar = args.get("delimiter", "|")
        end = "\n" if "parsable2" in args else f"{bar}\n"
        return lambda texts: bar.join(texts) + end
    template = "".join(f"%{heading.width}s " for heading in headings) + "\n"
    widths = [abs(heading.width) for heading in headings]
    size = sum(widths) + len(widths) + 1

    def line(texts: list[str]) -> str:
        if len(text := template % tuple(texts)) == size:
            return text
        pairs = zip(texts, widths, strict=True)
        return template % tuple([t if len(t) <= n else f"{t[: n - 1]}+" for t, n in pairs])

    return line


async def print_fixed(
    call: Call,
    args: Arguments,
    headings: Sequence[Heading],
    rows: Iterable[object],
    header: bool = True,
) -> None:
    line = _formatter(args, headings)
    if header and "noheader" not in args:
        is_parsable = args.keys() & {"parsable", "parsable2"}
        call.write(line([h.name[: None if is_parsable else abs(h.width)] for h in headings]))
        call.write("" if is_parsable else line(["-" * abs(h.width) for h in headings]))
    await print_lines(call, (line([printable(str(h.show(row))) for h in headings]) for row in rows))
