"""GNU getopt's grammar over a table of options. The same table gives help and completion."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rota.model.errors import Refused

Values = dict[str, Any]  # by each option's first long name; True for a flag


class UsageError(Exception):
    pass


class BadValue(Exception):
    def __init__(self, option: "Option", text: str, refusal: Refused) -> None:
        self.option, self.text, self.refusal = option, text, refusal


class Caveat(NamedTuple):
    """A case in which an option is refused."""

    case: str
    applies: Callable[[Any, Any], object]  # to the option's value and the circumstances


@dataclass(eq=False)
class Option:
    """Spelled as in help: `-J --job-name=NAME`, `--nice[=N]`, `-H --hold`."""

    spelling: str
    help: str = ""  # Without it, the option has no effect, and is left out of help.
    parse: Callable[[str], Any] = str
    variables: str = ""  # environment variables that set it, in order of precedence
    repeats: bool = False  # Its value is a list, to which each use adds.
    sets: tuple[str, Any] | None = None  # A flag that stands for another option's value.
    is_refused: bool = False
    caveat: Caveat | None = None
    names: list[str] = field(init=False)
    key: str = field(init=False)

    def __post_init__(self) -> None:
        self.names = re.split(r"\[?=", self.spelling)[0].split()
        self.key = next((n for n in self.names if n[1] == "-"), self.names[0]).lstrip("-")
        self.takes_value = "=" in self.spelling
        self.needs_value = self.takes_value and not self.spelling.partition("=")[0].endswith("[")

    def store(self, values: Values, text: str | None) -> None:
        if self.is_refused:
            raise UsageError(f"Rota does not support --{self.key}")
        try:
            value: Any = True if text is None else self.parse(text)
        except Refused as refusal:
            raise BadValue(self, text or "", refusal) from None
        if self.repeats:
            values.setdefault(self.key, []).extend(() if text is None else value)
        else:
            values.update([self.sets or (self.key, value)])


class Grammar:
    def __init__(self, options: Iterable[Option], stop_at_operand: bool = False) -> None:
        self.options = list(options)
        self._named = {name: option for option in self.options for name in option.names}
        self._variables = [(v, o) for o in self.options for v in reversed(o.variables.split())]
        self.with_caveats = [option for option in self.options if option.caveat]
        self._stop_at_operand = stop_at_operand

    def parse(self, argv: Sequence[str]) -> tuple[Values, list[str]]:
        values: Values = {}
        operands: list[str] = []
        words = list(reversed(argv))
        while words:
            word = words.pop()
            if word == "--":
                break
            if word.startswith("--"):
                self._parse_long(word, words, values)
            elif word.startswith("-") and word != "-":
                self._parse_bundle(word[1:], words, values)
            else:
                operands.append(word)
                if self._stop_at_operand:
                    break
        return values, operands + words[::-1]

    def from_environment(self, environment: Mapping[str, str], prefix: str = "") -> Values:
        values: Values = {}
        for variable, option in self._variables:
            text = environment.get(variable.replace("*", prefix))
            if text and (option.takes_value or text.lower() not in ("0", "no")):
                option.store(values, text if option.takes_value else None)
        return values

    def _parse_long(self, word: str, words: list[str], values: Values) -> None:
        name, equals, text = word.partition("=")
        matches = [name] if name in self._named else [n for n in self._named if n.startswith(name)]
        if not matches:
            raise UsageError(f"unrecognized option '{word}'")
        if len({self._named[match] for match in matches}) > 1:
            choices = " ".join(f"'{match}'" for match in sorted(matches))
            raise UsageError(f"option '{word}' is ambiguous; possibilities: {choices}")
        option = self._named[matches[0]]
        if equals and not option.takes_value:
            raise UsageError(f"option '{matches[0]}' doesn't allow an argument")
        if option.needs_value and not equals and not words:
            raise UsageError(f"option '{matches[0]}' requires an argument")
        option.store(values, text if equals else words.pop() if option.needs_value else None)

    def _parse_bundle(self, letters: str, words: list[str], values: Values) -> None:
        for at, letter in enumerate(letters):
            option = self._named.get(f"-{letter}")
            if option is None:
                raise UsageError(f"invalid option -- '{letter}'")
            if not option.takes_value:
                option.store(values, None)
                continue
            rest = letters[at + 1 :]
            if option.needs_value and not rest and not words:
                raise UsageError(f"option requires an argument -- '{letter}'")
            option.store(values, rest or (words.pop() if option.needs_value else None))
            return
