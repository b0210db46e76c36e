"""Names one process's MPI communicators as its peers do. A handle is its own, and is reused."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.readers.formats.nsight.database import Database
from tracecorr.readers.formats.nsight.nccl import Place
from tracecorr.readers.formats.nsight.session import Session
from tracecorr.text.wording import MAX_RANK

WORLD = "MPI_COMM_WORLD"
_WORLD_UID = 1
_COLUMNS = ("rank", "timestamp", "commHandle", "parentHandle", "localRank", "size")


class _Communicator(NamedTuple):
    time: int
    handle: int
    name: str | None
    size: int


def listed(database: Database, session: Session) -> list[Any]:
    table = "MPI_COMMUNICATORS"
    wanted = [database.integer(table, name) for name in (*_COLUMNS, "groupRoot", "groupRootUid")]
    rows = sorted(database.select(table, wanted))
    # --ts-normalize moves every time onto the wall clock but these.
    base = session.start_ns or 0 if session.shift_ns > 1e18 else 0
    return [(rank, time + base if time < 1e18 else time, *rest) for rank, time, *rest in rows]


class Communicators:
    def __init__(self, rows: Sequence[Any], rank: int | None) -> None:
        self.places: dict[str, Place] = {}
        self._made: list[_Communicator] = []
        current: dict[int, _Communicator] = {}
        copies = Counter[str]()
        for _, time, handle, parent, place, size, root, uid in (r for r in rows if r[0] == rank):
            name, origin = None, current.get(parent)
            if root != NULL:
                name = f"mpi {root}.{uid}"
            elif parent in (0, NULL):
                name = WORLD if place == rank and WORLD not in self.places else None
            elif size == NULL and origin and origin.name in self.places:  # a duplicate
                name = f"{origin.name} copy {copies[origin.name]}"
                place, size = self.places[origin.name]
                copies[origin.name] += 1
            if name and 0 <= place < size <= MAX_RANK:
                self.places[name] = place, size
            current[handle] = _Communicator(time, handle, name, size)
            self._made.append(current[handle])

    def of(self, handle: Ints, uid: Ints, time: Ints) -> tuple[Categorical, Ints]:
        """The name and size of each call's communicator."""
        # A capture that starts late may miss the making of them.
        uids, which = np.unique(uid, return_inverse=True)
        names = [made.name for made in self._made]
        which += len(names)
        names += [{NULL: None, _WORLD_UID: WORLD}.get(u, f"mpi {u}") for u in uids.tolist()]
        handles, times = np.array([(m.handle, m.time) for m in self._made], int).reshape(-1, 2).T
        for each in np.unique(handles):
            made, rows = np.flatnonzero(handles == each), handle == each
            which[rows] = made[(np.searchsorted(times[made], time[rows], "right") - 1).clip(0)]
        sizes = np.array([made.size for made in self._made], np.int64)
        return columns.encoded(names).take(which), pick(sizes, which)
