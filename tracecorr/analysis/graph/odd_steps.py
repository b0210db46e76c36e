"""Whose own work made a step long, as far as that shows without its collectives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.waits import Graph
from tracecorr.analysis.graph.work import BLOCKED, Work
from tracecorr.analysis.thresholds.sampling import ODD_SHARE, OWN_SHARE
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import find, group_sum

# Only the host works in these, or else all ranks do.
OF_THE_HOST = ("data_loading", "gc", "checkpoint", "evaluation")
MOST_RANKS = -1


class OddSteps(NamedTuple):
    """Arrays with a row for each of `step`. Ranks, steps and labels are indices."""

    step: Ints
    # How much longer than usual the job took over it.
    excess: Floats
    # Where most of that went, and the time there in a usual step.
    label: Ints
    usual: Floats
    # Whether that is own work. If not, it may be a wait, and `rank` means nothing.
    explained: Bools
    # The first of those that were slow, or MOST_RANKS.
    rank: Ints
    # By rank and row, how much its own work grew.
    own: Floats

    def take(self, rows: Bools) -> OddSteps:
        return OddSteps(*(each[..., rows] for each in self))  # type: ignore[arg-type]

    def slow(self) -> Bools:
        """By rank and row."""
        found: Bools = self.own > self.own.max(axis=0) / 2
        return found


def free_of_waits(graph: Graph, work: Work) -> Bools:
    """By label, whether it is own work in an untimed step too.

    On a GPU such a step has only the host's times, and a host may wait for its GPU anywhere.
    """
    waits = work.label.among(BLOCKED) & work.in_steps(graph.steps.steady)
    free: Bools = np.bincount(work.beneath[waits], minlength=len(work.label.values)) == 0
    free[list(work.label.values).index(BLOCKED)] = False
    free |= pointing_to(work, "gc", "checkpoint", "evaluation")
    if not on_gpu(graph):
        return free
    # Copying a later micro-batch to the GPU waits for the one before it.
    steps, loading = graph.steps, pointing_to(work, "data_loading")
    time = work.grid(loading[work.label.codes]).max(axis=0)
    beyond = np.median(time[steps.untimed]) - np.median(time[steps.steady])
    free &= ~loading | (beyond < ODD_SHARE * np.median(steps.duration[steps.untimed]))
    return free & pointing_to(work, *OF_THE_HOST)


def on_gpu(graph: Graph) -> bool:
    return bool(columns.bools(graph.table, "on_gpu").any())


def examine(
    phases: pa.Table,
    graph: Graph,
    work: Work,
    step: Ints,
    like: Ints,
    excess: Floats,
    calls: Floats,
) -> OddSteps:
    """`like` is a usual step for each, and `calls` the number of each step's communications."""
    label, free = _labels(phases, graph, work), free_of_waits(graph, work)
    sure, size = free & pointing_to(work, *OF_THE_HOST), len(graph.steps.numbers)

    def grown(labels: Bools) -> Floats:
        time = work.grid(labels[label])
        both: Bools = graph.steps.present[:, step] & graph.steps.present[:, like]
        return (time[:, step] - time[:, like]) * both

    # A collective that usual steps lack may lie in any phase.
    more = calls[step] != calls[like]
    own = np.where(more, grown(sure), grown(free)).clip(0)
    rank, most = own.argmax(axis=0), own.max(axis=0)
    explained = (excess > 0) & (most >= OWN_SHARE * excess)

    cells, cell = np.unique([rank * size + step, rank * size + like], return_inverse=True)
    piece = find(cells, np.where(work.step < 0, -1, work.rank * np.int64(size) + work.step))
    key = np.where(piece < 0, -1, piece * len(free) + label)
    time = group_sum(key, work.duration, len(cells) * len(free)).reshape(len(cells), len(free))
    now, usual = time[cell.reshape(2, -1)]
    trusted = np.where(more[:, None], sure, free) | ~explained[:, None]
    where = np.where(trusted, now - usual, -np.inf).argmax(axis=1)
    slow = own > most / 2
    alone = explained & (2 * slow.sum(axis=0) <= len(own))
    who, before = (
        np.where(alone, slow.argmax(axis=0), MOST_RANKS),
        usual[np.arange(len(step)), where],
    )
    return OddSteps(step, excess, where, before, explained, who, own * explained)


def pointing_to(work: Work, *names: str) -> Bools:
    """The labels with these causes."""
    return np.array([causes.of(label) in names for label in work.label.values])


def _labels(phases: pa.Table, graph: Graph, work: Work) -> Ints:
    """For each piece. An evaluation or a checkpoint takes in the work that lies within it."""
    label, name = work.label.codes.astype(np.int64), columns.categorical(phases, "name")
    for code in np.flatnonzero(pointing_to(work, "evaluation", "checkpoint")).tolist():
        rows = name.among(work.label.values[code])
        rank, start, end = (t[rows] for t in columns.ints_of(phases, "rank", "start_ns", "end_ns"))
        inside = graph.union(find(graph.ranks, rank), start, end).holding(work.start) >= 0
        label[inside & ~work.label.among(BLOCKED)] = code
    return label
