"""Which host, link or rank some slow channels have in common."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Ints
from tracecorr.arrays.grouping import distinct, group_max, group_min
from tracecorr.text import wording


class Place(NamedTuple):
    where: str
    ranks: Ints
    evidence: list[str]


class Links:
    def __init__(self, job: Attribution) -> None:
        graph = job.graph
        self._numbers, self._host = graph.ranks, columns.categorical(job.run.ranks, "host")
        self._channel, self._rank = np.divmod(
            distinct(graph.channel * len(graph.ranks) + graph.rank), len(graph.ranks)
        )
        host, size = self._host.codes[self._rank], int(graph.channel.max(initial=-1)) + 1
        lowest = group_min(self._channel, host, size)
        self.crosses_hosts: Bools = (lowest >= 0) & (lowest < group_max(self._channel, host, size))
        self.within_host: Bools = (lowest >= 0) & ~self.crosses_hosts

    def members(self, channels: Ints) -> Ints:
        return np.unique(self._rank[np.isin(self._channel, channels)])

    def shared_by(self, slow: Ints, timed: Ints) -> Place:
        """`timed` holds every channel that could have been seen to be slow."""
        ranks, host, names = self.members(slow), self._host.codes, self._host.values
        hosts = np.unique(host[ranks])
        sound = np.setdiff1d(timed, slow)
        if self.crosses_hosts[slow].all():
            cleared = host[self.members(sound[self.crosses_hosts[sound]])]
            common = np.setdiff1d(self._in_all(slow, host), cleared)
            if len(common) == 1:
                name = names[common[0]]
                said = f"All slow groups include {name}, and no sound group between hosts does."
                return Place(f"to and from host {name}", ranks[host[ranks] == common[0]], [said])
        common = self._in_all(slow, np.arange(len(host)))
        if len(slow) > 1 and 0 < len(common) <= len(ranks) / 2:
            who = wording.numbered("rank", self._numbers[common])
            return Place(f"to and from {who}", common, [f"All slow groups include {who}."])
        culprits = ranks if len(ranks) < len(host) else ranks[:0]
        who = wording.numbered("rank", self._numbers[ranks])
        if len(hosts) == 2 and hosts[0] >= 0 and self.crosses_hosts[slow].all():
            where = f"between hosts {names[hosts[0]]} and {names[hosts[1]]}"
            return Place(where, culprits, [f"They are among {who}."])
        if len(hosts) == 1 and len(names) > 1 and hosts[0] >= 0:
            return Place(f"within host {names[hosts[0]]}", culprits, [f"They are among {who}."])
        if len(culprits):
            return Place(f"among {who}", culprits, [])
        return Place("among all ranks", culprits, ["No one host or link can be singled out."])

    def _in_all(self, channels: Ints, of_rank: Ints) -> Ints:
        """The hosts or ranks that every one of these channels touches."""
        rows = np.isin(self._channel, channels)
        touched = np.unique(np.stack([self._channel[rows], of_rank[self._rank[rows]]]), axis=1)[1]
        return np.flatnonzero(np.bincount(touched) == len(channels))
