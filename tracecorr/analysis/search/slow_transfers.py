"""What transfers of each kind usually take, and the evidence against those that take far longer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.hardware import counters
from tracecorr.analysis.replay.simulator import Change
from tracecorr.analysis.search import Search
from tracecorr.analysis.search.hosts import Bottleneck, Hosts
from tracecorr.analysis.search.pricing import Suspect, matters
from tracecorr.analysis.thresholds.past import HICCUP_STEPS, LEVEL_STEPS
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_ids, group_max, group_quantile, group_sum


@dataclass(frozen=True)
class SlowTransfers:
    """`ratio` is of them all. The rest are medians, of the operation that loses most time."""

    bottleneck: Bottleneck
    ratio: float
    op: str
    bytes: float
    taken_s: float
    usual_s: float


class TimedTransfers:
    """Arrays with a row for each of `matches`, the timed transfers of the training steps.

    Only slow transfers may ever be waited for, and those alone would then pass for the usual. So
    the `hidden` matches, which compute hid, count too, as the longest that each can have taken.
    """

    def __init__(self, search: Search) -> None:
        self._job, transfers = search.job, search.job.transfers
        self.hosts = Hosts(search.job)
        self.matches = rows = np.flatnonzero(transfers.timed & transfers.in_steps)
        self.taken, self.channel = transfers.shared[rows], transfers.channel[rows]
        kinds = transfers.kinds(transfers.channel)
        self.kind = group_ids(kinds[rows])
        kinds = group_max(kinds[rows], self.kind, int(kinds.max(initial=-1)) + 1)[kinds]
        self.hidden = np.flatnonzero(transfers.hidden & transfers.in_steps & (kinds >= 0))
        self._hidden_kind = kinds[self.hidden]
        self._hidden_longest = self._longest() if len(self.hidden) else np.empty(0)
        self.quick = self.quantile(np.ones(len(rows), bool), thresholds.QUICK_TRANSFER_QUANTILE)
        self.hidden_quick: Floats = group_quantile(self.kind, self.quick, 0.0)[self._hidden_kind]
        self.hidden_taken: Floats = np.minimum(self._hidden_longest, self.hidden_quick)
        self._reported = np.zeros(len(rows), bool)
        self.common: Bools = np.bincount(self.kind)[self.kind] >= thresholds.TRANSFERS_OF_KIND

    def _longest(self) -> Floats:
        """A hidden one is no longer than those of its kind in the same step, if any was timed."""
        transfers = self._job.transfers
        step = transfers.step[np.append(self.matches, self.hidden)]
        cell = group_ids(np.append(self.kind, self._hidden_kind), step)
        timed, hidden = np.split(cell, [len(self.kind)])
        longest = np.full(len(cell), np.inf)
        longest[timed] = group_quantile(group_ids(timed), self.taken, 0.5)[group_ids(timed)]
        lengths: Floats = np.minimum(transfers.longest(self.hidden), longest[hidden])
        return lengths

    def quantile(self, among: Bools, share: float) -> Floats:
        """For each transfer, of those of its kind among these. Hidden ones can only lower it."""
        kind, taken = self.kind[among], self.taken[among]
        found = group_quantile(kind, taken, share)
        if len(self.hidden):
            kind, taken = np.append(kind, self._hidden_kind), np.append(taken, self._hidden_longest)
            found = np.minimum(found, group_quantile(kind, taken, share))
        return found[self.kind]

    def median(self, among: Bools) -> Floats:
        """Of the timed ones alone; of all of its kind, if none is among these."""
        among = among | (np.bincount(self.kind, among)[self.kind] == 0)
        return group_quantile(self.kind[among], self.taken[among], 0.5)[self.kind]

    def mean(self, among: Bools) -> Floats:
        """What a fix would bring each one back to, spikes aside; NaN if it is not known."""
        kinds = int(self.kind.max(initial=-1)) + 1
        count = group_sum(self.kind, among, kinds)[self.kind]
        median = self.quantile(among | (count == 0), 0.5)
        taken = np.minimum(self.taken, thresholds.TRANSFER_RATIO * median) * among
        mean = group_sum(self.kind, taken, kinds)[self.kind] / np.where(count, count, np.nan)
        hidden = group_sum(self._hidden_kind, np.ones(len(self.hidden)), kinds)[self.kind] > count
        if hidden.any():
            # Most were hidden, so the timed ones are the slow tail.
            kind = np.append(self.kind[among], self._hidden_kind)
            taken = np.append(self.taken[among], self.hidden_taken)
            ids, of_kind = group_ids(kind), np.full(kinds, np.nan)
            of_kind[kind] = group_quantile(ids, taken, 0.5)[ids]
            mean = np.where(hidden, np.minimum(of_kind[self.kind], median), mean)
        return mean

    def suspect(
        self, evidence: type[SlowTransfers], slow: Bools, usual: Floats
    ) -> Iterator[Suspect]:
        """The slow ones, unless they cost too little, are reported, or only lacked a core."""
        steps, transfers = self._job.graph.steps, self._job.transfers
        slow = slow & ~self._reported
        matches, taken, usual = self.matches[slow], self.taken[slow], usual[slow]
        extra, channels = (taken - usual).clip(0), np.unique(self.channel[slow])
        affected = np.bincount(transfers.step[matches], minlength=len(steps.numbers)) > 0
        lost = (extra * steps.weight_of(transfers.step[matches])).sum()
        if not len(matches) or not matters(steps, affected, lost):
            return
        worst = np.bincount(self.channel[slow], extra).max()
        if self._queued_ns(affected, channels) > thresholds.MAX_QUEUED_OF_STALL * worst:
            return
        top = int(group_sum(transfers.op.codes[matches], extra, len(transfers.op.values)).argmax())
        own = transfers.op.codes[matches] == top
        found = evidence(
            bottleneck=self.hosts.locate(channels, np.unique(self.channel)),
            ratio=float(taken.sum() / usual.sum()),
            op=transfers.op.values[top],
            bytes=float(np.median(transfers.bytes[matches][own])),
            taken_s=float(np.median(taken[own])) / 1e9,
            usual_s=float(np.median(usual[own])) / 1e9,
        )
        shorter = np.zeros(len(transfers.length))
        shorter[matches] = -transfers.length[matches] * extra / taken.clip(1)
        # What is left of a kind that was slow nearly throughout is no second finding.
        self._reported |= (
            slow | (np.bincount(self.kind, slow) * 2 > np.bincount(self.kind))[self.kind]
        )
        fix = Change(transfers=shorter)
        ranks = found.bottleneck.rank_numbers
        yield Suspect(found, fix, affected, rank_numbers=ranks, may_be_hidden=bool(ranks))

    def _queued_ns(self, affected: Bools, channels: Ints) -> float:
        """Run-queue delay is sampled once a second, and all of that may have fallen in a spike.

        In long spells, only what goes beyond the other steps' can have made them slower.
        """
        steps, members = self._job.graph.steps, self.hosts.members(channels)
        queued, others = counters.queued_ns(self._job, affected)[members], steps.steady & ~affected
        examined = affected[steps.steady]
        opens = examined & ~np.append(False, examined[:-1])
        spells = affected.sum() >= max(HICCUP_STEPS, thresholds.SPELL_STEPS * opens.sum())
        if spells and others.sum() >= LEVEL_STEPS:
            queued -= counters.queued_ns(self._job, others)[members] * affected.sum() / others.sum()
        return float(queued.max() * max(1, 1e9 / steps.duration[affected].sum()))
