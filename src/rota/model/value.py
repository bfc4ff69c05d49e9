"""The base of immutable records."""

from msgspec import Struct


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """Defaults are not stored, so they must never change."""
