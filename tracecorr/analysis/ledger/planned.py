"""The odd steps of a sampled run that are long by design."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.odd_steps import MOST_RANKS, OddSteps, pointing_to
from tracecorr.arrays.columns import Bools


def more_work(job: Attribution, odd: OddSteps) -> Bools:
    """They have larger batches; or each micro-batch is a step, and these have the optimizer."""
    assert job.stand_ins is not None
    usual, found = job.stand_ins.near[odd.step], np.zeros(len(odd.step), bool)
    for sizes in (job.batch_elements, job.step_column("samples")):
        size = np.nan_to_num(sizes).max(axis=0)
        grown = size[odd.step] / size[usual].clip(1)
        # Time grows at most as the square of a batch's size.
        room = job.stand_ins.pace[odd.step] * (grown**2 * thresholds.LARGER_BATCH - 1)
        found |= (grown > thresholds.LARGER_BATCH) & (size[usual] > 0) & (odd.excess <= room)
    updates: Bools = job.work.grid(job.work.label.among("optimizer")).sum(axis=0) > 0
    brief = odd.excess < max(
        thresholds.STALL_NS, thresholds.STALL_STEPS * job.graph.steps.typical_ns
    )
    found |= updates[odd.step] & ~updates[usual] & brief
    return found


def epoch_starts(job: Attribution, odd: OddSteps) -> Bools:
    """Most ranks wait for data, in an epoch's first step or its second."""
    starts = np.append(False, np.diff(np.fmax.reduce(job.step_column("epoch"), axis=0)) > 0)
    near = (starts | np.append(False, starts[:-1]))[odd.step]
    loading = pointing_to(job.work, "data_loading")[odd.label]
    found: Bools = near & loading & odd.explained & (odd.rank == MOST_RANKS)
    return found


def chores(job: Attribution, odd: OddSteps) -> Bools:
    found: Bools = pointing_to(job.work, "checkpoint", "evaluation", "gc")[odd.label]
    return found & odd.explained
