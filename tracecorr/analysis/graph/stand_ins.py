"""In a sampled run, each untimed step gets a timed one that stands in for it.

A usual step gets the nearest usual one. An odd step, which is off the pace, gets one that is off
by as much and for the same reason. So a rare event counts as often as it happened, whether or not
it was timed. What no timed step resembles is left `unmatched`, and counts only for its usual part.
"""

from __future__ import annotations

import numpy as np

from tracecorr.analysis.graph import odd_steps, pace
from tracecorr.analysis.graph.waits import Graph
from tracecorr.analysis.graph.work import BLOCKED, OTHER, Work
from tracecorr.analysis.thresholds.sampling import ALIKE_SHARE, CANDIDATES
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import find, group_ids, group_max, group_min, group_sum
from tracecorr.model.run import Run


class StandIns:
    """Arrays are by step. It also gives the steps and the work their weights."""

    def __init__(self, run: Run, graph: Graph, work: Work) -> None:
        steps, self._graph, self._work = graph.steps, graph, work
        size, at = len(steps.numbers), np.flatnonzero(steps.training)
        # From the last start to the last end. A delay at a step's end is then all in that step.
        span = group_max(steps.step, steps.end, size) - group_max(steps.step, steps.start, size)
        timed, cost = steps.steady[at], _timing_cost(run, graph, span * 1.0)
        self.lengths: Floats = span - cost
        lengths, net = self.lengths[at], (steps.duration - cost).clip(1)
        level = pace.usual_pace(lengths, timed)
        allowed = pace.tolerance(lengths, level)
        odd = np.abs(lengths - level) > allowed
        # In the next step, the other ranks wait for that delay.
        after = ~odd & np.append(False, odd[:-1]) & (net[at] - level > allowed)
        # Where every other step is odd, that wait is the usual.
        after &= after[~timed].sum() < (~odd & ~after)[~timed].sum()
        usual = ~odd & ~after
        for kind in (timed, ~timed):
            usual |= kind & ~(usual & kind).any()
        after &= ~usual
        near = _nearest(usual & timed, level, allowed)
        like = np.where(timed, near, _nearest(usual & ~timed, level, allowed))

        rows, excess = np.flatnonzero(~usual), np.where(after, net[at], lengths) - level
        facts = at[rows], at[like[rows]], (excess * ~after)[rows], _calls(run, graph)
        self.odd = found = odd_steps.examine(run.phases, graph, work, *facts)
        kinds = found.label * found.explained, found.rank, found.explained * 1, after[rows] * 1
        twin = _twins(group_ids(*kinds), timed[rows], excess[rows], level[rows], allowed[rows])
        self.unmatched = np.zeros(size, bool)
        self.unmatched[at[rows[twin < 0]]] = True

        # The usual timed step beside each, and the length of a usual step there.
        self.near, self.pace = np.arange(size), net.copy()
        self.near[at], self.pace[at[rows]] = at[near], level[rows]
        stand_in = self.near.copy()
        stand_in[found.step[twin >= 0]] = found.step[twin[twin >= 0]]
        steps.weigh(stand_in, net, np.where(self.unmatched, self.pace, steps.duration))
        self.usual = np.zeros(size, bool)
        self.usual[at[usual]] = True
        shares, own_ns, blocked_ns = self._timing_shares(cost)
        work.weigh(1 - shares)
        # Of a mean rank's weighted work, and of its waits and transfers, what only timing brought.
        self.overworked_ns = own_ns * int(steps.untimed.sum())
        self.overstated_ns = blocked_ns * int(steps.untimed.sum())

    def unmatched_by_label(self) -> Floats:
        """By rank and label, what the unmatched steps took beyond their stand-ins.

        Whoever did not do the extra work waited for it. What nothing explains is OTHER.
        """
        steps, labels = self._graph.steps, list(self._work.label.values)
        odd = self.odd.take(self.unmatched[self.odd.step])
        taken = steps.grid((steps.end - steps.start) * 1.0)[:, odd.step]
        more = np.nan_to_num(taken - self.pace[odd.step]).clip(0) * (odd.excess >= 0)
        own = np.minimum(odd.own, more)
        unexplained = self.odd.step[~self.odd.explained & (self.odd.excess > 0)]
        unknown = np.where(odd.excess > 0, ~odd.explained, np.isin(odd.step - 1, unexplained))
        time = np.zeros((len(taken), len(labels)))
        np.add.at(time.T, odd.label, own.T)
        time[:, labels.index(BLOCKED)] += (more - own) @ ~unknown
        time[:, labels.index(OTHER)] += (more - own) @ unknown
        return time

    def unmatched_waits(self) -> tuple[Floats, Floats]:
        """By rank, the waiting in those steps, and how much of the others' it caused."""
        waits = self.unmatched_by_label()[:, list(self._work.label.values).index(BLOCKED)]
        odd = self.odd.take(self.unmatched[self.odd.step] & (self.odd.rank >= 0))
        count = odd.slow().sum(axis=0)
        caused = odd.slow() @ (odd.excess * (len(waits) - count) / count)
        return waits, caused * min(waits.sum() / max(caused.sum(), 1), 1)

    def by_label(self) -> Floats:
        """By rank and label, the training time as if every step's waits had been recorded."""
        work = self._work
        time = work.steady_by_label + self.unmatched_by_label()
        blocked = time[:, list(work.label.values).index(BLOCKED)]
        blocked -= np.minimum(blocked, self.overstated_ns)
        known = odd_steps.pointing_to(work, "gc", "checkpoint", "evaluation")
        time[:, known] = work.by_label(work.in_steps(self._graph.steps.training))[:, known]
        other = list(work.label.values).index(OTHER)
        spare = int((~known[:other]).sum())
        time[:, ~known] = self.fitted(time[:, ~known], time[:, known].sum(axis=1), spare)
        return time

    def fitted(self, time: Floats, known: Floats | int, spare: int) -> Floats:
        """Makes each rank's row and its known time add up to its training.

        Nothing says what any time that is left over went on, so that goes to the `spare` column.
        """
        steps = self._graph.steps
        lengths = (steps.end - steps.start) * steps.training[steps.step]
        room = (np.bincount(steps.rank, lengths, len(time)) - known).clip(0)
        fitted: Floats = time * np.minimum(room / time.sum(axis=1).clip(1), 1)[:, None]
        fitted[:, spare] += (room - fitted.sum(axis=1)).clip(0)
        return fitted

    def _timing_shares(self, cost: Floats) -> tuple[Floats, float, float]:
        """By label, the share of a timed step's own work that only timing it brought. Then that
        work of a mean rank, and the rest of the cost, for which it is blocked."""
        graph, work, steps = self._graph, self._work, self._graph.steps
        stood = self.usual & steps.untimed
        count = np.bincount(self.near[stood], minlength=len(cost)) / stood.sum()
        share, size = np.append(count, 0)[work.step], len(work.label.values)
        own = np.bincount(work.label.codes, work.duration * share, size)
        own[list(work.label.values).index(BLOCKED)] = 0
        if odd_steps.on_gpu(graph):
            more = own * ~odd_steps.free_of_waits(graph, work)
        else:
            share -= work.in_steps(stood) / stood.sum()
            more = np.bincount(work.beneath, work.duration * share, size).clip(0, own)
        whole = float(cost @ count) * len(graph.ranks)
        shares: Floats = more * min(whole / max(more.sum(), 1), 1) / own.clip(1)
        worked = min(float(more.sum()), whole)
        return shares, worked / len(graph.ranks), (whole - worked) / len(graph.ranks)


def _timing_cost(run: Run, graph: Graph, span: Floats) -> Floats:
    """By step. Ranks with a shorter period also slow some steps that the others did not time."""
    steps, cost = graph.steps, np.zeros(len(span))
    flags = columns.bools(run.steps, "untimed").astype(np.int64)
    spared = steps.untimed & (group_min(steps.step, flags, len(span)) > 0)
    spared = spared if spared.any() else steps.untimed
    for timed in (steps.steady, steps.untimed & ~spared):
        both = timed | spared
        cost[both] += pace.timing_cost(span[both], timed[both])
    return cost


def _calls(run: Run, graph: Graph) -> Floats:
    """By step, recorded or not."""
    steps, size = graph.steps, len(graph.steps.numbers)
    step = find(steps.numbers, columns.ints(run.communications, "step"))
    unrecorded = columns.ints(run.steps, "unrecorded_collectives").clip(0)
    return group_sum(step, np.ones(len(step)), size) + group_sum(steps.step, unrecorded, size)


def _nearest(chosen: Bools, level: Floats, allowed: Floats) -> Ints:
    """For each step, a chosen one beside it, on its own side of any change of pace."""
    (before, after), at = pace.neighbours(chosen), np.arange(len(chosen))
    changed = np.abs(level[before] - level[after]) > allowed / 2
    by_pace = np.abs(level - level[before]) <= np.abs(level - level[after])
    return np.where(np.where(changed, by_pace, at - before <= after - at), before, after)


def _twins(kind: Ints, timed: Bools, excess: Floats, level: Floats, allowed: Floats) -> Ints:
    """For each odd step, the nearest timed one that is like it, or -1."""
    own, found = np.arange(len(kind)), np.full(len(kind), -1)
    place = kind * len(kind) + own
    candidates = own[timed][np.argsort(place[timed])]
    first = np.searchsorted(place[candidates], place)
    for shift in range(-CANDIDATES, CANDIDATES) if len(candidates) else ():
        other = candidates[(first + shift).clip(0, len(candidates) - 1)]
        like = (kind[other] == kind) & (np.abs(level[other] - level) <= allowed)
        like &= np.abs(excess[other] - excess) <= np.maximum(allowed, ALIKE_SHARE * np.abs(excess))
        found = np.where(like & ((found < 0) | (abs(other - own) < abs(found - own))), other, found)
    return found
