"""Infers steps, where nothing marks them, from how the loop communicates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import group_ids, group_max, pick, run_starts
from tracecorr.infer import periods
from tracecorr.readers.formats.recorded import phases
from tracecorr.readers.formats.recorded.log import Log, Records
from tracecorr_collectors import records


def step_bounds(logs: Sequence[Log]) -> dict[Log, Ints]:
    """For each rank, its first step's start and each step's end. Empty unless all agree."""
    # In an excerpt, they could not be counted from the start.
    if any(log.has_steps or log.notes["excerpt"] for log in logs):
        return {}
    for found in _guesses(logs):
        counts = [len(bounds) - 1 for bounds in found]
        if min(counts) >= max(periods.LEAST_STEPS, max(counts) - 1):
            return dict(zip(logs, found, strict=True))
    return {}


def _guesses(logs: Sequence[Log]) -> Iterator[list[Ints]]:
    """The surest first."""
    every = [log.records() for log in logs]
    # A pipeline's stages communicate after each microbatch, and not at the same time.
    if not any(map(_has_messages, logs)):
        yield [_by_gradients(log, recorded) for log, recorded in zip(logs, every, strict=True)]
    for with_sizes in (True, False):
        yield [_by_repetition(recorded, with_sizes) for recorded in every]


def _has_messages(log: Log) -> bool:
    channels = (value for value in log.names.values() if isinstance(value, dict))
    return any(channel.get("op") in ("send", "recv") for channel in channels)


def _by_gradients(log: Log, recorded: Records) -> Ints:
    """For a loop with no optimizer: a step ends with the collectives that follow its gradients."""
    calls = phases.recorded_spans(log, recorded).named(*phases.TRAINING)
    closing = calls.name.among("backward")
    if not closing.any():  # as with gradients made by hand, or torch.autograd.grad in format 1
        closing = calls.name.among("forward") & (calls.flags & records.INFERENCE == 0)
    issued = recorded[records.ISSUE]["time"]
    call = np.searchsorted(calls.start, issued, "right") - 1
    rows = np.flatnonzero(pick(closing, call, False))
    rows = rows[np.roll(run_starts(call[rows]), -1)]
    if not len(rows):
        return np.empty(0, np.int64)
    ends = np.maximum(_done(recorded)[rows], calls.end[call[rows]])
    # A collective that is awaited later overlaps the next step.
    ends = np.minimum(ends, pick(calls.start, call[rows] + 1, -(NULL + 1)))
    bounds: Ints = np.append(calls.start[0], ends)
    return bounds


def _done(recorded: Records) -> Ints:
    """For each operation, when the rank had it and all before it behind it."""
    issues, awaits = recorded[records.ISSUE], recorded[records.AWAIT]
    order = np.argsort(issues["ref"])
    row = pick(order, np.searchsorted(issues["ref"][order], awaits["ref"]), 0)
    return periods.all_ended(issues["time"], group_max(row, awaits["time"], len(issues)))


def _by_repetition(recorded: Records, with_sizes: bool) -> Ints:
    issues = recorded[records.ISSUE]
    # For a collective `b` counts up, and for a message its upper half is the peer.
    symbols = group_ids(issues["name"], issues["b"] >> 32, issues["a"] * with_sizes)
    return periods.step_bounds(symbols, issues["time"], _done(recorded))
