"""Finds synchronisations that nothing recorded, so that waiting in them does not pass for work.

A gap that begins at different times on several ranks and ends at one instant on all is one.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tracecorr.analysis.steps import Steps
from tracecorr.model import columns
from tracecorr.model.arrays import find, group_ids, group_max, group_min, ordinals, pick, run_starts
from tracecorr.model.columns import NULL, Ints, Names
from tracecorr.model.intervals import Axis
from tracecorr.model.run import Run

UNTRACED = "untraced"
# A gap is worth a look from this length, and this share of a step.
LEAST_NS, LEAST_SHARE = 1_000_000, 0.01
# One instant is this long, plus this share of the longest gap.
INSTANT_NS, INSTANT_SHARE = 200_000, 0.02
# Chance aligns a few gaps. A synchronisation aligns most of the time in them, step after step.
LEAST_ALIGNED, LEAST_STEPS = 0.7, 3


def synchronisations(run: Run, ranks: Ints, steps: Steps, axis: Axis) -> pa.Table:
    """Rows to add to the communications table."""
    schema = run.communications.schema
    if len(ranks) < 2 or not steps.steady.any() or run.ranks["clock_uncertainty_ns"].null_count:
        return columns.table(schema, 0)
    rank, step, slot, start, end = _gaps(run, ranks, steps, axis)
    least = max(LEAST_NS, LEAST_SHARE * float(np.median(steps.duration)))
    place = group_ids(step, slot)
    longest = group_max(place, end - start, len(place))[place]
    rows = np.flatnonzero(longest >= least)
    rows = rows[np.lexsort((end[rows], place[rows]))]
    rank, step, slot, start, end, place = (v[rows] for v in (rank, step, slot, start, end, place))
    instant = INSTANT_NS + INSTANT_SHARE * longest[rows]
    sync = np.cumsum(run_starts(place) | (np.diff(end, prepend=end[:1]) > instant)) - 1

    def spread(time: Ints) -> Ints:
        return pick(group_max(sync, time, len(sync)) - group_min(sync, time, len(sync)), sync)

    aligned = (spread(end) <= instant) & (spread(start) >= np.maximum(least, 5 * spread(end)))
    share = np.bincount(slot, (end - start) * aligned) / np.bincount(slot, end - start).clip(1)
    recurs = np.bincount(slot, aligned & run_starts(sync)) >= LEAST_STEPS
    kept = aligned & ((share >= LEAST_ALIGNED) & recurs)[slot]
    name = Names(np.zeros(kept.sum(), np.int64), [UNTRACED])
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


def _gaps(run: Run, ranks: Ints, steps: Steps, axis: Axis) -> tuple[Ints, ...]:
    """The unrecorded time before each phase and communication. `slot` tells what it leads up to."""

    def both(of_phases: str, of_communications: str) -> Ints:
        return np.append(
            columns.ints(run.phases, of_phases), columns.ints(run.communications, of_communications)
        )

    name, op = columns.names(run.phases, "name"), columns.names(run.communications, "op")
    what = np.append(name.codes, len(name.values) + 1 + op.codes)
    rank, begins = find(ranks, both("rank", "rank")), both("start_ns", "start_ns")
    busy_from, busy_to = both("start_ns", "await_start_ns"), both("end_ns", "await_end_ns")
    # An await that begins later than its issue is busy time too, but ends no gap of its own.
    later = np.flatnonzero((busy_from > begins) & (busy_to != NULL))
    ends = np.where(busy_from == begins, np.maximum(busy_to, begins), begins)
    rank, what = np.append(rank, rank[later]), np.append(what, np.full(len(later), -1))
    begins, ends = np.append(begins, busy_from[later]), np.append(ends, busy_to[later])

    placed = axis.place(rank, begins)
    order = np.argsort(placed, kind="stable")
    rank, what, begins, placed = rank[order], what[order], begins[order], placed[order]
    reach = np.append(0, np.maximum.accumulate(axis.place(rank, ends[order])))[:-1]
    step_start = axis.place(steps.rank, steps.start)
    row = np.searchsorted(step_start, placed, "right") - 1
    inside = (pick(steps.rank, row) == rank) & (begins <= pick(steps.end, row))
    slot = group_ids(what, ordinals(group_ids(row, what)))
    gap = placed - np.maximum(reach, pick(step_start, row, 0))
    rows = np.flatnonzero(inside & (what >= 0) & (gap >= -INSTANT_NS))
    end = begins[rows]
    return rank[rows], steps.step[row[rows]], slot[rows], end - gap[rows].clip(0), end
