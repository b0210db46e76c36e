"""Longest paths in a graph without cycles: when each event happens, given what it must follow."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import numpy.typing as npt

from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import distinct, order_by

# Narrow, since there are tens of millions.
Indices = npt.NDArray[Any]

# A smaller graph is sorted in less time than SciPy takes to load.
LARGE_EDGES = 200_000
# With this many edges to a level, NumPy beats a loop over them. The first levels may be narrower.
WIDE_EDGES, NARROW_LEVELS = 200, 200


class LongestPaths:
    """No length may be negative. Events on a cycle, which wrong clocks can make, happen at once.

    The edges are sorted once, each after all that lead to it. Many ranks make a wide graph, which
    goes a level at a time; few ranks make a deep one, which goes an edge at a time.
    """

    def __init__(self, tails: Indices, heads: Indices, nodes: int) -> None:
        large = len(tails) >= LARGE_EDGES
        self._node: Indices = np.arange(nodes, dtype=np.int32)
        self._levels: list[slice] | None = None
        if large and (levels := _levels(tails, heads, nodes)) is not None:
            order, self._levels = levels
        elif not large and (in_turn := _in_turn(tails, heads, nodes)) is not None:
            order = in_turn
        else:
            self._node = components(tails, heads, nodes)
            tails, heads = self._node[tails], self._node[heads]
            order = order_by(heads)
            order = order[(tails != heads)[order]]
        self._order, self._tails, self._heads = (
            each.astype(np.int32, copy=False) for each in (order, tails[order], heads[order])
        )

    def __call__(self, lengths: Floats) -> Floats:
        lengths = lengths[self._order]
        if self._levels is not None:
            times = np.zeros(len(self._node))
            for level in self._levels:
                np.maximum.at(times, self._heads[level], times[self._tails[level]] + lengths[level])
            return times
        reached = [0.0] * len(self._node)
        for tail, head, length in zip(
            self._tails.data, self._heads.data, lengths.data, strict=True
        ):
            if (time := reached[tail] + length) > reached[head]:
                reached[head] = time
        return np.array(reached)[self._node]


def _leaving(tails: Ints, nodes: int) -> tuple[Ints, Ints]:
    """The edges by tail, and where each node's begin among them."""
    return order_by(tails), np.append(0, np.cumsum(np.bincount(tails, minlength=nodes)))


def _levels(tails: Ints, heads: Ints, nodes: int) -> tuple[Ints, list[slice]] | None:
    """The edges in order, and each level's among them. None if narrow, or there is a cycle."""
    edges, offsets = _leaving(tails, nodes)
    pending, counts = np.bincount(heads, minlength=nodes), np.diff(offsets)
    ready, order, ends = np.flatnonzero(pending == 0), np.empty(len(edges), np.int64), [0]
    while len(ready) and ends[-1] >= WIDE_EDGES * (len(ends) - NARROW_LEVELS):
        count = counts[ready]
        before = count.cumsum() - count
        shift = (offsets[ready] - before).repeat(count)
        level = edges[shift + np.arange(len(shift))]
        order[ends[-1] : ends[-1] + len(level)] = level
        ends.append(ends[-1] + len(level))
        reached = heads[level]
        np.subtract.at(pending, reached, 1)
        ready = distinct(reached[pending[reached] == 0])
    levels = list(itertools.starmap(slice, itertools.pairwise(ends)))
    return (order, levels) if ends[-1] == len(edges) else None


def _in_turn(tails: Ints, heads: Ints, nodes: int) -> Ints | None:
    """The edges in order, or None if there is a cycle."""
    edges, offsets = (each.tolist() for each in _leaving(tails, nodes))
    pending, onward = np.bincount(heads, minlength=nodes).tolist(), heads.tolist()
    ready, order = [node for node in range(nodes) if not pending[node]], []
    for node in ready:
        for edge in edges[offsets[node] : offsets[node + 1]]:
            order.append(edge)
            pending[onward[edge]] -= 1
            if not pending[onward[edge]]:
                ready.append(onward[edge])
    return np.array(order, np.int64) if len(order) == len(edges) else None


def components(tails: Ints, heads: Ints, nodes: int) -> Indices:
    """Numbers that never fall along an edge, and are one on a cycle."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    # SciPy numbers a component after all that it reaches, so the edges are given reversed.
    places = heads.astype(np.int32, copy=False), tails.astype(np.int32, copy=False)
    edges = csr_array((np.ones(len(heads)), places), (nodes, nodes))
    number: Indices = connected_components(edges, connection="strong")[1]
    if (number[tails] > number[heads]).any():
        raise RuntimeError("this SciPy does not list components in topological order")
    return number
