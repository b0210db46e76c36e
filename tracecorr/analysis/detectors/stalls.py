"""Transfers that are slower in some steps than at other times."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.search import Search, changes, past
from tracecorr.analysis.search.pace import batches
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.analysis.search.slow_transfers import SlowTransfers, TimedTransfers
from tracecorr.analysis.thresholds.past import (
    GROWN_ALONG_POWER,
    GROWN_RATIO,
    LINK_STEP_SHARE,
    ONSET_SHARE,
)
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import group_ids, group_max, group_quantile, group_sum, run_starts

# Only the channels that vary most are searched for a rise. The others are checked in its steps.
MAX_SEARCHED = 8


class Stall(SlowTransfers):
    """The usual time is that of the same transfers at other times."""


def detect(search: Search) -> Iterator[Suspect]:
    timed, transfers = search.once(TimedTransfers), search.job.transfers
    if not len(timed.matches):
        return iter(())
    excess = (timed.taken - timed.quick) * timed.common
    # A cell is one channel in one step, in that order.
    known = np.append(timed.matches, timed.hidden)
    cell = group_ids(transfers.channel[known], transfers.step[known])
    cells = int(cell.max(initial=-1)) + 1
    channel, step = (
        group_max(cell, of[known], cells) for of in (transfers.channel, transfers.step)
    )
    cell, hidden_cell = np.split(cell, [len(timed.matches)])
    extra, quick = (group_sum(cell, each, cells) for each in (excess, timed.quick))
    slow = _stalled(search, group_ids(channel), timed.hosts.within[channel], extra, quick)[cell]
    slow &= (timed.taken > thresholds.TRANSFER_RATIO**0.5 * timed.quick) & (excess > 0)

    extra += group_sum(hidden_cell, timed.hidden_taken - timed.hidden_quick, cells)
    grown, before = _grown(search, channel, step, extra)
    slow |= grown
    # The usual time leaves out the slow ones. If only those were timed, hidden ones give it.
    usual = timed.mean(np.where(np.bincount(timed.kind, grown)[timed.kind] > 0, before, ~slow))
    return timed.suspect(Stall, slow, np.where(np.isnan(usual), timed.quick, usual))


def _grown(search: Search, channel: Ints, step: Ints, extra: Floats) -> tuple[Bools, Bools]:
    """The transfers that rose above their past, and those that show that past.

    The arguments are by cell. A rise needs no quick majority and no large ratio, only a cost.
    """
    timed, steps = search.once(TimedTransfers), search.job.graph.steps
    grown, before = np.zeros((2, len(timed.matches)), bool)
    local, size = timed.hosts.within, len(steps.numbers)
    # A rank may be in several groups, whose delays add up. So all are tried together first.
    members = group_max(timed.channel, search.job.transfers.members[timed.matches], len(local))
    ranks = members.clip(0) / len(search.job.graph.ranks)
    varying = np.argsort(-np.bincount(channel, np.abs(extra)))[:MAX_SEARCHED, None]
    for searched in (np.unique(channel), *(varying if np.ptp(channel) else ())):
        own, theirs = np.isin(channel, searched), np.isin(timed.channel, searched)
        if not own.any() or grown[theirs].any():
            continue
        known = np.bincount(step[own], minlength=size) > 0
        weight = ranks[channel[own]] if len(searched) > 1 else 1
        times = group_sum(step[own], extra[own] * weight, size)[known]
        times += steps.levelling(times, known)
        within = bool(local[searched].all())
        rest = (steps.net[known] - times).clip(0) * (1 if within else LINK_STEP_SHARE)
        rises = past.rises(search, known, times, times.clip(0) + rest)
        for rise in rises:
            slow, usual = np.zeros((2, size), bool)
            slow[known], usual[known] = rise.slow, changes.usual_steps(rise, rises)
            # Within a host, the scheduler makes short delays and freezes.
            brief = rise.shape in changes.BRIEF
            least = thresholds.FREEZE_NS if brief else thresholds.TIME_SLICES_NS
            more_ns = float(rise.excess[rise.slow].mean())
            # Compute may hide most of it.
            shown = past.borne_out(steps, rise.shape, slow, usual, thresholds.NET_SHARE * more_ns)
            if shown and more_ns >= least * within:
                more, earlier = _grown_in(search, slow, usual)
                grown, before = grown | more, (before & ~more) | earlier
    return grown, before


def _grown_in(search: Search, slow: Bools, usual: Bools) -> tuple[Bools, Bools]:
    """The kinds that take longer in the slow steps: their transfers there, and in the usual."""
    timed, transfers = search.once(TimedTransfers), search.job.transfers
    late, early = (steps[transfers.step[timed.matches]] for steps in (slow, usual))
    now, then = timed.median(late), timed.mean(early)
    ratio = np.nan_to_num(now / then, nan=1.0)
    lost = np.bincount(timed.kind, np.nan_to_num(now - then) * late)
    worst = ratio[np.argmax(timed.kind == lost.argmax())]
    least = max(GROWN_RATIO, min(worst**GROWN_ALONG_POWER, thresholds.TRANSFER_RATIO))
    # Where the sizes are unknown, larger batches may have made them larger.
    unsized = transfers.bytes[timed.matches] == NULL
    larger = search.once(batches).growth(slow, usual) if unsized.any() else 1.0
    grew = timed.common & (ratio >= least * larger**unsized)
    # A fitted creep may begin before anything has grown.
    step = transfers.step[timed.matches]
    extra = np.bincount(step, np.nan_to_num(timed.taken - then) * (late & grew), len(slow))
    began = np.logical_or.accumulate(extra > ONSET_SHARE * extra.max())
    return late & grew & began[step], early & grew


def _stalled(search: Search, channel: Ints, local: Bools, extra: Floats, quick: Floats) -> Bools:
    """The cells that are far slower, however briefly. Where `local`, suspect the scheduler."""
    step_ns, delays = search.job.graph.steps.typical_ns, search.delays
    far = extra > (thresholds.TRANSFER_RATIO - 1) * quick
    far &= extra > np.maximum(thresholds.LOSS_SHARE * step_ns, thresholds.TIME_SLICES_NS * local)
    low, high = (group_quantile(channel, extra, each) for each in thresholds.QUICK_STEP_QUANTILES)
    slow: Bools = far & (extra > thresholds.SPELL_MARGIN * (high - low)[channel])
    spell = np.cumsum(run_starts(channel, slow)) - 1
    slow &= np.bincount(spell)[spell] >= thresholds.SPELL_STEPS

    hiccup = np.median(delays.excess(delays.own_labels).max(axis=1))
    quiet = group_quantile(channel, np.where(slow, 0, extra), thresholds.SLOW_TRANSFER_QUANTILE)
    least = max(thresholds.TRANSFER_SPIKE_SHARE * step_ns, thresholds.HICCUP_MARGIN * hiccup)
    spike = extra > np.maximum(thresholds.TRANSFER_SPIKE_MARGIN * quiet[channel], least)
    spike &= extra > thresholds.FREEZE_NS * local
    slow |= far & (spike | (extra > max(thresholds.STALL_NS, thresholds.STALL_STEPS * step_ns)))
    return slow
