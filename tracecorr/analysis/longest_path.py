"""Longest paths in a graph without cycles: when each event happens, given what it must follow."""

from __future__ import annotations

import numpy as np

from tracecorr.model.columns import Floats, Ints

# A smaller graph is searched in less time than SciPy takes to load.
SCIPY_FROM_EDGES = 60_000


class LongestPaths:
    """From the last node, which must reach all others. No length may be negative."""

    def __init__(self, tails: Ints, heads: Ints, nodes: int) -> None:
        self._order = np.argsort(tails, kind="stable")
        self._tails, self._heads, self._nodes = tails[self._order], heads[self._order], nodes
        self._offsets = np.append(0, np.cumsum(np.bincount(tails, minlength=nodes)))
        self._in_turn = self._sorted_edges() if len(tails) < SCIPY_FROM_EDGES else None
        self._level = self._levels() if self._in_turn is None else None

    def __call__(self, lengths: Floats) -> Floats:
        lengths = lengths[self._order]
        if self._in_turn is None:
            return self._by_dijkstra(lengths)
        reached = [0.0] * self._nodes
        edges = (each[self._in_turn].tolist() for each in (self._tails, self._heads, lengths))
        for tail, head, length in zip(*edges, strict=True):
            if reached[tail] + length > reached[head]:
                reached[head] = reached[tail] + length
        return np.array(reached)

    def _sorted_edges(self) -> Ints | None:
        """Each edge after all that lead to it. None if wrong clocks have made a cycle."""
        offsets, heads = self._offsets.tolist(), self._heads.tolist()
        pending = np.bincount(self._heads, minlength=self._nodes).tolist()
        ready, edges = [self._nodes - 1], []
        for node in ready:
            for edge in range(offsets[node], offsets[node + 1]):
                edges.append(edge)
                pending[heads[edge]] -= 1
                if not pending[heads[edge]]:
                    ready.append(heads[edge])
        return np.array(edges, np.int64) if len(edges) == len(heads) else None

    def _levels(self) -> Ints:
        """Numbers that never fall along an edge: SciPy finds components in that order, reversed."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        places = self._tails.astype(np.int32), self._heads.astype(np.int32)
        edges = csr_array((np.ones(len(self._heads)), places), (self._nodes, self._nodes))
        count, component = connected_components(edges, connection="strong")
        level: Ints = count - 1 - component.astype(np.int64)
        if (level[self._tails] > level[self._heads]).any():
            raise RuntimeError("this SciPy does not list components in topological order")
        return level

    def _by_dijkstra(self, lengths: Floats) -> Floats:
        """Against a schedule that is late enough for every edge, longest paths become shortest."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        assert self._level is not None
        longest = np.zeros(self._nodes)
        np.maximum.at(longest, self._level[self._heads], lengths)
        late = np.cumsum(longest)[self._level]
        spare = np.maximum(late[self._heads] - late[self._tails] - lengths, 0)
        places = self._heads.astype(np.int32), self._offsets.astype(np.int32)
        edges = csr_array((spare, *places), (self._nodes, self._nodes))
        reached: Floats = late - dijkstra(edges, indices=[self._nodes - 1])[0]
        return reached
