"""Looks behind a slow phase, in counters, GPU time and batch shapes, for why it is slow."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.hardware import counters
from tracecorr.analysis.hardware.allocator import retries_explain
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.delays import Delay
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats
from tracecorr.arrays.grouping import find, group_sum
from tracecorr.model.counters import RETRIES, THROTTLED

Figure = Literal[
    "queued",
    "cpu",
    "throttled",
    "clock",
    "temperature",
    "idle",
    "busy",
    "kernels",
    "samples",
    "elements",
    "retries",
]


class Versus(NamedTuple):
    """The slow ranks' mean and their peers' median; NaN if unknown. Times are for one step."""

    own: float
    peers: float

    @property
    def excess(self) -> float:
        return self.own - self.peers


class Sign(NamedTuple):
    """A cause, and the figures that show it. Batches' `elements` are relative to the peers'."""

    cause: str
    figures: dict[Figure, Versus]


def behind(search: Search, delay: Delay) -> Sign | None:
    """The first sign that fits, or None."""
    if delay.cause == "cpu_contention":
        return contention(search, delay)
    if delay.cause != "compute":
        if not len(search.job.run.phases):
            return _kernels(search, delay)
        # Tensors are also made between the known phases.
        return _retries(search, delay) if delay.cause == "unknown" else None
    if sign := _throttling(search, delay):
        return sign
    if not (sign := _retries(search, delay)):
        return _launches(search, delay) or _batches(search, delay)
    # Larger batches would be the reason for the retries too.
    larger = _batches(search, delay)
    return Sign(larger.cause, larger.figures | sign.figures) if larger else sign


def contention(search: Search, delay: Delay) -> Sign | None:
    sampled = counters.by_rank(search.job, delay.steps, "run_queue_s", "cpu_s").values()
    queued, used = (_versus(search, delay, each / delay.steps.sum()) for each in sampled)
    delays = search.delays
    net = delay.mean(delays.excess(delays.own_labels)) / 1e9
    # A rank that sleeps in one phase has the cores to itself in the others, and wins some back.
    size = max(net, *(delay.mean(delays.excess(labels)) / 1e9 for _, labels in delays.by_cause()))
    # On a busy host all work queues, and so does waking from a sleep.
    usual = queued.peers / max(delay.mean(delays.time(delays.own_labels)) / 1e9 - net, 1e-9)
    share = np.clip(usual, thresholds.EXPLAINED_SHARE, thresholds.MOST_QUEUED_SHARE)
    explained = net > 0 and queued.excess >= share * size
    same_work = used.excess < thresholds.EXTRA_CPU_SHARE * net
    sign = Sign("cpu_contention", {"queued": queued, "cpu": used})
    return sign if explained and same_work else None


def _throttling(search: Search, delay: Delay) -> Sign | None:
    names = THROTTLED, "gpu_sm_clock_mhz", "gpu_temperature_c"
    sampled = counters.by_rank(search.job, delay.steps, *names).values()
    share, clock, temperature = (_versus(search, delay, each) for each in sampled)
    drop = 1 - clock.own / clock.peers if clock.peers else np.nan
    slower = delay.mean(search.delays.excess(delay.labels, delay.across_stages))
    slower /= delay.mean(search.delays.time(delay.labels))
    if np.isnan(drop):
        explained = share.excess >= thresholds.THROTTLED_BEYOND_PEERS
    else:
        explained = drop >= max(thresholds.CLOCK_DROP, thresholds.CLOCK_DROP_OF_SLOWDOWN * slower)
    levels: dict[Figure, Versus] = {"clock": clock, "temperature": temperature}
    differing = {name: level for name, level in levels.items() if abs(level.excess) >= 1}
    sign = Sign("gpu_throttling", {"throttled": share, **differing})
    return sign if explained and share.own >= thresholds.THROTTLED_SHARE else None


def _retries(search: Search, delay: Delay) -> Sign | None:
    def a_step(steps: Bools) -> Versus:
        total = counters.by_rank(search.job, steps, RETRIES)[RETRIES]
        return _versus(search, delay, total / steps.sum())

    slow, others = a_step(delay.steps), search.job.graph.steps.steady & ~delay.steps
    if not retries_explain(slow.own, slow.peers, delay.mean_ns / 1e9):
        return None
    # Retries that the rank also has in its quick steps do not make the others slow.
    usual = a_step(others).own if 2 * others.sum() > delay.steps.sum() else np.nan
    if not np.isnan(usual) and not retries_explain(slow.own, usual, delay.mean_ns / 1e9):
        return None
    return Sign("allocator_retries", {"retries": slow})


def _launches(search: Search, delay: Delay) -> Sign | None:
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
    return Sign("kernel_launch", {"idle": idle, "busy": busy}) if explained else None


def _kernels(search: Search, delay: Delay) -> Sign | None:
    """For a trace of the GPU alone, which has no phases. Its times are for the whole trace."""
    table, ranks = search.job.run.gpu, search.job.graph.ranks
    rank = find(ranks, columns.ints(table, "rank"))
    sums = group_sum(rank, columns.ints(table, "compute_ns"), len(ranks))
    busy = _versus(search, delay, np.where(sums > 0, sums, np.nan) / 1e9)
    delay_s = delay.mean_ns * delay.affected.sum(axis=1).mean() / 1e9
    explained = busy.excess >= thresholds.EXPLAINED_SHARE * delay_s
    return Sign("compute", {"kernels": busy}) if explained else None


def _batches(search: Search, delay: Delay) -> Sign | None:
    job = search.job
    size, count = (
        _versus(search, delay, grid[:, delay.steps].mean(axis=1))
        for grid in (search.job.batch_elements, job.step_column("samples"))
    )
    if search.delays.of_stage(delay) or not size.own > thresholds.LARGER_BATCH * size.peers:
        return None
    if count.own > thresholds.LARGER_BATCH * count.peers:
        return Sign("compute", {"samples": count})
    return Sign("sequence_length", {"elements": Versus(size.own / size.peers, 1)})


def long_by_chance(search: Search, delay: Delay) -> bool:
    """Whether the ranks drew long batches now and then, but no more of them than anyone may."""
    sign = behind(search, delay) if delay.cause == "compute" else None
    if not sign or sign.cause != "sequence_length":
        return False
    first, last = np.flatnonzero(delay.steps)[[0, -1]]
    during = search.job.batch_elements[:, first : last + 1]
    more = during[delay.ranks].mean(axis=0) - during[search.delays.peers(delay)].mean(axis=0)
    more = more[np.isfinite(more)]
    error = more.std(ddof=1) / len(more) ** 0.5 if len(more) > 1 else None
    return error is not None and bool(more.mean() < thresholds.LARGER_BATCH_ERRORS * error)


def effective_lengths(search: Search) -> Floats:
    """By rank and step, the root of the sum of squared lengths, as attention costs; or NaN."""
    table, graph = search.job.run.batches, search.job.graph
    count, lengths = columns.flattened(table, "lengths")
    rank = find(graph.ranks, columns.ints(table, "rank")).repeat(count)
    step = find(graph.steps.numbers, columns.ints(table, "step")).repeat(count)
    squares = graph.steps.summed(rank, step, lengths.astype(float) ** 2)
    return np.where(squares > 0, np.sqrt(squares), np.nan)


def _versus(search: Search, delay: Delay, by_rank: Floats) -> Versus:
    peers = by_rank[search.delays.peers(delay)]
    peers = peers[np.isfinite(peers)]
    usual = float(np.median(peers)) if len(peers) else np.nan
    return Versus(float(by_rank[delay.ranks].mean()), usual)
