"""Lasting rises in a long run's pace, which each window alone takes for the usual."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.detectors.slowdowns import CHORES, MAX_PHASES, Growth, Slowdown
from tracecorr.analysis.detectors.stalls import Stall
from tracecorr.analysis.graph import causes
from tracecorr.analysis.search import changes
from tracecorr.analysis.search.hosts import Bottleneck
from tracecorr.analysis.search.pricing import Loss, Spells
from tracecorr.analysis.thresholds.past import (
    CHANGED_STEPS,
    CREEP_END_SHARE,
    GROWN_RATIO,
    LEVEL_STEPS,
)
from tracecorr.analysis.thresholds.windows import BEST_PACE_SHARE, EDGE_BLOCKS
from tracecorr.analysis.trends.paces import DURATION, ELEMENTS, STEPS, Key, Paces
from tracecorr.arrays import series
from tracecorr.arrays.columns import Bools, Floats

# Spikes and pauses show within a window.
LASTING = ("jump", "creep", "spells", "slow_start")


class _Rise(NamedTuple):
    shape: changes.Shape
    slow: Bools
    usual: Bools
    # The slow blocks, or the last of a creep.
    after: Bools
    lost_ns: float

    def growth(self, ns: Floats) -> Growth:
        return Growth(*(float(ns[blocks].mean()) / 1e9 for blocks in (self.usual, self.after)))


def detect(paces: Paces, world_size: int, slow: Bools | None = None) -> Iterator[Loss]:
    """Given the blocks that are known to be `slow`, it only says what grew in them."""
    if not len(paces.first):
        return
    by_cause: dict[str, dict[str, Floats]] = defaultdict(dict)
    for key in paces.sums:
        if key[0] == "phase":
            by_cause[causes.of(str(key[1]))][str(key[1])] = paces.mean(key)
    for cause, own in by_cause.items():
        # A chore that comes in few of the blocks says nothing of the pace in the others.
        times = np.sum(list(own.values()), axis=0)
        if cause in CHORES and np.median(times) == 0:
            continue
        for rise in _rises(paces, times, slow, cause):
            grown = sorted(((k, rise.growth(v)) for k, v in own.items()), key=lambda e: -e[1].rise)
            least = thresholds.NAMED_PHASE_SHARE * grown[0][1].rise
            phases = {label: each for label, each in grown[:MAX_PHASES] if each.rise >= least}
            step = rise.growth(_routine(paces, cause))
            yield _loss(paces, Slowdown(rise.shape, cause, phases, step, {}, [], world_size), rise)
    yield from _of_transfers(paces, slow)


def behind_jump(paces: Paces, world_size: int, middle_ns: float) -> list[Loss]:
    """For steps that are known to have risen past `middle_ns`, by more than a longer past allows.

    So few steps cannot show that by themselves, so only a large loss counts.
    """
    beyond = paces.durations() - middle_ns if len(paces.first) else np.zeros(1)
    onset = len(beyond) - 1 - int(np.cumsum(beyond[::-1]).argmax())
    slow = np.arange(len(beyond)) >= onset
    if onset < LEVEL_STEPS or slow.sum() < CHANGED_STEPS or np.mean(beyond[slow] > 0) < 0.8:
        return []
    least_s = thresholds.LARGE_SHARE * (paces.durations() * paces.sums[STEPS])[slow].sum() / 1e9
    return [each for each in detect(paces, world_size, slow) if (each.lost_s or 0) >= least_s]


def unsteady(paces: Paces) -> list[Loss]:
    """Rises in the length of a step, whatever their cause."""
    if not len(paces.first):
        return []
    step = _routine(paces)
    return [_loss(paces, rise.growth(step), rise) for rise in _rises(paces, step, None)]


def quicker(paces: Paces) -> Growth | None:
    """The best pace that the job kept up with full batches, and its usual one, if far apart."""
    width = max(thresholds.BEST_PACE_STEPS, int(BEST_PACE_SHARE * len(paces.first)))
    if len(paces.first) < width:
        return None
    step, size = _routine(paces), _elements(paces)
    usual = float(np.median(step))
    step = np.where(size * thresholds.LARGER_BATCH < np.median(size), usual, step)
    best = float(series.running_mean(step, width).min())
    return Growth(best / 1e9, usual / 1e9) if best < (1 - thresholds.LARGE_SHARE) * usual else None


def _of_transfers(paces: Paces, slow: Bools | None) -> Iterator[Loss]:
    lengths: dict[Key, tuple[Floats, float]] = {}
    for key in (key for key in paces.sums if key[0] == "length"):
        count = paces.sums[("count", *key[1:])]
        if (seen := count > 0).mean() > 0.5:
            each = np.interp(paces.first, paces.first[seen], paces.sums[key][seen] / count[seen])
            lengths[key] = each, float(np.median(count / paces.sums[STEPS]))
    if not lengths:
        return
    total = np.sum([each * count for each, count in lengths.values()], axis=0)
    for rise in _rises(paces, total, slow):
        grown = {key: rise.growth(each) for key, (each, _) in lengths.items()}
        worst = max(grown, key=lambda key: grown[key].rise * lengths[key][1])
        (usual_s, taken_s), anywhere = grown[worst], Bottleneck("anywhere", [], [], [])
        if taken_s >= GROWN_RATIO * usual_s:
            # Only the size's power of two is known, so no rate is given.
            evidence = Stall(anywhere, taken_s / usual_s, str(worst[1]), 0, taken_s, usual_s)
            yield _loss(paces, evidence, rise)


def _routine(paces: Paces, own_chore: str = "") -> Floats:
    """A step's length without checkpoints and the like, which come now and then by design."""
    others = set(CHORES) - {own_chore}
    chores = [key for key in paces.sums if key[0] == "phase" and causes.of(str(key[1])) in others]
    step: Floats = paces.durations() - sum(map(paces.mean, chores))
    return step.clip(1)


def _rises(paces: Paces, times: Floats, known: Bools | None, cause: str = "") -> Iterator[_Rise]:
    step, count = _routine(paces, cause), paces.sums[STEPS]
    if known is None:
        # A pipeline's bubbles grow with its stages' work, so that is measured against itself.
        scale = times.sum() / step.sum() if cause == "compute" and paces.pipeline else 1
        weight = count if count.max() > paces.width else None
        found = list(changes.rises(times, np.maximum(step * scale, times), weight))
    else:
        found = [changes.Rise("jump", known, (times - times[~known].mean()) * known)]
    for rise in (each for each in found if each.shape in LASTING):
        slow, usual = rise.slow, changes.usual_steps(rise, found)
        after = slow
        if rise.shape == "creep":
            last = max(CHANGED_STEPS, CREEP_END_SHARE * slow.sum())
            after = slow & (np.cumsum(slow[::-1])[::-1] <= last)
        # Compute may hide some of it, and a pipeline's bubbles grow with it.
        work = sum(paces.mean(key) for key in paces.sums if key[0] == "phase")
        bubbles = np.median((paces.mean(DURATION) / np.maximum(work, times).clip(1))[usual])
        felt = min(max(float(bubbles), 1), _felt(rise, usual, step))
        lost = float(rise.excess @ count) * felt
        result = _Rise(rise.shape, slow, usual, after, lost)
        size = result.growth(_elements(paces))
        larger, grew = size.after / (size.before or np.inf), result.growth(times)
        if larger > thresholds.LARGER_BATCH and grew.after < grew.before * larger**2:
            continue  # the steps do more work
        if grew.rise > 0 and lost >= thresholds.LOSS_SHARE * float(step[slow] @ count[slow]):
            yield result


def _felt(rise: changes.Rise, usual: Bools, step: Floats) -> float:
    """The steps' rise for each second of this one, near its edges: other faults lie further off."""
    slow = rise.slow
    if rise.shape != "creep":
        edges = np.append(False, slow[1:] != slow[:-1])
        near = np.convolve(edges, np.ones(2 * EDGE_BLOCKS))[EDGE_BLOCKS:][: len(slow)] > 0
        if (usual & near).any():
            slow, usual = slow & near, usual & near
    # Medians leave out the spikes of another fault.
    longer = np.median(step[slow]) - np.median(step[usual])
    return float(longer / max(np.median(rise.excess[slow]), 1))


def _elements(paces: Paces) -> Floats:
    return paces.mean(ELEMENTS) if ELEMENTS in paces.sums else np.zeros(len(paces.first))


def _loss(paces: Paces, evidence: object, rise: _Rise) -> Loss:
    starts, stops = series.spells(rise.slow)
    ends = list(zip(paces.first[starts].tolist(), paces.last[stops - 1].tolist(), strict=True))
    steps = int(paces.sums[STEPS][rise.slow].sum())
    return Loss(evidence, [], Spells(steps, ends, None), rise.lost_ns / 1e9)
