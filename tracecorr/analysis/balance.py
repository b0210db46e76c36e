"""The changes that make a job even: all work of one name alike, all transfers of one kind alike."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis.graph import Graph
from tracecorr.analysis.replay import Change
from tracecorr.analysis.transfers import Transfers
from tracecorr.analysis.work import BLOCKED, Work
from tracecorr.model.arrays import group_ids, group_lower_median
from tracecorr.model.columns import Bools, Floats, Ints


def balanced(graph: Graph, work: Work, transfers: Transfers) -> Change:
    everyone = np.zeros(len(graph.ranks), np.int64)
    rows = np.flatnonzero(transfers.timed & transfers.counted)
    kind = group_ids(transfers.kinds()[rows])
    typical = np.zeros(len(transfers.length))
    typical[rows] = group_lower_median(kind, transfers.length[rows])[kind] - transfers.length[rows]
    return Change(evened(graph, work, ~work.label.among(BLOCKED), everyone), typical)


def evened(graph: Graph, work: Work, pieces: Bools, among: Ints) -> Floats:
    """What to add so that each phase takes its mean over the ranks that share a number in `among`.

    So does each stretch of it between two communications, as far as the phases are built alike.
    """
    rows = np.flatnonzero(pieces & work.in_steps(graph.steps.steady))
    name = group_ids(among[work.rank[rows]], work.label.codes[rows])
    span = group_ids(work.span[rows])
    duration = work.duration[rows].astype(float)

    def mean(unit: Ints, alike: Ints) -> tuple[Floats, Floats]:
        """For each piece, the time of its unit and the mean of the units like it."""
        taken = np.bincount(unit, duration).astype(float)
        kind = np.zeros(len(taken), np.int64)
        kind[unit] = alike
        return taken[unit], (np.bincount(kind, taken) / np.bincount(kind))[alike]

    taken, usual = mean(group_ids(span, work.stretch[rows]), group_ids(name, work.stretch[rows]))
    even = duration * usual / taken
    even *= mean(span, name)[1] / np.bincount(span, even)[span]
    added = np.zeros(len(work.duration))
    added[rows] = even - duration
    return added
