"""Longest paths in a graph without cycles: when each event happens, given what it must follow."""

from __future__ import annotations

import numpy as np

from tracecorr.model.arrays import order_by
from tracecorr.model.columns import Floats, Ints

# A smaller graph is sorted in less time than SciPy takes to load.
SCIPY_FROM_EDGES = 200_000


class LongestPaths:
    """No length may be negative. Events on a cycle, which wrong clocks can make, happen at once."""

    def __init__(self, tails: Ints, heads: Ints, nodes: int) -> None:
        turn = _turns(tails, heads, nodes) if len(tails) < SCIPY_FROM_EDGES else None
        self._turn = _components(tails, heads, nodes) if turn is None else turn
        tails, heads = self._turn[tails], self._turn[heads]
        order = order_by(heads)
        self._order = order[(tails != heads)[order]]
        self._tails, self._heads = (each[self._order].astype(np.int32) for each in (tails, heads))

    def __call__(self, lengths: Floats) -> Floats:
        """Each step follows from the last, so this is one loop that NumPy cannot take over."""
        reached = [0.0] * len(self._turn)
        edges = self._tails.data, self._heads.data, lengths[self._order].data
        for tail, head, length in zip(*edges, strict=True):
            length += reached[tail]
            if length > reached[head]:
                reached[head] = length
        return np.array(reached)[self._turn]


def _turns(tails: Ints, heads: Ints, nodes: int) -> Ints | None:
    """Numbers that rise along every edge, or None if there is a cycle."""
    offsets = np.append(0, np.cumsum(np.bincount(tails, minlength=nodes))).tolist()
    pending, onward = np.bincount(heads, minlength=nodes).tolist(), heads[order_by(tails)].tolist()
    ready = [node for node in range(nodes) if not pending[node]]
    for node in ready:
        for head in onward[offsets[node] : offsets[node + 1]]:
            pending[head] -= 1
            if not pending[head]:
                ready.append(head)
    return np.argsort(ready) if len(ready) == nodes else None


def _components(tails: Ints, heads: Ints, nodes: int) -> Ints:
    """Numbers that never fall along an edge: SciPy finds components in such an order."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    # Against the edges, so that each node's predecessors are numbered before it.
    places = heads.astype(np.int32), tails.astype(np.int32)
    edges = csr_array((np.ones(len(heads)), places), (nodes, nodes))
    turn: Ints = connected_components(edges, connection="strong")[1].astype(np.int64)
    if (turn[tails] > turn[heads]).any():
        raise RuntimeError("this SciPy does not list components in topological order")
    return turn
