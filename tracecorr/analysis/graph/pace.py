"""The pace of a sampled run, from its steps' lengths: what timing cost, and what is usual."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracecorr.analysis.thresholds.sampling import (
    COLD_FACTOR,
    COSTED_STEPS,
    EDGE_STEPS,
    FAR_STRETCHES,
    FULL_STRETCH_STEPS,
    LEVEL_PERIODS,
    LEVEL_QUANTILE,
    MOST_COST_SHARE,
    ODD_ERRORS,
    ODD_SHARE,
    PAIRED_STEPS,
    QUICK_QUANTILE,
)
from tracecorr.arrays import series
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_quantile

# Of the differences between normal values with a standard deviation of 1, 30% are below this.
_LOW_DIFFERENCE = 0.545


def timing_cost(lengths: Floats, timed: Bools) -> Floats:
    """For each step. A lone timed step finds the collector's caches cold, and so costs more."""
    cost = np.zeros(len(lengths))
    if timed.all() or not timed.any():
        return cost
    lone = timed & ~fully_timed(timed)
    if lone.any():
        cost[lone] = _cost_alone(lengths, timed, lone)
    known = np.flatnonzero(lone)
    for start, end in zip(*series.spells(timed & ~lone), strict=True):
        alone = cost[known[np.abs(known - end).argmin()]] if len(known) >= COSTED_STEPS else None
        cost[start:end] = _cost_in_stretch(lengths, timed, start, end, alone)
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
        dearer = np.median(cost[beside][lone]) - cost[edge]
        # The quick ones, since a fault may have reached the others.
        jump = times[beside][lone].min() - np.quantile(times[own], QUICK_QUANTILE)
        added[start:end] = np.clip(jump, min(dearer, 0), max(dearer, 0))
    return added


def usual_pace(lengths: Floats, timed: Bools) -> Floats:
    """For each step. It follows only the changes that last for several timed steps."""
    block = (np.cumsum(timed) - 1).clip(0)
    (level,) = _running(group_quantile(block, lengths, LEVEL_QUANTILE), LEVEL_PERIODS, [0.5])
    around = [level[(block + shift).clip(0, len(level) - 1)] for shift in (-1, 0, 1)]
    # Where the level changes, the steps themselves show where.
    pace: Floats = _running(lengths, 5, [0.5])[0].clip(np.min(around, 0), np.max(around, 0))
    return pace


def tolerance(lengths: Floats, pace: Floats) -> Floats:
    """How far a usual step may be off the pace. The noise is that of the calmer steps."""
    # Where every second or third step is slow, no neighbours are alike.
    apart = (np.abs(lengths[lag:] - lengths[:-lag]) for lag in (1, 2, 3)[: len(lengths) - 1])
    noise = min(np.quantile(each, 0.3) for each in apart) / _LOW_DIFFERENCE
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


def _running(values: Floats, width: int, shares: list[float]) -> Floats:
    """A row for each of these quantiles, of all that so many neighbouring rows hold."""
    width = min(width, len(values))
    windows = sliding_window_view(values, width, axis=0)
    inner = np.quantile(windows.reshape(len(windows), -1), shares, axis=1)
    return np.pad(inner, ((0, 0), ((width - 1) // 2, width // 2)), mode="edge")


def _cost_alone(lengths: Floats, timed: Bools, lone: Bools) -> Floats:
    """It is the same throughout, unless a fault hides some of it, as a slow transfer may."""
    others, own = np.flatnonzero(~timed), lengths[lone]
    # The step after a timed one may bear some of its cost.
    before = np.searchsorted(others, np.flatnonzero(lone))[:, None] - 1 - np.arange(PAIRED_STEPS)
    beside = lengths[others[before.clip(0)]]
    usual, slack = _beyond(own, beside), tolerance(lengths, lengths)[lone]
    low, lately, high = _running(own[:, None] - beside, LEVEL_PERIODS, [0.25, 0.5, 0.75])
    changed = (usual < low - slack) | (usual > high + slack)
    return np.where(changed, lately.clip(0, MOST_COST_SHARE * own), usual)


def _cost_in_stretch(
    lengths: Floats, timed: Bools, start: int, end: int, alone: float | None
) -> float:
    """From the steps at its edge, unless a lone step's cost shows that the pace changed there."""
    own, beside, _ = _edge(start, end, len(lengths), EDGE_STEPS)
    at_edge = _beyond(lengths[own], lengths[beside][~timed[beside]])
    if alone is None:
        return at_edge
    _, far, _ = _edge(start, end, len(lengths), FAR_STRETCHES * (end - start))
    sides = lengths[start:end], lengths[far][~timed[far]]
    at_best = _beyond(*(np.quantile(each, [QUICK_QUANTILE]) for each in sides))
    slack = ODD_SHARE / 2 * np.median(lengths[own])
    fits = (e for e in (at_edge, at_best) if alone / COLD_FACTOR - slack <= e <= alone + slack)
    return next(fits, alone)


def _beyond(timed: Floats, untimed: Floats) -> float:
    """The median over pairs. Most hold two steps of one kind, however slow ones come and go."""
    found = np.median(timed[:, None] - untimed)
    return float(np.clip(found, 0, MOST_COST_SHARE * np.median(timed)))
