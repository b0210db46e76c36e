"""Refuses times that are valid cell by cell, and together show another unit, rounding or a copy."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr.errors import InputError
from tracecorr.text import wording

# A rank's first rows are enough to tell.
SAMPLE = 100_000
LEAST_ROWS = 10
# In simulated even jobs, rounding to 9% of a step and more gave findings.
COARSEST_SHARE = 0.08
# Rounding starts and durations apart makes about one in eight neighbours overlap.
LEAST_OVERLAPS = 0.03
LEAST_VANISHING = 0.2
_IN_FULL = "save them in full, as a spreadsheet writes only the digits that it shows"


def check_rows(path: Path, name: Ints, start: Ints, end: Ints) -> None:
    """Of one rank's compute, in order of time."""
    if len(start) < LEAST_ROWS:
        return
    apart = np.diff(start)
    if (apart == 0).mean() > 0.9:
        raise InputError(f"{path}: start_s hardly changes, so the times are rounded; {_IN_FULL}")
    if ((apart == 0) & (np.diff(end) == 0) & (np.diff(name) == 0)).mean() > 0.45:
        raise InputError(f"{path}: its rows come twice; give each operation once")
    for factor in (1e3, 1e6, 1e9, 1e-3, 1e-6, 1e-9):
        # Several kinds of work each end just as the next begins, but for this factor.
        abuts = np.abs(apart / factor / (end - start)[:-1] - 1) < 0.1
        if abuts.mean() > 0.4 and len(np.unique(name[:-1][abuts])) > 1:
            column, ratio = ("start_s", factor) if factor > 1 else ("duration_s", 1 / factor)
            raise InputError(
                f"{path}: {column} is {ratio:,.0f} times too large for the other times; "
                "give both start_s and duration_s in seconds"
            )


def check_rounding(path: Path, name: Ints, start: Ints, end: Ints, step_ns: Ints) -> None:
    """Round numbers may be exact. Rounded work overlaps the next, or at times vanishes."""
    if len(start) < LEAST_ROWS or not len(step_ns):
        return
    # Floats of epoch seconds are good to a microsecond.
    start, end = ((each - start[0] + 500) // 1000 for each in (start, end))
    unit, step = int(np.gcd.reduce(np.append(start, end))), float(np.median(step_ns))
    if 1000 * unit <= COARSEST_SHARE * step:
        return
    overlaps = (end[:-1] - start[1:] == unit) & (end[1:] > end[:-1])
    none, one = (np.bincount(name, end - start == length) for length in (0, unit))
    vanishes = np.minimum(none, one) > LEAST_VANISHING * np.bincount(name)
    if overlaps.mean() > LEAST_OVERLAPS or vanishes.any():
        raise InputError(
            f"{path}: the times are rounded to {wording.duration(unit / 1e6)}, too coarse for "
            f"steps of {wording.duration(step / 1e9)}; {_IN_FULL}"
        )
