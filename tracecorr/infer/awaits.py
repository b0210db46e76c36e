"""Where a rank waited for its communications, if its source does not record that."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Ints
from tracecorr.arrays.grouping import group_max, order_by, pick
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer.activity import rows_by_rank
from tracecorr.infer.phases import Spans
from tracecorr.model.coverage import Coverage
from tracecorr.model.run import Run

# Timers of operations that follow each other may overlap by this much.
TOLERANCE_NS = 100_000
# Gloo wakes the waiting thread first and stamps the end after: this long, or this share, after.
STAMP_DELAY_NS = 1_000_000
STAMP_DELAY_SHARE = 0.5
PAUSES_TRIED = 6


def with_awaits(run: Run) -> Run:
    if Coverage.AWAITS in run.coverage:
        return run
    tables = run.communications, run.phases, run.steps
    issued, work, steps = (
        Intervals(columns.ints(table, "start_ns"), columns.ints(table, "end_ns"))
        for table in tables
    )
    recv = columns.categorical(run.communications, "op").among("recv")
    start, end = np.full((2, len(recv)), NULL)
    for rows, phases, own in zip(*(rows_by_rank(run, table) for table in tables), strict=True):
        rows = rows[issued.end[rows] != NULL]
        times = issued.start[rows], issued.end[rows], work.start[phases], work.end[phases]
        start[rows], end[rows] = _between_work(*times, recv[rows], steps.end[own])
    table = columns.replace(run.communications, await_start_ns=start, await_end_ns=end)
    return replace(run, communications=table)


def in_pauses(paused: Ints, resumed: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """A thread's longest pause that ends about when each operation does; or an empty one."""
    last = np.searchsorted(paused, end) - 1
    delay = np.maximum(STAMP_DELAY_NS, STAMP_DELAY_SHARE * (end - start))
    best_start, best_end = end, end
    for back in range(PAUSES_TRIED):
        pause = np.maximum(last - back, 0)
        begin, stop = np.maximum(paused[pause], start), np.minimum(resumed[pause], end)
        better = (end - stop <= delay) & (stop - begin > best_end - best_start)
        best_start, best_end = np.where(better, begin, best_start), np.where(better, stop, best_end)
    return best_start, best_end


def by_ddp(start: Ints, end: Ints, chained: Bools, spans: Spans) -> tuple[Ints, Ints]:
    """DDP waits in C++, unseen: for gradients after the last bucket, and otherwise at once."""
    backward = spans.named("backward").intervals()
    during = backward.holding(start)
    bucket: Bools = during >= 0
    # What a hook issues once an earlier operation is done comes after the wait began.
    own = bucket & ~chained
    last_bucket = group_max(during[own], start[own], len(backward.start))
    calls = spans.named("init", "forward", "eval").intervals()
    call_end = pick(calls.end, calls.holding(start))
    await_start = np.maximum(pick(last_bucket, during), start)
    await_end = np.where(bucket, pick(backward.end, during), np.minimum(end, call_end))
    return np.where(await_end == NULL, NULL, await_start), await_end


def _between_work(
    start: Ints, end: Ints, work_start: Ints, work_end: Ints, recv: Bools, step_ends: Ints
) -> tuple[Ints, Ints]:
    """One rank's awaits, judged from when it computed."""
    starts = np.sort(np.append(start, work_start), kind="stable")
    end = _before_successor(start, end, starts)
    work_start, work_end = _innermost(work_start, _before_successor(work_start, work_end, starts))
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
    return np.where(blocks, begin, needed), np.where(blocks, end, needed)


def _before_successor(start: Ints, end: Ints, starts: Ints) -> Ints:
    """Ends, moved back to the start of an operation that overlaps only their last moment."""
    first = np.searchsorted(starts, np.maximum(end - TOLERANCE_NS, start + (end - start) // 2 + 1))
    overlaps = (first < len(starts)) & (pick(starts, first) < end)
    return np.where(overlaps, pick(starts, first), end)


def _innermost(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Leaves out the rows that hold another, as a timer around the whole step does."""
    order = order_by(start, -end)
    order = order[end[order] - start[order] > 1]
    start, end = start[order], end[order]
    holds = np.append(end[1:] <= end[:-1], False)[: len(start)]
    return start[~holds], end[~holds]
