"""The parts of a heterogeneous job, as they are written: with `:` or `#SBATCH hetjob` between."""

from collections.abc import Collection, Iterator, Sequence

from rota.slurm.command import Arguments
from rota.slurm.getopt import Grammar, Values

# Each part has its own of these. Any other option carries over to the parts after it.
_OWN = {
    "partition", "nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task",
    "cpus-per-gpu", "mincpus", "mem", "mem-per-cpu", "mem-per-gpu", "gpus", "gpus-per-node",
    "gpus-per-task", "gres", "exclusive", "overcommit", "nodelist", "nodefile", "exclude",
    "constraint", "licenses", "het-group",
}  # fmt: skip


def split(
    grammar: Grammar, values: Values, operands: list[str], marks: Collection[str] = (":",)
) -> tuple[list[Values], list[str]]:
    """Each part's own options, and the operands after the last."""
    parts = [values]
    while operands and operands[0] in marks:
        values, operands = grammar.parse(operands[1:])
        parts.append(values)
    return parts, operands


def merged(*sources: Sequence[Values]) -> Iterator[Values]:
    """Each part's options. A later source beats an earlier one."""
    carried: list[Values] = [{} for _ in sources]
    for number in range(max(map(len, sources))):
        values: Values = {}
        for position, source in enumerate(sources):
            own = carried[position] | (source[number] if number < len(source) else {})
            carried[position] = {key: value for key, value in own.items() if key not in _OWN}
            values |= own
        yield values


def commands(args: Arguments) -> list[Arguments]:
    """srun's parts, each with its command. One that has none runs that of the next."""
    parts, operands, lines = [dict(args)], args.operands, []
    while ":" in operands:
        lines.append(operands[: operands.index(":")])
        values, operands = args.command.grammar.parse(operands[len(lines[-1]) + 1 :])
        parts.append(values)
    lines.append(operands)
    return [
        Arguments(args.command, values, next(filter(None, lines[number:]), []))
        for number, values in enumerate(merged(parts))
    ]
