"""Prints compatibility.md from the commands' own tables. `make docs` runs it."""

from rota.slurm import sacct_fields, sinfo, squeue
from rota.slurm.commands import SLURM_COMMANDS

OPENING = """\
# Slurm's options and fields

`make docs` writes this page from the tables that the commands use. An *accepted* option only hints
at placement or concerns something that Rota does not have, so it changes nothing here. One that is
*refused*, or not listed, ends the command with its name. A *fixed* field always has the same text.
[Slurm's commands](slurm.md) lists the deliberate differences.
"""


def table(rows):
    cells = {
        title: " ".join(f"`{name}`" for name in sorted(names)) for title, names in rows.items()
    }
    return ["", "| | |", "|---|---|", *(f"| {k} | {text} |" for k, text in cells.items() if text)]


def options_of(command):
    rows = {"Options that work": [], "Accepted": [], "Refused": []}
    for option in command.grammar.options:
        name = next((n for n in option.names if n.startswith("--")), option.names[0])
        title = (
            "Refused" if option.is_refused else "Options that work" if option.help else "Accepted"
        )
        rows[title].append(name)
        if option.caveat:
            rows.setdefault(f"Refused {option.caveat.case}", []).append(name)
    return rows


def columns_of(columns):
    rows = {"Fields": [], "Fixed fields": []}
    for column in columns.all:
        names = [*column.names.split()[:1], *[f"%{column.letter}"] * bool(column.letter)]
        rows["Fixed fields" if column.is_constant else "Fields"].append(" ".join(names))
    return rows


def page():
    empty = {field.name for field in sacct_fields.FIELDS if field.show is sacct_fields.unmeasured}
    fields = {
        "squeue": columns_of(squeue.COLUMNS),
        "sinfo": columns_of(sinfo.COLUMNS),
        "sacct": {"Fields": {f.name for f in sacct_fields.FIELDS} - empty, "Empty fields": empty},
    }
    lines = OPENING.splitlines()
    for command in SLURM_COMMANDS:
        lines += [
            "",
            f"## {command.name}",
            *table(options_of(command) | fields.get(command.name, {})),
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
