"""Epochs that start with a wait for data, most often because the loader's workers start anew."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.replicas import lower_median
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.outliers import costliest_size
from tracecorr.analysis.search.pricing import Suspect, spells
from tracecorr.analysis.thresholds.input import (
    EPOCH_START_MARGIN,
    EPOCH_START_SHARE,
    OTHER_STEPS_QUANTILE,
    RESTART_SHARE,
    SHORTEST_EPOCH_STEPS,
    SLOW_EPOCHS,
    SLOW_EPOCHS_SHARE,
    START_SPREAD,
)
from tracecorr.arrays.columns import Bools, Floats


@dataclass(frozen=True)
class WorkerRestarts:
    """Persistent workers would save `saved_s` of a typical restart, on its slowest rank."""

    saved_s: float
    evaluation_share: float


@dataclass(frozen=True)
class SlowEpochStarts:
    """`workers` is None if the source does not tell. With a `period`, the epochs are a guess."""

    wait_s: float
    usual_s: float
    workers: int | None
    period: int | None


def detect(search: Search) -> Iterator[Suspect]:
    job = search.job
    steps, pieces = job.graph.steps, job.pieces("data_loading")
    waits = job.work.grid(pieces) * steps.steady
    if steps.steady.sum() < thresholds.WHOLE_JOB_STEPS or not waits.any():
        return
    restarts = _shared(np.nan_to_num(job.step_column("worker_restart_ns")) * steps.steady)
    if steps.total(restarts.max(axis=0)) >= thresholds.LOSS_SHARE_OF_RUN * steps.training_ns:
        others = restarts.max(axis=0) == 0
        in_data = np.minimum(restarts, _beyond_usual(job, waits, others))
        yield _restarts(job, restarts, in_data, _cut(job, pieces, in_data))
        waits = waits - in_data
    if found := _slow_starts(job, pieces, waits):
        yield found


def loader_workers(job: Attribution) -> int | None:
    """The training loader's: of the passes that begin in a step, that is the last."""
    counts = job.step_column("loader_workers")
    counts = np.sort(counts[np.isfinite(counts)])
    return int(counts[len(counts) // 2]) if len(counts) else None


def _restarts(job: Attribution, restarts: Floats, in_data: Floats, fix: Change) -> Suspect:
    """The host's clock timed them. What a GPU's queue hid of them is in no phase, and is free."""
    evaluating = job.pieces("evaluation")
    in_evaluation = np.minimum(restarts - in_data, job.work.grid(evaluating))
    saved, affected = in_data + in_evaluation, restarts.max(axis=0) > 0
    size = costliest_size(saved.max(axis=0)[affected])
    evidence = WorkerRestarts(size / 1e9, float(in_evaluation.sum() / max(saved.sum(), 1)))
    fix += _cut(job, evaluating, in_evaluation)
    return Suspect(evidence, fix, affected, _of_affected(job, affected, RESTART_SHARE))


def _slow_starts(job: Attribution, pieces: Bools, waits: Floats) -> Suspect | None:
    steps, loaders = job.graph.steps, waits.any(axis=1)
    if not loaders.any() or (loaders.mean() <= 0.5 and not job.replicas.pipeline):
        return None
    # What most of the ranks that have the step wait for.
    wait = np.nan_to_num(lower_median(np.where(steps.present, waits, np.nan)[loaders]))
    if steps.total(wait) < thresholds.LOSS_SHARE * steps.training_ns:
        return None
    workers = loader_workers(job)
    starts, period = _epoch_starts(job), None
    # A source that counts epochs would have shown a new one.
    if np.isnan(job.step_column("epoch")).all():
        starts, period = _rhythm(job, wait)
    # A second pass, and workers that start one after another, reach into the next step.
    near = (starts | np.append(False, starts[:-1])) & steps.steady
    others = steps.steady & ~near
    if starts.sum() < SLOW_EPOCHS or not others.any():
        return None
    slow = near & (wait > EPOCH_START_MARGIN * np.quantile(wait[others], OTHER_STEPS_QUANTILE))
    if (slow & starts).sum() < SLOW_EPOCHS_SHARE * starts.sum():
        return None
    evidence = SlowEpochStarts(
        float(wait[slow].sum() / (slow & starts).sum()) / 1e9,
        float(np.median(wait[others])) / 1e9,
        workers,
        period,
    )
    share = RESTART_SHARE if workers is None else EPOCH_START_SHARE
    fix = _cut(job, pieces, _shared(_beyond_usual(job, waits, others) * slow))
    return Suspect(evidence, fix, slow, _of_affected(job, slow, share))


def _epoch_starts(job: Attribution) -> Bools:
    epoch = np.fmax.reduce(job.step_column("epoch"), axis=0)
    starts: Bools = np.append(False, np.diff(epoch) > 0) & job.graph.steps.steady
    return starts


def _rhythm(job: Attribution, wait: Floats) -> tuple[Bools, int | None]:
    """The steps that open the longest waits, and their period; none, unless they have one."""
    steps = job.graph.steps
    extra = (wait - np.median(wait[steps.steady])).clip(0)
    slow = extra > thresholds.TURN_SIZE * costliest_size(extra)
    starts = slow & ~np.append(False, slow[:-1])
    period = spells(steps, starts).period if starts.sum() > SLOW_EPOCHS else None
    if not period or period < SHORTEST_EPOCH_STEPS:
        return np.zeros_like(starts), None
    # Epochs fill the run. A rhythm that sets in later is a slowdown.
    fills = (steps.total(starts) + 1) * period >= SLOW_EPOCHS_SHARE * steps.training.sum()
    return starts & fills, period


def _shared(waits: Floats) -> Floats:
    """By rank and step, without what a straggler adds."""
    at = np.flatnonzero(waits.any(axis=0))
    own = waits[:, at]
    waits[:, at] = np.minimum(own, START_SPREAD * lower_median(np.where(own > 0, own, np.nan)))
    return waits


def _beyond_usual(job: Attribution, waits: Floats, others: Bools) -> Floats:
    """By rank and step, beyond what the rank waits in the other steps."""
    others = others & job.graph.steps.compared
    usual = np.median(waits[:, others], axis=1, keepdims=True) if others.any() else 0
    beyond: Floats = (waits - usual).clip(0)
    return beyond


def _cut(job: Attribution, pieces: Bools, amounts: Floats) -> Change:
    """Takes the amounts, which are by rank and step, from these pieces."""
    work, share = job.work, amounts / job.work.grid(pieces).clip(1)
    rows = np.flatnonzero(pieces & (work.step >= 0))
    change = np.zeros(len(work.duration), np.float32)
    change[rows] = -work.duration[rows] * share[work.rank[rows], work.step[rows]]
    return Change(change)


def _of_affected(job: Attribution, affected: Bools, share: float) -> float:
    """A share of the training time, as a share of these steps."""
    steps = job.graph.steps
    return share * steps.training_ns / steps.time_in(affected)
