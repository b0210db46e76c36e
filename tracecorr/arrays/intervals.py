"""Interval arithmetic on nanoseconds, for all ranks at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.arrays.columns import Ints
from tracecorr.arrays.grouping import distinct, order_by, pick, search
from tracecorr.errors import InputError

MAX_LENGTH_NS = 9e18


class Intervals(NamedTuple):
    """Sorted, disjoint and half open."""

    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: Ints, end: Ints) -> Intervals:
        if not (real := end > start).all():
            start, end = start[real], end[real]
        if (start[1:] < start[:-1]).any():
            order = np.argsort(start, kind="stable")
            start, end = start[order], end[order]
        reach = np.maximum.accumulate(end)
        opens = np.ones(len(start), bool)
        opens[1:] = start[1:] > reach[:-1]
        return cls(start[opens], reach[np.roll(opens, -1)])

    def total(self) -> int:
        return int((self.end - self.start).sum())

    def holding(self, time: Ints) -> Ints:
        """The interval that holds each time, or -1."""
        at = search(self.start, time, "right") - 1
        return np.where(time < pick(self.end, at), at, -1)

    def before(self, time: Ints) -> Ints:
        """How much of the intervals lies before each time."""
        if not len(self.start):
            return np.zeros(np.shape(time), np.int64)
        at = np.maximum(search(self.start, time, "right") - 1, 0)
        covered: Ints = np.clip(time, self.start[at], self.end[at])
        covered += (np.cumsum(self.end - self.start) - self.end)[at]
        return covered

    def within(self, start: Ints, end: Ints) -> Ints:
        return self.before(end) - self.before(start)


def unshared(start: Ints, end: Ints) -> Ints:
    """Each interval's length, with every shared instant left to the one that started first."""
    order = _outermost_first(start, end)
    reach = np.maximum.accumulate(end[order])
    lengths = np.zeros(len(start), np.int64)
    lengths[order] = reach - np.maximum(start[order], pick(reach, np.arange(len(order)) - 1))
    return lengths


def innermost(start: Ints, end: Ints, time: Ints) -> Ints:
    """Among nested spans, the deepest that holds each time, or -1."""
    order = _outermost_first(start, end)
    depth, found = depths(start[order], end[order]), np.full(len(time), -1)
    for level in distinct(depth):
        spans = order[depth == level]
        at = Intervals(start[spans], end[spans]).holding(time)
        found = np.where(at >= 0, spans[at], found)
    return found


def depths(start: Ints, end: Ints) -> Ints:
    """How many earlier spans are open as each starts. They are in order, and none is empty."""
    return np.arange(len(start)) - search(np.sort(end, kind="stable"), start, "right")


def _outermost_first(start: Ints, end: Ints) -> Ints:
    """The spans that are not empty, by start and then the longest first."""
    order = np.flatnonzero(end > start)
    order = order[order_by(start[order])]
    if (np.diff(start[order]) == 0).any():
        order = order[order_by(start[order], -end[order])]
    return order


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
                if lane == len(stacks):
                    stacks.append(stack)
                found[row] = lane
                break
    return found


class Axis:
    """Lays the ranks' timelines end to end, so that one sort or search serves them all."""

    def __init__(self, first: Ints, last: Ints) -> None:
        lengths = np.maximum(first, last) - first + 2
        if lengths.sum(dtype=float) >= MAX_LENGTH_NS:
            raise InputError(
                f"{len(first):,} ranks over {lengths.max() / 864e11:,.0f} days are more than the "
                "285 rank-years that one analysis can hold; give a shorter stretch of the job"
            )
        self.origin: Ints = np.cumsum(lengths) - lengths
        self.length = int(lengths.sum())
        self._first, self._last, self._shift = first, first + lengths - 2, self.origin - first

    def place(self, rank: Ints, time: Ints) -> Ints:
        placed: Ints = np.minimum(np.maximum(time, self._first[rank]), self._last[rank])
        placed += self._shift[rank]
        return placed

    def time(self, place: Ints) -> Ints:
        time: Ints = place - self._shift[self.rank(place)]
        return time

    def rank(self, place: Ints) -> Ints:
        return search(self.origin, np.asarray(place), "right") - 1
