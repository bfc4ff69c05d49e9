"""Jobs from one loop share a spec, and each keeps only what sets its work apart from the first."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import astuple, replace

from rota.model.spec import Draft, Spec, Work

Differences = Mapping[str, Any]  # by the name of a field of `Work`

_REMEMBERED = 256


def split(spec: Spec, work: Work) -> tuple[Draft, Differences]:
    """The first job with this spec that is still remembered, and what sets this one apart."""
    if not (first := _first_with(spec)):
        first.append(Draft(spec, work))
    template = first[0]
    if work is template.work:
        return template, {}
    fields = zip(Work.__struct_fields__, astuple(work), astuple(template.work), strict=True)
    return template, {name: own for name, own, other in fields if own != other}


def join(template: Draft, differences: Differences) -> tuple[Spec, Work]:
    spec, work = template
    return spec, replace(work, **differences) if differences else work


def shared(spec: Spec, work: Work) -> tuple[Spec, Work]:
    """Equal values, which take memory only for their differences."""
    return join(*split(spec, work))


def forget() -> None:
    _first_with.cache_clear()


@lru_cache(_REMEMBERED)
def _first_with(_spec: Spec) -> list[Draft]:
    return []
