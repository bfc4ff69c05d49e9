"""Lengths of time and amounts of memory: one parser for each, wherever they are typed."""

import math
import re
from fractions import Fraction

from rota.model.errors import Refused

MAX_DURATION_S = 1000 * 365 * 86400
MAX_MEMORY_MB = 2**36

_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,18})?"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_EXACT = re.compile("".join(rf"(?:({_NUMBER}){unit})?" for unit in _SECONDS))
_CLOCK = re.compile(r"(?:([0-9]{1,18})-)?([0-9]{1,18}(?::[0-9]{1,18}){0,2})?")
_CLOCK_UNITS = {1: (60,), 2: (60, 1), 3: (3600, 60, 1)}
_MEMORY = re.compile(rf"({_NUMBER})(?:([kmgtp])i?b?)?")
_MEGABYTES = {unit: Fraction(1024) ** power for power, unit in enumerate("kmgtp", start=-1)}


def parse_duration(text: str) -> int:
    """Seconds. `90m` and `1d12h` are exact; Slurm's spellings round up to a minute."""
    if text and (exact := _EXACT.fullmatch(text.lower())):
        parts = zip(exact.groups("0"), _SECONDS.values(), strict=True)
        seconds = math.ceil(sum(Fraction(number) * unit for number, unit in parts))
    elif text and (clock := _CLOCK.fullmatch(text)):
        days, fields = clock[1], [int(field) for field in (clock[2] or "0").split(":")]
        units = _CLOCK_UNITS[3 if days else len(fields)]
        seconds = int(days or 0) * 86400 + sum(map(int.__mul__, fields, units))
        seconds += -seconds % 60
    else:
        raise Refused(f"{text!r} is not a length of time", "write 30s, 90m, 1d12h or D-HH:MM:SS")
    if seconds > MAX_DURATION_S:
        raise Refused(f"{text!r} is longer than 1,000 years", "write UNLIMITED for no limit")
    return seconds


def parse_time_limit(text: str) -> int | None:
    """Seconds, or None for no limit."""
    if text.lower() in ("-1", "unlimited", "infinite"):
        return None
    return parse_duration(text) or None


def parse_memory(text: str) -> int:
    """Megabytes, rounded up. Units are powers of 1024 and a bare number is megabytes."""
    match = _MEMORY.fullmatch(text.lower())
    if not match:
        raise Refused(f"{text!r} is not an amount of memory", "write 500M, 4G, 1.5G or 1T")
    megabytes = math.ceil(Fraction(match[1]) * _MEGABYTES[match[2] or "m"])
    if megabytes > MAX_MEMORY_MB:
        raise Refused(f"{text!r} is more than {format_memory(MAX_MEMORY_MB)} of memory")
    return megabytes


def format_memory(megabytes: int) -> str:
    """The largest unit that shows the amount exactly, halves included: 1G, 1.50G, 1500M."""
    amount, units = float(megabytes), "MGTP"
    while amount >= 1024 and amount % 512 == 0 and len(units) > 1:
        amount, units = amount / 1024, units[1:]
    if not amount:
        return "0"
    return f"{amount:.{0 if amount.is_integer() else 2}f}{units[0]}"


def format_duration(seconds: float) -> str:
    """A spelling that `parse_duration` reads back exactly: 1d12h, 1m30s."""
    rest, text = int(seconds), ""
    for unit, size in _SECONDS.items():
        count, rest = divmod(rest, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def long_duration(seconds: float | None, absent: str = "UNLIMITED") -> str:
    """00:05:00 or 1-02:00:00."""
    if seconds is None:
        return absent
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hour:02}:{minute:02}:{second:02}"


def exit_text(code: int) -> str:
    """3:0 for an exit code, and 0:9 for a signal, which is given as its negative."""
    return f"{max(code, 0)}:{max(-code, 0)}"


def wait_status(code: int) -> int:
    """The same, as wait(2) gives it."""
    return code << 8 if code > 0 else -code


def counted(count: float, noun: str) -> str:
    return f"{round(count, 3):.12g} {noun}{'' if count == 1 else 's'}"
