"""Steps and phases on the host's timeline, and the few events that describe communications."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr.arrays.grouping import pick, run_starts
from tracecorr.arrays.intervals import Intervals
from tracecorr.readers.profiles.events import Events
from tracecorr.readers.profiles.spill import Spill
from tracecorr.readers.profiles.vocabulary import Kind, Role

# By role, counted from DATA.
PHASES = ("data", "forward", "backward", "optimizer")
STUB_SHARE = 0.25
MOST_OPTIMIZERS = 4


class Marks(NamedTuple):
    role: Ints
    start: Ints
    end: Ints


class Host:
    """With `abutting`, a marked step also takes the time since the one before it."""

    def __init__(self, spill: Spill, abutting: bool = False) -> None:
        sparse, runs = [], []
        self.kept, self.first = 0, 0
        for _, _, events, fresh in spill:
            if not self.kept and len(events):
                self.first = int(events["start"][0])
            self.kept += int(fresh.sum())
            sparse.append(events.compress(fresh & (events["role"] >= Role.STEP)))
            runs.append(_runs(_marks(events, fresh)))
        self._sparse = np.concatenate(sparse)
        marks = _runs(Marks(*map(np.concatenate, zip(*runs, strict=True))))

        phase = marks.role != Role.STEP
        # Operators run with gradients outside the forward pass too, for logging and the like.
        leads_on = pick(marks.role, np.arange(len(phase)) + 1) == Role.BACKWARD
        annotated = np.isin(marks.start, self.having(Role.FORWARD)["start"])
        phase &= (marks.role != Role.FORWARD) | leads_on | annotated
        self.phase = marks.role[phase] - Role.DATA
        self.phases = _disjoint(marks.start[phase], marks.end[phase])

        steps = self.having(Role.STEP)
        # The profiler opens one more step just before it is stopped.
        lengths = steps["end"] - steps["start"]
        if len(steps) > 1:
            working = self.phases.start[self.phase != PHASES.index("data")]
            idle = len(working) and working[-1] < steps["start"][-1]
            steps = steps[:-1] if idle or lengths[-1] < STUB_SHARE * lengths[:-1].min() else steps
        numbers = steps["seq"]
        self.numbered = len(steps) > 0
        if self.numbered:
            first = np.sort(np.unique(numbers, return_index=True)[1])
            self.step, self.steps = (
                numbers[first],
                _disjoint(steps["start"][first], steps["end"][first]),
            )
            follows = np.flatnonzero((np.diff(self.step) == 1) & abutting)
            self.steps.start[follows + 1] = self.steps.end[follows]
        else:
            ends = self.phases.end[self.phase == PHASES.index("optimizer")]
            # Optimizers that take turns on one batch, as in a GAN, make one step between them.
            batch = np.searchsorted(self.phases.start[self.phase == PHASES.index("data")], ends)
            last = np.roll(run_starts(batch), -1)
            ends = ends[last] if MOST_OPTIMIZERS * last.sum() >= len(ends) and batch.any() else ends
            self.step = np.arange(len(ends))
            self.steps = Intervals(np.append(self.first, ends[:-1])[: len(ends)], ends)

    def having(self, *roles: Role) -> Events:
        return self._sparse.compress(np.isin(self._sparse["role"], roles))


def _marks(events: Events, fresh: np.ndarray) -> Marks:
    """Each event that shows a phase. An operator that autograd numbered shows forward."""
    role = events["role"].astype(np.int64)
    role[role == Role.AUTOGRAD] = Role.BACKWARD
    role[role > Role.OPTIMIZER] = Role.NONE
    start, end = events["start"], events["end"]
    owns = (role == Role.DATA) | (role >= Role.BACKWARD)
    elsewhere = Intervals.union(start[owns], end[owns]).holding(start) >= 0
    role[(role == Role.NONE) & (events["kind"] == Kind.OPERATOR) & events["differentiated"]] = (
        Role.FORWARD
    )
    kept = fresh & (role > Role.NONE) & ~((role == Role.FORWARD) & elsewhere)
    return Marks(role[kept], start[kept], end[kept])


def _runs(marks: Marks) -> Marks:
    """Joins neighbours of one phase. Fetching two batches in a row stays two waits."""
    if not len(marks.role):
        return marks
    first = np.flatnonzero(run_starts(marks.role) | (marks.role <= Role.DATA))
    return Marks(marks.role[first], marks.start[first], np.maximum.reduceat(marks.end, first))


def _disjoint(start: Ints, end: Ints) -> Intervals:
    return Intervals(start, np.minimum(end, np.append(start[1:], end[-1:])))
