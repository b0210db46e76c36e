"""Finds where ranks work longer than their peers, and what to cut to make them like their peers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.replicas import lower_median
from tracecorr.analysis.graph.work import BLOCKED, GAPS, OTHER
from tracecorr.analysis.replay.simulator import Amounts
from tracecorr.analysis.search import outliers
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_ids, group_lower_median, group_sum

MAX_UNEXPLAINED_LABELS = 12
GRIDS_KEPT = 8
# Only the largest few are reported, and each set is a pass over all the ranks.
MAX_ALIKE = 64

Labels = tuple[str, ...]


@dataclass(frozen=True)
class Delay:
    """`excess` is ranks by steps, 0 outside the steps affected; `ranks` are the graph's indices.

    With `across_stages`, the excess is over the other stages, not over the ranks' own replicas.
    """

    cause: str
    labels: Labels
    ranks: Ints
    affected: Bools
    excess: Floats
    across_stages: bool = False

    @property
    def steps(self) -> Bools:
        return self.affected.any(axis=0)  # type: ignore[return-value]

    @property
    def size_ns(self) -> float:
        return float(self.excess.max(axis=0).sum())

    @property
    def mean_ns(self) -> float:
        return float(self.excess.sum() / self.affected.sum())

    def mean(self, grid: Floats) -> float:
        """Of a grid of all ranks by steps, over the cells affected."""
        return float(np.nansum(grid[self.ranks] * self.affected) / self.affected.sum())


class Delays:
    def __init__(self, job: Attribution) -> None:
        self._steps, self._work, self._replicas = job.graph.steps, job.work, job.replicas
        self._messages = job.graph.by_rank(job.graph.paired.astype(float)).clip(1)
        self.own_labels = tuple(label for label in job.work.label.values if label != BLOCKED)
        work = job.work
        self._grid = lru_cache(GRIDS_KEPT)(lambda labels: work.grid(work.label.among(*labels)))

    def time(self, labels: Labels) -> Floats:
        """By rank and step; NaN where the rank lacks the step."""
        return np.where(self._steps.present, self._grid(frozenset(labels)), np.nan)

    def excess(self, labels: Labels, across_stages: bool = False) -> Floats:
        """By rank and step, the time under these labels beyond the peers'; 0 in warm-up."""
        grid = self.time(labels)
        if across_stages:
            role = self._replicas.role
            stages = np.array([lower_median(grid[role == each]) for each in np.unique(role)])
            beyond = (stages - lower_median(stages))[role] * self._steps.present
        else:
            beyond = grid - self._replicas.usual(grid)
        return np.where(self._steps.steady, np.nan_to_num(beyond), 0)

    def peers(self, delay: Delay) -> Ints:
        """The slow ranks' replicas; or all other ranks, if none is left."""
        alike = np.setdiff1d(self._replicas.peers(int(delay.ranks[0])), delay.ranks)
        return alike if len(alike) else np.delete(np.arange(len(self._replicas.role)), delay.ranks)

    def of_stage(self, delay: Delay) -> bool:
        """Whether it is measured against a pipeline's other stages, which differ by design."""
        replicas = self._replicas
        return delay.across_stages or bool(replicas.pipeline and replicas.alone[delay.ranks].all())

    def by_cause(self) -> Iterator[tuple[str, Labels]]:
        """The labels that are searched together. Those of no known cause go one by one."""
        time = self._work.steady_by_label.sum(axis=0)
        labels = [self._work.label.values[code] for code in np.argsort(-time) if time[code] > 0]
        found: dict[str, list[str]] = {}
        for label in labels:
            if label != BLOCKED:
                found.setdefault(causes.of(label), []).append(label)
        unexplained = found.pop("unknown", [])[:MAX_UNEXPLAINED_LABELS]
        yield from ((cause, tuple(own)) for cause, own in found.items())
        yield from (("unknown", (label,)) for label in unexplained)

    def find(self) -> list[Delay]:
        """Ranks that are slow alike, in the same steps, share one delay."""
        found, net = [], self.excess(self.own_labels)
        for cause, labels in self.by_cause():
            found += self.standing_out(cause, labels, net)
            if cause == "compute" and self._replicas.pipeline and not self._replicas.alone.any():
                found += self._heavy_stages(labels)
        return found

    def standing_out(self, cause: str, labels: Labels, net: Floats) -> list[Delay]:
        excess = self.excess(labels)
        if cause == "data_loading":
            excess = self._among_loaders(labels, excess)
        affected = self._slow(excess, thresholds.SPIKES_BY_CAUSE.get(cause, thresholds.SPIKES))
        own, left = (excess * affected).sum(axis=1), (net * affected).sum(axis=1)
        if self._replicas.pipeline and self._replicas.alone.any():
            staged = (self._beyond_other_stages(labels) * affected).sum(axis=1)
            left = np.where(self._replicas.alone, staged, left)
        found = []
        slower = np.flatnonzero((own > 0) & (left > thresholds.NET_SHARE * own))
        for ranks in _alike(slower, affected, excess):
            share = np.minimum(left[ranks] / own[ranks], 1)[:, None]
            cut = excess[ranks] * affected[ranks] * share
            found.append(Delay(cause, labels, ranks, affected[ranks], cut))
        return found

    def _among_loaders(self, labels: Labels, excess: Floats) -> Floats:
        """A stage that loads no data is no measure for one that does."""
        grid, alone = self.time(labels), self._replicas.alone
        if not (self._replicas.pipeline and alone.any()):
            return excess
        grid[np.nansum(grid, axis=1) == 0] = np.nan
        if np.isfinite(grid).any(axis=1).sum() == 1:  # then its own quick steps are the measure
            quick = np.nanquantile(grid, thresholds.QUICK_LOAD_QUANTILE)
            return np.nan_to_num(grid - quick) * self._steps.steady
        return np.nan_to_num(grid - lower_median(grid)) * self._steps.steady

    def _heavy_stages(self, labels: Labels) -> Iterator[Delay]:
        role, excess = self._replicas.role, self.excess(labels, across_stages=True)
        by_stage = excess[np.unique(role, return_index=True)[1]]
        slow = self._slow(by_stage, thresholds.SPIKES)
        for stages in _alike(np.flatnonzero(slow.any(axis=1)), slow, by_stage):
            ranks = np.flatnonzero(np.isin(role, stages))
            affected = slow[role[ranks]]
            yield Delay("compute", labels, ranks, affected, excess[ranks] * affected, True)

    def _slow(self, excess: Floats, least_spikes: int) -> Bools:
        steady, affected = self._steps.steady, np.zeros(excess.shape, bool)
        slow = outliers.slow_steps(excess[:, steady], self._steps.typical_ns, least_spikes)
        affected[:, steady] = slow
        return affected

    def _beyond_other_stages(self, labels: Labels) -> Floats:
        """Stages differ by design, so what one saves in another phase offsets nothing.

        The schedule decides which gaps a stage has, and each of its messages adds to them.
        """
        gaps = (OTHER, *GAPS)
        beyond = self.excess(tuple(label for label in labels if label not in gaps))
        if set(labels).isdisjoint(gaps):
            return beyond
        time, messages = self.time(gaps), self._messages[:, None]
        seen = self._steps.present & self._steps.steady
        mean = np.sum(time, axis=1, where=seen, keepdims=True) / seen.sum(1, keepdims=True).clip(1)
        beyond += np.nan_to_num(time - messages * lower_median(mean / messages))
        return beyond

    def cuts(self, delay: Delay) -> Amounts:
        """The excess, taken from the very pieces that are longer than the peers' same pieces.

        Spread evenly, most of a cut would land where the rank is not late, and win nothing.
        """
        work, replicas = self._work, self._replicas
        among = replicas.role * (not delay.across_stages and not replicas.alone[delay.ranks].any())
        chosen = work.label.among(*delay.labels) & work.in_steps(delay.steps)
        rows = np.flatnonzero(chosen & np.isin(among, among[delay.ranks])[work.rank])
        role, step, label = among[work.rank[rows]], work.step[rows], work.label.codes[rows]
        slot = group_ids(role, step, label, work.turns(rows), work.stretch[rows])
        cell = group_ids(work.part[rows])
        taken = np.bincount(cell, work.duration[rows])
        slot_of_cell, peers = np.zeros(len(taken), np.int64), np.zeros(len(taken), np.int64)
        slot_of_cell[cell], peers[cell] = slot, np.bincount(among)[role]
        # Where few peers have such a piece at all, as with a checkpoint, the usual time is none.
        common = np.bincount(slot_of_cell)[slot_of_cell] * 2 > peers
        usual = group_lower_median(slot_of_cell, taken)[slot_of_cell] * common
        weight = np.maximum(1 - usual / taken, 1e-9)[cell] * work.duration[rows]

        own = np.isin(work.rank[rows], delay.ranks)
        rows, weight = rows[own], weight[own]
        target = (
            np.searchsorted(delay.ranks, work.rank[rows]) * delay.excess.shape[1] + work.step[rows]
        )
        total = group_sum(target, weight, delay.excess.size)
        cuts = np.zeros(len(work.duration), np.float32)
        cut = weight * np.maximum(delay.excess.ravel(), 0)[target] / total[target]
        cuts[rows] = np.minimum(cut, work.duration[rows])
        return cuts


def _alike(ranks: Ints, affected: Bools, excess: Floats) -> Iterator[Ints]:
    """Slow in the same steps, and by about as much."""
    size = (excess * affected).sum(axis=1)
    ranks = ranks[np.argsort(-size[ranks], kind="stable")]
    for _ in range(MAX_ALIKE):
        if not len(ranks):
            break
        first, rest = affected[ranks[0]], affected[ranks]
        same = (rest & first).sum(axis=1) * 2 > (rest | first).sum(axis=1)
        same &= size[ranks] >= min(size[ranks[0]], thresholds.ALIKE_SHARE * size[ranks[0]])
        yield np.sort(ranks[same])
        ranks = ranks[~same]
