"""Looks behind a slow phase, in counters, GPU time and batch shapes, for why it is slow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph import causes
from tracecorr.analysis.hardware import counters
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.delays import Delay
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats
from tracecorr.arrays.grouping import find, group_sum
from tracecorr.model.counters import THROTTLED


class Versus(NamedTuple):
    """The slow ranks' mean and their peers' median; NaN if unknown. Times are for one step."""

    own: float
    peers: float

    @property
    def excess(self) -> float:
        return self.own - self.peers


@dataclass(frozen=True)
class Contention:
    queued_s: Versus
    cpu_s: Versus


@dataclass(frozen=True)
class Throttling:
    share: Versus
    clock_mhz: Versus
    temperature_c: Versus


@dataclass(frozen=True)
class LateLaunches:
    idle_s: Versus
    busy_s: Versus


@dataclass(frozen=True)
class LargerBatches:
    samples: Versus


@dataclass(frozen=True)
class LongerSequences:
    elements: Versus


@dataclass(frozen=True)
class HeavyStage:
    """`stages` count from 0. Without replicas, a slower device would look the same."""

    stages: list[int]
    depth: int
    replicated: bool
    speedup_if_even: float | None = None


def behind(search: Search, delay: Delay) -> object:
    """The first sign that fits, or None."""
    if delay.cause != "compute":
        return contention(search, delay) if delay.cause == "cpu_contention" else None
    looks = _throttling, _launches, _batches, _stage
    return next((sign for look in looks if (sign := look(search, delay))), None)


def contention(search: Search, delay: Delay) -> Contention | None:
    sampled = counters.by_rank(search.job, delay.steps, "run_queue_s", "cpu_s")
    queued, used = (_versus(search, delay, each / delay.steps.sum()) for each in sampled)
    net = delay.mean(search.delays.excess(search.delays.own_labels)) / 1e9
    explained = queued.excess >= thresholds.EXPLAINED_SHARE * net > 0
    same_work = used.excess < thresholds.EXTRA_CPU_SHARE * net
    return Contention(queued, used) if explained and same_work else None


def _throttling(search: Search, delay: Delay) -> Throttling | None:
    names = THROTTLED, "gpu_sm_clock_mhz", "gpu_temperature_c"
    sampled = counters.by_rank(search.job, delay.steps, *names)
    share, clock, temperature = (_versus(search, delay, each) for each in sampled)
    drop = 1 - clock.own / clock.peers if clock.peers else np.nan
    slower = delay.mean(search.delays.excess(delay.labels, delay.across_stages))
    slower /= delay.mean(search.delays.time(delay.labels))
    if np.isnan(drop):
        explained = share.excess >= thresholds.THROTTLED_BEYOND_PEERS
    else:
        explained = drop >= max(thresholds.CLOCK_DROP, thresholds.CLOCK_DROP_OF_SLOWDOWN * slower)
    throttled = share.own >= thresholds.THROTTLED_SHARE
    return Throttling(share, clock, temperature) if throttled and explained else None


def _launches(search: Search, delay: Delay) -> LateLaunches | None:
    table, graph, steps = search.job.run.gpu, search.job.graph, search.job.graph.steps
    rank = find(graph.ranks, columns.ints(table, "rank"))
    step = find(steps.numbers, columns.ints(table, "step"))
    first, last = np.flatnonzero(delay.steps)[[0, -1]]
    # Steps under our own profiler are not among those affected, but lie between them.
    rows = np.flatnonzero((step >= first) & (step <= last) & (delay.steps | ~steps.steady)[step])
    count = np.bincount(rank[rows], minlength=len(graph.ranks))

    def a_step(name: str) -> Versus:
        sums = group_sum(rank[rows], columns.ints(table, name)[rows], len(graph.ranks))
        return _versus(search, delay, np.where(count, sums / count.clip(1), np.nan) / 1e9)

    idle, busy = a_step("idle_host_ns"), a_step("compute_ns")
    explained = idle.excess >= max(thresholds.EXPLAINED_SHARE * delay.mean_ns / 1e9, busy.excess)
    return LateLaunches(idle, busy) if explained else None


def _batches(search: Search, delay: Delay) -> LargerBatches | LongerSequences | None:
    job = search.job
    size, count = (
        _versus(search, delay, grid[:, delay.steps].mean(axis=1))
        for grid in (search.once(batch_elements), job.step_column("samples"))
    )
    if _across_stages(search, delay) or not size.own > thresholds.LARGER_BATCH * size.peers:
        return None
    if count.own > thresholds.LARGER_BATCH * count.peers:
        return LargerBatches(count)
    return LongerSequences(size)


def _stage(search: Search, delay: Delay) -> HeavyStage | None:
    role, steady = search.job.replicas.role, search.job.graph.steps.steady
    seldom = delay.steps.sum() < thresholds.HEAVY_STAGE_STEPS_SHARE * steady.sum()
    if seldom or not _across_stages(search, delay):
        return None
    if not delay.across_stages:
        # More layers cost more in both passes.
        for name in ("forward", "backward"):
            labels = causes.with_meaning(delay.labels, name)
            extra = delay.mean(search.delays.excess(labels))
            if labels and extra < thresholds.HEAVY_STAGE_PASS_SHARE * delay.mean_ns:
                return None
    stages = np.unique(role[delay.ranks]).tolist()
    return HeavyStage(stages, int(role.max()) + 1, replicated=delay.across_stages)


def long_by_chance(search: Search, delay: Delay) -> bool:
    """Whether the ranks drew long batches now and then, but no more of them than anyone may."""
    if delay.cause != "compute" or not isinstance(behind(search, delay), LongerSequences):
        return False
    first, last = np.flatnonzero(delay.steps)[[0, -1]]
    during = search.once(batch_elements)[:, first : last + 1]
    more = during[delay.ranks].mean(axis=0) - during[search.delays.peers(delay)].mean(axis=0)
    more = more[np.isfinite(more)]
    error = more.std(ddof=1) / len(more) ** 0.5 if len(more) > 1 else None
    return error is not None and bool(more.mean() < thresholds.LARGER_BATCH_ERRORS * error)


def batch_elements(search: Search) -> Floats:
    """By rank and step, the number of elements in the batch; NaN where it is not known."""
    dimensions, sizes = columns.flattened(search.job.run.steps, "batch_shape")
    of = np.repeat(np.arange(len(dimensions)), dimensions)
    product = np.exp(np.bincount(of, np.log(sizes.clip(1)), len(dimensions))).round()
    return search.job.graph.steps.grid(np.where(dimensions > 0, product, np.nan))


def _across_stages(search: Search, delay: Delay) -> bool:
    replicas = search.job.replicas
    return delay.across_stages or bool(replicas.pipeline and replicas.alone[delay.ranks].all())


def _versus(search: Search, delay: Delay, by_rank: Floats) -> Versus:
    peers = by_rank[search.delays.peers(delay)]
    peers = peers[np.isfinite(peers)]
    usual = float(np.median(peers)) if len(peers) else np.nan
    return Versus(float(by_rank[delay.ranks].mean()), usual)
