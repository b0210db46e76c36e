"""For each step, the chain of work and transfers, across ranks, that set its length."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.work import BLOCKED, reported_name
from tracecorr.analysis.replay.simulator import Change
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Categorical, Ints
from tracecorr.arrays.grouping import group_max, group_min, pick, run_starts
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
    """Each step's path runs from the last rank's end of the step before to the last rank's end.

    An untimed step has none, since its waits would pass for work.
    """
    graph, work = job.graph, job.work
    if not graph.steps.steady.any():
        return columns.table(PATH, 0)
    step, rank, match, start, end = _walk(job)
    own, moved = np.flatnonzero((match < 0) & (rank >= 0)), np.flatnonzero(match >= 0)

    # A stretch along a rank may pass through several phases.
    low, high = (graph.axis.place(rank[own], time[own]) for time in (start, end))
    work_end = work.end
    first = np.searchsorted(work_end, low, "right")
    count = (np.searchsorted(work.start, high) - first).clip(0)
    of = np.repeat(np.arange(len(own)), count)
    piece = first[of] + np.arange(len(of)) - (np.cumsum(count) - count)[of]
    of, piece = (each[~work.label.among(BLOCKED)[piece]] for each in (of, piece))
    shift = (start[own] - low)[of]
    labels = [reported_name(label) for label in work.label.values]
    names = columns.encoded([*labels, *graph.op.values])
    name = names.codes[
        np.append(work.label.codes[piece], len(labels) + job.transfers.op.codes[match[moved]])
    ]
    rows = np.append(own[of], moved)
    begins = np.append(np.maximum(work.start[piece], low[of]) + shift, start[moved])
    ends = np.append(np.minimum(work_end[piece], high[of]) + shift, end[moved])

    order = np.lexsort((begins, step[rows]))
    kind = (order >= len(piece)).astype(np.int64)
    opens = run_starts(step[rows[order]], rank[rows[order]], kind, name[order])
    opened = order[opens]
    return columns.table(
        PATH,
        len(opened),
        step=graph.steps.numbers[step[rows[opened]]],
        rank=graph.ranks[rank[rows[opened]]],
        kind=Categorical(kind[opens], ["work", "transfer"]),
        name=Categorical(name[opened], names.values),
        start_ns=begins[opened],
        end_ns=ends[order[np.roll(opens, -1)]],
    )


class _Events(NamedTuple):
    """When each was recorded, and the `cause` that decided its time, or -1.

    From there to it lies the transfer `match`, or else the work of `rank`, or else nothing.
    """

    time: Ints
    cause: Ints
    rank: Ints
    match: Ints


def _events(job: Attribution) -> _Events:
    """The stops, transfers, issues and step ends, in that order."""
    replay, graph, transfers, waits = job.replay, job.graph, job.transfers, job.replay.waits_for
    schedule, issues = replay.schedule(Change()), len(graph.rank)
    arrives = schedule.nodes[replay.tails] + schedule.lengths
    edges = np.flatnonzero(arrives >= schedule.nodes[replay.heads])
    deciding = group_min(replay.heads[edges], edges, len(schedule.nodes))
    first_transfer, first_issue = len(replay.place), len(replay.place) + graph.matches

    cause, match = np.full((2, len(replay.place)), -1)
    free = ~waits.follows & (deciding[replay.node[waits.stop]] < issues + (~waits.follows).sum())
    origin = np.where(waits.sender < 0, first_transfer + waits.match, first_issue + waits.sender)
    cause[waits.stop] = np.where(free, waits.stop - 1, origin)
    match[waits.stop] = np.where(free, -1, waits.match)
    stops = _Events(graph.axis.time(replay.place), cause, graph.axis.rank(replay.place), match)

    # On a cycle no edge may decide, and then any of its issues will do.
    edge = np.where(
        deciding[: graph.matches] < len(arrives), deciding[: graph.matches], transfers.row
    )
    queued, earlier = edge >= issues, replay.tails[edge]
    moves = _Events(
        transfers.begin,
        np.where(queued, first_transfer + earlier, first_issue + edge),
        np.where(queued, pick(graph.rank[transfers.row], earlier), -1),
        np.where(queued, earlier, -1),
    )
    along = [
        _Events(time, moments.stop, rank, np.full(len(rank), -1))
        for time, moments, rank in (
            (graph.start, replay.issues, graph.rank),
            (graph.steps.end, replay.step_ends, graph.steps.rank),
        )
    ]
    return _Events(*map(np.concatenate, zip(stops, moves, *along, strict=True)))


def _walk(job: Attribution) -> tuple[Ints, ...]:
    """Back from every step's end at once: the step, rank, match, start and end of each stretch."""
    events, steps = _events(job), job.graph.steps
    size = len(steps.numbers)
    ends = group_max(steps.step, steps.end, size)
    floor = np.maximum(np.append(NULL, ends[:-1]), group_min(steps.step, steps.start, size))
    last = np.flatnonzero(steps.end == ends[steps.step])
    event = len(events.time) - len(steps.end) + group_max(steps.step[last], last, size)
    step, found, seen = np.flatnonzero(~steps.untimed), [], np.zeros(len(events.time), bool)
    event = event[step]
    while len(event):
        seen[event], cause = True, events.cause[event]
        start = pick(events.time, cause)
        found.append((step, event, np.maximum(start, floor[step]), events.time[event]))
        going = (start > floor[step]) & ~seen[cause]  # wrong clocks can make a cycle
        event, step = cause[going], step[going]
    step, event, start, end = map(np.concatenate, zip(*found, strict=True))
    found_rows = step, events.rank[event], events.match[event], start, end
    return tuple(each[end > start] for each in found_rows)
