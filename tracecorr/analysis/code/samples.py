"""The time under each stack in some ranks' steps, without what only waits for a peer or a GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.analysis.thresholds.code import MOST_SAMPLES, STARVING_SAMPLES, STARVING_SHARE
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import find, group_ids, pick
from tracecorr.model import frames
from tracecorr.model.frames import Stack

# A host may wait for its GPU in the phases that point to these.
MAY_AWAIT_GPU = ("compute", "unknown", "evaluation")


class Tally(NamedTuple):
    """Seconds a step. `size` samples stand for `total_s`, of which some may be under no stack."""

    seconds: dict[Stack, float]
    total_s: float
    size: float

    def share(self, seconds: float) -> float:
        return min(seconds / self.total_s, 1) if self.total_s else 0

    def bounds(self, seconds: float, errors: float) -> tuple[float, float]:
        """Wilson's interval for some of the time."""
        share, size, square = self.share(seconds), self.size, errors**2
        middle = share * size + square / 2
        reach = errors * (size * share * (1 - share) + square / 4) ** 0.5
        low, high = ((middle + each) / (size + square) * self.total_s for each in (-reach, reach))
        return low, high


NOTHING = Tally({}, 0, 0)


class Samples:
    """Those in a job's steps. `cells` are always a grid of its ranks by steps."""

    def __init__(self, job: Attribution) -> None:
        self.job, graph, work, table = job, job.graph, job.work, job.run.stack_samples
        self._stacks = frames.Stacks(job.run.stack_frames)
        step = find(graph.steps.numbers, columns.ints(table, "step"))
        table, self._step = columns.take(table, step >= 0), step[step >= 0]
        self._rank = find(graph.ranks, columns.ints(table, "rank"))
        self._worker, self._weight, self._stack, self._busy = columns.ints_of(
            table, "worker", "weight_ns", "stack", "gpu_busy"
        )
        self._phase = columns.categorical(table, "phase")
        # An idle GPU is where its host is, so these labels hold for all but a busy one's samples.
        place = graph.axis.place(self._rank, columns.ints(table, "time_ns"))
        piece = np.searchsorted(work.start, place, "right") - 1
        self._label = work.label._replace(codes=pick(work.label.codes, piece, -1))
        self._timed = ~graph.steps.untimed[self._step]

    @cached_property
    def on_gpu(self) -> bool:
        ranks = self.job.run.ranks
        return ranks["gpu"].null_count < len(ranks) or bool((self._busy != NULL).any())

    @cached_property
    def sampled_ranks(self) -> Bools:
        found: Bools = np.isin(np.arange(len(self.job.graph.ranks)), self._rank[self._worker == 0])
        return found

    def time_s(self, cells: Bools, labels: tuple[str, ...]) -> float:
        """A step's, as the records have it."""
        work = self.job.work
        return float(work.grid(work.label.among(*labels))[cells].mean()) / 1e9

    def working(self, cells: Bools, labels: tuple[str, ...], slow: Bools | None = None) -> Tally:
        """The training threads, under these labels.

        On a GPU, a line also counts wherever it starves the GPUs of the `slow` cells.
        """
        rows = self._rows(cells)
        if self.on_gpu:
            judged = self._rows(cells if slow is None else cells | slow)
            return self._tally(rows, self._step_s(cells), self._starving(rows, judged, labels))
        rows = _fewer(rows[self._label.among(*labels)[rows]])
        return self._tally(rows, self.time_s(cells, labels), ~self._waits(rows))

    def elsewhere(self, cells: Bools, labels: tuple[str, ...]) -> Tally:
        """The training threads, in the rest of the step."""
        rows = self._rows(cells)
        outside = ~self._label.among(*labels) & (self._busy != 1)
        return self._tally(rows, self._step_s(cells), outside[rows])

    def workers(self, cells: Bools) -> Tally:
        """Summed over each rank's. An idle one leaves no sample, so its rank's keep the time."""
        cells = self._with_lulls(cells)
        within = cells[self._rank, self._step]
        ticks, rows = (np.flatnonzero(within & ((self._worker > 0) == e)) for e in (False, True))
        if not len(ticks):
            return NOTHING
        busy, step_s = self._weight[rows].sum() / self._weight[ticks].sum(), self._step_s(cells)
        seconds = self._tally(_fewer(rows), float(busy) * step_s).seconds
        turns = max(float(self._worker.max()), float(busy))
        return Tally(seconds, turns * step_s, min(_size(self._weight[ticks]), MOST_SAMPLES))

    def busy_workers(self, cells: Bools, labels: tuple[str, ...]) -> float:
        """How many of a rank's are at work while it is under these labels."""
        within = cells[self._rank, self._step] & self._label.among(*labels)
        ticks, busy = np.bincount(self._worker[within] > 0, self._weight[within], 2)
        return float(busy / max(ticks, 1))

    def _with_lulls(self, cells: Bools) -> Bools:
        """Workers that cannot keep up deliver together, and make only every Nth step wait."""
        most = int(self._worker.max(initial=0))
        at, far = np.arange(cells.shape[1]), 2 * (cells.shape[1] + most)
        before = np.maximum.accumulate(np.where(cells, at, -far), axis=1)
        after = np.minimum.accumulate(np.where(cells, at, far)[:, ::-1], axis=1)[:, ::-1]
        found: Bools = (after - before <= most) & self.job.graph.steps.present
        return found

    def _rows(self, cells: Bools) -> Ints:
        return np.flatnonzero(cells[self._rank, self._step] & (self._worker == 0))

    def _step_s(self, cells: Bools) -> float:
        steps = self.job.graph.steps
        return float((steps.end - steps.start)[cells[steps.rank, steps.step]].mean()) / 1e9

    def _tally(self, rows: Ints, total_s: float, counted: Bools | None = None) -> Tally:
        weight = self._weight[rows].astype(float)
        kept = _fewer(np.arange(len(rows)) if counted is None else np.flatnonzero(counted))
        whole = weight.sum() if counted is None else weight[counted].sum()
        scale = float(total_s * whole / max(weight.sum() * weight[kept].sum(), 1))
        seconds: dict[Stack, float] = defaultdict(float)
        for stack, ns in zip(self._stack[rows[kept]].tolist(), weight[kept].tolist(), strict=True):
            seconds[self._stacks[stack]] += ns * scale
        return Tally(dict(seconds), total_s, _size(weight))

    def _by_stack(self, rows: Ints, key: Callable[[Stack], Hashable]) -> Ints:
        """One number for the rows whose stacks have the same key."""
        ids, which = np.unique(self._stack[rows], return_inverse=True)
        numbers: dict[Hashable, int] = {}
        keys = (key(self._stacks[each]) for each in ids.tolist())
        return np.array([numbers.setdefault(each, len(numbers)) for each in keys], np.int64)[which]

    def _waits(self, rows: Ints) -> Bools:
        """An untimed step records no waits, so the timed ones must say which stacks are waits."""
        if self._timed[rows].all():
            return np.zeros(len(rows), bool)
        ids, which = np.unique(self._stack[rows], return_inverse=True)
        known = self._timed & (self._worker == 0)
        at, blocked = find(ids, self._stack[known]), self._label.among(BLOCKED)[known]
        votes = np.bincount(at[at >= 0], 2 * blocked[at >= 0] - 1, len(ids))
        calls = np.array([_communicates(self._stacks[each]) for each in ids.tolist()])
        found: Bools = ~self._timed[rows] & ((votes > 0) | (calls & (votes == 0)))[which]
        return found

    def _starving(self, rows: Ints, judged: Ints, labels: tuple[str, ...]) -> Bools:
        """A host that waits for its GPU finds it busy. A line that finds it idle counts whole,
        with its part that the GPU's queue hides, and in the steps that were not timed."""
        idle = (self._busy == 0) & self._label.among(*labels)
        safe = {causes.of(label) for label in labels}.difference(MAY_AWAIT_GPU)
        found = idle | self._phase.among(*(e for e in self._phase.values if causes.of(e) in safe))
        judged = _fewer(judged[self._busy[judged] != NULL])
        unsure = rows[~found[rows] & (self._busy[rows] != 0)]
        # Only stacks that share a phase with an idle sample need their frames looked up.
        unsure = unsure[np.isin(self._phase.codes[unsure], self._phase.codes[judged[idle[judged]]])]
        both = np.append(judged, unsure)
        line = group_ids(self._by_stack(both, _calling_line), self._phase.codes[both])
        of_judged, of_unsure = np.split(line, [len(judged)])
        seen, starved = (np.bincount(of_judged, w, len(both)) for w in (None, idle[judged]))
        found[unsure] = (starved >= np.maximum(STARVING_SAMPLES, STARVING_SHARE * seen))[of_unsure]
        counted: Bools = found[rows]
        return counted


def _fewer(rows: Ints) -> Ints:
    return rows[:: max(-(-len(rows) // MOST_SAMPLES), 1)]


def _size(weight: Ints | Floats) -> float:
    """As many samples of equal weight would tell as much."""
    return float(weight.sum(dtype=float) ** 2 / max(np.square(weight, dtype=float).sum(), 1))


def _calling_line(stack: Stack) -> Hashable:
    return next((each for each in reversed(stack) if not frames.is_plumbing(each.file)), None)


def _communicates(stack: Stack) -> bool:
    return any(each.file.endswith("/torch/distributed/distributed_c10d.py") for each in stack)
