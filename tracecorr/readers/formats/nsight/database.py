"""An export, opened so that nothing is written or locked. Any table or column may be absent."""

from __future__ import annotations

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracecorr.arrays.columns import NULL, Categorical, Ints
from tracecorr.errors import InputError

BATCH = 50_000
_IDS_A_QUERY = 5_000
# A global thread id holds the thread in its low bits, and the process above them.
ID_BITS = 24
ID_MASK = (1 << ID_BITS) - 1


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Only those that are stored: a view or a virtual table may have no end.
        found = connection.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        )
        self.tables = {text(name) for (name,) in found}

    def has(self, table: str, *wanted: str) -> bool:
        if table not in self.tables:
            return False
        found = self._connection.execute(f"PRAGMA table_info({table})")
        return {text(row[1]) for row in found}.issuperset(wanted)

    def column(self, table: str, *names: str) -> str:
        """SQL for the first of these columns that the table has and the row fills."""
        present = [f'"{name}"' for name in names if self.has(table, name)]
        return f"COALESCE({', '.join(present)}, NULL)" if present else "NULL"

    def integer(self, table: str, *names: str) -> str:
        """The same as an integer, which is NumPy's NULL where SQL's would be."""
        return f"COALESCE(CAST({self.column(table, *names)} AS INTEGER), {NULL})"

    def select(self, table: str, expressions: Sequence[str], clauses: str = "") -> Iterator[Any]:
        if table not in self.tables:
            return iter(())
        return self._connection.execute(f"SELECT {', '.join(expressions)} FROM {table} {clauses}")

    def rows(self, table: str, *names: str) -> list[Any]:
        """For small tables. Text is decoded."""
        found = self.select(table, [self.column(table, name) for name in names])
        return [[text(v) if isinstance(v, bytes) else v for v in row] for row in found]

    def batches(self, table: str, expressions: Sequence[str], clauses: str = "") -> Iterator[Ints]:
        """Integers, as one array an expression."""
        found = itertools.chain.from_iterable(self.select(table, expressions, clauses))
        width = len(expressions)
        while len(flat := np.fromiter(itertools.islice(found, BATCH * width), np.int64)):
            yield flat.reshape(-1, width).T

    def strings(self, ids: Ints) -> Categorical:
        """Only those asked for: the table also holds every symbol and the job's output."""
        distinct, codes = np.unique(ids, return_inverse=True)
        wanted, found = distinct.tolist(), dict[int, Any]()
        if self.has("StringIds", "id", "value"):
            for at in range(0, len(wanted), _IDS_A_QUERY):
                some = ", ".join(map(str, wanted[at : at + _IDS_A_QUERY]))
                found.update(self.select("StringIds", ["id", "value"], f"WHERE id IN ({some})"))
        return Categorical(codes, [text(found.get(each, b"(unnamed)")) for each in wanted])


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Database]:
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.text_factory = bytes  # not all of it is UTF-8
            yield Database(connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:  # its message may quote damaged bytes
        cause = error if isinstance(error, sqlite3.Error) else "malformed database schema"
        raise InputError(f"{path}: the database is damaged ({cause}); export it again") from error


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")
