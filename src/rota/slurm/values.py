"""Parsers for the values of options. Each refuses what it cannot read."""

import pwd
import re
import signal
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rota.controller.call import encode
from rota.model.errors import Refused
from rota.model.spec import EarlySignal, Licences
from rota.model.units import parse_time_limit

MAX_COUNT = 2**31 - 1
MAX_LABEL = 1024

_LIMIT_NAMES = "all none as core cpu data fsize memlock nofile nproc rss stack"
_ADDRESS = re.compile(r"\w[\w.+='-]*(@[\w.-]+)?")
_IN_ALL = "begin", "end", "fail", "requeue", "invalid_depend"
_LIMIT_MAILS = "time_limit", "time_limit_50", "time_limit_80", "time_limit_90"
_MAIL_TYPES: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in (*_IN_ALL, *_LIMIT_MAILS, "array_tasks")},
    "all": _IN_ALL,
    "none": (),
    "stage_out": (),
}


class NotANumber(Refused):
    pass


class Gpus(NamedTuple):
    number: int
    type: str | None = None


def integer(text: str, least: int = -MAX_COUNT) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text) or not least <= int(text) <= MAX_COUNT:
        raise NotANumber(f"{text!r} is not a whole number from {least} to {MAX_COUNT}")
    return int(text)


def positive(text: str) -> int:
    return integer(text, least=1)


def natural(text: str) -> int:
    return integer(text, least=0)


def label(text: str) -> str:
    """Names and comments are stored as text, so bytes that are not UTF-8 are spelled out."""
    if len(text) > MAX_LABEL:
        raise Refused(f"{text[:20]!r}... is longer than {MAX_LABEL} characters")
    return encode(text).decode(errors="backslashreplace")


def labels(text: str) -> list[str]:
    return list(map(label, listed(text)))


def listed(text: str) -> list[str]:
    return [item for item in map(str.strip, text.strip("'\"").split(",")) if item]


def edited(old: Iterable[str], sign: str, items: list[str]) -> tuple[str, ...]:
    """A list is replaced, unless it or its items have a + or a -."""
    signed = [
        (sign, item) if sign or item[0] not in "+-" else (item[0], item[1:]) for item in items
    ]
    kept = set(old if sign or any(each for each, _ in signed) else ())
    added, taken = ({name for s, name in signed if (s == "-") is minus} for minus in (False, True))
    return tuple(sorted((kept | added) - taken))


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise Refused(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    return parse


def node_range(text: str) -> tuple[int, int | None]:
    least, dash, most = text.partition("-")
    try:
        nodes = positive(least), positive(most) if dash else None
    except NotANumber:
        raise Refused(f'"{text}" is not a valid node count') from None
    if nodes[0] > (nodes[1] or MAX_COUNT):
        raise Refused(f"the range {text!r} runs backwards")
    return nodes


def signal_number(text: str) -> int:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name in signal.Signals.__members__:
        return signal.Signals[name].value
    if re.fullmatch("[0-9]{1,2}", text) and 0 < int(text) < signal.NSIG:
        return int(text)
    raise Refused(f"{text!r} is not a signal", "write a name such as USR1, or a number")


def early_signal(text: str) -> EarlySignal:
    match = re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,9}))?", text, re.IGNORECASE)
    if not match:
        raise Refused(f"{text!r} is not of the form [B:]SIGNAL[@SECONDS]")
    return EarlySignal(
        signal_number(match[2]), int(match[3] or 60), "B" in (match[1] or "").upper()
    )


def gpus(text: str) -> Gpus:
    """`2`, `a100:2` or `a100`."""
    match = re.fullmatch(r"([0-9]{1,9})|([\w.-]+)(?::([0-9]{1,9}))?", text)
    if not match:
        raise Refused(f"{text!r} is not of the form [TYPE:]COUNT")
    return Gpus(int(match[1] or match[3] or 1), match[2] and match[2].lower())


def gres(text: str) -> Gpus:
    match = re.fullmatch(r"(?:gres[:/])?gpu(?::([\w.:-]+))?|(none|)", text, re.IGNORECASE)
    if not match:
        raise Refused(f"{text!r} is not of the form gpu[:TYPE][:COUNT]")
    return gpus(match[1] or "1") if match[2] is None else Gpus(0)


def time_limit(text: str) -> int:
    """0 asks for no limit, or the most that the queue allows."""
    return parse_time_limit(text) or 0


def licences(text: str) -> Licences:
    counts = Counter[str]()
    for item in filter(None, re.split("[,;]", text.lower())):
        match = re.fullmatch(r"([\w.-]{1,64})(?:[:*]([0-9]{1,9}))?", item)
        if not match:
            raise Refused(f"{item!r} is not of the form NAME[:COUNT]")
        counts[match[1]] += int(match[2] or 1)
    return tuple(sorted((+counts).items()))


def propagates(text: str) -> bool:
    """Limits are passed on together, so naming some of them stands for all."""
    known = one_of(*_LIMIT_NAMES.split())
    return [known(item) for item in listed(text)] != ["none"]


def mail_types(text: str) -> tuple[str, ...]:
    """As in Slurm, a name that is not known is passed over if another is."""
    names = listed(text.lower())
    if not any(name in _MAIL_TYPES for name in names):
        raise Refused(f"{text!r} names no occasion for mail", "write BEGIN, END, FAIL or ALL")
    return tuple(dict.fromkeys(each for name in names for each in _MAIL_TYPES.get(name, ())))


def mail_address(text: str) -> str:
    """mail(1) would take `-x`, `|command` and `/file` for something other than an address."""
    if not all(_ADDRESS.fullmatch(address) for address in text.split(",")):
        raise Refused(f"--mail-user: {text!r} is not a mail address", "write name@example.org")
    return text


def user_id(text: str) -> int | None:
    try:
        return int(text) if re.fullmatch("[0-9]{1,10}", text) else pwd.getpwnam(text).pw_uid
    except (KeyError, ValueError):
        return None
