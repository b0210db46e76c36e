"""Entries of the ledger that are large, and that no other finding explains."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import ledger, thresholds, verdict
from tracecorr.analysis.detectors import input_bound
from tracecorr.analysis.detectors.uneven_work import waiting_left
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.analysis.ledger.entries import ASIDES
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.exposed_transfers import TransferBound, unexplained
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.analysis.search.slow_transfers import TimedTransfers
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats
from tracecorr.arrays.intervals import Intervals
from tracecorr.model.run import missing_ranks

# A checkpoint or an evaluation is in the program, so even one will come again. These may not.
UNPLANNED = ("gc", "unaccounted")


@dataclass(frozen=True)
class LargeEntry:
    """Most of it is under `label`. It takes `each_s` in each step that has it, on `ranks` ranks."""

    name: str
    label: str
    share: float
    each_s: float
    ranks: int


@dataclass(frozen=True)
class ExposedTransfers(TransferBound):
    """Nothing shows whether the links or the overlap are at fault."""


def detect(search: Search) -> Iterator[Suspect]:
    job, steps = search.job, search.job.graph.steps
    if steps.steady.sum() < thresholds.WHOLE_JOB_STEPS:
        return
    # Python takes some milliseconds in and between the phases of any step, however short that is.
    usual = thresholds.TIME_SLICES_NS / steps.typical_ns
    chores = [_left_of(search, name, thresholds.LOSS_SHARE) for name in ASIDES]
    if kept := search.prices.kept([each for each in chores if each]):
        # Losses that are small apart may be large together.
        if not _large(search, kept) and (
            loading := input_bound.unexplained(search, thresholds.LOSS_SHARE + usual)
        ):
            kept += search.prices.kept([loading])
        if _large(search, kept):
            yield from kept
    # Where the waits are not all seen, a gap or a transfer may be one.
    if missing_ranks(job.run) or verdict.unawaited(job.graph):
        return
    least = max(usual, min(thresholds.UNACCOUNTED_SHARE, thresholds.LARGE_SHARE + usual))
    if found := _left_of(search, "unaccounted", least):
        yield found
    # Its gain is only a bound, and would push findings that have evidence down.
    exposed = None if search.prices.kept(search.suspects) else unexplained(search)
    if exposed and exposed.reaches(thresholds.EXPOSED_SHARE) and not _only_copies(search):
        fix = Change(transfers=-exposed.length)
        yield Suspect(ExposedTransfers(exposed.share), fix, steps.steady)


def _large(search: Search, losses: list[Suspect]) -> bool:
    whole, prices = search.job.graph.steps.training_ns, search.prices
    # What a replay leaves of the waiting for a large straggler is too rough to tip the balance.
    rough = prices.saving_ns(prices.kept(search.suspects)) >= thresholds.LARGE_SHARE * whole
    waiting = 0 if rough else search.once(waiting_left)
    return prices.saving_ns(losses) / whole + waiting >= thresholds.LARGE_SHARE


def _only_copies(search: Search) -> bool:
    """Between the CPUs of one host there is no link, and no idle device to overlap with."""
    on_gpu = search.job.run.communications["on_gpu"]
    on_cpus = not on_gpu.null_count and not columns.bools(search.job.graph.table, "on_gpu").any()
    return bool(on_cpus and search.once(TimedTransfers).hosts.within.all())


def _left_of(search: Search, name: str, least_share: float) -> Suspect | None:
    work, steps = search.job.work, search.job.graph.steps
    pieces = ledger.pieces(search.job, name) & ~work.label.among(BLOCKED)
    rows = np.flatnonzero(pieces & work.in_steps(steps.steady))
    least_ns = least_share * steps.training_ns
    # Ranks may take turns, so the sum over all of them is what can hold the job up.
    if work.weighted[rows].sum() < least_ns:
        return None
    cut = np.broadcast_to(search.explained().work, len(work.duration))[rows]
    left = (work.duration[rows] + cut.astype(float)).clip(0)
    whole = left * (work.weighted[rows] / work.duration[rows])
    grid = steps.summed(work.rank[rows], work.step[rows], whole)
    slowest = grid.max(axis=0)
    if slowest.sum() < least_ns or (name in UNPLANNED and _one_hiccup(slowest, least_ns)):
        return None
    affected = slowest > slowest.mean() * steps.weight / thresholds.PAUSE_FACTOR
    # In a loop that is over in a moment, any one collection or save is a large share.
    brief = steps.training.sum() * steps.typical_ns < thresholds.FREEZE_NS
    if brief and affected.sum() < thresholds.SPIKES:
        return None
    by_rank = grid.sum(axis=1)
    evidence = LargeEntry(
        name=name,
        label=work.label.values[int(np.bincount(work.label.codes[rows], left).argmax())],
        share=float(slowest.sum() / steps.training_ns),
        each_s=float(slowest[affected].sum() / steps.total(affected) / 1e9),
        ranks=int((by_rank > by_rank.max() / thresholds.PAUSE_FACTOR).sum()),
    )
    fix = np.zeros(len(work.duration), np.float32)
    fix[rows] = -whole / steps.weight[work.step[rows]]
    of_affected = least_ns / steps.time_in(affected)
    return Suspect(evidence, Change(fix, _transfers_in(search, name)), affected, of_affected)


def _one_hiccup(by_step: Floats, least_ns: float) -> bool:
    """Whether the loss rests on one step, and is shorter than a pause in any other phase."""
    lone = np.ptp(np.sort(by_step)[-2:])
    return bool(by_step.sum() - lone < min(least_ns, lone) and lone < thresholds.STALL_NS)


def _transfers_in(search: Search, name: str) -> Floats | float:
    """What an evaluation or a checkpoint sends goes with it, as a sharded model's weights do."""
    job, graph = search.job, search.job.graph
    blocked = ledger.pieces(job, name) & job.work.label.among(BLOCKED)
    if not blocked.any():
        return 0.0
    spans = Intervals(job.work.start[blocked], job.work.end[blocked])
    within = spans.holding(graph.axis.place(graph.rank, graph.resume) - 1) >= 0
    whole = np.bincount(graph.match, within) == job.transfers.members
    shorter: Floats = -job.transfers.length * whole
    return shorter
