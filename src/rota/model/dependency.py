"""Conditions on other jobs, and Slurm's way of writing them."""

import re
from collections.abc import Container
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from rota.model.errors import Code, Refused


class Kind(StrEnum):
    AFTER = "after"
    AFTER_ANY = "afterany"
    AFTER_BURST_BUFFER = "afterburstbuffer"
    AFTER_OK = "afterok"
    AFTER_NOT_OK = "afternotok"
    AFTER_CORRESPONDING = "aftercorr"
    SINGLETON = "singleton"


class Verdict(StrEnum):
    WAITING = "unfulfilled"
    MET = "met"
    NEVER = "failed"


class Condition(Struct, omit_defaults=True, gc=False):
    kind: Kind
    job: int = 0
    task: int | None = None
    delay_s: int = 0
    verdict: Verdict = Verdict.WAITING
    met_at: float = 0.0  # for `after`, whose delay may still be running

    def spell(self, arrays: Container[int]) -> str:
        job = f":{self.job}" if self.job else ""
        task = "_*" * (self.job in arrays) if self.task is None else f"_{self.task}"
        delay = f"+{self.delay_s // 60}" if self.delay_s else ""
        return f"{self.kind}{job}{task}{delay}({self.verdict})"


class Ruling(Struct, frozen=True, gc=False):
    """A verdict that is newer than its job's record, which may hold thousands of conditions."""

    job: int
    position: int
    verdict: Verdict
    met_at: float


class Dependency(Struct, omit_defaults=True, gc=False):
    conditions: list[Condition]
    any_suffices: bool = False

    @property
    def verdict(self) -> Verdict:
        return self.given({condition.verdict for condition in self.conditions})

    def given(self, verdicts: Container[Verdict]) -> Verdict:
        """That of the whole, if these are among its conditions."""
        decisive, otherwise = Verdict.NEVER, Verdict.MET
        if self.any_suffices:
            decisive, otherwise = otherwise, decisive
        if decisive in verdicts:
            return decisive
        return Verdict.WAITING if Verdict.WAITING in verdicts else otherwise

    @property
    def met_at(self) -> float:
        times = (c.met_at for c in self.conditions if c.verdict is Verdict.MET)
        return (min if self.any_suffices else max)(times, default=0.0)

    def copy(self) -> "Dependency":
        """Each record keeps verdicts of its own."""
        return replace(self, conditions=[replace(c) for c in self.conditions])

    def spell(self, arrays: Container[int] = ()) -> str:
        """The conditions that are not yet met."""
        unmet = (c.spell(arrays) for c in self.conditions if c.verdict is not Verdict.MET)
        return ("?" if self.any_suffices else ",").join(unmet)

    def __str__(self) -> str:
        return self.spell()


_TARGET = re.compile(r"0*([1-9][0-9]{0,14})(?:_([0-9]{1,9}|\*))?(?:\+([0-9]{1,9}))?")


def parse_dependency(text: str) -> Dependency | None:
    if text in ("", "0"):
        return None
    if "," in text and "?" in text:
        raise _refuse(text, "mixes ',' (all of) with '?' (any of)")
    conditions = []
    name = Kind.AFTER_ANY.value
    # Verdicts are dropped, so that what squeue prints can be given back.
    for term in re.split("[,?]", re.sub(r"\(\w+\)", "", text)):
        # A bare id continues the list before it; on its own it means afterany.
        name, *targets = (name, term) if _TARGET.fullmatch(term) else term.lower().split(":")
        if name not in tuple(Kind):
            raise _refuse(text, f"has the unknown type {name!r}")
        if name == Kind.SINGLETON and not targets:
            conditions.append(Condition(Kind.SINGLETON))
            continue
        for target in targets or [""]:
            match = _TARGET.fullmatch(target)
            if not match or name == Kind.SINGLETON:
                raise _refuse(text, f"has {target!r} where a job id belongs")
            task = None if match[2] in (None, "*") else int(match[2])
            conditions.append(Condition(Kind(name), int(match[1]), task, int(match[3] or 0) * 60))
    return Dependency(conditions, "?" in text)


def _refuse(text: str, problem: str) -> Refused:
    hint = f"write TYPE:ID[:ID...], where TYPE is one of {', '.join(Kind)}"
    return Refused(f"the dependency {text!r} {problem}", hint, Code.DEPENDENCY)
