"""Finds where ranks work longer than their peers, and what to cut to make them like their peers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph.replicas import lower_median
from tracecorr.analysis.graph.work import GAPS, OTHER
from tracecorr.analysis.replay.simulator import Amounts
from tracecorr.analysis.search import arrivals, levels, outliers
from tracecorr.analysis.search.excess import Excess
from tracecorr.analysis.search.excess import Labels as Labels
from tracecorr.analysis.search.slots import Slots
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_quantile, group_sum

# Only the largest few are reported, and each set is a pass over all the ranks.
MAX_ALIKE = 64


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


class Delays(Excess):
    def peers(self, delay: Delay) -> Ints:
        """The slow ranks' replicas; or all other ranks, if none is left."""
        alike = np.setdiff1d(self._replicas.peers(int(delay.ranks[0])), delay.ranks)
        if self.norm[alike].any():
            return alike[self.norm[alike]]
        return np.delete(np.arange(len(self.norm)), delay.ranks)

    def of_stage(self, delay: Delay) -> bool:
        """Whether it is measured against a pipeline's other stages, which differ by design."""
        replicas = self._replicas
        return delay.across_stages or bool(replicas.pipeline and replicas.alone[delay.ranks].all())

    def find(self) -> list[Delay]:
        """Ranks that are slow alike, in the same steps, share one delay."""
        found, net = [], self.excess(self.own_labels)
        for cause, labels in self.by_cause():
            found += self.standing_out(cause, labels, net)
            if cause == "compute" and self._replicas.pipeline and not self._replicas.alone.any():
                found += self._heavy_stages(labels)
        return found + list(self._spread_out(found, net))

    def _spread_out(self, found: list[Delay], net: Floats) -> Iterator[Delay]:
        """A rank may stand out only in the sum of its phases. The slowest gives the cause."""
        steady = self._steps.steady
        slow = self._slow_throughout(net[:, steady]) & ~self._replicas.alone
        for delay in found:
            slow[delay.ranks] = False
        if slow.any():
            ranks = np.flatnonzero(slow)
            cause, _ = max(self.by_cause(), key=lambda each: self.excess(each[1])[ranks].sum())
            affected = self._steps.present[ranks] & steady
            whole = Delay(cause, self.own_labels, ranks, affected, net[ranks] * affected)
            yield self._beyond_jitter(whole, net)

    def standing_out(self, cause: str, labels: Labels, net: Floats) -> list[Delay]:
        excess = self.excess(labels)
        if cause == "data_loading":
            excess = self._among_loaders(labels, excess)
        spikes = thresholds.SPIKES_BY_CAUSE.get(cause, thresholds.SPIKES)
        slow = self._slow(excess, self.time(labels), self.norm, spikes)
        if self._replicas.pipeline and self._replicas.alone.any():
            net = np.where(self._replicas.alone[:, None], self._beyond_other_stages(labels), net)
        paused, found = outliers.pauses(excess, slow, self._steps.typical_ns), []
        alike = thresholds.ALIKE_SHARE if self.norm.all() else thresholds.MOST_ALIKE_SHARE
        for affected in (paused, slow & ~paused) if paused.any() else (slow,):
            beyond = excess * affected
            own, left = beyond.sum(axis=1), (net * affected).sum(axis=1)
            slower = np.flatnonzero((own > 0) & (left > thresholds.NET_SHARE * own))
            for ranks in _alike(slower, affected, excess, alike):
                share = np.minimum(left[ranks] / own[ranks], 1)[:, None]
                delay = Delay(cause, labels, ranks, affected[ranks], beyond[ranks])
                delay = self._beyond_jitter(delay, excess)
                found.append(replace(delay, excess=delay.excess * share))
        return found

    def _beyond_jitter(self, delay: Delay, excess: Floats) -> Delay:
        """A fixed rank still jitters as its peers do, so that much of its excess stays."""
        if self._replicas.alone[delay.ranks].any() or not len(peers := self.peers(delay)):
            return delay
        count = delay.affected.sum(axis=1, keepdims=True).clip(1)
        mean = delay.excess.sum(axis=1, keepdims=True) / count
        usual = max(np.median(excess[peers][:, delay.steps].mean(axis=1)), 0)
        # A lone peer is its own median, so only its times show its jitter.
        grid = excess if len(peers) > 1 else np.nan_to_num(self.time(delay.labels))
        jitter = np.median(grid[peers][:, delay.steps].std(axis=1))
        own = np.std(grid[delay.ranks], axis=1, where=delay.affected, keepdims=True)
        cut = mean - usual + (delay.excess - mean) * (1 - jitter / own.clip(1)).clip(0)
        return replace(delay, excess=cut * delay.affected)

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
        slow = self._slow(by_stage, by_stage, np.ones(len(by_stage), bool), thresholds.SPIKES)
        for stages in _alike(np.flatnonzero(slow.any(axis=1)), slow, by_stage):
            ranks = np.flatnonzero(np.isin(role, stages))
            affected = slow[role[ranks]]
            yield Delay("compute", labels, ranks, affected, excess[ranks] * affected, True)

    def _slow(self, excess: Floats, time: Floats, norm: Bools, least_spikes: int) -> Bools:
        steady, affected = self._steps.steady, np.zeros(excess.shape, bool)
        excess, time = excess[:, steady], time[:, steady]
        slow = outliers.slow_steps(excess, norm, self._steps.typical_ns, least_spikes)
        if len(norm) == len(self.norm) and (throughout := self._slow_throughout(excess)).any():
            # Unless it varies far more than its peers, only noise sets its slow steps apart.
            spread = np.nan_to_num(time).std(axis=1)
            erratic = spread > thresholds.ERRATIC_SPREAD * np.median(spread[norm])
            # A few hiccups beside a steady lag do not make that any less steady.
            lag = (excess * ~slow).sum(axis=1) / (~slow).sum(axis=1).clip(1)
            erratic &= lag < thresholds.EXPLAINED_SHARE * excess.mean(axis=1)
            throughout &= ~(erratic & slow.any(axis=1))
            slow[throughout] = np.isfinite(time[throughout])
        affected[:, steady] = slow
        if len(norm) == len(self.norm) and (later := self._most_of_run).any():
            # A larger delay shows in single steps, and so has its own onset.
            own = excess[:, later[steady]]
            slight = own.mean(axis=1) < thresholds.LOSS_SHARE * self._steps.typical_ns
            lagging = slight & self._slow_throughout(own)
            affected[lagging] |= self._steps.present[lagging] & later
        return affected

    def _slow_throughout(self, excess: Floats) -> Bools:
        """By rank, from the excess in the training steps."""
        steps, step_ns = excess.shape[1], self._steps.typical_ns
        slow = np.zeros(len(excess), bool)
        if steps >= thresholds.VERDICT_STEPS:
            slow |= levels.steadily_slow(excess, self.norm, step_ns)
        if 1 < steps < thresholds.INTERVAL_STRETCHES:
            slow |= self._last & outliers.slow_in_every_step(excess, step_ns)
        return slow

    @cached_property
    def _most_of_run(self) -> Bools:
        """A sampled run's lone timed steps, if they stand for nearly all of it. Those of its first
        minute may well be more."""
        steps = self._steps
        lone = steps.steady & ~steps.fully_timed
        enough = steps.total(lone) >= thresholds.STEADY_STRETCHES_SHARE * steps.training.sum()
        found: Bools = lone & (enough and lone.sum() >= thresholds.LONG_RUN_STEPS)
        return found

    @cached_property
    def _last(self) -> Bools:
        return arrivals.nearly_always_last(self._graph)

    def _beyond_other_stages(self, labels: Labels) -> Floats:
        """Stages differ by design, so what one saves in another phase offsets nothing.

        The schedule decides which gaps a stage has, and each of its messages adds to them.
        """
        gaps = (OTHER, *GAPS)
        beyond = self.excess(tuple(label for label in labels if label not in gaps))
        if set(labels).isdisjoint(gaps):
            return beyond
        time, graph = self.time(gaps), self._graph
        messages = graph.by_rank(graph.paired.astype(float)).clip(1)[:, None]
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
        slots = Slots(work, chosen & np.isin(among, among[delay.ranks])[work.rank], among)
        rows, usual = slots.rows, slots.lower_median
        if not self.norm.all():
            quick = group_quantile(slots.slot, slots.taken, self.norm.mean() / 2)
            usual = quick[slots.slot]
        longer = np.maximum(1 - usual * slots.common / slots.taken, 1e-9)
        weight = longer[slots.cell] * work.duration[rows]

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


def _alike(
    ranks: Ints, affected: Bools, excess: Floats, share: float = thresholds.ALIKE_SHARE
) -> Iterator[Ints]:
    """Slow in the same steps, and each by this share of what the one before it is."""
    size = (excess * affected).sum(axis=1)
    ranks = ranks[np.argsort(-size[ranks], kind="stable")]
    for _ in range(MAX_ALIKE):
        if not len(ranks):
            break
        first, rest = affected[ranks[0]], affected[ranks]
        same = (rest & first).sum(axis=1) * 2 > (rest | first).sum(axis=1)
        sizes = size[ranks[same]]
        same[same] = np.logical_and.accumulate(np.append(True, sizes[1:] >= share * sizes[:-1]))
        yield np.sort(ranks[same])
        ranks = ranks[~same]
