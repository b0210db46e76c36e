"""What each rank was doing at each moment: its own work, waiting, or transfer."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.work import BLOCKED, GAPS, OTHER
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Categorical, Floats, Ints
from tracecorr.arrays.grouping import group_sum, pick, run_starts
from tracecorr.arrays.intervals import Intervals
from tracecorr.model.run import missing_ranks
from tracecorr_dashboards.palette import (
    KINDS,
    LANES,
    NO_PHASE,
    TRANSFER,
    UNMATCHED,
    UNTIMED,
    WAITING,
    kind_of,
)

# Summed up, an untimed step shows only these phases. The others may hold waits.
ASIDES = "data_loading", "checkpoint", "evaluation", "gc"


class Activity:
    """Pieces in order of rank and time. `start` and `end` are places on the graph's axis.

    In an `untimed` step the collectives were not recorded, so its phases hold its waits.
    """

    def __init__(self, job: Attribution) -> None:
        graph, work = job.graph, job.work
        self._axis, self._ranks = graph.axis, len(graph.ranks)
        waits = graph.union(graph.rank, *graph.exposed_span())
        matched = graph.union(graph.rank, graph.await_start, graph.resume)
        pieces = Intervals(work.start, work.end)
        # A rank without steps is drawn from end to end. Between steps, nothing may be recorded.
        stepless = np.count_nonzero(graph.steps.present, axis=1) == 0
        last: Ints = np.append(graph.axis.origin[1:], graph.axis.length) - 2
        bounds = graph.axis.origin, last
        edges = np.concatenate([*pieces, *waits, *matched, *graph.blocked, *bounds])
        edges = np.sort(edges, kind="stable")
        start, end = edges[:-1], edges[1:]
        rank, piece = graph.axis.rank(start), pieces.holding(start)
        stopped = graph.blocked.holding(start) >= 0
        known = (piece >= 0) | stopped | stepless[rank] & (end <= last[rank])
        kept = np.flatnonzero(known & (end > start))
        start, end, rank, piece = start[kept], end[kept], rank[kept], piece[kept]
        blocked = pick(work.label.among(BLOCKED), piece, True) & stopped[kept]

        names = list(work.label.values)
        own = [NO_PHASE if name == OTHER or name in GAPS else name for name in names]
        label, step = pick(work.label.codes, piece, names.index(OTHER)), pick(work.step, piece, -1)
        # With a rank unrecorded, what looks like transfer may be waiting for it.
        moving = (matched.holding(start) >= 0) & (not missing_ranks(job.run))
        state = np.select([waits.holding(start) >= 0, moving], [0, 1], 2)
        label = np.where(blocked, len(own) + state, label)
        kinds = [*map(kind_of, names), WAITING, TRANSFER, UNMATCHED]

        opens = run_starts(label, step) | (start > np.roll(end, 1))
        self.start, self.end = start[opens], end[np.roll(opens, -1)]
        self.rank, self.step = rank[opens], step[opens]
        self.label = Categorical(label[opens], [*own, *kinds[-3:]])
        self.kind: Ints = np.array([list(KINDS).index(kind) for kind in kinds])[label[opens]]
        self.untimed = np.zeros(len(graph.steps.numbers), bool)
        self.untimed[graph.steps.step[columns.bools(job.run.steps, "untimed")]] = True

        aside = self.label.among(*(name for name in names if causes.meaning(name) in ASIDES))
        unseen = pick(self.untimed, self.step, False) & ~aside
        lane = np.where(unseen, list(LANES).index(UNTIMED), self.kind)
        chosen = (lane == at for at in range(len(LANES)))
        self._by_lane = [Intervals(self.start[rows], self.end[rows]) for rows in chosen]

    def rows(self, rank: int, start: int, end: int) -> Ints:
        low, high = self._axis.place(np.array([rank] * 2), np.array([start, end]))
        return np.arange(np.searchsorted(self.end, low, "right"), np.searchsorted(self.start, high))

    def totals(self, pieces: Bools) -> Floats:
        """Nanoseconds by rank and kind."""
        cells, time = self.rank * len(KINDS) + self.kind, (self.end - self.start) * pieces
        return group_sum(cells, time, self._ranks * len(KINDS)).reshape(self._ranks, -1)

    def between(self, ranks: Ints, edges: Ints) -> Ints:
        """Nanoseconds by lane, rank and bin. `edges` has a row of times for each of the ranks."""
        places = self._axis.place(ranks[:, None], edges)
        return np.array([np.diff(spans.before(places)) for spans in self._by_lane])
