"""The `Key=value` words of scontrol and sacctmgr."""

from collections.abc import Iterable

from rota.slurm.command import Failure


def by_prefix(word: str, names: Iterable[str]) -> str | None:
    """Words may be cut short and are of either case."""
    matches = [name for name in names if word and name.lower().startswith(word.lower())]
    return next(
        (name for name in matches if len(name) == len(word)), matches[0] if matches else None
    )


def read_pairs(words: list[str], keys: list[str]) -> dict[str, str]:
    pairs = {}
    for word in words:
        name, _, text = word.partition("=")
        if name.endswith(("+", "-")):  # TimeLimit+=5 is TimeLimit=+5.
            name, text = name[:-1], name[-1] + text
        key = by_prefix(name, keys)
        if key is None:
            raise Failure(f"Update of this parameter is not supported: {word}", "Request aborted")
        pairs[key] = text
    return pairs
