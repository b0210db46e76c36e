"""A job in which every rank that loads data waits for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.pricing import Suspect


@dataclass(frozen=True)
class InputBound:
    """Even the quick loaders wait for `share` of a step, and the typical one for `wait_s`."""

    loaders: list[int]
    ranks: int
    share: float
    wait_s: float
    step_s: float


def detect(search: Search) -> Iterator[Suspect]:
    job = search.job
    steps, pieces = job.graph.steps, job.pieces("data_loading")
    time = job.work.grid(pieces)[:, steps.steady].sum(axis=1) / steps.steady_by_rank.clip(1)
    loaders = np.flatnonzero(time)
    if steps.steady.sum() < thresholds.WHOLE_JOB_STEPS or not len(loaders):
        return
    # A pipeline feeds one or two stages. Otherwise, one loader among many is a straggler.
    if len(loaders) < len(time) and not job.replicas.pipeline:
        return
    quick, typical = np.quantile(time[loaders], [thresholds.QUICK_LOAD_QUANTILE, 0.5]).tolist()
    share = quick / 1e9 / steps.mean_s
    if share < thresholds.INPUT_SHARE:
        return
    numbers = job.graph.ranks[loaders].tolist()
    evidence = InputBound(numbers, len(time), share, typical / 1e9, steps.mean_s)
    # What a rank waits beyond the others is a straggler's, and is found as that.
    common = np.minimum(typical / time.clip(1), 1)[job.work.rank]
    cut = job.work.duration * common * (pieces & job.work.in_steps(steps.steady))
    yield Suspect(evidence, Change(-cut), steps.steady, thresholds.INPUT_GAIN)
