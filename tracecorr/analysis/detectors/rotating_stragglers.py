"""Stragglers that are a different rank from step to step.

Noise is that too, so there must be more to it: time that follows the batch's size, a delay that
stands clear of the jitter, or a phase that jitter cannot put a rank in.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.detectors.signs import effective_lengths
from tracecorr.analysis.detectors.stragglers import delays_of_ranks
from tracecorr.analysis.replay.balance import evened
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search, contention, outliers
from tracecorr.analysis.search.delays import Delay, Labels
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.analysis.search.slots import Slots
from tracecorr.arrays.columns import Bools, Floats
from tracecorr.infer import cycles


@dataclass(frozen=True)
class Turns:
    """`turns` has, for each rank that was ever the slowest, in how many steps it was."""

    cause: str
    label: str
    extra_s: float
    turns: list[int]


@dataclass(frozen=True)
class UnevenLengths(Turns):
    """Compute time follows a measure of the batches, which lies between the two `sizes`."""

    follows: Literal["elements", "lengths", "stages"]
    correlation: float
    sizes: list[float]


def detect(search: Search) -> Iterator[Suspect]:
    steps, named = search.job.graph.steps, search.once(delays_of_ranks)
    judged = steps.present & steps.steady & ~search.job.replicas.alone[:, None]
    for cause, labels in search.delays.by_cause():
        cells = judged.copy()
        if search.suspects and cause != "compute":  # what slows all ranks slows them unevenly
            cells &= search.claimed(labels) == 0
        for delay in named:
            if set(labels) <= set(delay.labels) and not delay.across_stages:
                cells[delay.ranks] &= ~delay.affected
        uneven = _Unevenness(search, labels, cells)
        if (
            steps.total(uneven.excess.max(axis=0))
            < thresholds.LOSS_SHARE_OF_RUN * steps.training_ns
        ):
            continue
        if cause in thresholds.SPIKES_BY_CAUSE and uneven.mostly_shared():
            continue  # a large entry of the ledger, whose fix removes the unevenness too
        found = uneven.by_shape() if cause == "compute" else None
        if found is None and (cause in thresholds.SPIKES_BY_CAUSE or not uneven.short_of_cpu()):
            found = (uneven.by_stages() if cause == "compute" else None) or uneven.by_delay(cause)
        if found:
            yield found


class _Unevenness:
    """The excess under some labels, in the `cells` of ranks by steps that no straggler explains."""

    def __init__(self, search: Search, labels: Labels, cells: Bools) -> None:
        self._search, self._delays, self._steps = search, search.delays, search.job.graph.steps
        self._labels, self._cells = labels, cells
        self.excess = search.delays.excess(labels).clip(0) * cells

    def short_of_cpu(self) -> bool:
        queued = contention.queued_in_work_ns(self._search.job)[self._cells.any(axis=1)]
        return bool(queued.sum() > thresholds.MAX_QUEUED_OF_TURNS * self.excess.sum())

    def mostly_shared(self) -> bool:
        time = np.nan_to_num(self._delays.time(self._labels)) * self._cells
        slowest, uneven = (self._steps.total(each.max(axis=0)) for each in (time, self.excess))
        large = slowest >= thresholds.LARGE_SHARE * self._steps.training_ns
        return bool(large and slowest > 2 * uneven)

    def by_shape(self) -> Suspect | None:
        time, elements = self._delays.time(self._labels), self._search.job.batch_elements
        if (fit := self._correlation(elements, time)) >= thresholds.SHAPE_CORRELATION:
            return self._lengths("elements", fit, elements)
        lengths = effective_lengths(self._search)
        if (fit := self._correlation(lengths, time)) >= thresholds.SHAPE_CORRELATION:
            return self._lengths("lengths", fit, lengths)
        return None

    def by_stages(self) -> Suspect | None:
        """Noise and hot experts stay on their device. A long batch is slow on every stage."""
        upstream, time = self._search.job.replicas.upstream, self._delays.time(self._labels)
        if (upstream < 0).all() or np.isfinite(effective_lengths(self._search)).any():
            return None
        fit = self._correlation(np.where(upstream[:, None] < 0, np.nan, time[upstream]), time)
        return self._lengths("stages", fit, time) if fit >= thresholds.STAGE_CORRELATION else None

    def by_delay(self, cause: str) -> Suspect | None:
        excess, own_phase = self.excess, cause in thresholds.SPIKES_BY_CAUSE
        worst, least_ns = excess.max(axis=0), thresholds.LOSS_SHARE * self._steps.typical_ns
        notable = worst[worst > least_ns]
        if not len(notable):
            return None
        size = outliers.costliest_size(notable)
        brief = size < thresholds.TIME_SLICES_NS and not own_phase
        if (brief and cause != "compute") or size < cycles.rounding_ns(self._search.job.run):
            return None
        slow = excess > thresholds.TURN_SIZE * size
        clear = own_phase or outliers.clear_of_jitter(excess, size)
        if not clear:
            if cause != "data_loading":
                return None
            slow = excess > least_ns
        ranks, steps = np.flatnonzero(slow.any(axis=1)), slow.any(axis=0)
        few = steps.sum() < (thresholds.TURNS_IN_OWN_PHASE if own_phase else thresholds.TURNS)
        if few or slow.sum(axis=1).max() > thresholds.MAX_TURNS_OF_ONE_RANK * slow.sum():
            return None
        delay = Delay(cause, self._labels, ranks, slow[ranks], (excess * slow)[ranks])
        job = self._search.job
        pieces = job.work.label.among(*self._labels) & job.work.in_steps(steps)
        slots = Slots(job.work, pieces, job.replicas.role)
        lead = np.bincount(slots.label, slots.lead)
        by_layer = lead.sum() > thresholds.LAYERS_LEAD * worst[steps].sum()
        if cause == "compute" and by_layer and not job.replicas.pipeline:
            return None  # another rank is slow in each layer, which the sums of steps hide
        # A phase that only the slow rank runs has no peers to lead.
        lead += np.bincount(slots.label, slots.taken * ~slots.common)
        label = job.work.label.values[int(lead.argmax())]
        cause = "load_imbalance" if cause == "compute" else cause
        evidence = Turns(cause, label, delay.mean_ns / 1e9, self._turns(steps))
        share = thresholds.LOSS_SHARE if clear else thresholds.ERRATIC_SHARE
        if brief:  # a busy host does that too, so it must be a large part of the whole run
            share = thresholds.LARGE_SHARE * self._steps.training.sum() / self._steps.total(steps)
        return Suspect(evidence, Change(-self._delays.cuts(delay)), steps, share)

    def _lengths(
        self, follows: Literal["elements", "lengths", "stages"], fit: float, sizes: Floats
    ) -> Suspect:
        job, steps = self._search.job, self._cells.sum(axis=0) > 0
        pieces = job.work.label.among(*self._labels) & self._cells[job.work.rank, job.work.step]
        extra_s = self.excess.max(axis=0)[steps].mean() / 1e9
        label = max(self._labels, key=lambda each: np.nansum(self._delays.time((each,))))
        turns, ends = self._turns(steps), np.nanquantile(sizes[self._cells], [0.05, 0.95]).tolist()
        found = UnevenLengths("sequence_length", label, extra_s, turns, follows, fit, ends)
        # Stages on one host share its jitter, so without recorded lengths the loss must be large.
        share = thresholds.LARGE_SHARE if follows == "stages" else thresholds.LOSS_SHARE
        fix = Change(evened(job.graph, job.work, pieces, job.replicas.role))
        return Suspect(found, fix, steps, share)

    def _turns(self, steps: Bools) -> list[int]:
        return list(filter(None, np.bincount(self.excess[:, steps].argmax(axis=0)).tolist()))

    def _correlation(self, one: Floats, other: Floats) -> float:
        """Of what is left when each rank's own level, and each step's, is taken away."""
        cells = self._cells & np.isfinite(one) & np.isfinite(other)
        if cells.any(axis=0).sum() < thresholds.TURNS:
            return np.nan
        left = []
        for grid in (one, other):
            grid = np.where(cells, grid, 0)
            for axis in (1, 0):
                mean = grid.sum(axis, keepdims=True) / cells.sum(axis, keepdims=True).clip(1)
                grid = (grid - mean) * cells
            # By order, so that one freak step cannot make a correlation.
            left.append(np.unique(grid[cells].round(3), return_inverse=True)[1].astype(float))
        return float(np.corrcoef(left)[0, 1]) if all(map(np.ptp, left)) else np.nan
