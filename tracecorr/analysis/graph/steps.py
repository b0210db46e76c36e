"""The job's steps as a grid of ranks by steps, and which of them count."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph import pace
from tracecorr.analysis.thresholds.sampling import SAMPLED_SHARE, SAMPLED_SPELLS
from tracecorr.arrays import columns, series
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import find, group_max, group_min, group_sum, pick
from tracecorr.model.run import Run


class Steps:
    """`rank` and `step` are indices into the grid, one for each row of the steps table.

    The `training` steps count, and the `steady` ones are examined. They differ only in a sampled
    run, where a sum over the steady steps must give each its `weight`.
    """

    def __init__(self, run: Run, ranks: Ints) -> None:
        table = run.steps
        self.numbers, self.step = np.unique(columns.ints(table, "step"), return_inverse=True)
        self.rank = find(ranks, columns.ints(table, "rank"))
        self.start, self.end = columns.ints(table, "start_ns"), columns.ints(table, "end_ns")
        self.present = np.zeros((len(ranks), len(self.numbers)), bool)
        self.present[self.rank, self.step] = True
        # The steps that every rank has.
        self.shared: Bools = np.logical_and.reduce(self.present)
        lengths = self.end - self.start
        self.duration: Floats = np.bincount(self.step, lengths) / np.bincount(self.step)
        self.from_launch = "init" in columns.categorical(run.phases, "name").values
        least = max(int(self.from_launch), self._until_begun())
        self.warmup = 0 if run.cut_before else warmup_steps(self.duration, least)
        self.steady: Bools = np.arange(len(self.numbers)) >= self.warmup
        self.steady[self.step[columns.bools(table, "profiled")]] = False
        if not run.cut_after and self._ends_in_shutdown(run, ranks):
            self.steady[-1] = False
        captures = columns.categorical(run.phases, "name").among("graph_capture")
        self.capturing: Bools = np.isin(self.numbers, columns.ints(run.phases, "step")[captures])
        self.steady &= ~self.capturing
        # Steps that would count, had their collectives been recorded and their GPUs' times read.
        self.untimed: Bools = np.zeros(len(self.numbers), bool)
        self.untimed[self.step[columns.bools(table, "untimed")]] = True
        self.untimed &= self.steady
        self.steady &= ~self.untimed
        # Those in which all ranks can be set side by side.
        self.compared: Bools = self.steady & self.shared
        self.sampled = self._is_sampled(run)
        self.training: Bools = self.steady | self.untimed if self.sampled else self.steady
        # The examined step that stands in for each, and for how many each one does.
        self.stand_in: Ints = np.arange(len(self.numbers))
        self.weight: Ints = np.ones(len(self.numbers), np.int64)
        # Each one's duration without the cost of timing it, and that of all that it stands for.
        self.net = self._stood_for = self.duration

    def weigh(self, stand_in: Ints, net: Floats, duration: Floats) -> None:
        self.stand_in, self.net = stand_in, net
        self.weight = np.bincount(stand_in, minlength=len(stand_in))
        self._stood_for = group_sum(stand_in, duration, len(stand_in))

    def _is_sampled(self, run: Run) -> bool:
        """A few steps may be untimed by mishap, as when a GPU's times were not read at exit."""
        if not (self.untimed.any() and self.steady.any()):
            return False
        many = len(series.spells(self.untimed)[0]) >= SAMPLED_SPELLS
        counted = (columns.ints(run.steps, "unrecorded_collectives") > 0).any()
        return bool(counted or (many and self.untimed.mean() >= SAMPLED_SHARE))

    def _until_begun(self) -> int:
        """How many steps to leave out if the ranks began their first shared one far apart.

        The early ranks wait out the others' start-up in it, however few they are.
        """
        shared = np.flatnonzero(self.shared)
        late = self._far_apart(shared, self.start) and shared[0] < len(self.numbers) // 2
        return int(shared[0]) + 1 if late else 0

    def _ends_in_shutdown(self, run: Run, ranks: Ints) -> bool:
        """Whether some ranks' last step lasts until others have come to a call after their own."""
        if not self._far_apart(np.flatnonzero(self.shared)[::-1], self.end) or not self.shared[-1]:
            return False
        last = self.step == len(self.numbers) - 1
        ended = group_max(self.rank[last], self.end[last], len(ranks))
        rank, step, start = columns.ints_of(run.communications, "rank", "step", "start_ns")
        rank, start = find(ranks, rank[step == NULL]), start[step == NULL]
        return bool(((start >= ended[rank]) & (start < ended.max())).any())

    def _far_apart(self, steps: Ints, time: Ints) -> bool:
        """Whether ranks' times differ much more in the first of these steps than in the next."""
        steps = steps[: 1 + thresholds.WARMUP_LOOKAHEAD]
        if len(steps) < 3:
            return False
        rows = np.flatnonzero((self.step >= steps.min()) & (self.step <= steps.max()))
        cells = self.step[rows], time[rows], int(steps.max()) + 1
        spread = group_max(*cells)[steps] - group_min(*cells)[steps]
        beyond = spread[0] - np.quantile(spread[1:], 0.75)
        return bool(beyond > thresholds.LATE_START_SHARE * np.median(self.duration[steps[1:]]))

    @property
    def training_ns(self) -> float:
        return float(self.duration[self.training].sum())

    @property
    def mean_s(self) -> float:
        """0 if no step counts."""
        return self.training_ns / max(int(self.training.sum()), 1) / 1e9

    @property
    def steady_by_rank(self) -> Ints:
        counts: Ints = self.present[:, self.training].sum(axis=1)
        return counts

    @property
    def typical_ns(self) -> float:
        return float(np.median(self.net[self.training]))

    def total(self, by_step: Floats | Bools) -> float:
        """Over the whole run, of what each examined step has."""
        return float((by_step * self.weight).sum())

    def time_in(self, examined: Bools) -> float:
        """Of all the steps that these stand for."""
        return float(self._stood_for[examined].sum())

    def weight_of(self, step: Ints) -> Ints | int:
        """What lies in no step counts once."""
        return np.append(self.weight, 1)[step] if self.sampled else 1

    @property
    def fully_timed(self) -> Bools:
        full = np.ones(len(self.numbers), bool)
        if self.sampled:
            full[self.training] = pace.fully_timed(self.steady[self.training])
        return full

    def levelling(self, times: Floats, known: Bools) -> Floats:
        """What to add to these times of the known steps, to undo changes in the cost of timing."""
        if not self.sampled:
            return np.zeros(len(times))
        return pace.levelling(times, self.fully_timed[known], (self.duration - self.net)[known])

    def grid(self, values: Floats) -> Floats:
        """From a value for each row of the steps table; NaN where a rank lacks the step."""
        grid = np.full(self.present.shape, np.nan)
        grid[self.rank, self.step] = values
        return grid

    def summed(self, rank: Ints, step: Ints, values: Ints | Floats) -> Floats:
        """By rank and step. What has no step is left out."""
        cell = np.where(step < 0, -1, rank * len(self.numbers) + step)
        return group_sum(cell, values, self.present.size).reshape(self.present.shape)

    def counts(self, numbers: Ints) -> Bools:
        """Whether what happened in these steps counts. Warm-up does not, nor steps that our own
        profiler slowed, that captured a graph, or that were not timed. What lies in no step counts
        only in a job that has none."""
        if not len(self.numbers):
            return np.ones(len(numbers), bool)
        counted: Bools = pick(self.steady, find(self.numbers, numbers), False)
        return counted


def warmup_steps(duration: Floats, least: int) -> int:
    steps = min(least, len(duration))
    while steps < len(duration) // 2:
        following = np.median(duration[steps + 1 : steps + 1 + thresholds.WARMUP_LOOKAHEAD])
        if duration[steps] <= thresholds.WARMUP_FACTOR * following:
            break
        steps += 1
    return steps
