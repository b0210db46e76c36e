"""From the ranks' calls, laid on one axis, to their phases: evaluation, and where forward was."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracecorr.arrays.columns import NULL, Bools, Categorical, Ints
from tracecorr.arrays.grouping import distinct, group_max, group_min, order_by, pick, run_starts
from tracecorr.arrays.intervals import Axis, Intervals
from tracecorr.infer.names import TRAINING

# What a source may know of a call: it ran without gradients, it began a pass over a loader, its
# model was in training mode, or it never returned.
INFERENCE, NEW_PASS, TRAINING_MODE, UNFINISHED = 1, 2, 4, 8
# Starting a pass over a loader and fetching its first batch, with one to spare for prefetching.
CALLS_BEFORE_EVALUATION = 3


@dataclass(frozen=True)
class Spans:
    """Sorted by start."""

    name: Categorical
    start: Ints
    end: Ints
    flags: Ints

    def take(self, rows: Ints | Bools) -> Spans:
        return Spans(self.name.take(rows), self.start[rows], self.end[rows], self.flags[rows])

    def named(self, *names: str) -> Spans:
        return self.take(np.flatnonzero(self.name.among(*names)))

    def intervals(self) -> Intervals:
        return Intervals.union(self.start, self.end)

    def plus(self, name: str, start: Ints, end: Ints) -> Spans:
        values = list(dict.fromkeys([*self.name.values, name]))
        if not len(start):
            return replace(self, name=Categorical(self.name.codes, values))
        return Spans(
            Categorical(
                np.append(self.name.codes, np.full(len(start), values.index(name))), values
            ),
            np.append(self.start, start),
            np.append(self.end, end),
            np.append(self.flags, np.zeros(len(start), np.int64)),
        ).in_order()

    def in_order(self) -> Spans:
        return self.take(order_by(self.start, -self.end))


def with_evaluation(spans: Spans, axis: Axis, steps: Ints) -> Spans:
    """Turns each stretch of inference, with its data loading, into one "eval" phase.

    `steps` is how many each rank has.
    """
    calls = spans.named(*TRAINING)
    rank = axis.rank(calls.start)
    is_data = calls.name.among("data")
    inference = calls.name.among("forward") & (calls.flags & INFERENCE > 0)
    # A frozen teacher also runs without gradients, but in most steps and on the training batch.
    deciding = np.flatnonzero(~calls.name.among("forward"))
    following = np.searchsorted(deciding, np.arange(len(is_data)))
    trains = ~pick(is_data[deciding], following, True) & (pick(rank[deciding], following) == rank)
    taught = rank[deciding[distinct(following[inference & trains])]]
    inference &= ~(trains & (np.bincount(taught, minlength=len(steps)) > steps / 2)[rank])

    work = np.flatnonzero(~is_data)
    edges = np.flatnonzero(run_starts(rank[work], inference[work]))
    stretches = inference[work[edges]]
    first = work[edges[stretches]]
    last = work[np.append(edges[1:], len(work))[: len(edges)][stretches] - 1]
    start, loading = calls.start[first], np.ones(len(first), bool)
    for back in range(1, CALLS_BEFORE_EVALUATION + 1):
        loading &= pick(is_data, first - back, False) & (pick(rank, first - back) == rank[first])
        opens = loading & (pick(calls.flags, first - back, 0) & NEW_PASS > 0)
        start = np.where(opens, pick(calls.start, first - back), start)
        loading &= ~opens

    # With neither eval mode nor a loader it may as well be acting in an environment, or sampling.
    signs = np.append(0, np.cumsum(is_data | (calls.flags & TRAINING_MODE == 0)))
    evident = (signs[last + 1] > signs[first]) | (start < calls.start[first])

    marked = spans.named("eval")
    evaluation = Intervals.union(
        np.append(marked.start, start[evident]), np.append(marked.end, calls.end[last[evident]])
    )
    absorbed = spans.name.among(*TRAINING, "eval") & (evaluation.holding(spans.start) >= 0)
    return spans.take(~absorbed).plus("eval", *evaluation)


def inferred_forward(spans: Spans, axis: Axis, first_step_start: Ints) -> Intervals:
    """The gaps before backward, where the model's own call is hidden inside compiled code."""
    calls, size = spans.named(*TRAINING, "eval", "checkpoint"), len(first_step_start)
    rank, forward = axis.rank(calls.start), calls.name.among("forward")
    backward = np.flatnonzero(calls.name.among("backward"))
    seen, needed = (np.bincount(rank[rows], minlength=size) for rows in (forward, backward))
    backward = backward[(seen * 2 < needed)[rank[backward]]]
    backward = backward[pick(np.where(forward, rank, -1), backward - 1) != rank[backward]]
    start = np.maximum(pick(calls.end, backward - 1, NULL), first_step_start[rank[backward]])
    return Intervals.union(start, calls.start[backward])


def first_step_start(spans: Spans, axis: Axis, ends: Ints, started: Ints) -> Ints:
    """Each rank's first training work after it joined its job; `ends` are those of the steps."""
    size, never = len(started), -(NULL + 1)
    limit = group_min(axis.rank(ends), ends, size)
    last = np.maximum(group_max(axis.rank(spans.end), spans.end, size), started)
    limit = np.where(limit == never, last, limit)
    joined = spans.named("process_group_init").end
    joined = joined[joined <= limit[axis.rank(joined)]]
    ready = np.maximum(group_max(axis.rank(joined), joined, size), started)
    work = spans.named(*TRAINING, "train_step").start
    first = pick(work, np.searchsorted(work, ready), never)
    return np.where(first < limit, first, np.minimum(ready, limit))
