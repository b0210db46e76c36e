"""Checkpoints and the like that are no finding in their window, but may be part of the run's."""

from __future__ import annotations

from collections.abc import Container, Iterator

import numpy as np

from tracecorr.analysis import ledger, thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors.large_entries import LargeEntry
from tracecorr.analysis.search.pricing import Loss, spells_of
from tracecorr.analysis.thresholds.windows import LEAST_SERIES_SHARE


def left_in(job: Attribution, named: Container[str]) -> Iterator[Loss]:
    """Each costs a mean rank's time in it. The window has findings for those that are `named`."""
    work, steps = job.work, job.graph.steps
    for name in (each for each in ledger.ASIDES if each not in named):
        pieces = ledger.pieces(job, name) & work.in_steps(steps.training)
        grid = work.grid(pieces)
        by_step, by_rank = grid.mean(axis=0), grid.sum(axis=1)
        if (ns := float(by_step.sum())) <= LEAST_SERIES_SHARE * steps.training_ns:
            continue
        affected = by_step > by_step.mean() / thresholds.PAUSE_FACTOR
        evidence = LargeEntry(
            name=name,
            label=work.label.values[int(np.argmax(work.by_label(pieces).sum(axis=0)))],
            share=ns / steps.training_ns,
            each_s=ns / int(affected.sum()) / 1e9,
            ranks=int((by_rank > by_rank.max() / thresholds.PAUSE_FACTOR).sum()),
        )
        yield Loss(evidence, [], spells_of(steps, affected), ns / 1e9)
