"""The job's steps as a grid of ranks by steps, and which of them count."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import find, pick
from tracecorr.model.run import Run

# A leading step is warm-up if it takes this much longer than the steps just after it. Judging by
# those, not by the whole run, keeps a fault that is there from the start out of the warm-up.
WARMUP_FACTOR = 1.3
WARMUP_LOOKAHEAD = 10


class Steps:
    """`rank` and `step` are indices into the grid, one for each row of the steps table."""

    def __init__(self, run: Run, ranks: Ints) -> None:
        table = run.steps
        self.numbers, self.step = np.unique(columns.ints(table, "step"), return_inverse=True)
        self.rank = find(ranks, columns.ints(table, "rank"))
        self.start, self.end = columns.ints(table, "start_ns"), columns.ints(table, "end_ns")
        self.present = np.zeros((len(ranks), len(self.numbers)), bool)
        self.present[self.rank, self.step] = True
        self.duration: Floats = np.bincount(self.step, self.end - self.start) / np.bincount(
            self.step
        )
        self._from_launch = "init" in columns.categorical(run.phases, "name").values
        self.warmup = _warmup(self.duration, least=int(self._from_launch))
        self.steady: Bools = np.arange(len(self.numbers)) >= self.warmup
        self.steady[self.step[columns.bools(table, "profiled")]] = False
        captures = columns.categorical(run.phases, "name").among("graph_capture")
        self.steady[np.isin(self.numbers, columns.ints(run.phases, "step")[captures])] = False
        # Steps that would count, had the GPUs' times within them been read.
        self.untimed: Bools = np.zeros(len(self.numbers), bool)
        self.untimed[self.step[columns.bools(table, "untimed")]] = True
        self.untimed &= self.steady
        self.steady &= ~self.untimed

    @property
    def training_ns(self) -> float:
        return float(self.duration[self.steady].sum())

    @property
    def mean_s(self) -> float | None:
        count = int(self.steady.sum())
        return self.training_ns / count / 1e9 if count else None

    @property
    def typical_ns(self) -> float:
        return float(np.median(self.duration[self.steady]))

    def counts(self, numbers: Ints) -> Bools:
        """Whether what happened in these steps counts. Start-up, warm-up and shutdown do not,
        nor steps that our own profiler slowed, that captured a graph, or that were not timed."""
        outside = not (self._from_launch and len(self.numbers))
        return np.where(
            numbers == NULL, outside, pick(self.steady, find(self.numbers, numbers), outside)
        )


def _warmup(duration: Floats, least: int) -> int:
    steps = min(least, len(duration))
    while steps < len(duration) // 2:
        following = np.median(duration[steps + 1 : steps + 1 + WARMUP_LOOKAHEAD])
        if duration[steps] <= WARMUP_FACTOR * following:
            break
        steps += 1
    return steps
