"""Where on the timeline a matched operation is."""

from __future__ import annotations

import numpy as np

from tracecorr.arrays.grouping import group_max
from tracecorr_dashboards.pages import stretch
from tracecorr_dashboards.pages.timeline import MAX_RANKS
from tracecorr_dashboards.scene import Scene
from tracecorr_dashboards.view import listed


class Moments:
    """By match: its longest exposed `wait`, the rank that had it, and the `last` to arrive."""

    def __init__(self, scene: Scene) -> None:
        self._scene, graph = scene, scene.graph
        rank = graph.ranks[graph.rank]
        self.wait = group_max(graph.match, graph.exposed, graph.matches)
        came_last = graph.start == graph.last_arrival[graph.match]
        self.last = group_max(graph.match, np.where(came_last, rank, -1), graph.matches)
        waited = (graph.exposed == self.wait[graph.match]) & (rank != self.last[graph.match])
        self._waiter = group_max(graph.match, np.where(waited, rank, -1), graph.matches)

    def fields(self, match: int) -> dict[str, str]:
        """Of the timeline's address: from the start of that wait to the end of the transfer."""
        scene, transfers = self._scene, self._scene.job.transfers
        end = int(transfers.begin[match]) + int(transfers.length[match])
        start = int(scene.graph.last_arrival[match] if self.wait[match] else transfers.begin[match])
        start -= int(self.wait[match])
        margin = (end - start) // 2 + stretch.SHORTEST_NS
        ranks = [int(each[match]) for each in (self.last, self._waiter) if each[match] >= 0]
        chosen = listed(ranks) if len(scene.numbers) > MAX_RANKS else ""
        return stretch.fields(scene, start - margin, end + margin) | {"ranks": chosen}
