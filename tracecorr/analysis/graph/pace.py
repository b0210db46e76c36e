"""The pace of a sampled run, from its steps' lengths: what timing cost, and what is usual."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracecorr.analysis.thresholds.sampling import (
    EDGE_STEPS,
    FULL_STRETCH_STEPS,
    LEVEL_PERIODS,
    MOST_COST_SHARE,
    ODD_ERRORS,
    ODD_SHARE,
)
from tracecorr.arrays import series
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_lower_median

# Of the differences between normal values with a standard deviation of 1, 30% are below this.
_LOW_DIFFERENCE = 0.545


def timing_cost(lengths: Floats, timed: Bools) -> Floats:
    """For each step. A lone timed step finds the collector's caches cold, and so costs more."""
    cost = np.zeros(len(lengths))
    if timed.all() or not timed.any():
        return cost
    lone = timed & ~fully_timed(timed)
    if lone.any():
        others = np.flatnonzero(~timed)
        # The step after a timed one may bear some of its cost.
        before = others[(np.searchsorted(others, np.flatnonzero(lone)) - 1).clip(0)]
        cost[lone] = _cost(lengths[lone] - lengths[before], lengths[lone])
    for start, end in zip(*series.spells(timed & ~lone), strict=True):
        own, beside, _ = _edge(start, end, len(lengths), EDGE_STEPS)
        usual = _middle(lengths[beside][~timed[beside]])
        cost[start:end] = _cost(lengths[own] - usual, lengths[own])
    return cost


def fully_timed(timed: Bools) -> Bools:
    """The steps of each stretch in which all were timed."""
    found = np.zeros(len(timed), bool)
    for start, end in zip(*series.spells(timed), strict=True):
        found[start:end] = end - start >= FULL_STRETCH_STEPS
    return found


def levelling(times: Floats, full: Bools, cost: Floats) -> Floats:
    """What to add to some part of the timed steps' time, so that it has no jump where sampling
    starts or stops; as far as a change in the cost of timing explains that."""
    added = np.zeros(len(times))
    if full.all():
        return added
    for start, end in zip(*series.spells(full), strict=True):
        own, beside, edge = _edge(start, end, len(times), FULL_STRETCH_STEPS)
        lone = ~full[beside]
        dearer = _middle(cost[beside][lone]) - cost[edge]
        # The quickest, since a fault may have reached the others.
        jump = times[beside][lone].min() - _middle(times[own])
        added[start:end] = np.clip(jump, min(dearer, 0), max(dearer, 0))
    return added


def usual_pace(lengths: Floats, timed: Bools) -> Floats:
    """For each step. It follows only the changes that last for several timed steps."""
    block = (np.cumsum(timed) - 1).clip(0)
    level = _running_median(group_lower_median(block, lengths), LEVEL_PERIODS)
    around = [level[(block + shift).clip(0, len(level) - 1)] for shift in (-1, 0, 1)]
    # Where the level changes, the steps themselves show where.
    pace: Floats = _running_median(lengths, 5).clip(np.min(around, 0), np.max(around, 0))
    return pace


def tolerance(lengths: Floats, pace: Floats) -> Floats:
    """How far a usual step may be off the pace. The noise is that of the calmer steps."""
    noise = np.quantile(np.abs(np.diff(lengths)), 0.3) / _LOW_DIFFERENCE
    found: Floats = np.maximum(ODD_SHARE * pace, ODD_ERRORS * noise)
    return found


def neighbours(chosen: Bools) -> tuple[Ints, Ints]:
    """For each step, the chosen one at or before it, and at or after it; or else the nearest."""
    at, steps = np.flatnonzero(chosen), np.arange(len(chosen))
    before, after = np.searchsorted(at, steps, "right") - 1, np.searchsorted(at, steps)
    return at[before.clip(0)], at[after.clip(None, len(at) - 1)]


def _edge(start: int, end: int, size: int, reach: int) -> tuple[slice, slice, int]:
    """A stretch's steps at one of its ends, those beyond that end, and the step at it."""
    if end < size:
        return slice(max(end - EDGE_STEPS, start), end), slice(end, end + reach), end - 1
    return slice(start, start + EDGE_STEPS), slice(max(start - reach, 0), start), start


def _running_median(values: Floats, width: int) -> Floats:
    width = min(width, len(values))
    inner = np.median(sliding_window_view(values, width), axis=1)
    return np.pad(inner, ((width - 1) // 2, width // 2), mode="edge")


def _cost(beyond: Floats, lengths: Floats) -> float:
    return float(np.clip(_middle(beyond), 0, MOST_COST_SHARE * _middle(lengths)))


def _middle(values: Floats) -> float:
    """The mean of the middle half. A median would leap between two kinds of step."""
    quarter = (len(values) + 1) // 4
    return float(np.sort(values)[quarter : len(values) - quarter].mean())
