"""Finds synchronisations that nothing recorded, so that waiting in them does not pass for work.

A gap that begins at different times on several ranks and ends at one instant on all is one.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph.steps import Steps
from tracecorr.arrays import columns, threads
from tracecorr.arrays.columns import Bools, Categorical, Ints
from tracecorr.arrays.grouping import (
    find,
    group_ids,
    group_max,
    group_min,
    order_by,
    ordinals,
    pick,
    run_starts,
    search,
)
from tracecorr.arrays.intervals import Axis
from tracecorr.model.run import Run

UNTRACED = "untraced"


def synchronisations(run: Run, ranks: Ints, steps: Steps, axis: Axis) -> pa.Table:
    """Rows to add to the communications table."""
    schema = run.communications.schema
    if len(ranks) < 2 or not steps.steady.any() or run.ranks["clock_uncertainty_ns"].null_count:
        return columns.table(schema, 0)
    least = max(thresholds.GAP_NS, thresholds.GAP_SHARE * float(np.median(steps.duration)))
    rank, step, slot, start, end = _gaps(run, ranks, steps, axis, least)
    place = group_ids(step, slot)
    longest = group_max(place, end - start, len(place))[place]
    rows = np.flatnonzero(longest >= least)
    rows = rows[order_by(place[rows], end[rows])]
    rank, step, slot, start, end, place = (v[rows] for v in (rank, step, slot, start, end, place))
    instant = thresholds.INSTANT_NS + thresholds.INSTANT_SHARE * longest[rows]
    sync = np.cumsum(run_starts(place) | (np.diff(end, prepend=end[:1]) > instant)) - 1

    def spread(time: Ints) -> Ints:
        return pick(group_max(sync, time, len(sync)) - group_min(sync, time, len(sync)), sync)

    apart = np.maximum(least, thresholds.ARRIVAL_SPREAD * spread(end))
    aligned = (spread(end) <= instant) & (spread(start) >= apart)
    share = np.bincount(slot, (end - start) * aligned) / np.bincount(slot, end - start).clip(1)
    recurs = np.bincount(slot, aligned & run_starts(sync)) >= thresholds.ALIGNED_STEPS
    kept = aligned & ((share >= thresholds.ALIGNED_SHARE) & recurs)[slot]
    name = Categorical(np.zeros(kept.sum(), np.int64), [UNTRACED])
    return columns.table(
        schema,
        int(kept.sum()),
        rank=ranks[rank[kept]],
        step=steps.numbers[step[kept]],
        op=name,
        group=name,
        **dict.fromkeys(("start_ns", "await_start_ns"), start[kept]),
        **dict.fromkeys(("end_ns", "await_end_ns"), end[kept]),
        match=sync[kept] + columns.ints(run.communications, "match").max(initial=0) + 1,
        matched=True,
    )


def _gaps(run: Run, ranks: Ints, steps: Steps, axis: Axis, least: float) -> tuple[Ints, ...]:
    """The unrecorded time before each phase and communication whose name has long gaps at all.

    `slot` tells what it leads up to.
    """
    placed, ends, what = _busy(run, ranks, axis)
    gap = placed.copy()
    gap[1:] -= np.maximum.accumulate(ends, out=ends)[:-1]
    del ends
    step_start, step_end = (axis.place(steps.rank, time) for time in (steps.start, steps.end))

    def within_steps(rows: Ints) -> tuple[Ints, Ints, Bools]:
        row = search(step_start, placed[rows], "right") - 1
        length = np.minimum(gap[rows], placed[rows] - pick(step_start, row, 0))
        return row, length, placed[rows] <= pick(step_end, row)

    long = np.flatnonzero((gap >= least) & (what >= 0))
    _, length, inside = within_steps(long)
    often = np.bincount(what[long[inside & (length >= least)]]) >= thresholds.ALIGNED_STEPS
    rows = np.flatnonzero(pick(often, what, False))
    row, length, inside = within_steps(rows)
    slot = group_ids(what[rows], ordinals(group_ids(row, what[rows])))
    kept = inside & (length >= -thresholds.INSTANT_NS)
    row, end = row[kept], axis.time(placed[rows[kept]])
    return steps.rank[row], steps.step[row], slot[kept], end - length[kept].clip(0), end


def _busy(run: Run, ranks: Ints, axis: Axis) -> tuple[Ints, Ints, Ints]:
    """In order, the places where each phase and communication begins and ends, and its name."""

    def places(table: pa.Table, *names: str) -> list[Ints]:
        rank = find(ranks, columns.ints(table, "rank"))
        return [axis.place(rank, columns.ints(table, name)) for name in names]

    table = run.communications
    name, op = columns.categorical(run.phases, "name"), columns.categorical(table, "op")
    (start, end), (issued, busy_from, busy_to) = threads.mapped(
        lambda each: places(*each),
        [(run.phases, "start_ns", "end_ns"), (table, "start_ns", "await_start_ns", "await_end_ns")],
    )
    # An await that begins later than its issue is busy time too, but ends no gap of its own.
    later = np.flatnonzero((busy_from > issued) & (busy_to >= busy_from))
    until = np.where(busy_from == issued, np.maximum(busy_to, issued), issued)
    begins = np.concatenate([start, issued, busy_from[later]])
    ends = np.concatenate([end, until, busy_to[later]])
    what: npt.NDArray[Any] = np.concatenate(
        [name.codes, len(name.values) + 1 + op.codes, np.full(len(later), -1)], dtype=np.int32
    )
    del start, end, issued, until, busy_from, busy_to
    order = np.argsort(begins, kind="stable")
    return begins[order], ends[order], what[order]
