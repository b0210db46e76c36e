"""Interval arithmetic on nanoseconds, for all ranks at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.model.arrays import pick
from tracecorr.model.columns import Ints


class Intervals(NamedTuple):
    """Sorted, disjoint and half open."""

    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: Ints, end: Ints) -> Intervals:
        order = np.flatnonzero(end > start)
        order = order[np.argsort(start[order], kind="stable")]
        start, reach = start[order], np.maximum.accumulate(end[order])
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reach[:-1]
        return cls(start[opens], reach[np.roll(opens, -1)])

    def total(self) -> int:
        return int((self.end - self.start).sum())

    def holding(self, time: Ints) -> Ints:
        """The interval that holds each time, or -1."""
        at = np.searchsorted(self.start, time, "right") - 1
        return np.where(time < pick(self.end, at), at, -1)

    def before(self, time: Ints) -> Ints:
        """How much of the intervals lies before each time."""
        at = np.searchsorted(self.start, time, "right") - 1
        sums = np.cumsum(self.end - self.start)
        covered: Ints = pick(sums, at, 0) - np.maximum(pick(self.end, at, 0) - time, 0) * (at >= 0)
        return covered

    def within(self, start: Ints, end: Ints) -> Ints:
        return self.before(end) - self.before(start)


def unshared(start: Ints, end: Ints) -> Ints:
    """Each interval's length, with every shared instant left to the one that started first."""
    order = np.flatnonzero(end > start)
    order = order[np.lexsort((-end[order], start[order]))]
    reach = np.maximum.accumulate(end[order])
    lengths = np.zeros(len(start), np.int64)
    lengths[order] = reach - np.maximum(start[order], pick(reach, np.arange(len(order)) - 1))
    return lengths


def innermost(start: Ints, end: Ints, time: Ints) -> Ints:
    """Among nested spans, the deepest that holds each time, or -1."""
    order = np.lexsort((-end, start))
    order = order[end[order] > start[order]]
    depth = np.arange(len(order)) - np.searchsorted(np.sort(end[order]), start[order], "right")
    found = np.full(len(time), -1)
    for level in np.unique(depth):
        spans = order[depth == level]
        at = Intervals(start[spans], end[spans]).holding(time)
        found = np.where(at >= 0, spans[at], found)
    return found


def lanes(start: Ints, end: Ints, nesting: bool = False) -> Ints:
    """The first lane in which each span overlaps no other; with `nesting`, or lies within it."""
    order = np.lexsort((-end, start))
    found, stacks = np.zeros(len(order), np.int64), list[list[int]]()
    for row, begins, ends in zip(
        *(each.tolist() for each in (order, start[order], end[order])), strict=True
    ):
        for lane, stack in enumerate([*stacks, []]):
            while stack and stack[-1] <= begins:
                stack.pop()
            if not stack or (nesting and ends <= stack[-1]):
                stack.append(ends)
                stacks += [stack] * (lane == len(stacks))
                found[row] = lane
                break
    return found


class Axis:
    """Lays the ranks' timelines end to end, so that one sort or search serves them all."""

    def __init__(self, first: Ints, last: Ints) -> None:
        self._first, self._last = first, np.maximum(first, last)
        lengths = self._last - first + 2
        self._origin = np.cumsum(lengths) - lengths

    def place(self, rank: Ints, time: Ints) -> Ints:
        first = self._first[rank]
        placed: Ints = np.clip(time, first, self._last[rank]) - first + self._origin[rank]
        return placed

    def time(self, place: Ints) -> Ints:
        rank = self.rank(place)
        time: Ints = place - self._origin[rank] + self._first[rank]
        return time

    def rank(self, place: Ints) -> Ints:
        return np.searchsorted(self._origin, place, "right") - 1
