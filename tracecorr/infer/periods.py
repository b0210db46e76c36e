"""Finds the loop in a sequence of operations."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr.arrays.grouping import run_starts

LEAST_STEPS = 4
MAX_PERIOD = 2000
# The loop must account for this share of the operations.
LEAST_SHARE = 0.5


def step_bounds(symbols: Ints, start: Ints, done: Ints) -> Ints:
    """The first step's start and each step's end, from `all_ended`; empty if there is no loop."""
    first, stop, period = main_loop(symbols)
    if not period:
        return np.empty(0, np.int64)
    return np.append(start[0], done)[first : stop + 1 : period]


def all_ended(start: Ints, end: Ints) -> Ints:
    """When each operation and all before it had ended. None takes no time, so no step does."""
    return np.maximum.accumulate(np.maximum(end, start + 1))


def main_loop(symbols: Ints) -> tuple[int, int, int]:
    """The stretch through the middle that repeats over the most, and its shortest period."""
    middle, best = len(symbols) // 2, (0, 0, 0)
    longest = min(MAX_PERIOD, len(symbols) // LEAST_STEPS)
    candidates = (
        np.flatnonzero(symbols[middle + 1 : middle + 1 + longest] == symbols[middle:][:1]) + 1
    )
    for period in candidates.tolist():
        same = symbols[period:] == symbols[:-period]
        edges = np.append(np.flatnonzero(run_starts(same)), len(same))
        at = np.searchsorted(edges, middle, "right")
        first, stop = int(edges[at - 1]), int(edges[at]) + period
        if stop - first >= max(LEAST_SHARE * len(symbols), 1.2 * (best[1] - best[0])):
            best = first, stop, period
        if best[1] - best[0] > len(symbols) / 1.2:
            break
    return best
