"""Each rank's steady lag behind its peers, which may be too slight to show in one window."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tracecorr.analysis import thresholds, verdict
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors.signs import Versus
from tracecorr.analysis.detectors.stragglers import Straggler
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.work import BLOCKED
from tracecorr.analysis.search import levels
from tracecorr.analysis.search.excess import Excess
from tracecorr.analysis.thresholds.windows import MOST_STRETCHES
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.model.report import Rank


@dataclass(frozen=True)
class Lags:
    """`excess` is by rank and stretch of `steps`: the median of its own work beyond its peers'."""

    excess: Floats
    steps: Ints
    # Ranks that do the same work have the same role. One without such peers has -1.
    role: Ints
    # How many steps of the run the stretches stand for. Older summaries have fewer in `steps`.
    training: int

    @classmethod
    def of(cls, job: Attribution) -> Lags:
        role, steady = np.where(job.replicas.alone, -1, job.replicas.role), job.graph.steps.compared
        if not verdict.comparable(job) or steady.sum() < thresholds.VERDICT_STEPS:
            return cls(np.empty((len(role), 0)), np.empty(0, np.int64), role, 0)
        search = Excess(job)
        excess = search.excess(search.own_labels)[:, steady] * (role >= 0)[:, None]
        parts = np.array_split(excess, min(thresholds.INTERVAL_STRETCHES, steady.sum() // 4), 1)
        medians = np.array([np.median(each, axis=1) for each in parts]).T
        weights = np.array_split(job.graph.steps.weight[steady], len(parts))
        counts = np.array([each.sum() for each in weights])
        return cls(medians, counts, role, int(counts.sum()))

    def __add__(self, later: Lags) -> Lags:
        if len(later.role) != len(self.role):  # some rank's log has ended
            return max(self, later, key=lambda each: len(each.role))
        excess, steps = np.hstack([self.excess, later.excess]), np.append(self.steps, later.steps)
        while len(steps) > MOST_STRETCHES:  # the two shortest neighbours become one
            at = int((steps[1:] + steps[:-1]).argmin())
            excess[:, at] = np.average(excess[:, at : at + 2], axis=1, weights=steps[at : at + 2])
            steps[at] += steps[at + 1]
            excess, steps = np.delete(excess, at + 1, axis=1), np.delete(steps, at + 1)
        role = later.role if len(later.steps) else self.role
        return Lags(excess, steps, role, self.training + later.training)

    def slow(self, step_ns: float) -> Ints:
        """The indices of the ranks that lag from the first step to the last."""
        if self.steps.sum() < thresholds.LONG_RUN_STEPS:
            return np.empty(0, np.int64)
        everyone = np.ones(len(self.role), bool)
        return np.flatnonzero(levels.steadily_slow(self._as_steps(), everyone, step_ns))

    def least_visible(self, step_ns: float) -> float | None:
        """As a share of a step."""
        if self.steps.sum() < thresholds.LONG_RUN_STEPS:
            return None
        own, everyone = levels.Levels.of(self._as_steps()), np.ones(len(self.role), bool)
        return levels.least_visible(own, everyone, step_ns, int(self.steps.sum())) / step_ns

    def _as_steps(self) -> Floats:
        """As a long run of steps, in which each stretch has its share."""
        places = (np.arange(MOST_STRETCHES) + 0.5) / MOST_STRETCHES * self.steps.sum()
        return self.excess[:, np.searchsorted(np.cumsum(self.steps), places)]


def evidence(lags: Lags, slow: Ints, ranks: list[Rank], pipeline: bool) -> Straggler:
    """From the phases of a mean step over the whole run."""
    peers = np.setdiff1d(np.flatnonzero(np.isin(lags.role, lags.role[slow])), slow)
    names = {name for at in slow for name in ranks[at].step_phases_s} - {BLOCKED}

    def times(name: str, rows: Ints) -> list[float]:
        return [ranks[at].step_phases_s.get(name, 0) for at in rows]

    phases = {
        name: Versus(float(np.mean(times(name, slow))), float(np.median(times(name, peers))))
        for name in sorted(names)
    }
    # Slower compute is spread over several phases, each of which may be less than another's noise.
    by_cause: dict[str, float] = defaultdict(float)
    for name, time in phases.items():
        by_cause[causes.of(name)] += time.excess
    cause = max(by_cause, key=lambda each: by_cause[each])
    ordered = sorted(phases, key=lambda name: (causes.of(name) != cause, -phases[name].excess))
    least = thresholds.NAMED_PHASE_SHARE * phases[ordered[0]].excess
    named = {name: phases[name] for name in ordered[:3] if phases[name].excess >= least}
    each = np.average(lags.excess[slow], axis=1, weights=lags.steps) / 1e9
    extremes = float(each.min()), float(each.max())
    return Straggler(cause, {}, None, named, None, pipeline, False, extremes)
