"""A run's steps as a bounded number of blocks, with the time that each spent on what."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.pace import levelling
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.pace import Pace, roles
from tracecorr.analysis.thresholds.windows import LEAST_SERIES_SHARE, MOST_BLOCKS, MOST_KINDS
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import group_ids, group_max, group_min, group_sum, split_by

# What a series sums: ("phase", label), the "length" or "count" of transfers (and their operation
# and the power of two of their size), or one of the three below. Elements are the batches'.
Key = tuple[str | int, ...]
STEPS, DURATION, ELEMENTS = ("steps",), ("duration",), ("elements",)
# In a sampled run, times are as if all steps were timed. These are what that would cost, where it
# is known, and how many of the steps lie outside the stretches that were.
COST, LONE = ("cost",), ("lone",)
# In how many steps some rank saved one. Those of steps that do not count go to the next block.
CHECKPOINTS = ("checkpoints",)


@dataclass(frozen=True)
class Paces:
    """A block is the steps that count, among `width` in a row. Times are nanoseconds."""

    width: int
    first: Ints
    last: Ints
    # When each began and ended, on the shared clock.
    start: Ints
    end: Ints
    sums: dict[Key, Floats]
    pipeline: bool

    @classmethod
    def of(cls, job: Attribution, within: range | None = None) -> Paces:
        steps = job.graph.steps
        size, kept = len(steps.numbers), steps.compared
        sums: dict[Key, Floats] = {STEPS: np.ones(size), DURATION: steps.duration}
        if verdict.replayable(job) and kept.any():
            sums |= _phases(job) | _transfers(job)
            sums[ELEMENTS] = np.nansum(job.batch_elements, axis=0)
        start, end = (
            group_min(steps.step, steps.start, size),
            group_max(steps.step, steps.end, size),
        )
        first = last = steps.numbers
        if sample := job.stand_ins:
            # Each usual timed step is a block, of the steps around it. Spikes are judged apart.
            near, count = sample.near, group_sum(sample.near, steps.training, size)
            kept, sums = kept & sample.usual, {key: each * count for key, each in sums.items()}
            cost = steps.duration - steps.net
            sums |= {COST: cost * count, LONE: ~steps.fully_timed * count}
            sums[DURATION] = group_sum(near, sample.pace, size) + sums[COST]
            first, start = (group_min(near, each, size) for each in (first, start))
            last, end = (group_max(near, each, size) for each in (last, end))
        if kept.any() and len(saved := _checkpoints(job)):
            rows = np.flatnonzero(kept)
            block = rows[np.searchsorted(end[rows], saved, "right").clip(max=len(rows) - 1)]
            sums[CHECKPOINTS] = np.bincount(block, minlength=size).astype(float)
        if within is not None:
            kept = kept & (last >= within.start) & (first < within.stop)
        own = {key: np.nan_to_num(values[kept]) for key, values in sums.items()}
        edges = first[kept], last[kept], start[kept], end[kept]
        return cls(1, *edges, own, job.replicas.pipeline)._bounded()

    def __add__(self, later: Paces) -> Paces:
        both, names = (self, later), ("first", "last", "start", "end")
        edges = (np.concatenate([getattr(each, name) for each in both]) for name in names)
        first, last, start, end = edges
        sums = {
            key: np.concatenate([each.sums.get(key, np.zeros(len(each.first))) for each in both])
            for key in self.sums | later.sums
        }
        width, pipeline = max(self.width, later.width), self.pipeline or later.pipeline
        return Paces(width, first, last, start, end, sums, pipeline)._bounded()

    def within(self, steps: range) -> Paces:
        """The blocks that hold any of those."""
        kept = (self.last >= steps.start) & (self.first < steps.stop)
        edges = self.first[kept], self.last[kept], self.start[kept], self.end[kept]
        return Paces(self.width, *edges, {k: v[kept] for k, v in self.sums.items()}, self.pipeline)

    def mean(self, key: Key) -> Floats:
        """Of a step in each block."""
        means = self.sums[key] / self.sums[STEPS]
        if LONE in self.sums and key[0] in ("phase", *DURATION):
            return means + levelling(means, self.mean(LONE) < 0.5, self.mean(COST))
        return means

    def durations(self) -> Floats:
        """Of a step in each block, without the usual cost of timing."""
        lone = self.sums[LONE] > 0 if LONE in self.sums else np.zeros(0, bool)
        return self.mean(DURATION) - (np.median(self.mean(COST)[lone]) if lone.any() else 0)

    def time_in(self, cause: str) -> Floats:
        """A step's transfers for "network", and otherwise its phases with that cause, or all."""
        keys = [key for key in self.sums if key[0] == ("length" if cause == "network" else "phase")]
        own = [key for key in keys if causes.of(str(key[1])) == cause] or keys
        return sum(map(self.mean, own), np.zeros(len(self.first)))

    def _bounded(self) -> Paces:
        width = self.width
        while len(self.first) and np.ptp(self.first) // width >= MOST_BLOCKS:
            width *= 2
        if width == 1:
            return self
        block = group_ids(self.first // width)
        size = int(block.max(initial=-1)) + 1
        return Paces(
            width,
            group_min(block, self.first, size),
            group_max(block, self.last, size),
            group_min(block, self.start, size),
            group_max(block, self.end, size),
            {key: group_sum(block, values, size) for key, values in self.sums.items()},
            self.pipeline,
        )


def _phases(job: Attribution) -> dict[Key, Floats]:
    """The quick ranks' time, which a straggler leaves as it is."""
    search, least = Search(job), LEAST_SERIES_SHARE * job.graph.steps.training_ns
    time = zip(job.work.label.values, job.work.steady_by_label.max(axis=0), strict=True)
    labels = [label for label, ns in time if ns >= least and label != BLOCKED]
    return {
        ("phase", label): Pace(search, (label,), search.once(roles)).recorded for label in labels
    }


def _checkpoints(job: Attribution) -> Ints:
    """When the first began, in each step that has one."""
    name = columns.categorical(job.run.phases, "name")
    saves = name.among(*(each for each in name.values if causes.of(each) == "checkpoint"))
    step, start = (each[saves] for each in columns.ints_of(job.run.phases, "step", "start_ns"))
    ids = group_ids(step)
    return group_min(ids, start, int(ids.max(initial=-1)) + 1)


def _transfers(job: Attribution) -> dict[Key, Floats]:
    """A count is for a mean rank."""
    transfers, size = job.transfers, len(job.graph.steps.numbers)
    rows = np.flatnonzero(transfers.timed & transfers.in_steps)
    power = np.frexp(transfers.bytes.clip(0))[1].astype(np.int64)
    kinds = split_by(rows, group_ids(transfers.op.codes, power))
    found: dict[Key, Floats] = {}
    for own in sorted(kinds, key=lambda own: -transfers.length[own].sum())[:MOST_KINDS]:
        kind = transfers.op.values[transfers.op.codes[own[0]]], int(power[own[0]])
        weight = transfers.members[own] / len(job.graph.ranks)
        found[("count", *kind)] = group_sum(transfers.step[own], weight, size)
        found[("length", *kind)] = group_sum(
            transfers.step[own], weight * transfers.length[own], size
        )
    return found
