"""From a rank's recorded calls to its phases: which were evaluation, and where forward was."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tracecorr.arrays.columns import NULL, Bools, Categorical, Ints
from tracecorr.arrays.grouping import among, distinct, order_by, pick, run_starts
from tracecorr.arrays.intervals import Intervals
from tracecorr.readers.formats.recorded.log import Log, Records
from tracecorr_collectors import records

TRAINING = ("data", "forward", "backward", "optimizer")
UNFINISHED = 0x100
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


def name_column(log: Log, numbers: Ints) -> Categorical:
    used = distinct(numbers)
    values, codes = np.unique([log.name(number) for number in used.tolist()], return_inverse=True)
    return Categorical(codes.astype(np.int64)[np.searchsorted(used, numbers)], values.tolist())


def recorded_spans(log: Log, recorded: Records) -> Spans:
    ends, begins = recorded[records.END], recorded[records.BEGIN]
    open_ended = begins.compress(~among(begins["time"], ends["a"]))
    last = max(
        int(rows["time"].max(initial=log.process["started_ns"])) for rows in recorded.values()
    )
    return Spans(
        name_column(log, np.append(ends["name"], open_ended["name"])),
        np.append(ends["a"], open_ended["time"]),
        np.append(ends["time"], np.full(len(open_ended), last)),
        np.append(ends["flags"], open_ended["flags"].astype(np.int64) | UNFINISHED),
    ).in_order()


def with_evaluation(spans: Spans, steps: int) -> Spans:
    """Turns each stretch of inference, with its data loading, into one "eval" phase."""
    calls = spans.named(*TRAINING)
    is_data = calls.name.among("data")
    inference = calls.name.among("forward") & (calls.flags & records.INFERENCE > 0)
    # A frozen teacher also runs without gradients, but in most steps and on the training batch.
    deciding = np.flatnonzero(~calls.name.among("forward"))
    following = np.searchsorted(deciding, np.arange(len(is_data)))
    trains = ~pick(is_data[deciding], following, True)
    if len(np.unique(following[inference & trains])) > steps / 2:
        inference &= ~trains

    work = np.flatnonzero(~is_data)
    edges = np.flatnonzero(run_starts(inference[work]))
    stretches = inference[work[edges]]
    first = work[edges[stretches]]
    last = work[np.append(edges[1:], len(work))[: len(edges)][stretches] - 1]
    start, loading = calls.start[first], np.ones(len(first), bool)
    for back in range(1, CALLS_BEFORE_EVALUATION + 1):
        loading &= pick(is_data, first - back, False)
        opens = loading & (pick(calls.flags, first - back, 0) & records.NEW_PASS > 0)
        start = np.where(opens, pick(calls.start, first - back), start)
        loading &= ~opens

    # With neither eval mode nor a loader it may as well be acting in an environment, or sampling.
    signs = np.append(0, np.cumsum(is_data | (calls.flags & records.TRAINING_MODE == 0)))
    evident = (signs[last + 1] > signs[first]) | (start < calls.start[first])

    marked = spans.named("eval")
    evaluation = Intervals.union(
        np.append(marked.start, start[evident]), np.append(marked.end, calls.end[last[evident]])
    )
    absorbed = spans.name.among(*TRAINING, "eval") & (evaluation.holding(spans.start) >= 0)
    return spans.take(~absorbed).plus("eval", *evaluation)


def inferred_forward(spans: Spans, first_step_start: int) -> Intervals:
    """The gaps before backward, where the model's own call is hidden inside compiled code."""
    calls = spans.named(*TRAINING, "eval", "checkpoint")
    backward = np.flatnonzero(calls.name.among("backward"))
    if calls.name.among("forward").sum() * 2 >= len(backward):
        backward = backward[:0]
    backward = backward[~pick(calls.name.among("forward"), backward - 1, False)]
    start = np.maximum(pick(calls.end, backward - 1, NULL), first_step_start)
    return Intervals.union(start, calls.start[backward])
