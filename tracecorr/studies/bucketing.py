"""What bucketing by length would give: the sampler is run on the recorded lengths, and replayed."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis import thresholds, verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.measures import samples
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import ordinals
from tracecorr.errors import InputError
from tracecorr.model.report import Prediction
from tracecorr.model.studies import Bucketing, Buckets
from tracecorr.studies.whatif import Outcome
from tracecorr.training import buckets

MAX_BUCKETS, EACH_COUNT_TO, CANDIDATES = 64, 8, 256
MAX_SAMPLES = 200_000


class StepCost:
    """Compute time as a constant plus some of: positions, their pairs, real tokens, time steps."""

    # The terms that are tried together, the plainest first.
    FORMS = ((0, 1), (0, 1, 2), (0, 3, 4), (0, 1, 3), (0, 1, 2, 3))

    def __init__(self, terms: Floats, time: Floats) -> None:
        from scipy.optimize import nnls

        scale, tried = terms.mean(axis=0).clip(1e-9), []
        for form in map(list, self.FORMS):
            x, kept = (terms / scale)[:, form], np.ones(len(time), bool)
            fitted = np.full(len(time), time.mean() + 1)
            # By relative error, as it is the short batches that tell what shorter ones will cost;
            # and without the steps that something else slowed.
            for _ in range(4):
                weights = nnls((x / fitted[:, None])[kept], (time / fitted)[kept])[0]
                fitted = (x @ weights).clip(1)
                error = np.abs(time / fitted - 1)
                kept = error <= thresholds.FIT_OUTLIER * np.median(error) + 1e-6
            score = error.mean() * thresholds.FIT_TERM_PENALTY ** len(form) + 1e-6 * len(form)
            fit = 1 - ((time - fitted)[kept] ** 2).mean() / max(time[kept].var(), 1)
            tried.append((score, form, weights, fit))
        _, form, weights, fit = min(tried, key=lambda each: each[0])
        self.fit, self._weights = float(fit), np.zeros(terms.shape[1])
        self._weights[form] = weights / scale[form]

    @staticmethod
    def terms(count: Ints | int, padded: Ints, tokens: Floats) -> Floats:
        width = padded.astype(float)
        return np.stack([np.ones(width.shape), count * width, count * width**2, tokens, width], -1)

    def __call__(self, terms: Floats) -> Floats:
        return terms @ self._weights


class _Fitted:
    """The recorded batches, and what their compute cost."""

    def __init__(self, job: Attribution, batches: samples.Batches) -> None:
        self._job, self.batches = job, batches
        self._passes = job.pieces("compute") & ~job.work.label.among("optimizer")
        each = StepCost.terms(batches.count, batches.padded, batches.tokens)
        self._terms = np.stack([batches.grid(term) for term in each.T], -1)
        self._cells = self._terms[..., 0] > 0
        self.cost = StepCost(self._terms[self._cells], job.work.grid(self._passes)[self._cells])
        self.size = int(np.median(batches.count))
        self.pool = np.random.default_rng(0).permutation(batches.lengths)[:MAX_SAMPLES]

    def bucketed(self, number: int, bounds: list[int]) -> Bucketing:
        """A rank's k-th batch becomes its share of the sampler's k-th step."""
        job, batches, work = self._job, self.batches, self._job.work
        turn = ordinals(batches.rank)
        dealt = _dealt(self.pool, bounds, self.size, len(job.graph.ranks))
        dealt = dealt[turn % len(dealt), batches.rank]
        padded, tokens = dealt[:, 0], dealt.sum(axis=1) * batches.count / self.size
        new = batches.grid(self.cost(StepCost.terms(batches.count, padded, tokens)))
        ratio = np.where(self._cells, new / self.cost(self._terms).clip(1), 1)
        added = work.duration * (ratio[work.rank, work.step] - 1) * self._passes * (work.step >= 0)
        speedup = job.replay.speedup_with(Change(added))
        waste = 1 - float(tokens.sum() / (padded @ batches.count))
        return Bucketing(number, bounds, waste, job.graph.steps.mean_s / speedup, speedup)


def predict(job: Attribution, count: int) -> Outcome:
    if not 1 <= count <= MAX_BUCKETS:
        raise InputError(f"the number of buckets must be from 1 to {MAX_BUCKETS}, not {count}")
    batches = samples.Batches(job)
    if batches.waste is None:
        return verdict.Doubt.NO_LENGTHS
    if reason := verdict.replay_doubt(job) or _obstacle(job, batches):
        return reason
    # Some frameworks fetch a batch one turn before they train on it.
    either = batches, samples.Batches(job, prefetched=True)
    fitted = max((_Fitted(job, each) for each in either), key=lambda each: each.cost.fit)
    if fitted.cost.fit < thresholds.LENGTH_FIT:
        return verdict.Doubt.POOR_FIT
    bounds = best_bounds(np.sort(fitted.pool), fitted.size, count, fitted.cost)
    found = [
        fitted.bucketed(number, bounds[number - 1])
        for number in range(1, count + 1)
        if number <= EACH_COUNT_TO or number % EACH_COUNT_TO == 0 or number == count
    ]
    last, figures = found[-1], Buckets(batches.waste, batches.imbalance, fitted.cost.fit, found)
    times = job.graph.steps.mean_s, last.step_time_s
    return Prediction(*times, last.speedup, job.replay.error, reason=None, buckets=figures)


def _obstacle(job: Attribution, batches: samples.Batches) -> verdict.Doubt | None:
    ranks = len(job.graph.ranks)
    if not samples.feeders(job).all() or len(np.unique(batches.rank)) < ranks:
        return verdict.Doubt.SHARED_DATA
    if len(batches.rank) < max(thresholds.FIT_BATCHES, thresholds.FIT_BATCHES_A_RANK * ranks):
        return verdict.Doubt.FEW_BATCHES
    return None if np.ptp(batches.padded) else verdict.Doubt.ONE_LENGTH


def best_bounds(ordered: Ints, batch_size: int, most: int, cost: StepCost) -> list[list[int]]:
    """For each number of buckets from 1, the bounds that cost least, by dynamic programming."""
    quantiles = ordered[np.linspace(0, len(ordered) - 1, CANDIDATES).astype(np.int64)]
    ends = np.append(0, np.searchsorted(ordered, np.unique(quantiles), "right"))
    first, stop = ends[:, None], ends[None, :]
    held = (stop - first).clip(0)
    # Where the longest of a batch that is drawn from the bucket is expected to lie.
    longest = ordered[(first + held * batch_size // (batch_size + 1)).clip(max=len(ordered) - 1)]
    price = np.where(
        held > 0, held * cost(StepCost.terms(batch_size, longest, np.zeros(held.shape))), np.inf
    )
    np.fill_diagonal(price, 0)
    best, choices, found = price[0], list[Ints](), []
    for _ in range(most):
        at, cuts = len(ends) - 1, set()
        for choice in reversed(choices):
            at = int(choice[at])
            cuts.add(at)
        found.append([int(ordered[ends[at] - 1]) for at in sorted(cuts - {0, len(ends) - 1})])
        choices.append((best[:, None] + price).argmin(axis=0))
        best = (best[:, None] + price).min(axis=0)
    return found


def _dealt(pool: Ints, bounds: list[int], size: int, ranks: int) -> Ints:
    """Lengths by step, rank and place in the batch, the longest first."""
    pool = np.resize(pool, -(-len(pool) // (size * ranks)) * size * ranks)
    steps: Ints = pool[np.array(buckets.steps(pool.tolist(), bounds, size, ranks, "replay"))]
    return steps.reshape(-1, size, ranks).transpose(0, 2, 1)
