"""Particular ranks that work longer than their peers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import signs
from tracecorr.analysis.graph import causes
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search, contention
from tracecorr.analysis.search.delays import Delay
from tracecorr.analysis.search.outliers import pause_ns
from tracecorr.analysis.search.pricing import Suspect, matters, spells
from tracecorr.arrays.grouping import pick

MAX_STRAGGLERS, MAX_PHASES = 6, 3


class HeavyStage(NamedTuple):
    """`stages` count from 0. Without replicas, a slower device would look the same."""

    stages: list[int]
    depth: int
    replicated: bool
    speedup_if_even: float | None


@dataclass(frozen=True)
class Straggler:
    """`cause` is what the phases point to, unless `figures` or `stage` say more."""

    cause: str
    figures: dict[signs.Figure, signs.Versus]
    stage: HeavyStage | None
    # Seconds a step by label, the one with the largest excess first.
    phases: dict[str, signs.Versus]
    # Of all waiting in those steps; in a pipeline, of that beyond its bubbles.
    blame_share: float | None
    pipeline: bool
    # Whether each delay is so long that the job stood still.
    pauses: bool
    # Seconds a step: the least and the largest excess of these ranks.
    extremes: tuple[float, float]


def detect(search: Search) -> Iterator[Suspect]:
    job = search.job
    for delay in search.once(delays_of_ranks):
        sign = signs.behind(search, delay)
        stage = None if sign else _heavy_stage(search, delay)
        cause, figures = sign or signs.Sign("stage_imbalance" if stage else delay.cause, {})
        phases, blamed = _phases(search, delay), _blame_share(job, delay)
        pauses = delay.mean_ns > pause_ns(job.graph.steps.typical_ns)
        each = delay.excess.sum(axis=1) / delay.affected.sum(axis=1).clip(1) / 1e9
        extremes, pipeline = (float(each.min()), float(each.max())), job.replicas.pipeline
        evidence = Straggler(cause, figures, stage, phases, blamed, pipeline, pauses, extremes)
        fix = Change(-search.delays.cuts(delay))
        if delay.cause == "cpu_contention":
            fix += contention.unhindered_transfers(job, delay.ranks, delay.steps)
        numbers = job.graph.ranks[delay.ranks].tolist()
        share, slight = _least_share(job, delay)
        yield Suspect(evidence, fix, delay.steps, share, numbers, may_be_hidden=not slight)


def delays_of_ranks(search: Search) -> list[Delay]:
    """The largest first. A rank that is short of CPU is slow everywhere, and has one delay."""
    job, delays = search.job, search.delays
    found = delays.find()
    if "run_queue_s" in job.run.counters["name"].unique().to_pylist():
        labels = delays.own_labels
        whole = delays.standing_out("cpu_contention", labels, delays.excess(labels))
        for delay in whole[:MAX_STRAGGLERS]:
            if signs.contention(search, delay):
                found = [delay, *(each for each in found if not _within(each, delay))]
    steps = job.graph.steps
    found = [e for e in found if matters(steps, e.steps, _cost_ns(job, e), _size(job, e))]
    found = [each for each in found if not _claimed(search, each)]
    found.sort(key=lambda delay: -_cost_ns(job, delay))
    found = [each for at, each in enumerate(found) if not _side_effect(each, found[:at])]
    return [each for each in found[:MAX_STRAGGLERS] if not signs.long_by_chance(search, each)]


def _claimed(search: Search, delay: Delay) -> bool:
    """Whether it is only the spread of a loss that all ranks share, and whose fix removes it."""
    if not search.suspects:
        return False
    cut = search.claimed(delay.labels)
    beyond = delay.mean(cut - search.delays.usual(cut))
    return beyond > thresholds.EXPLAINED_SHARE * delay.mean_ns


def _cost_ns(job: Attribution, delay: Delay) -> float:
    return job.graph.steps.total(delay.excess.max(axis=0))


def _size(job: Attribution, delay: Delay) -> float:
    """The share of its steps from which a delay is worth pricing."""
    return thresholds.STEADY_SHARE if _long_and_steady(job, delay) else thresholds.LOSS_SHARE


def _long_and_steady(job: Attribution, delay: Delay) -> bool:
    steps = job.graph.steps
    throughout = thresholds.STEADY_STRETCHES_SHARE * steps.total(steps.compared)
    return delay.steps.sum() >= thresholds.LONG_RUN_STEPS and steps.total(delay.steps) >= throughout


def _side_effect(delay: Delay, larger: list[Delay]) -> bool:
    """A rank that has slept or collected garbage finds its caches cold, and computes slower."""
    return delay.mean_ns < thresholds.TIME_SLICES_NS and any(
        _within(delay, each) and delay.size_ns < thresholds.NAMED_PHASE_SHARE * each.size_ns
        for each in larger
    )


def _within(delay: Delay, other: Delay) -> bool:
    """Whether it is of the other's ranks, and mostly in its steps."""
    mostly = (delay.steps & other.steps).sum() * 2 > delay.steps.sum()
    return bool(mostly and np.isin(delay.ranks, other.ranks).all())


def _phases(search: Search, delay: Delay) -> dict[str, signs.Versus]:
    work, present = search.job.work, search.job.graph.steps.present
    codes = np.flatnonzero(np.isin(work.label.values, delay.labels))
    cells = np.pad(present & delay.steps, ((0, 0), (0, 1)))  # the last is for no step
    cells[delay.ranks, :-1] = delay.affected
    time, count = work.by_label(cells[work.rank, work.step])[:, codes] / 1e9, cells.sum(axis=1)
    others = search.delays.peers(delay)
    others = others[count[others] > 0]
    if delay.cause == "data_loading" and (loads := time[others].any(axis=1)).any():
        others = others[loads]
    own = time[delay.ranks].sum(axis=0) / count[delay.ranks].sum()
    usual = np.median(time[others] / count[others, None], axis=0) if len(others) else 0 * own
    times = {
        work.label.values[code]: signs.Versus(*pair)
        for code, *pair in zip(codes.tolist(), own.tolist(), usual.tolist(), strict=True)
    }
    least = thresholds.NAMED_PHASE_SHARE * sum(each.excess for each in times.values())
    worst, *rest = sorted(times, key=lambda label: -times[label].excess)[:MAX_PHASES]
    return {at: times[at] for at in (worst, *rest) if at == worst or times[at].excess >= least}


def _blame_share(job: Attribution, delay: Delay) -> float | None:
    # A delay at the end of one step is waited for in the next.
    felt = pick(delay.steps | np.append(False, delay.steps[:-1]), job.graph.step, False)
    blamed = job.graph.totals(job.blame * felt)
    return float(blamed[delay.ranks].sum() / blamed.sum()) if blamed.sum() else None


def _least_share(job: Attribution, delay: Delay) -> tuple[float, bool]:
    """What a fix must save of the delay's steps, and whether the delay is slight."""
    steps = job.graph.steps
    if _long_and_steady(job, delay):
        return thresholds.STEADY_GAIN, delay.mean_ns < thresholds.SMALL_SHARE * steps.typical_ns
    known = delay.cause in thresholds.SPIKES_BY_CAUSE or spells(steps, delay.steps).period
    if delay.mean_ns >= thresholds.TIME_SLICES_NS or known:
        return thresholds.LOSS_SHARE, False
    # Short delays at no rhythm are what a busy host does, so the steps between count too.
    at = np.flatnonzero(delay.steps)
    between = np.diff(np.cumsum(steps.steady)[at]).clip(max=thresholds.MAX_LULL_STEPS).sum() + 1
    return thresholds.LOSS_SHARE * float(between / len(at)), bool(between > len(at))


def _heavy_stage(search: Search, delay: Delay) -> HeavyStage | None:
    job, role, steady = search.job, search.job.replicas.role, search.job.graph.steps.steady
    seldom = delay.steps.sum() < thresholds.HEAVY_STAGE_STEPS_SHARE * steady.sum()
    if seldom or delay.cause != "compute" or not search.delays.of_stage(delay):
        return None
    if not delay.across_stages:
        # More layers cost more in both passes.
        for name in ("forward", "backward"):
            labels = causes.with_meaning(delay.labels, name)
            extra = delay.mean(search.delays.excess(labels))
            if labels and extra < thresholds.HEAVY_STAGE_PASS_SHARE * delay.mean_ns:
                return None
    speedup = job.replay.speedup_with(job.balance) if job.replay.trusted else None
    stages = np.unique(role[delay.ranks]).tolist()
    return HeavyStage(stages, int(role.max()) + 1, delay.across_stages, speedup)
