"""Stragglers that are a different rank from step to step.

Noise is that too, so there must be more to it: time that follows the batch's size, a delay that
stands clear of the jitter, or a phase that jitter cannot put a rank in.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import causes, suspects
from tracecorr.analysis.detectors.delays import Delay, Delays, Labels
from tracecorr.analysis.detectors.outliers import TIME_SLICES_NS
from tracecorr.analysis.detectors.suspects import LEAST_SHARE, Suspect
from tracecorr.analysis.detectors.symptoms import Symptoms
from tracecorr.analysis.graph.work import phase_of
from tracecorr.analysis.replay.balance import evened
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays.columns import Bools, Floats
from tracecorr.model.report import Finding
from tracecorr.text import wording

LEAST_TURNS = 8
LEAST_TURNS_IN_OWN_PHASE = 4
# A delay stands clear when few cells are near it in size without reaching half of it.
MAX_NEAR_MISSES = 0.3
# Loading that is merely erratic must cost this much.
ERRATIC_SHARE = 0.1
LEAST_SHAPE_CORRELATION, LEAST_PASS_CORRELATION = 0.7, 0.8
# Waiting for a core looks like all of this, when it is this much of the unevenness.
MAX_QUEUED = 0.7


def find(
    job: Attribution, search: Delays, symptoms: Symptoms, named: Sequence[Delay]
) -> Iterator[Suspect]:
    steps = job.graph.steps
    judged = steps.present & steps.steady & ~job.replicas.alone[:, None]
    for cause, labels in search.by_cause():
        cells = judged.copy()
        for delay in named:
            if set(labels) <= set(delay.labels) and not delay.across_stages:
                cells[delay.ranks] &= ~delay.affected
        excess = search.excess(labels).clip(0) * cells
        if excess.max(axis=0).sum() < suspects.LEAST_SHARE_OF_RUN * steps.training_ns:
            continue
        turns = _Turns(job, search, symptoms, labels, cells, excess)
        found = turns.by_shape() if cause == "compute" else None
        if found is None and (cause in causes.LEAST_SPIKES or not turns.short_of_cpu()):
            found = turns.by_delay(cause)
            found = found or (turns.by_both_passes() if cause == "compute" else None)
        if found:
            yield found


class _Turns:
    def __init__(
        self,
        job: Attribution,
        search: Delays,
        symptoms: Symptoms,
        labels: Labels,
        cells: Bools,
        excess: Floats,
    ) -> None:
        self._job, self._search, self._symptoms, self._steps = (
            job,
            search,
            symptoms,
            job.graph.steps,
        )
        self._labels, self._cells, self._excess = labels, cells, excess

    def short_of_cpu(self) -> bool:
        queued = self._symptoms.queued_ns(self._steps.steady)
        return bool(queued[self._cells.any(axis=1)].sum() > MAX_QUEUED * self._excess.sum())

    def by_shape(self) -> Suspect | None:
        elements = self._symptoms.elements
        fit = self._correlation(elements, self._search.time(self._labels))
        if not fit >= LEAST_SHAPE_CORRELATION:
            return None
        low, high = np.nanquantile(elements[self._cells], [0.05, 0.95])
        said = (
            f"Batches hold {low:,.0f} to {high:,.0f} elements, and compute time follows their "
            f"size (correlation {fit:.2f})."
        )
        return self._uneven_lengths("", said)

    def by_both_passes(self) -> Suspect | None:
        """Where no shapes are known. Noise hits one pass or the other; a long sequence, both."""
        elements = self._symptoms.elements[self._cells]
        if np.isfinite(elements).all() and not np.ptp(elements):
            return None
        forward, backward = (
            self._search.time(tuple(at for at in self._labels if causes.meaning(at) == name))
            for name in ("forward", "backward")
        )
        fit = self._correlation(forward, backward)
        if not fit >= LEAST_PASS_CORRELATION:
            return None
        said = (
            f"A slow forward pass is followed by a slow backward pass (correlation {fit:.2f}), as "
            "when the batch itself is heavier. The lengths were not recorded."
        )
        return self._uneven_lengths(" probably", said)

    def by_delay(self, cause: str) -> Suspect | None:
        excess, own_phase = self._excess, cause in causes.LEAST_SPIKES
        worst = excess.max(axis=0)
        notable = np.sort(worst[worst > LEAST_SHARE * self._steps.typical_ns])
        if not len(notable):
            return None
        # The size of delay in which most of the time is lost.
        size = notable[np.searchsorted(np.cumsum(notable), notable.sum() / 2)]
        if size < TIME_SLICES_NS and not own_phase:
            return None
        slow = excess > size / 2
        clear = ((excess > size / 6) & ~slow).sum() <= MAX_NEAR_MISSES * slow.sum()
        if not (clear or own_phase):
            if cause != "data_loading":
                return None
            slow = excess > LEAST_SHARE * self._steps.typical_ns
        least = LEAST_TURNS_IN_OWN_PHASE if own_phase else LEAST_TURNS
        ranks, steps = np.flatnonzero(slow.any(axis=1)), slow.any(axis=0)
        if steps.sum() < least or slow.sum(axis=1).max() > 0.75 * slow.sum():
            return None
        delay = Delay(cause, self._labels, ranks, slow[ranks], (excess * slow)[ranks])
        label = max(self._labels, key=lambda each: delay.mean(self._search.excess((each,))))
        extra = wording.duration(delay.mean(excess) / 1e9)
        finding = self._finding(
            cause,
            label,
            steps,
            f"Ranks take turns at being slow: one spends {extra} "
            f"longer than its peers {causes.activity(label)}, in "
            f"{suspects.when(self._steps, steps)}.",
            [self._whose_turn(steps)],
        )
        share = LEAST_SHARE if clear or own_phase else ERRATIC_SHARE
        return Suspect(finding, Change(-self._search.cuts(delay)), steps, share)

    def _uneven_lengths(self, surely: str, said: str) -> Suspect:
        job, steps = self._job, self._cells.sum(axis=0) > 0
        pieces = job.work.label.among(*self._labels) & self._cells[job.work.rank, job.work.step]
        behind = wording.duration(self._excess.max(axis=0)[steps].mean() / 1e9)
        label = max(self._labels, key=lambda each: np.nansum(self._search.time((each,))))
        finding = self._finding(
            "sequence_length",
            label,
            steps,
            f"Sequence lengths{surely} differ between ranks: each step waits for another rank, "
            f"which computes {behind} longer than its peers.",
            [said, self._whose_turn(steps)],
        )
        return Suspect(
            finding, Change(evened(job.graph, job.work, pieces, job.replicas.role)), steps
        )

    def _whose_turn(self, steps: Bools) -> str:
        turns = np.bincount(self._excess[:, steps].argmax(axis=0))
        return (
            f"{np.count_nonzero(turns):,} ranks were the slowest at some time, none "
            f"in more than {turns.max():,} of {wording.count(int(steps.sum()), 'step')}."
        )

    def _correlation(self, one: Floats, other: Floats) -> float:
        """Of what is left when each rank's own level, and each step's, is taken away."""
        cells = self._cells & np.isfinite(one) & np.isfinite(other)
        if cells.any(axis=0).sum() < LEAST_TURNS:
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

    def _finding(
        self, cause: str, label: str, steps: Bools, summary: str, evidence: list[str]
    ) -> Finding:
        return Finding(
            kind="straggler",
            cause=cause,
            phase=phase_of(label),
            ranks=[],
            steps=suspects.span(self._steps, steps),
            lost_s=None,
            speedup_if_fixed=None,
            summary=summary,
            evidence=evidence,
            advice="Look for work that moves between ranks, such as uneven batches or experts."
            if cause == "compute"
            else causes.ADVICE[cause],
        )
