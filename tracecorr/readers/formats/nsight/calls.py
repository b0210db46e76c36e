"""An export's MPI calls, from their own tables or, before there were such, from NVTX ranges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tracecorr.arrays.columns import NULL
from tracecorr.readers.formats.nsight.database import ID_BITS, Database, text
from tracecorr.readers.formats.nsight.workers import NVTX
from tracecorr.readers.profiles.events import MAX_NS, distinct

TABLES = ("MPI_COLLECTIVES_EVENTS", "MPI_P2P_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS")
# Each field, and the columns that may hold it.
_FIELDS = {
    **{name: (name,) for name in ("start", "end", "tag", "size")},
    "thread": ("globalTid",),
    "name": ("textId",),
    "handle": ("commHandle",),
    "uid": ("commUid",),
    "other": ("remoteRank", "rootRank"),
    "received": ("recvSize",),
    "request": ("requestHandle",),
}
_CALL = np.dtype([(name, "i8") for name in _FIELDS])
Rows = npt.NDArray[np.void]


class Calls(NamedTuple):
    """A row's `name` is an index into `names`."""

    rows: Rows
    names: Sequence[str]
    from_ranges: bool

    def pids(self) -> set[int]:
        return set(np.unique(self.rows["thread"] >> ID_BITS).tolist())

    def of(self, pid: int) -> Calls:
        return self._replace(rows=self.rows[self.rows["thread"] >> ID_BITS == pid])

    def include_init(self) -> bool:
        inits = [at for at, name in enumerate(self.names) if name.startswith("MPI_Init")]
        return bool(np.isin(self.rows["name"], inits).any())


def read(database: Database) -> Calls:
    parts = [np.empty((0, len(_FIELDS)), np.int64)]
    for table in TABLES:
        wanted = [database.integer(table, *columns) for columns in _FIELDS.values()]
        parts += (batch.T for batch in database.batches(table, wanted))
    rows = np.concatenate(parts).ravel().view(_CALL)
    rows["name"], names = database.strings(rows["name"])
    calls = Calls(rows, names, from_ranges=False) if len(rows) else _ranges(database)
    start, end = calls.rows["start"], calls.rows["end"]
    return calls._replace(rows=calls.rows[(start > -MAX_NS) & (start < MAX_NS) & (end < MAX_NS)])


def _ranges(database: Database) -> Calls:
    """Nsight registers their names. A wrapper library's plain ones serve if there are none."""
    wanted = [database.integer(NVTX, name) for name in ("start", "end", "globalTid")]
    registered, plain = (database.column(NVTX, name) for name in ("textId", "text"))
    found = []
    if database.has("StringIds", "id", "value"):
        known = dict(database.select("StringIds", ["id", "value"], "WHERE value GLOB 'MPI_*'"))
        ids = ", ".join(str(each) for each in known if isinstance(each, int))
        rows = database.select(NVTX, [*wanted, registered], f"WHERE {registered} IN ({ids})")
        found = [(*numbers, known.get(name)) for *numbers, name in rows]
    found = found or list(database.select(NVTX, [*wanted, plain], f"WHERE {plain} GLOB 'MPI_*'"))
    calls = np.full(len(found) * len(_FIELDS), NULL).view(_CALL)
    for at, field in enumerate(("start", "end", "thread")):
        calls[field] = [row[at] for row in found]
    names, calls["name"] = distinct(row[-1] for row in found)
    return Calls(calls, list(map(text, names)), from_ranges=True)
