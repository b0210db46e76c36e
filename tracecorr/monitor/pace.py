"""A running job's latest steps against those before them, from one rank's step ends alone.

It is cheap enough to ask every second, and says when an analysis is worth its cost.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.analysis.graph.pace import fully_timed, timing_cost
from tracecorr.analysis.thresholds.windows import (
    PARTS,
    RECENT_PERIODS,
    RECENT_S,
    RECENT_STEPS,
    RISE_SHARE,
    RISE_SPREADS,
    USUAL_PARTS,
)
from tracecorr.arrays.columns import Bools, Floats, Ints


class Rise(NamedTuple):
    """The steps that are slow, those to compare them with, and the mean length of each kind."""

    recent: range
    usual: range
    recent_ns: float
    usual_ns: float


class Pace:
    """Means of parts, since a host that runs ahead of its GPU ends its steps in bursts.

    They are without what timing a step costs. That shows only once some steps are untimed, and
    `shift_ns` says by how much the last `add` has so changed the pace of the fully timed steps.
    """

    def __init__(self) -> None:
        self._numbers: Ints = np.empty(0, np.int64)
        self._ends: Ints = np.empty(0, np.int64)
        self._timed: Bools = np.empty(0, bool)
        self._cost: Floats = np.empty(0)
        self._edges: list[int] = []
        self.shift_ns = 0.0

    @property
    def stop(self) -> int:
        """The step that comes next."""
        return int(self._numbers[-1]) + 1 if len(self._numbers) else 0

    def add(self, numbers: Ints, ends: Ints, timed: Bools, period: int) -> None:
        self._numbers, self._ends = np.append(self._numbers, numbers), np.append(self._ends, ends)
        latest = np.flatnonzero(fully_timed(self._timed))[-1:]
        self._timed, known = np.append(self._timed, timed), self._cost[latest]
        lengths = np.diff(self._ends) / np.diff(self._numbers)
        self._cost = np.append(0, timing_cost(lengths, self._timed[1:]))[: len(self._ends)]
        # The first step's length is not known.
        self.shift_ns = float((known - self._cost[latest])[latest > 0].sum())
        edges, least = [len(self._ends) - 1], max(RECENT_STEPS, RECENT_PERIODS * period) // PARTS
        while edges[-1] >= 0 and len(edges) <= PARTS + USUAL_PARTS[1]:
            since = self._ends[edges[-1]] - RECENT_S * 1e9 / PARTS
            earlier = int(np.searchsorted(self._ends, since, "right")) - 1
            edges.append(min(earlier, edges[-1] - least))
        self._edges = edges[::-1]
        self._keep_from(max(edges[-1], 0))

    def start_over(self) -> None:
        """The recent steps become the usual ones."""
        self._keep_from(self._edges[-PARTS] if len(self._edges) >= PARTS else 0)

    def _keep_from(self, first: int) -> None:
        self._numbers, self._ends = self._numbers[first:], self._ends[first:]
        self._timed, self._cost = self._timed[first:], self._cost[first:]
        self._edges = [at - first for at in self._edges if at >= first]

    def recent(self) -> tuple[int, Floats] | None:
        """The first of the recent steps, and the mean step in each part of them."""
        if len(self._edges) <= PARTS:
            return None
        return int(self._numbers[self._edges[-PARTS - 1]]) + 1, self._means()[-PARTS:]

    def is_above_its_best(self) -> bool:
        """By any margin that matters, even if noise would explain it."""
        means = self._means()
        usual, recent = means[:-PARTS], means[-PARTS:]
        return bool(len(usual) and recent.mean() > (1 + RISE_SHARE) * np.quantile(usual, 0.1))

    def rise(self) -> Rise | None:
        means = self._means()
        usual, recent = means[:-PARTS], means[-PARTS:]
        if len(usual) < USUAL_PARTS[0]:
            return None
        # The low ones give the level and its spread, as the rise may have reached some of the rest.
        low, level = np.quantile(usual, [0.1, 0.4])
        if recent.min() < level + max(RISE_SHARE * level, RISE_SPREADS * (level - low)):
            return None
        firsts = self._numbers[self._edges] + 1
        before = firsts[max(len(usual) - 2 * PARTS, 0)]
        steps = range(firsts[-PARTS - 1], self.stop), range(before, firsts[-PARTS - 1])
        return Rise(*steps, float(recent.mean()), float(level))

    def _means(self) -> Floats:
        taken = np.diff(self._ends[self._edges]) - np.diff(np.cumsum(self._cost)[self._edges])
        means: Floats = taken / np.diff(self._numbers[self._edges])
        return means
