"""The MPI calls of a process: when it was inside them, and which hide a wait."""

from __future__ import annotations

import re

import numpy as np

from tracecorr.arrays.columns import Bools, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.infer.periods import LEAST_STEPS
from tracecorr.readers.formats.otf2.events import OPEN
from tracecorr.readers.formats.otf2.timeline import Timeline

_POLLS = re.compile(r"(?i)MPI_(Test(all|any|some)?|Im?probe|Request_get_status)_*$")
_PROBES = re.compile(r"(?i)MPI_M?probe_*$")
_MAY_BLOCK = re.compile(
    r"(?i)MPI_(Wait|[SR]?send|M?recv|M?probe|Barrier|Bcast|Gather|Scatter|All(?!oc)|Neighbor_"
    r"|Reduce(?!_local)|(Ex)?scan|Comm_(split|dup|create)|(Cart|Graph|Intercomm)_(create|sub)"
    r"|Win_(fence|wait|start|complete|lock|unlock|flush|create|allocate|free)"
    r"|File_(open|close|sync|set_view|\w+_(all|ordered)))"
)
_SETS_UP = re.compile(r"(?i)MPI_(Comm|Cart|Graph|Intercomm|File|Win_(create|allocate|free))")
# With no more than this between them, polls are a wait. With more, the rank works meanwhile.
POLL_GAP_NS = 20_000
PROBE_GAP_NS = 1_000_000


class Calls:
    """`rows` are the timeline's outermost MPI calls, and `of_mark` indexes them, or is -1.

    A call that ends a run of polls or follows a probe has waited `since` the first of those.
    """

    def __init__(self, line: Timeline) -> None:
        self._line = line
        outermost = line.is_mpi & ~pick(line.is_mpi, line.parent, False)
        self.rows = rows = np.flatnonzero(outermost)
        self.start, self.end = line.start[rows], line.end[rows]
        self.returned: Bools = line.ending[rows] != OPEN
        call = line.mark_call
        while (inner := pick(line.is_mpi & ~outermost, call, False)).any():
            call = np.where(inner, pick(line.parent, call), call)
        self.of_mark = np.where(pick(outermost, call, False), np.searchsorted(rows, call), -1)

        silent = np.ones(len(rows), bool)
        silent[self.of_mark[self.of_mark >= 0]] = False
        gap = np.where(line.named(_PROBES)[rows], PROBE_GAP_NS, -1)
        gap[line.named(_POLLS)[rows] & silent] = POLL_GAP_NS
        follows = np.zeros(len(rows), bool)
        follows[1:] = (self.start[1:] - self.end[:-1] <= gap[:-1]) & (
            np.diff(line.track[rows]) == 0
        )
        self._first = np.maximum.accumulate(np.arange(len(rows)) * ~follows)
        self.since = self.start[self._first]

    def unexplained(self, explained: Ints) -> Ints:
        """The driving thread's calls that may have waited, with no event to say for whom."""
        line, calls = self._line, np.arange(len(self.rows))
        last = np.append(self._first[1:] != self._first[:-1], True)[: len(calls)]
        waits = line.named(_MAY_BLOCK)[self.rows] | (self._first != calls)
        waits &= last & (line.track[self.rows] == 0) & self.returned
        waits[explained[explained >= 0]] = False
        return np.flatnonzero(waits)

    def looping(self, calls: Ints) -> Ints:
        """Of these, the ones that the program's loop makes, as against its start and end."""
        line, rows = self._line, self.rows[calls]
        name = line.name.codes[rows]
        return calls[(np.bincount(name)[name] >= LEAST_STEPS) & ~line.named(_SETS_UP)[rows]]
