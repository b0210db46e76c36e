"""Smoothing a series of values, and finding stretches in it."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracecorr.arrays.columns import Bools, Floats, Ints


def running_median(values: Floats, width: int) -> Floats:
    """At the ends it follows the values only as far as their trend does (Tukey's rule)."""
    half = width // 2
    inner = np.sort(sliding_window_view(values, width), axis=1)[:, half]
    level = np.pad(inner, half, mode="edge")
    trend = np.pad(inner, half, mode="reflect", reflect_type="odd")
    return values.clip(np.minimum(level, trend), np.maximum(level, trend))


def running_mean(values: Floats, width: int) -> Floats:
    sums = np.cumsum(np.pad(values, (width // 2 + 1, width // 2), mode="reflect"))
    return (sums[width:] - sums[:-width]) / width


def noise(values: Floats) -> float:
    """The standard deviation, from neighbours' differences, which a new level leaves alone."""
    return float(np.quantile(np.abs(np.diff(values)), 0.68)) / 2**0.5


def middle(values: Floats) -> float:
    """The mean of the middle half. A median would leap between two kinds of step."""
    quarter = (len(values) + 1) // 4
    return float(np.sort(values)[quarter : len(values) - quarter].mean())


def best_stretch(scores: Floats) -> tuple[int, int]:
    """The start and end of the stretch with the largest sum."""
    total = np.append(0, np.cumsum(scores))
    end = int((total - np.minimum.accumulate(total)).argmax())
    return int(total[: end + 1].argmin()), end


def spells(slow: Bools) -> tuple[Ints, Ints]:
    edges = np.flatnonzero(np.diff(slow, prepend=False, append=False))
    return edges[::2], edges[1::2]


def whole_spells(slow: Bools, raised: Bools) -> Bools:
    """The spells of raised steps that hold a slow one."""
    spell = np.cumsum(np.diff(raised, prepend=False))
    whole: Bools = raised & (np.bincount(spell, slow)[spell] > 0)
    return whole


def sharpened(slow: Bools, scores: Floats, width: int) -> Bools:
    """Moves the edges of spells, which a mean has blurred, to where the steps change."""
    sharp = np.zeros(len(slow), bool)
    for start, end in zip(*spells(slow), strict=True):
        start = max(start - width // 2, 0)
        first, last = best_stretch(scores[start : end + width // 2])
        sharp[start + first : start + last] = True
    return sharp
