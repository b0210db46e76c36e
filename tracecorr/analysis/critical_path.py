"""For each step, the chain of work and transfers, across ranks, that set its length."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.replay import Change
from tracecorr.analysis.work import BLOCKED, phase_of
from tracecorr.model import columns
from tracecorr.model.arrays import group_max, group_min, pick, run_starts
from tracecorr.model.columns import NULL, Ints, Names
from tracecorr.model.schemas import NAME

PATH = pa.schema(
    {
        "step": pa.int64(),
        "rank": pa.int32(),
        "kind": NAME,
        "name": NAME,
        "start_ns": pa.int64(),
        "end_ns": pa.int64(),
    }
)


def paths(job: Attribution) -> pa.Table:
    """Each step's path runs from the last rank's end of the step before to the last rank's end."""
    graph, work = job.graph, job.work
    if not graph.steps.steady.any():
        return columns.table(PATH, 0)
    replay = job.replay
    step, edge, start, end = _walk(job)
    match = replay.match_of(edge)
    own, moved = np.flatnonzero(replay.heads[edge] < len(replay.rank)), np.flatnonzero(match >= 0)
    rank = pick(replay.rank, replay.heads[edge], -1)
    rank[moved] = np.where(rank < 0, pick(graph.rank[job.transfers.row], match), rank)[moved]
    own = np.setdiff1d(own, moved)

    # An edge along a rank may pass through several phases.
    low, high = (graph.axis.place(rank[own], time[own]) for time in (start, end))
    first = np.searchsorted(work.end, low, "right")
    count = (np.searchsorted(work.start, high) - first).clip(0)
    of = np.repeat(np.arange(len(own)), count)
    piece = first[of] + np.arange(len(of)) - (np.cumsum(count) - count)[of]
    of, piece = (each[~work.label.among(BLOCKED)[piece]] for each in (of, piece))
    shift = (start[own] - low)[of]
    labels = [phase_of(label) for label in work.label.values]
    names = columns.encoded([*labels, *graph.op.values])
    name = names.codes[
        np.append(work.label.codes[piece], len(labels) + job.transfers.op.codes[match[moved]])
    ]
    rows = np.append(own[of], moved)
    begins = np.append(np.maximum(work.start[piece], low[of]) + shift, start[moved])
    ends = np.append(np.minimum(work.end[piece], high[of]) + shift, end[moved])

    order = np.lexsort((begins, step[rows]))
    kind = (order >= len(piece)).astype(np.int64)
    opens = run_starts(step[rows[order]], rank[rows[order]], kind, name[order])
    opened = order[opens]
    return columns.table(
        PATH,
        len(opened),
        step=graph.steps.numbers[step[rows[opened]]],
        rank=graph.ranks[rank[rows[opened]]],
        kind=Names(kind[opens], ["work", "transfer"]),
        name=Names(name[opened], names.values),
        start_ns=begins[opened],
        end_ns=ends[order[np.roll(opens, -1)]],
    )


def _walk(job: Attribution) -> tuple[Ints, Ints, Ints, Ints]:
    """Back from every step's end at once, always along the edge that decided a node's time."""
    replay, steps = job.replay, job.graph.steps
    arrives = replay.unchanged[replay.tails] + replay.lengths(Change())
    order = np.lexsort((-arrives, replay.heads))
    deciding = order[run_starts(replay.heads[order])]
    size = len(steps.numbers)
    ends = group_max(steps.step, steps.end, size)
    floor = np.maximum(np.append(NULL, ends[:-1]), group_min(steps.step, steps.start, size))
    last = steps.end == ends[steps.step]
    node, step = group_max(steps.step[last], replay.step_ends[last], size), np.arange(size)
    found = []
    for _ in range(len(deciding)):
        edge = deciding[node]
        start = pick(replay.recorded, replay.tails[edge])
        found.append((step, edge, np.maximum(start, floor[step]), replay.recorded[node]))
        going = start > floor[step]
        node, step = replay.tails[edge][going], step[going]
        if not len(node):
            break
    step, edge, start, end = map(np.concatenate, zip(*found, strict=True))
    return step[end > start], edge[end > start], start[end > start], end[end > start]
