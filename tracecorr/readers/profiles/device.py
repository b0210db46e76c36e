"""The GPU's own timeline: when it reached each step and phase, and where its time went."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import pick
from tracecorr.arrays.intervals import Intervals
from tracecorr.readers.profiles import totals
from tracecorr.readers.profiles.events import Events
from tracecorr.readers.profiles.host import Host
from tracecorr.readers.profiles.spill import Slice, Spill
from tracecorr.readers.profiles.vocabulary import Kind

ACTIVITY = np.dtype([("start", "i8"), ("end", "i8"), ("launch", "i8"), ("kind", "i8")])


class Device:
    def __init__(self, host: Host, folder: Path, slice_size: int) -> None:
        self.spill = Spill(folder, ACTIVITY, slice_size)
        self._host = host
        self._bounds = np.unique(np.concatenate([*host.steps.spans, *host.phases]))
        self._drained = self._bounds.copy()
        self._launches_seen = False

    def add(self, events: Events, launch: Ints) -> None:
        activity = np.empty(len(events), ACTIVITY)
        for field in ("start", "end", "kind"):
            activity[field] = events[field]
        # Ahead of the first kernel with a launch come those queued before the profiler started.
        known = np.logical_or.accumulate((launch != NULL) & (events["kind"] == Kind.KERNEL))
        early = (launch == NULL) & ~known & (not self._launches_seen) & known[-1:].any()
        self._launches_seen |= bool(known.any())
        activity["launch"] = launch = np.where(early, self._host.first - 1, launch)
        self.spill.add(activity)
        rows = np.flatnonzero((events["kind"] == Kind.KERNEL) & (launch != NULL))
        after = np.searchsorted(self._bounds, launch[rows], "right")
        inside = after < len(self._bounds)
        np.maximum.at(self._drained, after[inside], events["end"][rows[inside]])

    def reached(self, spans: Intervals) -> Intervals:
        """A host time becomes the time when all kernels launched before it had finished.

        So the GPU's idle time goes to the phase that the host was in, and its busy time to the
        phase that launched the work. With no GPU, nothing moves.
        """
        drained = np.maximum.accumulate(self._drained)
        return Intervals(*(drained[np.searchsorted(self._bounds, times)] for times in spans))

    def measure(self, steps: Intervals, comm_ends: Ints) -> tuple[dict[str, Ints], Ints]:
        """The times that `totals.gpu` takes, and when compute last ran before each end."""
        times: dict[str, Ints] = {}
        last_compute = np.full(len(comm_ends), NULL)
        idle_since = computed_until = NULL
        for piece in self.spill:
            if not len(piece.events):
                continue
            parts, idle_since = _partition(piece, idle_since)
            compute = parts["compute"]
            for name, intervals in parts.items():
                times[name] = times.get(name, 0) + totals.by_step(intervals, steps)
            rows = np.flatnonzero((comm_ends > piece.begin) & (comm_ends <= piece.end))
            before = np.searchsorted(compute.start, comm_ends[rows]) - 1
            last_compute[rows] = pick(compute.end, before, computed_until)
            computed_until = int(compute.end.max(initial=computed_until))
        return times, last_compute


def _partition(piece: Slice, idle_since: int) -> tuple[dict[str, Intervals], int]:
    kind, start, end, launch = (piece.events[name] for name in ("kind", "start", "end", "launch"))
    reach = np.maximum.accumulate(np.append(idle_since, end))
    gap = piece.fresh & (reach[:-1] != NULL) & (reach[:-1] < start)
    # Idle until a kernel that was not yet launched is waiting for the host. Otherwise the kernel
    # was queued, and held back by another stream or by the launch's own latency.
    late = launch >= reach[:-1]

    def idle(rows: np.ndarray) -> Intervals:
        return Intervals(reach[:-1][rows], start[rows])

    return {
        **totals.states(kind, np.maximum(start, piece.begin), np.minimum(end, piece.end)),
        "idle": idle(gap),
        "host": idle(gap & late),
        "stream": idle(gap & ~late & (launch != NULL)),
    }, int(reach[-1])
