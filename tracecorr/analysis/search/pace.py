"""The time that even the quick ranks spend under some labels, step by step, for the same work."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.analysis.replay.simulator import Amounts
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.delays import Labels
from tracecorr.analysis.thresholds.past import (
    LARGE_BATCH_QUANTILE,
    LENGTH_POWER,
    NEARBY_STEPS,
    OWN_DELAY_MARGIN,
    QUICK_RANK_QUANTILE,
    SAMPLES_POWER,
    STAGE_MARGIN,
)
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_ids, group_sum, split_by


class Batches(NamedTuple):
    """Logarithms of the batches' samples and of their length, by rank and step; 0 at the median."""

    sizes: list[Floats]
    powers: list[float]

    def growth(self, slow: Bools, usual: Bools) -> float:
        """How many times as long the slow steps may take for holding more than usual ones do."""
        more = [
            size[:, slow].mean() - np.quantile(size[:, usual].mean(axis=0), LARGE_BATCH_QUANTILE)
            for size in self.sizes
        ]
        return float(np.exp(np.dot(np.clip(more, 0, None), self.powers)))


def batches(search: Search) -> Batches:
    job, steps = search.job, search.job.graph.steps
    dimensions, sizes = columns.flattened(job.run.steps, "batch_shape")
    samples = columns.floats(job.run.steps, "samples")
    known = np.flatnonzero(dimensions)
    if not len(known) and np.isnan(samples).all():
        return Batches([], [])
    logs, length = np.log(sizes.clip(1)), np.full(len(samples), np.nan)
    samples = np.log(samples.clip(1))
    if len(known):
        starts = (np.cumsum(dimensions) - dimensions)[known]
        samples[known] = np.where(np.isnan(samples[known]), logs[starts], samples[known])
        length[known] = np.add.reduceat(logs, starts) - logs[starts]
        # The first dimension is the length where sequences are packed, or time comes first.
        length[known] += (logs[starts] - samples[known]).clip(0)
    found = Batches([], [])
    for size, power in ((samples, SAMPLES_POWER), (length, LENGTH_POWER)):
        if np.isfinite(size).any() and np.nanmax(size) > np.nanmin(size):
            found.sizes.append(np.nan_to_num(steps.grid(size - np.nanmedian(size))))
            found.powers.append(power)
    return found


def roles(search: Search) -> list[Ints]:
    role = search.job.replicas.role
    return split_by(np.arange(len(role)), role)


class Pace:
    """Of the ranks of some roles. Arrays are by step, and NaN where none of the ranks has it."""

    def __init__(self, search: Search, labels: Labels, members: list[Ints]) -> None:
        self._search, self.labels, self.members = search, labels, members
        steady = search.job.graph.steps.steady
        self._time = search.delays.time(labels)
        self._scale = self._for_batches()
        self._time /= self._scale
        self._quick = np.array([_quick(self._time[own]) for own in members])
        self.known: Bools = steady & np.isfinite(self._quick).all(axis=0)
        self.times = self._quick[0]
        if len(members) > 1 and self.known.any():
            levels = np.quantile(self._quick[:, self.known], QUICK_RANK_QUANTILE, axis=1)
            self.times = _quick(self._quick - levels[:, None]) + levels.mean()
        self.recorded = self.times
        if (steps := search.job.graph.steps).sampled:
            added = np.zeros(len(steady))
            added[self.known] = steps.levelling(self.times[self.known], self.known)
            self.times, self._quick = self.times + added, self._quick + added
            self._time += added

    def _for_batches(self) -> Floats:
        """How much longer each rank's step is for its batch alone, by a fitted power law."""
        sizes, powers = self._search.once(batches)
        steady = self._search.job.graph.steps.steady
        # Only nearby steps are compared, so that a later slowdown does not pass for the batches'.
        lag = int(np.clip(len(steady) // 20, 1, NEARBY_STEPS))
        known = steady & (self._time > 0) if sizes else np.zeros((1, 0), bool)
        if not (known := known[:, lag:] & known[:, :-lag]).any():
            return np.broadcast_to(1.0, self._time.shape)
        *terms, time = (
            (g[:, lag:] - g[:, :-lag])[known] for g in (*sizes, np.log(self._time.clip(1)))
        )
        fitted = np.linalg.lstsq(np.column_stack(terms), time, rcond=None)[0]
        scale: Floats = np.exp(np.tensordot(fitted.clip(0, powers), sizes, 1))
        return scale

    def cuts(self, slow: Bools, usual: Bools, excess: Floats) -> Amounts:
        """What to take from each piece, to bring the slow steps back to the usual ones."""
        wanted = np.zeros(self._time.shape)
        for own, quick in zip(self.members, self._quick, strict=True):
            before, grew = quick[usual].mean(), quick[slow].mean() - quick[usual].mean()
            alike = (self.times[slow].mean() - self.times[usual].mean()) or grew
            lost = excess * np.clip(grew / (alike or 1), 0, STAGE_MARGIN)
            # Where the ranks' jitter grew with their time, it shrinks with it again.
            behind = np.nan_to_num(self._time[own] - quick)
            typical = np.median(behind, axis=0)
            least = before / max(before + lost[slow].mean(), 1)
            kept = np.clip(typical[usual].mean() / max(typical[slow].mean(), 1), least, 1)
            wanted[own] = (
                lost + (1 - kept) * np.minimum(behind, OWN_DELAY_MARGIN * typical)
            ) * slow
        return self._among_pieces(wanted * self._scale, slow, usual)

    def _among_pieces(self, wanted: Floats, slow: Bools, usual: Bools) -> Amounts:
        """The pieces that grew give the time back. Others may overlap with transfers, or not."""
        job, work = self._search.job, self._search.job.work
        rows = np.flatnonzero(work.label.among(*self.labels) & work.in_steps(slow | usual))
        rank, step, taken = work.rank[rows], work.step[rows], work.duration[rows]
        role = job.replicas.role[rank]
        slot = group_ids(role, work.label.codes[rows], work.turns(rows), work.stretch[rows])
        late = slow[step]
        now, before = (np.bincount(slot, taken * own) for own in (late, usual[step]))
        grown = 1 - before / usual.sum() / (now / slow.sum()).clip(1e-9)
        rows, taken = rows[late], taken[late]
        weight = grown.clip(1e-6)[slot[late]] * taken
        cell = rank[late].astype(np.int64) * len(slow) + step[late]
        share = weight / group_sum(cell, weight, wanted.size)[cell]
        cuts = np.zeros(len(work.duration), np.float32)
        cuts[rows] = np.minimum(wanted.ravel()[cell] * share, taken)
        return cuts


def _quick(grid: Floats) -> Floats:
    if len(grid) * QUICK_RANK_QUANTILE <= 1:
        return np.fmin.reduce(grid, axis=0)  # type: ignore[no-any-return]
    at = ((np.isfinite(grid).sum(axis=0) - 1).clip(0) * QUICK_RANK_QUANTILE).astype(np.int64)
    return np.take_along_axis(np.sort(grid, axis=0), at[None], axis=0)[0]  # type: ignore[no-any-return]
