"""The `rota.toml` that is being put together. Settings are taken out of their lines as they are
used, so whatever remains at the end is what was left out."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rota.importer import omissions
from rota.importer.lines import Line
from rota.importer.omissions import Omission, Weight

T = TypeVar("T")
Table = dict[str, Any]
Renames = Mapping[str, tuple[str, Callable[[str], object]]]  # Slurm's key: Rota's, and the parser


def take(line: Line, key: str, parse: Callable[[str], T], default: object = "") -> T:
    return line.pop(key).read(parse) if key in line else parse(str(default))


def word(line: Line, key: str, default: str = "") -> str:
    """A value in lower case, which stays in its line."""
    return line[key].text.lower() if key in line else default


def renamed(line: Line, renames: Renames) -> Table:
    return {name: take(line, key, parse) for key, (name, parse) in renames.items() if key in line}


class Draft:
    def __init__(self) -> None:
        self.tables: defaultdict[tuple[str, ...], Table] = defaultdict(dict)
        self.comments: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        self.omissions: list[Omission] = []

    def leave_out(self, line: Line, owner: str = "") -> None:
        self.omissions += (omissions.of(setting, owner) for setting in line.values())

    def note(self, what: str, why: str, owner: str = "", weight: Weight = Weight.OTHER) -> None:
        self.omissions.append(Omission(weight, what, why, owner))

    def toml(self) -> str:
        lines = ["# Written by `rota import-slurm`."]
        for path, table in self.tables.items():
            values = [f"{_key(k)} = {_value(v)}" for k, v in table.items() if v is not None]
            comments = [f"# {_value(text)[1:-1]}" for text in self.comments[path]]
            if values or comments or path[1:]:
                lines += ["", f"[{'.'.join(map(_key, path))}]", *comments, *values]
        return "\n".join(lines) + "\n"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    """For strings, whole numbers, truth values and lists of them, JSON is TOML."""
    return json.dumps(value, ensure_ascii=False)
