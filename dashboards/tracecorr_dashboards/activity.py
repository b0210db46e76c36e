"""What each rank was doing at each moment: its own work, waiting, or transfer."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.work import BLOCKED, GAPS, OTHER
from tracecorr.arrays.columns import Bools, Categorical, Floats, Ints
from tracecorr.arrays.grouping import group_sum, run_starts
from tracecorr.arrays.intervals import Intervals
from tracecorr.model.run import missing_ranks
from tracecorr_dashboards.palette import KINDS, NO_PHASE, TRANSFER, UNMATCHED, WAITING, kind_of


class Activity:
    """Pieces in order of rank and time. `start` and `end` are places on the graph's axis."""

    def __init__(self, job: Attribution) -> None:
        graph, work = job.graph, job.work
        self._axis, self._ranks = graph.axis, len(graph.ranks)
        waits = graph.union(graph.rank, *graph.exposed_span())
        matched = graph.union(graph.rank, graph.await_start, graph.resume)
        pieces = Intervals(work.start, work.end)
        edges = np.sort(np.concatenate([*pieces, *waits, *matched]), kind="stable")
        piece = pieces.holding(edges[:-1])
        kept = (piece >= 0) & (edges[1:] > edges[:-1])
        start, end, piece = edges[:-1][kept], edges[1:][kept], piece[kept]

        own = [NO_PHASE if name == OTHER or name in GAPS else name for name in work.label.values]
        label, blocked = work.label.codes[piece], work.label.among(BLOCKED)[piece]
        # With a rank unrecorded, what looks like transfer may be waiting for it.
        moving = (matched.holding(start) >= 0) & (not missing_ranks(job.run))
        state = np.select([waits.holding(start) >= 0, moving], [0, 1], 2)
        label = np.where(blocked, len(own) + state, label)
        kinds = [*map(kind_of, work.label.values), WAITING, TRANSFER, UNMATCHED]

        opens = run_starts(label, work.step[piece]) | (start > np.roll(end, 1))
        self.start, self.end = start[opens], end[np.roll(opens, -1)]
        self.rank, self.step = work.rank[piece[opens]], work.step[piece[opens]]
        self.label = Categorical(label[opens], [*own, *kinds[-3:]])
        self.kind: Ints = np.array([list(KINDS).index(kind) for kind in kinds])[label[opens]]
        self._by_kind = [
            Intervals(self.start[self.kind == at], self.end[self.kind == at])
            for at in range(len(KINDS))
        ]

    def rows(self, rank: int, start: int, end: int) -> Ints:
        low, high = self._axis.place(np.array([rank] * 2), np.array([start, end]))
        return np.arange(np.searchsorted(self.end, low, "right"), np.searchsorted(self.start, high))

    def totals(self, pieces: Bools) -> Floats:
        """Nanoseconds by rank and kind."""
        cells, time = self.rank * len(KINDS) + self.kind, (self.end - self.start) * pieces
        return group_sum(cells, time, self._ranks * len(KINDS)).reshape(self._ranks, -1)

    def between(self, ranks: Ints, edges: Ints) -> Ints:
        """Nanoseconds by kind, rank and bin. `edges` has a row of times for each of the ranks."""
        places = self._axis.place(ranks[:, None], edges)
        found = np.zeros((len(KINDS), len(ranks), edges.shape[1] - 1), np.int64)
        for at, spans in enumerate(self._by_kind):
            if len(spans.start):
                found[at] = np.diff(spans.before(places))
        return found
