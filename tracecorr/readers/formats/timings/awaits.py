"""Where a rank waited for its communications, judged from when it computed."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.columns import NULL, Bools, Ints
from tracecorr.arrays.grouping import order_by, pick
from tracecorr.arrays.intervals import Intervals

# Timers of operations that follow each other may overlap by this much.
TOLERANCE_NS = 100_000


def awaits(start: Ints, end: Ints, compute: Bools, recv: Bools, step_ends: Ints) -> Intervals:
    """The await of each row that is not compute. The rows are one rank's, in order of start."""
    end = _before_successor(start, end)
    work_start, work_end = _innermost(start[compute], end[compute])
    start, end, recv = start[~compute], end[~compute], recv[~compute]
    running = Intervals.union(work_start, work_end)
    last = np.searchsorted(running.start, end) - 1
    stopped = pick(running.end, last)
    # Work that holds a communication and ends with it, as backward does under DDP, waited for it.
    around = np.searchsorted(work_start, start, "right") - 1
    tail = pick(work_end, around, 0) - end
    closes = (around >= 0) & (tail >= 0) & (tail <= TOLERANCE_NS) & (end - start > TOLERANCE_NS)
    blocks = closes | (stopped < end)
    begin = np.where(closes, start, np.maximum(start, stopped))

    # One that ended behind compute was needed by the time that the rank next stood still. What
    # is received is for the work that starts next.
    pauses = np.sort(np.concatenate([begin[blocks], step_ends]), kind="stable")
    needed = pick(pauses, np.searchsorted(pauses, end))
    following = pick(work_start, np.searchsorted(work_start, end))
    needed = np.where(recv & (following != NULL), following, needed)
    needed = np.maximum(needed, end)
    return Intervals(np.where(blocks, begin, needed), np.where(blocks, end, needed))


def _before_successor(start: Ints, end: Ints) -> Ints:
    """Ends, moved back to the start of an operation that overlaps only their last moment."""
    first = np.searchsorted(start, np.maximum(end - TOLERANCE_NS, start + (end - start) // 2 + 1))
    overlaps = (first < len(start)) & (pick(start, first) < end)
    return np.where(overlaps, pick(start, first), end)


def _innermost(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Leaves out the rows that hold another, as a timer around the whole step does."""
    order = order_by(start, -end)
    order = order[end[order] - start[order] > 1]
    start, end = start[order], end[order]
    holds = np.append(end[1:] <= end[:-1], False)[: len(start)]
    return start[~holds], end[~holds]
