"""Jobs from one loop differ in little, so each is kept as its differences from the first."""

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from rota.model.spec import Spec

# By name: the fields of the spec, and those of its program.
Differences = tuple[dict[str, str | None], dict[str, bytes | tuple[bytes, ...] | None]]

_OF_SPEC = dict.fromkeys(("name", "comment", "submit_line"))
_OF_PROGRAM = dict.fromkeys(("argv", "script", "stdout", "stderr"))
_REMEMBERED = 256


def likeness(spec: Spec) -> Spec:
    """Equal for specs that can share a template."""
    return replace(spec, program=replace(spec.program, **_OF_PROGRAM), **_OF_SPEC)


def split(spec: Spec) -> tuple[Spec, Differences]:
    """The first like spec that is still remembered, and what sets this one apart from it."""
    if not (first := _first_with(likeness(spec))):
        first.append(spec)
    template = first[0]
    return template, (
        _apart(spec, template, _OF_SPEC),
        _apart(spec.program, template.program, _OF_PROGRAM),
    )


def join(template: Spec, differences: Differences) -> Spec:
    of_spec, of_program = differences
    if of_program:
        return replace(template, program=replace(template.program, **of_program), **of_spec)
    return replace(template, **of_spec) if of_spec else template


def shared(spec: Spec) -> Spec:
    """An equal spec, which takes memory only for its differences."""
    return join(*split(spec))


def forget() -> None:
    _first_with.cache_clear()


@lru_cache(_REMEMBERED)
def _first_with(_likeness: Spec) -> list[Spec]:
    return []


def _apart(own: object, other: object, names: dict[str, None]) -> dict[str, Any]:
    if own is other:
        return {}
    return {name: value for name in names if (value := getattr(own, name)) != getattr(other, name)}
