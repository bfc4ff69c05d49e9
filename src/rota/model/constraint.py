"""Slurm's expressions over node features, such as `(a100|h100)&!old` or `[rack1|rack2]`."""

import re
from collections.abc import Callable
from functools import reduce
from operator import or_

from rota.model.errors import Code, Refused

_MAX_DEPTH, _MAX_ALTERNATIVES = 32, 64


def evaluate(text: str, nodes_with: Callable[[str], int]) -> list[int]:
    """Bit sets of nodes, of which a job must stay within any one.

    There are several only with brackets, which mean "all nodes the same". As in Slurm, `&` and
    `|` bind equally, from left to right.
    """
    tokens = re.findall(r"[\w.-]+|\S", text)[::-1]

    def refuse(problem: str) -> Refused:
        hint = "combine features with &, |, !, (...) and [a|b]"
        return Refused(f"the constraint {text!r} {problem}", hint, Code.UNKNOWN_FEATURE)

    def expression(depth: int, keeps_apart: bool = False) -> list[int]:
        sets = term(depth)
        while tokens and tokens[-1] in "&,|":
            if tokens.pop() != "|":
                others = term(depth)
                sets = [one & other for one in sets for other in others]
            elif keeps_apart or len(sets) > 1:
                sets += term(depth)
            else:
                sets = [sets[0] | other for other in term(depth)]
            if len(sets) > _MAX_ALTERNATIVES:
                raise refuse(f"has more than {_MAX_ALTERNATIVES} alternatives")
        return sets

    def term(depth: int) -> list[int]:
        if depth > _MAX_DEPTH:
            raise refuse(f"is nested more than {_MAX_DEPTH} deep")
        token = tokens.pop() if tokens else ""
        if token == "!":
            return [~reduce(or_, term(depth + 1))]
        if closing := {"(": ")", "[": "]"}.get(token):
            sets = expression(depth + 1, keeps_apart=token == "[")
            expect(closing)
            return sets
        if not re.match(r"\w", token):
            raise refuse(f"has {token!r} where a feature belongs" if token else "ends too soon")
        return [nodes_with(token)]

    def expect(wanted: str) -> None:
        token = tokens.pop() if tokens else ""
        if token == "*":
            raise refuse("counts nodes by feature, which Rota does not support")
        if token != wanted:
            raise refuse(f"has an unexpected {token!r}" if token else f"lacks a {wanted!r}")

    sets = expression(0)
    expect("")
    return sets
