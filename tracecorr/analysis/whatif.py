"""The step time that replay predicts for a job that was changed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tracecorr.analysis import verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors.delays import Delay, Delays
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays.grouping import find
from tracecorr.errors import InputError
from tracecorr.model.report import Prediction
from tracecorr.model.run import missing_ranks
from tracecorr.text import wording


def predict(job: Attribution, fix_ranks: Collection[int] = (), balance: bool = False) -> Prediction:
    if fix_ranks and balance:
        raise InputError("balancing evens out every rank already; fix ranks or balance, not both")
    ranks = job.graph.ranks
    if not len(ranks):
        return unchanged(job)
    if absent := set(fix_ranks).difference(ranks.tolist()):
        raise InputError(
            f"there is no data for {wording.numbered('rank', absent)}; "
            f"the input holds {wording.numbered('rank', ranks)}"
        )
    if len(set(fix_ranks)) == len(ranks):
        raise InputError("with every rank fixed, none is left to set the pace; balance instead")
    base = unchanged(job)
    if base.reason or base.step_time_s is None:
        return base
    change = job.balance if balance else _like_peers(job, fix_ranks)
    speedup = job.replay.speedup(job.replay.saving_ns(change))
    return replace(base, predicted_step_time_s=base.step_time_s / speedup, speedup=speedup)


def unchanged(job: Attribution) -> Prediction:
    """With no prediction yet, and the reason if none can be made."""
    measured = job.graph.steps.mean_s
    error = job.replay.error if replayable(job) else None
    reason = _doubt(job) if measured is not None else "There are no steps to replay."
    return Prediction(measured, None, None, error, reason)


def replayable(job: Attribution) -> bool:
    graph = job.graph
    known = job.run.world_size == 1 or verdict.comparable(job.run, graph)
    return bool(known and graph.steps.steady.any())


def _doubt(job: Attribution) -> str | None:
    if not replayable(job) or missing_ranks(job.run):
        return verdict.blind_spot(job.run, job.graph) or "There are no steps to replay."
    if not job.replay.trusted:
        return (
            f"Replay misses the measured step time by {wording.percent(job.replay.error)}, since "
            "too much of the waiting is unmatched."
        )
    return None


def _like_peers(job: Attribution, numbers: Collection[int]) -> Change:
    """In each step and for each cause, these ranks take no longer than the rest of their peers."""
    if not numbers:
        return Change()
    steps, search = job.graph.steps, Delays(job)
    ranks = find(job.graph.ranks, np.array(sorted(set(numbers))))
    affected = (steps.present & steps.steady)[ranks]
    # With all its replicas among them, a rank is held to the other stages.
    role = job.replicas.role
    across = not np.isin(role[ranks], np.delete(role, ranks)).all()
    cuts = np.zeros(len(job.work.duration))
    for cause, labels in search.by_cause():
        own = search.time(labels)
        rest = own.copy()
        rest[ranks] = np.nan
        excess = np.nan_to_num(own - job.replicas.usual(rest))[ranks] * affected
        # Jitter is not cured, so the steps in which a rank was quicker count against the rest.
        slower = excess.clip(0)
        slower *= (excess.sum(axis=1).clip(0) / slower.sum(axis=1).clip(1))[:, None]
        cuts += search.cuts(Delay(cause, labels, ranks, affected, slower, across))
    return Change(-cuts)
