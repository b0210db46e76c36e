"""Carries each exposed wait back to the rank where the lateness began."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis.graph.waits import Graph
from tracecorr.arrays import columns, threads
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.arrays.grouping import order_by, search
from tracecorr.model.run import Run

MAX_HANDOVERS = 64


def blame(run: Run, graph: Graph, avoidable: Floats) -> Floats:
    """Moves each row's avoidable wait to the row of the rank that caused it.

    Since victim and late rank were last in step, the late rank may have waited more than the victim
    did. That share of its lateness is not its own, and goes on to whoever it waited for.
    """
    waits = np.flatnonzero(avoidable >= 1)
    ended = graph.axis.place(graph.rank[waits], graph.exposed_span()[1][waits])
    order = order_by(ended)
    waits, ended = waits[order], ended[order]
    exposed, late = avoidable[waits], graph.needs[waits]
    lag = graph.start[late] - graph.start[waits] - (graph.exposed - avoidable)[waits]

    since = graph.previous_on_channel(waits)
    totals = np.append(0, np.cumsum(exposed))

    def window(rows: Ints) -> list[Ints]:
        rank, start = graph.rank[rows], graph.start[rows]
        bounds = np.minimum(since, start), start
        return [search(ended, graph.axis.place(rank, time), "right") for time in bounds]

    (first, last), (own_first, own_last) = threads.mapped(window, (late, waits))
    upstream = totals[last] - totals[first]
    passed = np.clip((upstream - (totals[own_last] - totals[own_first])) / lag, 0, 1)

    kept, flow = np.zeros(len(waits)), exposed
    for _ in range(MAX_HANDOVERS):
        kept += flow * (1 - passed)
        rate = flow * passed / np.maximum(upstream, 1)
        change = np.bincount(first, rate, len(waits) + 1) - np.bincount(last, rate, len(waits) + 1)
        flow = np.maximum(np.cumsum(change)[:-1], 0) * exposed
        if flow.sum() <= 1e-6 * totals[-1]:
            break
    kept = (kept + flow) * (lag > _clock_doubt(run, graph.rank[waits], graph.rank[late]))
    return np.bincount(late, kept, len(graph.rank)).astype(float)


def _clock_doubt(run: Run, one: Ints, other: Ints) -> Floats:
    clock = columns.categorical(run.ranks, "clock").codes
    doubt = np.nan_to_num(columns.floats(run.ranks, "clock_uncertainty_ns"), nan=1e19)
    same = (clock[one] == clock[other]) & (clock[one] >= 0)
    return np.where(same, 0, doubt[one] + doubt[other])
