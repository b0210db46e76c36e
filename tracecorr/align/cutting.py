"""Keeps some of a run's steps, and leaves no operation without its partners."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tracecorr.align.matching.matcher import operations
from tracecorr.arrays import columns
from tracecorr.arrays.columns import FAR, NULL, Bools, Ints
from tracecorr.arrays.grouping import find, group_max, group_min, group_sum
from tracecorr.model.run import Run

# The samples this close to the steps give the counters' levels at their edges.
SAMPLES_NS = 2 * 10**9


def cut(run: Run, steps: range) -> Run:
    """For a run on the ranks' own clocks. Start-up stays with the first step, and the job's end
    with the last."""
    number = columns.ints(run.steps, "step")
    before, after = bool((number < steps.start).any()), bool((number >= steps.stop).any())
    if not (before or after):
        return run
    window = _Window(run, steps, before, after)
    tables = {
        name: columns.take(getattr(run, name), window.holds(getattr(run, name)))
        for name in ("steps", "batches", "gpu", "operators")
    }
    if after:
        tables |= {name: getattr(run, name).slice(0, 0) for name in ("silences", "exits", "stacks")}
    return replace(
        run,
        **tables,
        phases=_phases(run.phases, window),
        communications=_communications(run.communications, window),
        counters=_counters(run.counters, window),
        stack_samples=_stack_samples(run.stack_samples, window),
        event_files=tuple(f._replace(kept=window.of_rank(f.rank)) for f in run.event_files),
        status="unknown" if after else run.status,
        earlier_attempts=() if before else run.earlier_attempts,
        cut_before=before,
        cut_after=after,
    )


class _Window:
    def __init__(self, run: Run, steps: range, before: bool, after: bool) -> None:
        self._steps, self._ranks = steps, columns.ints(run.ranks, "rank")
        rank, step, start, end = columns.ints_of(run.steps, "rank", "step", "start_ns", "end_ns")
        rank, size, own = find(self._ranks, rank), len(self._ranks), self.holds(run.steps)
        reached = group_max(rank[step < steps.stop], end[step < steps.stop], size).clip(-FAR)
        # For a rank that stopped earlier, the window begins where it did.
        first = np.minimum(group_min(rank[own], start[own], size), reached)
        self._begin = first if before else np.full(size, -FAR)
        self._end = reached if after else np.full(size, FAR)

    def holds(self, table: pa.Table) -> Bools:
        step = columns.ints(table, "step")
        return (step >= self._steps.start) & (step < self._steps.stop)

    def of_rank(self, rank: int) -> tuple[int, int]:
        at = int(np.searchsorted(self._ranks, rank))
        return int(self._begin[at]), int(self._end[at])

    def edges(self, table: pa.Table) -> tuple[Ints, Ints]:
        """For each row, on its rank's clock."""
        rank = find(self._ranks, columns.ints(table, "rank"))
        return self._begin[rank], self._end[rank]


def _phases(table: pa.Table, window: _Window) -> pa.Table:
    (begin, end), times = window.edges(table), columns.ints_of(table, "start_ns", "end_ns")
    started, ended = times
    kept = (started < end) & ((ended > begin) | (started >= begin))
    clipped = columns.replace(
        table,
        step=np.where(window.holds(table), columns.ints(table, "step"), NULL),
        start_ns=np.maximum(started, begin),
        end_ns=np.minimum(ended, end),
        finished=columns.bools(table, "finished") | (ended > end),
    )
    return columns.take(clipped, kept)


def _communications(table: pa.Table, window: _Window) -> pa.Table:
    """A partner in a step that is left out stays too, under that step's number."""
    (begin, end), start = window.edges(table), columns.ints(table, "start_ns")
    loose = (columns.ints(table, "step") == NULL) & (start >= begin) & (start < end)
    kept = window.holds(table) | loose
    rows, ids = operations(table)
    kept[rows] = (group_sum(ids, kept[rows], len(ids)) > 0)[ids]
    return columns.take(table, kept)


def _counters(table: pa.Table, window: _Window) -> pa.Table:
    (begin, end), time = window.edges(table), columns.ints(table, "time_ns")
    logged = columns.bools(table, "logged")
    margin = np.where(logged, 0, SAMPLES_NS)
    near = (time >= begin - margin) & (time < end + margin)
    stepped = logged & (columns.ints(table, "step") != NULL)
    return columns.take(table, np.where(stepped, window.holds(table), near))


def _stack_samples(table: pa.Table, window: _Window) -> pa.Table:
    (begin, end), time = window.edges(table), columns.ints(table, "time_ns")
    loose = (columns.ints(table, "step") == NULL) & (time >= begin) & (time < end)
    return columns.take(table, window.holds(table) | loose)
