"""The step time that replay predicts for a job that was changed."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tracecorr.analysis import verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import rare_steps, stragglers
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.delays import Delay
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.arrays.grouping import find
from tracecorr.errors import InputError
from tracecorr.model.report import Prediction
from tracecorr.text import wording

Outcome = Prediction | verdict.Doubt


def predict(job: Attribution, fix_ranks: Collection[int] = (), balance: bool = False) -> Outcome:
    if fix_ranks and balance:
        raise InputError("balancing evens out every rank already; fix ranks or balance, not both")
    ranks = job.graph.ranks
    if not len(ranks):
        return verdict.Doubt.NOTHING_TO_REPLAY
    if absent := set(fix_ranks).difference(ranks.tolist()):
        raise InputError(
            f"there is no data for {wording.numbered('rank', absent)}; "
            f"the input holds {wording.numbered('rank', ranks)}"
        )
    if len(set(fix_ranks)) == len(ranks):
        raise InputError("with every rank fixed, none is left to set the pace; balance instead")
    if doubt := verdict.replay_doubt(job):
        return doubt
    speedup = job.replay.speedup_with(job.balance) if balance else _speedup_if_fixed(job, fix_ranks)
    step_s = job.graph.steps.mean_s
    return Prediction(step_s, step_s / speedup, speedup, job.replay.error, reason=None)


def _speedup_if_fixed(job: Attribution, numbers: Collection[int]) -> float:
    """A straggler gets the fix that its findings price, so that the two figures are one."""
    if not numbers:
        return 1.0
    search, wanted = Search(job), set(numbers)
    found = search.prices.kept(list(stragglers.detect(search)))
    fixes = [each for each in found if wanted.issuperset(each.rank_numbers)]
    if rest := wanted.difference(*(each.rank_numbers for each in fixes)):
        fixes.append(Suspect(None, _like_peers(search, rest), job.graph.steps.steady))
    saved_ns = search.prices.saving_ns(fixes) + rare_steps.missed_ns(search, fixes, wanted)
    return job.replay.speedup(saved_ns)


def _like_peers(search: Search, numbers: Collection[int]) -> Change:
    """In each step and for each cause, these ranks take no longer than the rest of their peers."""
    job, steps, delays = search.job, search.job.graph.steps, search.delays
    ranks = find(job.graph.ranks, np.array(sorted(set(numbers))))
    affected = (steps.present & steps.steady)[ranks]
    # With all its replicas among them, a rank is held to the other stages.
    role = job.replicas.role
    across = not np.isin(role[ranks], np.delete(role, ranks)).all()
    cuts = np.zeros(len(job.work.duration))
    for cause, labels in delays.by_cause():
        own = delays.time(labels)
        rest = own.copy()
        rest[ranks] = np.nan
        excess = np.nan_to_num(own - delays.usual(rest))[ranks] * affected
        # Jitter is not cured, so the steps in which a rank was quicker count against the rest.
        slower = excess.clip(0)
        slower *= ((excess @ steps.weight).clip(0) / (slower @ steps.weight).clip(1))[:, None]
        cuts += delays.cuts(Delay(cause, labels, ranks, affected, slower, across))
    return Change(-cuts)
