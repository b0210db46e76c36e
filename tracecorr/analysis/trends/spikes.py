"""Slow steps that are too few in any window to be more than a hiccup, but add up over a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tracecorr.analysis import thresholds, verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors.rotating_stragglers import Turns
from tracecorr.analysis.detectors.signs import Versus
from tracecorr.analysis.detectors.slowdowns import CHORES, Growth, Slowdown
from tracecorr.analysis.detectors.stragglers import Straggler
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.odd_steps import MOST_RANKS
from tracecorr.analysis.graph.stand_ins import StandIns
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.analysis.ledger import planned
from tracecorr.analysis.search.pricing import Loss, Spells
from tracecorr.analysis.thresholds.past import ERRATIC_SPIKES, SPIKES_LOSS, STEEP_RISE
from tracecorr.analysis.thresholds.windows import OWN_SPIKES_FACTOR


class Spike(NamedTuple):
    """`rank` is None if most ranks were slow. Times are seconds: of the step, and of `label`."""

    step: int
    rank: int | None
    label: str
    length: Growth
    time: Growth


def left_in(job: Attribution, losses: Sequence[Loss]) -> list[Spike]:
    """Those that none of the window's losses holds."""
    steps, work = job.graph.steps, job.work
    if not verdict.replayable(job) or not steps.compared.any():
        return []
    if job.stand_ins:
        return _of_sample(job, job.stand_ins, losses)
    usual_ns, size = steps.typical_ns, np.nansum(job.batch_elements, axis=0)
    slow = steps.compared & (steps.duration > (1 + STEEP_RISE) * usual_ns)
    calm = steps.compared & ~slow
    slow &= size <= thresholds.LARGER_BATCH * np.median(size)
    # The detectors have judged spikes that are this many.
    if slow.sum() >= ERRATIC_SPIKES:
        return []
    for loss in (each for each in losses if 2 * each.spells.steps < steps.compared.sum()):
        for first, last in loss.spells.ends:
            slow &= (steps.numbers < first) | (steps.numbers > last)
    if not (slow.any() and calm.any()):
        return []
    usual = work.by_label(work.in_steps(calm)) / calm.sum()
    found = []
    for at in np.flatnonzero(slow).tolist():
        extra = work.by_label(work.step == at) - usual
        extra[:, list(work.label.values).index(BLOCKED)] = 0
        rank, code = map(int, np.unravel_index(extra.argmax(), extra.shape))
        label, lost_ns = work.label.values[code], steps.duration[at] - usual_ns
        if extra[rank, code] < thresholds.EXPLAINED_SHARE * lost_ns:
            continue
        alone = 2 * (extra[:, code] > extra[rank, code] / 2).sum() <= len(extra)
        # The ledger has the chores that all ranks do.
        if alone or causes.of(label) not in CHORES:
            before, more = float(usual[rank, code]) / 1e9, float(extra[rank, code]) / 1e9
            length = Growth(usual_ns / 1e9, usual_ns / 1e9 + min(float(lost_ns) / 1e9, more))
            who = int(job.graph.ranks[rank]) if alone else None
            found.append(
                Spike(int(steps.numbers[at]), who, label, length, Growth(before, before + more))
            )
    return found


def _of_sample(job: Attribution, sample: StandIns, losses: Sequence[Loss]) -> list[Spike]:
    steps, odd = job.graph.steps, sample.odd
    slow = odd.explained & (odd.excess > STEEP_RISE * steps.typical_ns)
    slow &= ~planned.more_work(job, odd)
    # A window of a sampled run is longer by its period, and has as many more hiccups.
    if slow.sum() >= ERRATIC_SPIKES * steps.training.sum() / steps.steady.sum():
        return []
    numbers, found = steps.numbers[odd.step], []
    for loss in (each for each in losses if 2 * each.spells.steps < steps.training.sum()):
        for first, last in loss.spells.ends:
            slow &= (numbers < first) | (numbers > last)
    for at in np.flatnonzero(slow).tolist():
        label, alone = job.work.label.values[odd.label[at]], odd.rank[at] != MOST_RANKS
        if alone or causes.of(label) not in CHORES:
            usual, before = float(sample.pace[odd.step[at]]) / 1e9, float(odd.usual[at]) / 1e9
            length = Growth(usual, usual + float(odd.excess[at]) / 1e9)
            time = Growth(before, before + float(odd.own[:, at].max()) / 1e9)
            who = int(job.graph.ranks[odd.rank[at]]) if alone else None
            found.append(Spike(int(numbers[at]), who, label, length, time))
    return found


def detect(
    spikes: Sequence[Spike], world_size: int, training_s: float, known: Container[str] = ()
) -> Iterator[Loss]:
    """Windows have found spikes of all ranks with the `known` causes, so even a few more count."""
    by_label: dict[tuple[str, bool], list[Spike]] = defaultdict(list)
    for each in spikes:
        by_label[each.label, each.rank is None].append(each)
    for (label, of_all), own in by_label.items():
        cause, counts = causes.of(label), Counter(each.rank for each in own)
        others = [count for _, count in counts.most_common()[1:]]
        rank, most = counts.most_common(1)[0]
        usual = sum(others) / max(world_size - 1, 1)
        by_chance = OWN_SPIKES_FACTOR * usual + max(others, default=0)
        if rank is not None and most >= thresholds.SPIKES + by_chance:
            alike = [each for each in own if each.rank == rank]
            time = _mean([each.time for each in alike])
            phases, extremes = {label: Versus(time.after, time.before)}, (time.rise, time.rise)
            found = _loss(
                Straggler(cause, {}, None, phases, None, False, False, extremes), [rank], alike
            )
            if (found.lost_s or 0) >= thresholds.LOSS_SHARE_OF_RUN * training_s:
                yield found
                continue
        time, length = _mean([each.time for each in own]), _mean([each.length for each in own])
        costly = length.rise * len(own) >= SPIKES_LOSS * training_s
        if (len(own) >= thresholds.SPIKES and costly) or (of_all and cause in known):
            yield _loss(
                Slowdown("spikes", cause, {label: time}, length, {}, [], world_size)
                if of_all
                else Turns(cause, label, time.rise, list(counts.values())),
                [],
                own,
            )


def _mean(growths: Sequence[Growth]) -> Growth:
    return Growth(*map(fmean, zip(*growths, strict=True)))


def _loss(evidence: object, ranks: list[int], spikes: Sequence[Spike]) -> Loss:
    spells = Spells(len(spikes), [(each.step, each.step) for each in spikes], None)
    return Loss(evidence, ranks, spells, sum(each.length.rise for each in spikes))
