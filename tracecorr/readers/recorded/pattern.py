"""Infers steps, where nothing marks them, from the repeating pattern of communication."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracecorr.model.arrays import group_ids, group_max, pick
from tracecorr.model.columns import Ints
from tracecorr.readers.periods import LEAST_STEPS, main_loop
from tracecorr.readers.recorded.log import Log, Records
from tracecorr_collectors import records


def step_bounds(logs: Sequence[Log]) -> dict[Log, Ints]:
    """For each rank, its first step's start and each step's end. Empty unless all agree."""
    if any(log.has_steps for log in logs):
        return {}
    every = [log.records() for log in logs]
    for with_sizes in (True, False):
        found = [_bounds(recorded, with_sizes) for recorded in every]
        counts = [len(bounds) - 1 for bounds in found]
        if min(counts) >= max(LEAST_STEPS, max(counts) - 1):
            return dict(zip(logs, found, strict=True))
    return {}


def _bounds(recorded: Records, with_sizes: bool) -> Ints:
    issues, awaits = recorded[records.ISSUE], recorded[records.AWAIT]
    # For a collective `b` counts up, and for a message its upper half is the peer.
    symbols = group_ids(issues["name"], issues["b"] >> 32, issues["a"] * with_sizes)
    first, stop, period = main_loop(symbols)
    if not period:
        return np.empty(0, np.int64)
    order = np.argsort(issues["ref"])
    row = pick(order, np.searchsorted(issues["ref"][order], awaits["ref"]), 0)
    done = np.maximum(group_max(row, awaits["time"], len(issues)), issues["time"] + 1)
    done = np.maximum.accumulate(done)
    bounds: Ints = np.append(
        done[first - 1] if first else issues["time"][0], done[first + period - 1 : stop : period]
    )
    return bounds
