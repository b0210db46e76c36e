"""A counter's samples in a stretch of time, reduced so that its extremes stay."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.analysis.hardware.counters import Series
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import run_starts
from tracecorr_dashboards.figures.base import peaks


class Samples(NamedTuple):
    """A value is NaN in a pause."""

    time: Ints
    value: Floats

    @classmethod
    def of(cls, series: Series, start: int, end: int) -> Samples:
        """With those just beyond each end. A running total gives its rate between samples."""
        first, last = np.searchsorted(series.time, [start, end])
        rows = np.arange(max(first - 2, 0), min(last + 2, len(series.time)))
        if series.total:
            # Totals move in ticks, so two samples close together would make up a peak.
            apart = np.diff(series.time[rows]) >= series.resolution / 2
            rows = rows[np.append(True, apart | ~apart.any())]
        first, last = np.searchsorted(series.time[rows], [start, end])
        rows = rows[max(first - 1, 0) : last + 1]
        time, seen = series.time[rows], np.diff(series.covered[rows])
        if series.total:
            rate = 1e9 * np.diff(series.integral[rows]) / np.where(seen > 0, seen, np.nan)
            return cls(time.repeat(2)[1:-1], rate.repeat(2))
        middle = time[:-1] + np.diff(time) // 2
        paused = np.flatnonzero((seen == 0) & (np.diff(time) > 0))
        value = np.insert(series.values[rows].astype(float), paused + 1, np.nan)
        return cls(np.insert(time, paused + 1, middle[paused]), value)

    def thinned(self, most: int) -> Samples:
        """The highest and lowest of each stretch, and where the line begins, breaks and ends."""
        rows, breaks = peaks(self.value, most), np.flatnonzero(np.isnan(self.value))
        breaks = breaks[run_starts(np.searchsorted(rows, breaks))]
        rows = np.unique(np.concatenate([rows, breaks, [0, len(self.time) - 1]]))
        return Samples(self.time[rows], self.value[rows])

    def extremes(self, edges: Ints) -> tuple[Floats, Floats]:
        """The line's lowest and highest value between each two edges."""
        crossing = np.interp(edges - edges[0], self.time - edges[0], self.value, np.nan, np.nan)
        low, high = np.fmin(crossing[:-1], crossing[1:]), np.fmax(crossing[:-1], crossing[1:])
        first = np.searchsorted(self.time, edges)
        if len(held := np.flatnonzero(np.diff(first))):
            inside = self.value[: first[-1]]
            low[held] = np.fmin(low[held], np.fmin.reduceat(inside, first[held]))
            high[held] = np.fmax(high[held], np.fmax.reduceat(inside, first[held]))
        return low, high
