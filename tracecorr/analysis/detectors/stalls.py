"""Transfers that are far slower in some steps than at other times."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.pricing import Suspect
from tracecorr.analysis.search.slow_transfers import SlowTransfers, TimedTransfers
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_ids, group_max, group_quantile, group_sum, run_starts


class Stall(SlowTransfers):
    """The usual time is that of the same transfers at other times."""


def detect(search: Search) -> Iterator[Suspect]:
    timed, transfers = search.once(TimedTransfers), search.job.transfers
    excess = (timed.taken - timed.quick) * timed.common
    # A cell is one channel in one step, in that order.
    # One whose transfers were all hidden has no excess.
    known = np.append(timed.matches, timed.hidden)
    cell = group_ids(transfers.channel[known], transfers.step[known])
    channel = group_max(cell, transfers.channel[known], int(cell.max(initial=-1)) + 1)
    cell = cell[: len(timed.matches)]
    extra, quick = (group_sum(cell, each, len(channel)) for each in (excess, timed.quick))
    slow = _stalled(search, group_ids(channel), timed.hosts.within[channel], extra, quick)[cell]
    slow &= (timed.taken > thresholds.TRANSFER_RATIO**0.5 * timed.quick) & (excess > 0)
    # The usual time leaves out the slow ones. If only those were timed, hidden ones give it.
    all_slow = np.bincount(timed.kind, ~slow)[timed.kind] == 0
    usual = np.where(all_slow, timed.quick, timed.quantile(~slow | all_slow, 0.5))
    return timed.suspect(Stall, slow, usual)


def _stalled(search: Search, channel: Ints, local: Bools, extra: Floats, quick: Floats) -> Bools:
    """The cells in a slow spell or a spike. Where `local`, the scheduler is a likelier cause."""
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
