"""What the store needs of a database. Queries are written for SQLite, with `?` for each value."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

# A file of SQLite's, or the address of a PostgreSQL database. That may hold a password.
Location = Path | str

LISTED = "(SELECT value FROM json_each(?))"


def listed(ids: Iterable[int]) -> str:
    """The value for `LISTED`. What no column can hold matches nothing."""
    return json.dumps([each for each in ids if abs(each) < 2**63])


class StoreError(Exception):
    """The database failed. Its text never holds a password."""


class Deposed(StoreError):
    """This controller may no longer lead: another has taken over, or the connection has gone."""


class Database(ABC):
    name: str  # fit to be shown
    is_broken = False
    _connection: Any
    _DRIVER_ERROR: ClassVar[type[Exception]]
    _BEGIN_READING: ClassVar[str]
    _BEGIN_WRITING: ClassVar[str]

    def run(self, statement: str, *values: object) -> int:
        """Returns the number of rows that it changed."""
        try:
            count: int = self._connection.execute(self._spelled(statement), values).rowcount
        except self._DRIVER_ERROR as error:
            raise self._translated(error) from None
        return count

    def run_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        try:
            if rows:
                self._connection.cursor().executemany(self._spelled(statement), rows)
        except self._DRIVER_ERROR as error:
            raise self._translated(error) from None

    def rows(self, query: str, *values: object) -> Iterator[Any]:
        try:
            yield from self._connection.execute(self._spelled(query), values)
        except self._DRIVER_ERROR as error:
            raise self._translated(error) from None

    def row(self, query: str, *values: object) -> Any:
        (found,) = self.rows(query, *values)
        return found

    def scan(self, table: str) -> Iterable[Any]:
        """Every row, without holding them all in memory."""
        return self.rows(f"SELECT * FROM {table}")

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """One that only reads sees the store as it was at one moment."""
        self.run(self._BEGIN_WRITING if writes else self._BEGIN_READING)
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            with suppress(StoreError):  # The database may have given it up already.
                self.run("ROLLBACK")
            raise

    def close(self) -> None:
        self._connection.close()

    @abstractmethod
    def become_writer(self) -> None:
        """Make commits durable, and sure not to wait for an earlier writer."""

    @abstractmethod
    def scrub(self) -> None:
        """Remove what is left of deleted rows, as far as that is in our hands."""

    def _spelled(self, statement: str) -> str:
        return statement

    def _translated(self, error: Exception) -> StoreError:
        return StoreError(str(error).partition("\n")[0])
