"""Transfers that are far slower than their like: at other times, or in sibling groups."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import suspects
from tracecorr.analysis.detectors.delays import Delays
from tracecorr.analysis.detectors.links import Links
from tracecorr.analysis.detectors.outliers import FREEZE_NS, STALL_NS, STALL_STEPS, TIME_SLICES_NS
from tracecorr.analysis.detectors.suspects import LEAST_SHARE, Suspect
from tracecorr.analysis.detectors.symptoms import Symptoms
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import (
    group_ids,
    group_max,
    group_min,
    group_quantile,
    group_sum,
    run_starts,
)
from tracecorr.model.report import Finding
from tracecorr.text import wording

# Far slower is this many times as long. Groups whose sizes are unknown must differ by more.
LEAST_RATIO, LEAST_RATIO_UNSIZED = 2.0, 3.0
LEAST_LIKE = 5
# A slow spell lasts this many steps, each beyond this many times the spread of the quick ones.
SPELL_STEPS, SPELL_MARGIN = 3, 10.0
# A spike passes this share of a step, and this many times what nine steps in ten stay under.
SPIKE_SHARE, SPIKE_MARGIN = 0.25, 20.0
ADVICE = (
    "Test these links with nccl-tests, and look at their error counters and at other traffic on "
    "them. NCCL_DEBUG=INFO shows which interface each rank uses."
)


class Stall(NamedTuple):
    """The matches that were slow, what they took and what their like takes."""

    matches: Ints
    taken: Floats
    usual: Floats
    against: str


class Hidden(NamedTuple):
    """The matches that compute hid, their like, and the longest that each can have taken.

    Only slow transfers may ever be waited for, and those alone would then pass for the usual.
    """

    matches: Ints
    like: Ints
    longest: Floats


class Stalls:
    def __init__(self, job: Attribution, search: Delays, symptoms: Symptoms) -> None:
        self._job, self._search, self._symptoms = job, search, symptoms
        self._steps, transfers = job.graph.steps, job.transfers
        self._links = Links(job)
        self._rows = rows = np.flatnonzero(
            transfers.timed & transfers.counted & (transfers.step >= 0)
        )
        self._taken, self._step = transfers.shared[rows], transfers.step[rows]
        self._channel = transfers.channel[rows]
        kinds = transfers.kinds(transfers.channel)
        self._like = group_ids(kinds[rows])
        self._hidden = self._hidden_like(kinds)
        self._usual = self._quantile(np.ones(len(rows), bool), 0.25)

    def _hidden_like(self, kinds: Ints) -> Hidden:
        transfers = self._job.transfers
        like = group_max(kinds[self._rows], self._like, int(kinds.max(initial=-1)) + 1)[kinds]
        rows = np.flatnonzero(transfers.hidden & transfers.counted & (transfers.step >= 0))
        rows = rows[like[rows] >= 0]
        if not len(rows):
            return Hidden(rows, rows, np.empty(0))
        # One is taken to be no longer than its like in the same step, where any was timed.
        cell = group_ids(
            np.append(self._like, like[rows]), np.append(self._step, transfers.step[rows])
        )
        timed, hidden = np.split(cell, [len(self._like)])
        longest = np.full(len(cell), np.inf)
        longest[timed] = group_quantile(group_ids(timed), self._taken, 0.5)[group_ids(timed)]
        return Hidden(rows, like[rows], np.minimum(transfers.longest(rows), longest[hidden]))

    def _quantile(self, among: Bools, share: float) -> Floats:
        """For each timed transfer, of its like among these. Hidden ones can only lower it."""
        like, taken = self._like[among], self._taken[among]
        found = group_quantile(like, taken, share)
        if len(self._hidden.matches):
            like, taken = np.append(like, self._hidden.like), np.append(taken, self._hidden.longest)
            found = np.minimum(found, group_quantile(like, taken, share))
        lengths: Floats = found[self._like]
        return lengths

    def suspects(self) -> Iterator[Suspect]:
        for stall in (self.among_siblings(), self.in_time()):
            if len(stall.matches) and (suspect := self._suspect(stall)):
                yield suspect

    def in_time(self) -> Stall:
        excess = (self._taken - self._usual) * (np.bincount(self._like)[self._like] >= LEAST_LIKE)
        # A cell is one channel in one step, in that order.
        # One whose transfers were all hidden has no excess.
        transfers, known = self._job.transfers, np.append(self._rows, self._hidden.matches)
        cell = group_ids(transfers.channel[known], transfers.step[known])
        channel = group_max(cell, transfers.channel[known], int(cell.max(initial=-1)) + 1)
        cell = cell[: len(self._rows)]
        extra, usual = (np.bincount(cell, each, len(channel)) for each in (excess, self._usual))
        # Within a host, the scheduler is a likelier cause than a link.
        local, channel = self._links.within_host[channel], group_ids(channel)
        step_ns = self._steps.typical_ns

        def quantile(share: float) -> Floats:
            return group_quantile(channel, extra, share)[channel]

        far = extra > np.maximum((LEAST_RATIO - 1) * usual, LEAST_SHARE * step_ns)
        far &= extra > TIME_SLICES_NS * local
        slow = far & (extra > SPELL_MARGIN * (quantile(0.35) - quantile(0.05)))
        spell = np.cumsum(run_starts(channel, slow)) - 1
        slow &= np.bincount(spell)[spell] >= SPELL_STEPS
        # What freezes a host now and then falls into transfers as well as into work.
        hiccup = np.median(self._search.excess(self._search.own_labels).max(axis=1))
        quiet = group_quantile(channel, np.where(slow, 0, extra), 0.75)[channel]
        spike = extra > np.maximum(SPIKE_MARGIN * quiet, max(SPIKE_SHARE * step_ns, 3 * hiccup))
        spike &= extra > FREEZE_NS * local
        slow |= far & (spike | (extra > max(STALL_NS, STALL_STEPS * step_ns)))
        rows = slow[cell] & (self._taken > LEAST_RATIO**0.5 * self._usual) & (excess > 0)
        typical = self._median_without(rows)
        return Stall(self._rows[rows], self._taken[rows], typical[rows], "at other times")

    def among_siblings(self) -> Stall:
        job, rows = self._job, self._rows
        transfers, like = job.transfers, self._like
        sized = transfers.bytes[rows] != NULL
        # Stages move different amounts, and a link within a host is no measure for one between.
        role = group_min(job.graph.match, job.replicas.role[job.graph.rank], job.graph.matches)
        role *= transfers.bytes == NULL
        crosses = self._links.crosses_hosts[transfers.channel].astype(np.int64)
        family = group_ids(transfers.kinds(role, crosses)[rows])
        size = int(like.max(initial=-1)) + 1
        of_like = group_max(like, family, size)
        typical = group_quantile(like, self._taken, 0.5)
        siblings = group_quantile(of_like, typical, 0.25)[family]
        ratio = np.where(sized, LEAST_RATIO, LEAST_RATIO_UNSIZED)
        # Even its quick transfers must be slower than most of its siblings' slow ones.
        their_slow = group_quantile(of_like, group_quantile(like, self._taken, 0.75), 0.25)[family]
        slow = (self._usual > ratio * siblings) & (self._usual > their_slow)
        slow &= np.bincount(like)[like] >= LEAST_LIKE
        lost = np.bincount(self._channel, (typical[like] - siblings) * slow)[self._channel]
        slow &= lost > LEAST_SHARE * self._steps.training_ns
        return Stall(rows[slow], self._taken[slow], siblings[slow], "in sibling groups")

    def _median_without(self, slow: Bools) -> Floats:
        """Of each transfer's like, leaving out the slow ones unless all are."""
        rest = ~slow | (np.bincount(self._like, ~slow)[self._like] == 0)
        return self._quantile(rest, 0.5)

    def _suspect(self, stall: Stall) -> Suspect | None:
        job, steps, transfers = self._job, self._steps, self._job.transfers
        matches, extra = stall.matches, (stall.taken - stall.usual).clip(0)
        affected = np.bincount(transfers.step[matches], minlength=len(steps.numbers)) > 0
        channels = np.unique(transfers.channel[matches])
        worst = np.bincount(transfers.channel[matches], extra).max()
        if not suspects.matters(steps, affected, extra.sum()):
            return None
        # A rank without a core moves no data either.
        if self._queued(affected)[self._links.members(channels)].max() > worst / 2:
            return None
        place = self._links.shared_by(channels, np.unique(self._channel))
        top = int(group_sum(transfers.op.codes[matches], extra, len(transfers.op.values)).argmax())
        own = transfers.op.codes[matches] == top
        taken, usual = (float(np.median(each[own])) / 1e9 for each in (stall.taken, stall.usual))
        what = wording.operation(transfers.op.values[top])
        evidence = [
            f"One {what} takes {wording.duration(taken)} once all its ranks have arrived, against "
            f"{wording.duration(usual)} {stall.against}.",
            *place.evidence,
        ]
        if (size := float(np.median(transfers.bytes[matches][own]))) > 0:
            rates = wording.rate(size / taken), wording.rate(size / usual)
            evidence.insert(1, f"That is {rates[0]}, against {rates[1]}, for {wording.size(size)}.")
        shorter = np.zeros(len(transfers.length))
        shorter[matches] = -transfers.length[matches] * extra / stall.taken.clip(1)
        finding = Finding(
            kind="comm_stall",
            cause="network",
            phase=None,
            ranks=job.graph.ranks[place.ranks].tolist(),
            steps=suspects.span(steps, affected),
            lost_s=None,
            speedup_if_fixed=None,
            summary=f"Transfers {place.where} take {stall.taken.sum() / stall.usual.sum():.1f}x as "
            f"long as {stall.against}, in {suspects.when(steps, affected)}.",
            evidence=evidence,
            advice=ADVICE,
        )
        return Suspect(finding, Change(transfers=shorter), affected)

    def _queued(self, affected: Bools) -> Floats:
        """Run-queue delay is sampled once a second, and all of that may have fallen in a spike."""
        length = self._steps.duration[affected].sum()
        return self._symptoms.queued_ns(affected) * max(1, 1e9 / length)
