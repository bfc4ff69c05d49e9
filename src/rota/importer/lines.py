"""The syntax of slurm.conf, gres.conf and cgroup.conf."""

import os.path
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple, TypeVar

from rota.model.errors import Refused

T = TypeVar("T")
Read = Callable[[str], Awaitable[bytes]]  # raises OSError

_MAX_FILES, _MAX_BYTES = 1000, 2**22
_PAIR = re.compile(r"""\s*+(\w++)\s*+=(?:(?:\s++(?!\w++=))?("[^"]*+"|[^\s"]++))?""")
_INCLUDE = re.compile(r'(?i)include\s+"?([^"=]+)"?')
_COMMENT = re.compile(r"(?<!\\)#.*")


class Setting(NamedTuple):
    key: str  # as it was written
    text: str
    where: str

    def __str__(self) -> str:
        return f"{self.key}={self.text}"

    def read(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.text)
        except Refused as refusal:
            raise Refused(f"{self.where}: {self.key}: {refusal}") from None


Line = dict[str, Setting]  # by key in lower case; the first says what the line is about


def text_of(data: bytes, path: str) -> str:
    if b"\0" in data:
        raise Refused(f"{path} is not plain text", "if it is UTF-16, save it as UTF-8")
    return data.decode("utf-8-sig", "replace")


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Lines that are not blank, without comments, and continued after a backslash."""
    pieces: list[str] = []
    for number, raw in enumerate([*text.splitlines(), ""], start=1):
        piece = _COMMENT.sub("", raw).replace("\\#", "#").rstrip()
        pieces.append(piece.removesuffix("\\"))
        if not piece.endswith("\\"):
            if line := "".join(pieces).strip():
                yield number - len(pieces) + 1, line
            pieces = []


def _pairs(text: str, where: str) -> Line:
    line, at = Line(), 0
    while at < len(text):
        if not (match := _PAIR.match(text, at)):
            raise Refused(f"{where}: {text[at:].strip()[:60]!r} is not of the form Key=value")
        if not (line or match[2]) and match[1].lower().endswith("name"):
            raise Refused(f"{where}: {match[1]} has no value")
        line[match[1].lower()], at = (
            Setting(match[1], (match[2] or "").strip('"'), where),
            match.end(),
        )
    return line


class Files:
    """Reads one site's files. They may be a copy, with everything in one folder."""

    def __init__(self, read: Read, folder: str) -> None:
        self._read, self._folder = read, folder
        self._files = self._bytes = 0
        self._cluster_name = ""

    async def lines(self, path: str, parents: tuple[str, ...] = ()) -> list[Line]:
        if path in parents:
            raise Refused(f"{path} includes itself")
        data = await self._read(path)
        self._files, self._bytes = self._files + 1, self._bytes + len(data)
        if self._files > _MAX_FILES or self._bytes > _MAX_BYTES or len(parents) > 32:
            raise Refused(f"the configuration is over {_MAX_FILES} files or {_MAX_BYTES >> 20} MiB")
        lines: list[Line] = []
        for number, text in _joined(text_of(data, path)):
            where = f"{os.path.basename(path)}:{number}"
            if include := _INCLUDE.fullmatch(text):
                lines += await self._included(include[1], where, (*parents, path))
            else:
                lines.append(line := _pairs(text, where))
                if "clustername" in line:
                    self._cluster_name = line["clustername"].text
        return lines

    async def beside(self, name: str) -> list[Line]:
        """A file that a site need not have."""
        try:
            return await self.lines(os.path.join(self._folder, name))
        except FileNotFoundError:
            return []

    async def _included(self, name: str, where: str, parents: tuple[str, ...]) -> list[Line]:
        parts = name.replace("%c", self._cluster_name).split("/")
        # As written, and then ever shorter ends of it.
        for start in range(len(parts)):
            try:
                return await self.lines(
                    os.path.join(self._folder, "/".join(parts[start:])), parents
                )
            except FileNotFoundError:
                continue
        raise Refused(f"{where}: there is no file {name}", "put a copy beside slurm.conf")
