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
from tracecorr.analysis.hardware import counters
from tracecorr.analysis.replay.balance import evened
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.delays import Delay
from tracecorr.analysis.search.pricing import Suspect, matters, spells
from tracecorr.arrays.grouping import group_ids, group_quantile, group_sum, pick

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


def detect(search: Search) -> Iterator[Suspect]:
    job = search.job
    for delay in search.once(delays_of_ranks):
        sign = signs.behind(search, delay)
        stage = None if sign else _heavy_stage(search, delay)
        cause, figures = sign or signs.Sign("stage_imbalance" if stage else delay.cause, {})
        phases, blamed = _phases(search, delay), _blame_share(job, delay)
        evidence = Straggler(cause, figures, stage, phases, blamed, job.replicas.pipeline)
        fix = Change(-search.delays.cuts(delay))
        if delay.cause == "cpu_contention":
            fix += _unhindered_transfers(search, delay)
        numbers = job.graph.ranks[delay.ranks].tolist()
        yield Suspect(evidence, fix, delay.steps, _least_share(job, delay), numbers)


def delays_of_ranks(search: Search) -> list[Delay]:
    """The largest first. A rank that is short of CPU is slow everywhere, and has one delay."""
    job, delays = search.job, search.delays
    found = delays.find()
    if "run_queue_s" in job.run.counters["name"].unique().to_pylist():
        labels = delays.own_labels
        whole = delays.standing_out("cpu_contention", labels, delays.excess(labels))
        for delay in whole[:MAX_STRAGGLERS]:
            if signs.contention(search, delay):
                rest = [each for each in found if not np.isin(each.ranks, delay.ranks).all()]
                found = [delay, *rest]
    found = [each for each in found if matters(job.graph.steps, each.steps, each.size_ns)]
    found = sorted(found, key=lambda delay: -delay.size_ns)[:MAX_STRAGGLERS]
    return [each for each in found if not signs.long_by_chance(search, each)]


def _phases(search: Search, delay: Delay) -> dict[str, signs.Versus]:
    others = search.delays.peers(delay)
    if delay.cause == "data_loading":
        loads = np.nansum(search.delays.time(delay.labels)[others], axis=1) > 0
        others = others[loads] if loads.any() else others
    times = {}
    for label in delay.labels:
        grid = search.delays.time((label,))
        seen = np.isfinite(grid[others][:, delay.steps])
        means = np.nansum(grid[others][:, delay.steps], axis=1) / seen.sum(axis=1).clip(1)
        usual = float(np.median(means[seen.any(axis=1)])) if seen.any() else 0.0
        times[label] = signs.Versus(delay.mean(grid) / 1e9, usual / 1e9)
    least = thresholds.NAMED_PHASE_SHARE * sum(each.excess for each in times.values())
    worst, *rest = sorted(times, key=lambda label: -times[label].excess)[:MAX_PHASES]
    return {at: times[at] for at in (worst, *rest) if at == worst or times[at].excess >= least}


def _blame_share(job: Attribution, delay: Delay) -> float | None:
    # A delay at the end of one step is waited for in the next.
    felt = pick(delay.steps | np.append(False, delay.steps[:-1]), job.graph.step, False)
    blamed = job.graph.by_rank(job.blame * felt)
    return float(blamed[delay.ranks].sum() / blamed.sum()) if blamed.sum() else None


def _least_share(job: Attribution, delay: Delay) -> float:
    """Short delays at no rhythm are what a busy host does, so the steps between count too."""
    steps = job.graph.steps
    known = delay.cause in thresholds.SPIKES_BY_CAUSE or spells(steps, delay.steps).period
    if delay.mean_ns >= thresholds.TIME_SLICES_NS or known:
        return thresholds.LOSS_SHARE
    at = np.flatnonzero(delay.steps)
    between = np.diff(np.cumsum(steps.steady)[at]).clip(max=thresholds.MAX_LULL_STEPS).sum() + 1
    return thresholds.LOSS_SHARE * float(between / len(at))  # exactly that share, with no lull


def _unhindered_transfers(search: Search, delay: Delay) -> Change:
    """Where the CPU moves the data, the rest of a rank's wait for a core was inside transfers."""
    graph, transfers = search.job.graph, search.job.transfers
    queued = counters.queued_ns(search.job, delay.steps)
    rest = queued[delay.ranks].max() - np.median(queued[search.delays.peers(delay)]) - delay.size_ns
    joined = group_sum(graph.match, np.isin(graph.rank, delay.ranks), graph.matches) > 0
    rows = np.flatnonzero(joined & transfers.timed & pick(delay.steps, transfers.step, False))
    kind, length = group_ids(transfers.kinds()[rows]), transfers.length[rows]
    beyond = np.zeros(graph.matches)
    beyond[rows] = (length - group_quantile(kind, length, 0.0)[kind]).clip(0)
    return Change(transfers=-beyond * np.clip(rest / max(beyond.sum(), 1), 0, 1))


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
    even = evened(job.graph, job.work, job.work.label.among(*delay.labels), np.zeros_like(role))
    speedup = job.replay.speedup_with(Change(even)) if job.replay.trusted else None
    stages = np.unique(role[delay.ranks]).tolist()
    return HeavyStage(stages, int(role.max()) + 1, delay.across_stages, speedup)
