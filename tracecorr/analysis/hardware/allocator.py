"""The CUDA allocator's retries and failures."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis.thresholds.memory import (
    LONGEST_RETRY_S,
    NOTED_RETRIES,
    NOTED_RETRIES_A_STEP,
    RETRIES_A_STEP,
    RETRIES_RATIO,
)
from tracecorr.arrays import columns
from tracecorr.arrays.grouping import split_by
from tracecorr.model.counters import OOMS, RETRIES
from tracecorr.model.run import Run


def retries_explain(retries: float, usual: float, longer_s: float) -> bool:
    """Whether so many retries a step, where fewer are usual, can make a step that much longer."""
    more = retries - usual
    return more >= max(RETRIES_A_STEP, longer_s / LONGEST_RETRY_S, (RETRIES_RATIO - 1) * usual)


def often_retrying(run: Run) -> dict[int, float]:
    """Each such rank's retries a step."""
    steps = len(run.steps) / max(len(run.ranks), 1) or 1
    least = max(NOTED_RETRIES, NOTED_RETRIES_A_STEP * steps)
    more = {rank: last - first for rank, (first, last) in _totals(run, RETRIES).items()}
    return {rank: count / steps for rank, count in more.items() if count >= least}


def survived(run: Run) -> dict[int, int]:
    """By rank, the allocations that have failed since its start, and that a step's end followed."""
    return {rank: int(last) for rank, (_, last) in _totals(run, OOMS).items() if last >= 1}


def _totals(run: Run, name: str) -> dict[int, tuple[float, float]]:
    table = run.counters
    rows = np.flatnonzero(columns.categorical(table, "name").among(name))
    if not len(rows):
        return {}
    rank, value = columns.ints(table, "rank"), columns.floats(table, "value")
    rows = rows[np.isfinite(value[rows]) & ~columns.bools(table, "logged")[rows]]
    by_rank = split_by(rows, rank) if len(rows) else ()
    return {int(rank[own[0]]): (value[own].min(), value[own].max()) for own in by_rank}
