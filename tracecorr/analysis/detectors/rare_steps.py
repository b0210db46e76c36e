"""The long steps of a sampled run that the timed ones do not account for.

Too few were timed for any other detector, or none. Each costs what it took beyond a usual step.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tracecorr.analysis import ledger, thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors.input_bound import InputBound
from tracecorr.analysis.detectors.large_entries import LargeEntry
from tracecorr.analysis.detectors.loader_restarts import (
    SlowEpochStarts,
    WorkerRestarts,
    loader_workers,
)
from tracecorr.analysis.detectors.rotating_stragglers import Turns
from tracecorr.analysis.detectors.signs import Versus
from tracecorr.analysis.detectors.slowdowns import Growth, Slowdown
from tracecorr.analysis.detectors.stragglers import Straggler
from tracecorr.analysis.detectors.uneven_work import Jitter, Waiting, waiting_left
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.odd_steps import MOST_RANKS, OddSteps
from tracecorr.analysis.graph.stand_ins import StandIns
from tracecorr.analysis.ledger import planned
from tracecorr.analysis.search import Search, changes
from tracecorr.analysis.search.outliers import pause_ns
from tracecorr.analysis.search.pricing import Loss, Suspect, fix_of, least_loss_ns, spells_of
from tracecorr.analysis.thresholds.input import EPOCH_START_SHARE, RESTART_SHARE, SLOW_EPOCHS
from tracecorr.analysis.thresholds.sampling import SIZE_FACTOR
from tracecorr.analysis.thresholds.windows import OWN_SPIKES_FACTOR
from tracecorr.arrays.columns import Bools
from tracecorr.arrays.grouping import group_ids, group_max


@dataclass(frozen=True)
class UnexplainedSteps:
    """Most of the extra time lies under `label`, where it may be work or a wait."""

    label: str
    step: Growth


def detect(search: Search, losses: list[Loss]) -> tuple[list[Loss], float]:
    """The losses with these steps in them, and the nanoseconds that this adds."""
    job, sample = search.job, search.job.stand_ins
    if sample is None or not job.replay.trusted:
        return losses, 0.0
    found = _completed(search, sample, losses)
    # A few timed steps of one long spell look like unevenness in the whole run.
    others = [each for each in losses if not _uneven(each.evidence)]
    if uneven_s := _lost_s(losses) - _lost_s(others):
        instead = _completed(search, sample, others)
        if _lost_s(found) - _lost_s(instead) <= (1 - thresholds.SOLID_SHARE) * uneven_s:
            found = instead
    if added_s := _lost_s(found) - _lost_s(losses):
        found.sort(key=lambda each: -(each.lost_s or 0))
    return found, added_s * 1e9


def missed_ns(search: Search, fixed: Sequence[Suspect], numbers: Collection[int]) -> float:
    """What only these ranks' work cost in long steps that replaying the fixes does not shorten."""
    job, sample = search.job, search.job.stand_ins
    if sample is None:
        return 0.0
    odd = sample.odd.take(sample.odd.explained)
    odd = odd.take(odd.slow()[~np.isin(job.graph.ranks, list(numbers))].sum(axis=0) == 0)
    together = Suspect(None, fix_of(fixed), np.any([each.affected for each in fixed], axis=0))
    left = ~_covered(search, sample, odd, together) & ~planned.more_work(job, odd)
    return float(odd.excess[left].sum())


def _uneven(evidence: object) -> bool:
    erratic = isinstance(evidence, InputBound) and evidence.erratic
    return erratic or type(evidence) in (Jitter, Waiting)


def _lost_s(losses: list[Loss]) -> float:
    return sum(each.lost_s or 0 for each in losses)


def _completed(search: Search, sample: StandIns, losses: list[Loss]) -> list[Loss]:
    job = search.job
    steps, odd = job.graph.steps, sample.odd.take(sample.odd.excess > 0)
    kept = {id(each.evidence): each for each in search.prices.kept(search.suspects)}
    suspects = [kept[id(loss.evidence)] for loss in losses]
    covered = [_covered(search, sample, odd, each) for each in suspects]
    left, found = ~np.any([np.zeros(len(odd.step), bool), *covered], axis=0), []
    for loss, suspect, own in zip(losses, suspects, covered, strict=True):
        alike = _alike(odd, own, any_rank=not loss.rank_numbers)
        # It takes more of them to blame a rank.
        least = thresholds.SPIKES if loss.rank_numbers else 1
        more = left & (alike | _sampled_by(odd, own, steps.steady[odd.step], least))
        left &= ~more
        affected = suspect.affected[steps.stand_in] | _mask(job, odd.take(more))
        found.append(_with(job, loss, affected, odd.excess[more].sum()) if more.any() else loss)
    left &= ~planned.more_work(job, odd)
    starts = left & planned.epoch_starts(job, odd)
    found += _of_epoch_starts(job, odd.take(starts))
    left &= ~starts & ~_judged(job, sample, odd, left)
    found += _of_own_work(search, odd.take(left & odd.explained))
    found += _unexplained(job, odd.take(left & ~odd.explained))
    return found


def _covered(search: Search, sample: StandIns, odd: OddSteps, suspect: Suspect) -> Bools:
    """Those whose excess its fix removes."""
    timed = search.job.graph.steps.stand_in[odd.step]
    if not (matched := ~sample.unmatched[odd.step] & suspect.affected[timed]).any():
        return matched
    saved = search.job.replay.savings(suspect.fix)
    beyond = saved[timed] - saved[sample.near[timed]]
    return matched & (beyond >= thresholds.EXPLAINED_SHARE * odd.excess)


def _alike(odd: OddSteps, known: Bools, any_rank: bool) -> Bools:
    """Those with the same reason as the known ones, whatever their size."""
    who = (odd.rank != MOST_RANKS) * 1 if any_rank else odd.rank + 1
    kind = who * (odd.label.max(initial=0) + 1) + odd.label
    found: Bools = odd.explained & np.isin(kind, kind[known & odd.explained])
    return found


def _sampled_by(odd: OddSteps, known: Bools, timed: Bools, least: int) -> Bools:
    """Those that show no reason, if nearly all timed ones of about their size are known."""
    sizes = odd.excess[known & timed & ~odd.explained]
    if len(sizes) < least:
        return np.zeros_like(known)
    low, high = np.quantile(sizes, [0.25, 0.75]) * [1 / SIZE_FACTOR, SIZE_FACTOR]
    found: Bools = ~odd.explained & (odd.excess >= low) & (odd.excess <= high)
    return found & bool(known[found & timed].mean() >= thresholds.SOLID_SHARE)


def _with(job: Attribution, loss: Loss, affected: Bools, more_ns: float) -> Loss:
    steps, evidence, lost_s = job.graph.steps, loss.evidence, (loss.lost_s or 0) + more_ns / 1e9
    if isinstance(evidence, LargeEntry):
        share = evidence.share + more_ns / steps.training_ns
        each_s = share * steps.training_ns / affected.sum() / 1e9
        evidence = replace(evidence, share=float(share), each_s=float(each_s))
    when, speedup = spells_of(steps, affected & steps.training), job.replay.speedup(lost_s * 1e9)
    unhidden_s = loss.unhidden_s and loss.unhidden_s + float(more_ns) / 1e9
    return Loss(evidence, loss.rank_numbers, when, float(lost_s), float(speedup), unhidden_s)


def _judged(job: Attribution, sample: StandIns, odd: OddSteps, left: Bools) -> Bools:
    """Those of a kind that was timed often enough for the other detectors, which let it pass."""
    if not left.any():
        return left
    kind = group_ids(odd.explained * 1, odd.label * odd.explained, odd.rank)
    timed = np.bincount(kind, left & job.graph.steps.steady[odd.step])
    stood_for = np.bincount(kind, odd.excess * left * ~sample.unmatched[odd.step])
    most = stood_for >= thresholds.SOLID_SHARE * np.bincount(kind, odd.excess * left)
    found: Bools = ((timed >= thresholds.TURNS) & most)[kind]
    return found & (odd.excess < pause_ns(job.graph.steps.typical_ns))


def _of_epoch_starts(job: Attribution, odd: OddSteps) -> Iterator[Loss]:
    share, workers = odd.excess.sum() / job.graph.steps.training_ns, loader_workers(job)
    restarts = np.nan_to_num(job.step_column("worker_restart_ns")).max(axis=0)[odd.step]
    if share < RESTART_SHARE:
        return
    if restarts.sum() >= thresholds.EXPLAINED_SHARE * odd.excess.sum():
        saved = np.minimum(restarts, odd.excess)
        own = odd._replace(excess=saved).take(saved > 0)
        yield _loss(job, WorkerRestarts(float(own.excess.mean()) / 1e9, 0.0), own)
    elif len(odd.step) >= SLOW_EPOCHS and (workers is None or share >= EPOCH_START_SHARE):
        yield _loss(job, SlowEpochStarts(_time(odd).after, _time(odd).before, workers, None), odd)


def _of_own_work(search: Search, odd: OddSteps) -> Iterator[Loss]:
    job = search.job
    for code in np.unique(odd.label).tolist():
        label, own = job.work.label.values[code], odd.take(odd.label == code)
        yield from _of_single_ranks(job, label, own.take(own.rank != MOST_RANKS))
        shared = own.take(own.rank == MOST_RANKS)
        if causes.of(label) in ledger.ASIDES:
            yield from _of_chore(search, label, shared)
            continue
        for shape, some in _recurring(job, shared):
            phases, size = {label: _time(some)}, job.run.world_size
            evidence = Slowdown(shape, causes.of(label), phases, _step(job, some), {}, [], size)
            yield _loss(job, evidence, some)


def _of_single_ranks(job: Attribution, label: str, odd: OddSteps) -> Iterator[Loss]:
    steps, cause, size = job.graph.steps, causes.of(label), len(job.graph.ranks)
    least = thresholds.SPIKES_BY_CAUSE.get(cause, thresholds.SPIKES)
    paused, left = odd.excess > pause_ns(steps.typical_ns), np.ones(len(odd.step), bool)
    lost = np.bincount(odd.rank, odd.excess, size)
    for rank in np.union1d(lost.argmax(), odd.rank[paused]).tolist():
        # Unless they cost much, they must be far beyond the hiccups of a typical peer.
        worst = np.delete(group_max(odd.rank, odd.excess.astype(np.int64), size).clip(0), rank)
        usual = np.median(worst) if len(worst) else 0
        bar = max(thresholds.SPIKE_SHARE * steps.typical_ns, thresholds.SPIKE_MARGIN * usual)
        large = (odd.excess > bar) | (lost[rank] >= thresholds.LOSS_SHARE * steps.training_ns)
        count = np.bincount(odd.rank[large], minlength=size)
        others = np.delete(count, rank)
        by_chance = OWN_SPIKES_FACTOR * others.sum() / max(size - 1, 1) + others.max(initial=0)
        rows = (odd.rank == rank) & (paused | (large & (count[rank] >= least + by_chance)))
        if odd.excess[rows].sum() >= least_loss_ns(steps):
            own, left = odd.take(rows), left & ~rows
            time, pauses = _time(own), bool(own.excess.mean() > pause_ns(steps.typical_ns))
            phases, extremes = {label: Versus(time.after, time.before)}, (time.rise, time.rise)
            evidence = Straggler(cause, {}, None, phases, None, False, pauses, extremes)
            slow = 2 * own.slow().sum(axis=1) > len(own.step)
            yield _loss(job, evidence, own, job.graph.ranks[slow].tolist())
    odd = odd.take(left)
    if cause not in thresholds.SPIKES_BY_CAUSE:
        turns = [some for _, some in _recurring(job, odd) if len(some.step) >= thresholds.TURNS]
    else:
        many = len(odd.step) >= thresholds.TURNS_IN_OWN_PHASE
        turns = [odd] if many and odd.excess.sum() >= least_loss_ns(steps) else []
    for some in turns:
        counts = list(filter(None, np.bincount(some.rank).tolist()))
        named = "load_imbalance" if cause == "compute" else cause
        yield _loss(job, Turns(named, label, _time(some).rise, counts), some)


def _of_chore(search: Search, label: str, odd: OddSteps) -> Iterator[Loss]:
    """As for any large entry, losses that are small apart may be large together."""
    job = search.job
    whole, time = job.graph.steps.training_ns, ledger.in_training(job)
    share, chores = odd.excess.sum() / whole, sum(time[each].mean() for each in ledger.ASIDES)
    if share >= thresholds.LOSS_SHARE and (
        chores / whole + search.once(waiting_left) >= thresholds.LARGE_SHARE
    ):
        ranks = int((odd.own.sum(axis=1) > odd.excess.sum() / thresholds.PAUSE_FACTOR).sum())
        evidence = LargeEntry(causes.of(label), label, float(share), _time(odd).rise, ranks)
        yield _loss(job, evidence, odd)


def _unexplained(job: Attribution, odd: OddSteps) -> Iterator[Loss]:
    for _, some in _recurring(job, odd):
        label = job.work.label.values[int(np.bincount(some.label, some.excess).argmax())]
        yield _loss(job, UnexplainedSteps(label, _step(job, some)), some)


def _recurring(job: Attribution, odd: OddSteps) -> Iterator[tuple[changes.Shape, OddSteps]]:
    """Those that are more than a busy host's hiccups, and their shape."""
    steps = job.graph.steps
    if not len(odd.step):
        return
    excess = np.bincount(odd.step, odd.excess, len(steps.numbers))[steps.training]
    for rise in changes.among_spikes(excess.astype(float), steps.typical_ns):
        yield rise.shape, odd.take(np.isin(odd.step, np.flatnonzero(steps.training)[rise.slow]))


def _time(odd: OddSteps) -> Growth:
    usual = float(odd.usual.mean())
    return Growth(usual / 1e9, (usual + float(odd.own.max(axis=0).mean())) / 1e9)


def _step(job: Attribution, odd: OddSteps) -> Growth:
    assert job.stand_ins is not None
    usual = float(job.stand_ins.pace[odd.step].mean())
    return Growth(usual / 1e9, (usual + float(odd.excess.mean())) / 1e9)


def _mask(job: Attribution, odd: OddSteps) -> Bools:
    return np.bincount(odd.step, minlength=len(job.graph.steps.numbers)) > 0


def _loss(
    job: Attribution, evidence: object, odd: OddSteps, ranks: list[int] | None = None
) -> Loss:
    lost_ns, when = float(odd.excess.sum()), spells_of(job.graph.steps, _mask(job, odd))
    return Loss(evidence, ranks or [], when, lost_ns / 1e9, job.replay.speedup(lost_ns))
