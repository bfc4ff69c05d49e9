"""Slurm's host lists, such as `n[01-04,7],gpu1`. Order and zero padding are kept."""

import math
import re
from collections.abc import Iterable
from itertools import groupby, product

from rota.model.errors import Code, Refused

MAX_HOSTS = 2**17
MAX_NAME = 255

_RANGE = r"[0-9]{1,18}(?:-[0-9]{1,18})?"
_PATTERN = re.compile(rf"(?:[^\[\],\s]|\[{_RANGE}(?:,{_RANGE})*+\])++")
_NUMBERED = re.compile(r"(.*?)([0-9]{0,18})", re.DOTALL)


def expand(text: str) -> list[str]:
    def refuse(problem: str) -> Refused:
        hint = "write it like n1,n2 or n[1-4,7]"
        return Refused(f"the host list {text[:200]!r} {problem}", hint, Code.UNKNOWN_NODE)

    if _PATTERN.sub("", text).replace(",", "").strip():
        raise refuse("is malformed")
    hosts: list[str] = []
    for pattern in _PATTERN.findall(text):
        pieces = re.split(r"[\[\]]", pattern)
        brackets = [[_numbers(span) for span in piece.split(",")] for piece in pieces[1::2]]
        if not all(numbers for spans in brackets for numbers, _ in spans):
            raise refuse("has a range that runs backwards")
        if len("".join(pieces[::2])) + len(brackets) > MAX_NAME:
            raise refuse(f"has a name of more than {MAX_NAME} characters")
        size = math.prod(sum(len(numbers) for numbers, _ in spans) for spans in brackets)
        if len(hosts) + size > MAX_HOSTS:
            raise refuse(f"names more than {MAX_HOSTS} hosts")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [
            [f"{n:0{width}}" for numbers, width in spans for n in numbers] for spans in brackets
        ]
        hosts += map("".join, product(*choices))
    return hosts


def _numbers(span: str) -> tuple[range, int]:
    first, _, last = span.partition("-")
    return range(int(first), int(last or first) + 1), len(first)


def _split(host: str) -> tuple[str, str]:
    match = _NUMBERED.fullmatch(host)
    assert match
    return match[1], match[2]


def natural_order(host: str) -> tuple[str, int, str]:
    prefix, digits = _split(host)
    return prefix, len(digits), digits


def compress(hosts: Iterable[str]) -> str:
    patterns = []
    for (prefix, numbered), group in groupby(map(_split, hosts), lambda h: (h[0], bool(h[1]))):
        numbers = [digits for _, digits in group]
        if not numbered or len(numbers) == 1:
            patterns += [prefix + digits for digits in numbers]
            continue
        spans = [[numbers[0], numbers[0]]]
        for digits in numbers[1:]:
            first, last = spans[-1]
            if digits == f"{int(last) + 1:0{len(first)}}":
                spans[-1][1] = digits
            else:
                spans.append([digits, digits])
        inside = ",".join(first if first == last else f"{first}-{last}" for first, last in spans)
        patterns.append(f"{prefix}[{inside}]")
    return ",".join(patterns)


def compress_sorted(names: Iterable[str]) -> str:
    return compress(sorted(names, key=natural_order))
