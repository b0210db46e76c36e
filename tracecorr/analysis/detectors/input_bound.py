"""A job that waits for data, beyond what the other findings explain."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.detectors.loader_restarts import loader_workers
from tracecorr.analysis.detectors.rotating_stragglers import Turns
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.analysis.thresholds.input import ERRATIC_FACTOR, FETCH_NS, MAX_FETCH_SHARE


@dataclass(frozen=True)
class InputBound:
    """In a step of `step_s`, the typical loader waits for `wait_s`, and the slowest for longer."""

    loaders: list[int]
    ranks: int
    wait_s: float
    slowest_s: float
    step_s: float
    workers: int | None

    @property
    def erratic(self) -> bool:
        return self.slowest_s > ERRATIC_FACTOR * self.wait_s


def detect(search: Search) -> Iterator[Suspect]:
    if search.job.graph.steps.steady.sum() < thresholds.WHOLE_JOB_STEPS:
        return
    found = unexplained(search)
    turns = [each for each in search.suspects if _takes_turns_loading(each)]
    if found and turns and search.prices.kept([found]):
        # Loading that is both slow and uneven is one fault.
        search.suspects[:] = [each for each in search.suspects if each not in turns]
        found = unexplained(search)
    if found:
        yield found


def _takes_turns_loading(suspect: Suspect) -> bool:
    return isinstance(suspect.evidence, Turns) and suspect.evidence.cause == "data_loading"


def least_share(step_s: float, share: float = thresholds.INPUT_SHARE) -> float:
    """Of a step: the wait that is a loss, beyond what fetching a ready batch takes."""
    fetch = FETCH_NS / 1e9 / step_s
    return max(fetch, share + min(fetch, MAX_FETCH_SHARE))


def unexplained(search: Search, share: float = thresholds.INPUT_SHARE) -> Suspect | None:
    job, work, steps = search.job, search.job.work, search.job.graph.steps
    rows = np.flatnonzero(job.pieces("data_loading") & work.in_steps(steps.steady))
    rank, step, left = work.rank[rows], work.step[rows], work.duration[rows].astype(float)
    least = least_share(steps.mean_s, share)
    # The two ends of a pipeline may both load, one after the other.
    reach = (2 if job.replicas.pipeline else 1) / steps.training_ns
    if steps.total(steps.summed(rank, step, left).max(axis=0)) * reach < least:
        return None
    left = (left + np.broadcast_to(search.explained().work, work.duration.shape)[rows]).clip(0)
    waits = steps.summed(rank, step, left) * steps.weight
    slowest, time = waits.max(axis=0).sum(), waits.sum(axis=1) / steps.steady_by_rank.clip(1)
    if slowest * reach < least:
        return None
    loaders = np.flatnonzero(time)
    evidence = InputBound(
        job.graph.ranks[loaders].tolist(),
        len(time),
        float(np.median(time[loaders])) / 1e9,
        float(slowest / steps.training.sum()) / 1e9,
        steps.mean_s,
        loader_workers(job),
    )
    change = np.zeros(len(work.duration), np.float32)
    change[rows] = -left
    return Suspect(evidence, Change(change), steps.steady, least)
