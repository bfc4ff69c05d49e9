"""Dates and lengths of time as Slurm reads and prints them, in the caller's time zone."""

import os
import re
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache

from rota.model.errors import Refused
from rota.model.units import long_duration

_STANDARD = "%Y-%m-%dT%H:%M:%S"
_OWN_ZONE = os.environ.get("TZ")
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_HOURS = {"midnight": "00:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_DATES = ("%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y")
_TIMES = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p", "%I%p")


class Clock:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.now = time.time()
        zone = environment.get("TZ")
        # A zone given as a path would have the controller open a file of the caller's choosing.
        is_path = zone and (zone.lstrip(":").startswith("/") or ".." in zone)
        self._zone = _OWN_ZONE if is_path else zone
        style = environment.get("SLURM_TIME_FORMAT", "")
        self._style = style if "%" in style or style == "relative" else _STANDARD

    def _enter_zone(self) -> None:
        # The C library knows every spelling of TZ, and only the loop's thread formats times.
        if os.environ.get("TZ") != self._zone:
            os.environ.pop("TZ", None)
            os.environ.update({} if self._zone is None else {"TZ": self._zone})
            time.tzset()

    def show(self, moment: float | None, absent: str = "N/A", style: str = "") -> str:
        if moment is None:
            return absent
        self._enter_zone()
        local, style = time.localtime(moment), style or self._style
        if style == "relative":
            style = "%H:%M:%S" if local[:3] == time.localtime(self.now)[:3] else "%-d %b %H:%M"
        return time.strftime(style, local)

    def banner(self) -> str:
        return self.show(self.now, style="%a %b %d %H:%M:%S %Y")

    def parse(self, text: str, past: bool = False) -> float:
        """A time of day that has gone by means tomorrow, unless we are asking about the past."""
        self._enter_zone()
        lower = text.lower().strip()
        if match := re.fullmatch(r"now(?:([-+][0-9]{1,9}) ?([a-z]*))?", lower):
            unit = next(
                (size for name, size in _UNITS.items() if name.startswith(match[2] or "")), 0
            )
            if unit and abs(offset_s := int(match[1] or 0) * unit) < 2**32:
                return self.now + offset_s
        elif (moment := self._parse_absolute(lower, past)) is not None:
            return moment
        hint = "write 16:00, 2027-03-01T08:30, tomorrow or now+2hours"
        raise Refused(f"{text!r} is not a date or time", hint)

    def _parse_absolute(self, text: str, past: bool) -> float | None:
        today = datetime.fromtimestamp(self.now).replace(hour=0, minute=0, second=0, microsecond=0)
        named = {"today": today, "tomorrow": today + timedelta(days=1)}
        day = hour = None
        for part in re.split(r"(?<=[0-9])t(?=[0-9])|-(?=[0-9]{1,2}:)| +(?![ap]m)", text):
            part = _HOURS.get(part, part.replace(" ", ""))
            if hour is None and (hour := _read(part, _TIMES)):
                continue
            if day is not None:
                return None
            day = named.get(part) or _read_date(part, today, past)
            if day is None or not 1970 <= day.year <= 3000:
                return None
        moment = datetime.combine(day or today, (hour or today).time())
        if day is None and not past and moment.timestamp() < self.now:
            moment += timedelta(days=1)
        return moment.timestamp()


def _read_date(text: str, today: datetime, past: bool) -> datetime | None:
    if text.isdecimal() and len(text) not in (4, 6):  # strptime would take 16 for January 6.
        return None
    if len(text) > 5:
        return _read(text, _DATES)
    # Without a year it is the next such day or, in the past, the last.
    separator = re.sub("[0-9]", "", text)
    years = (today.year, today.year + (-1 if past else 1))
    days = filter(None, (_read(f"{text}{separator}{year % 100:02}", _DATES) for year in years))
    return next((day for day in days if (day <= today if past else day >= today)), None)


def _read(text: str, styles: tuple[str, ...]) -> datetime | None:
    for style in styles:
        try:
            return datetime.strptime(text, style)
        except ValueError:
            continue
    return None


@lru_cache(4096)
@lru_cache(256)
def short_duration(seconds: float | None, absent: str = "UNLIMITED") -> str:
    """5:00, 1:30:00 or 1-02:00:00."""
    return long_duration(seconds, absent).removeprefix("00:").removeprefix("0")


def cpu_duration(seconds: float) -> str:
    """00:01.250 for less than an hour."""
    text = long_duration(seconds)
    return f"{text[3:]}.{int(seconds % 1 * 1000):03}" if 0 < seconds < 3600 else text
