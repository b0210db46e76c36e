"""The one simulator: how long the steps take when work and transfers change their length.

Each event happens as soon as all that it depends on allows. A rank goes on past an asynchronous
operation until it awaits it, so whatever overlapped still does.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracecorr.analysis.graph import PROMPT_NS, Graph
from tracecorr.analysis.longest_path import LongestPaths
from tracecorr.analysis.transfers import Transfers
from tracecorr.analysis.work import Work
from tracecorr.model.arrays import group_sum, pick, run_starts
from tracecorr.model.columns import Floats, Ints

# A replay that misses the measured time by more than this predicts nothing.
MAX_ERROR = 0.1


@dataclass(frozen=True)
class Change:
    """Nanoseconds to add to each piece of work, and to each transfer."""

    work: Floats | float = 0.0
    transfers: Floats | float = 0.0

    def __add__(self, other: Change) -> Change:
        return Change(self.work + other.work, self.transfers + other.transfers)


class Replay:
    """Nodes are, in order: resumptions, step ends, step starts, issues, transfers, the source.

    The first edges run along the ranks, one into each of their nodes.
    """

    def __init__(self, graph: Graph, work: Work, transfers: Transfers) -> None:
        self._graph, self._work, self._transfers = graph, work, transfers
        steps, self._awaited = graph.steps, np.flatnonzero(graph.awaited)
        awaited, stepped = self._awaited, len(steps.rank)
        self.rank = np.concatenate([graph.rank[awaited], steps.rank, steps.rank, graph.rank])
        times = np.concatenate([graph.resume[awaited], steps.end, steps.start, graph.start])
        self.recorded = np.append(times, transfers.begin)
        self.step_ends = len(awaited) + np.arange(stepped)
        issue = len(awaited) + 2 * stepped + np.arange(len(graph.rank))
        transfer = len(times) + np.arange(graph.matches)

        previous, own_time = self._along_ranks(times)
        earlier, later, held = transfers.queued
        self._origin, moving = self._origins(issue, transfer)
        # A wait that returned before its operation began was not for that operation.
        needed = np.flatnonzero(moving > -PROMPT_NS)
        self.tails = np.concatenate([previous, issue, transfer[earlier], self._origin[needed]])
        self.heads = np.concatenate(
            [np.arange(len(times)), transfer[graph.match], transfer[later], needed]
        )
        self._own_time = np.append(own_time, np.zeros(len(issue)))
        self._moving = np.append(held, moving[needed].clip(0)).astype(float)
        self._moved = np.append(earlier, graph.match[awaited[needed]])
        self._search = LongestPaths(self.tails, self.heads, len(self.recorded) + 1)

        self.unchanged = self._search(self.lengths(Change()))
        self.training_ns = self._training_ns(self.unchanged)
        self.error = abs(self.training_ns / max(steps.training_ns, 1) - 1)

    @property
    def trusted(self) -> bool:
        return self.error <= MAX_ERROR

    def saving_ns(self, change: Change) -> float:
        """Of the measured training time."""
        changed = self._training_ns(self._search(self.lengths(change)))
        return self._graph.steps.training_ns * (1 - changed / max(self.training_ns, 1))

    def speedup(self, saving_ns: float) -> float:
        measured = self._graph.steps.training_ns
        return measured / max(measured - saving_ns, 1)

    def waits(self, change: Change) -> Floats:
        """For each row of the graph, how long its rank would be blocked waiting for others."""
        lengths = self.lengths(change)
        times, count = self._search(lengths), len(self._awaited)
        ready = times[self.tails[:count]] + lengths[:count]
        waits = np.zeros(len(self._graph.rank))
        waits[self._awaited] = (np.minimum(times[self._origin], times[:count]) - ready).clip(0)
        return waits

    def schedule(self, change: Change) -> tuple[Floats, Floats]:
        """When each row of the graph would be issued, and each transfer would begin."""
        times, first = self._search(self.lengths(change)), len(self.rank)
        return times[first - len(self._graph.rank) : first], times[first:-1]

    def lengths(self, change: Change) -> Floats:
        """Of each edge."""
        work = np.maximum(change.work, -self._work.duration)
        own = self._own_time + group_sum(self._edge_of_piece, work, len(self._own_time))
        old = self._transfers.length
        new = np.maximum(old + change.transfers, 0)
        # Members end at different times. A shorter transfer draws them together.
        moving = self._moving * np.minimum(new / old, 1)[self._moved]
        return np.append(own.clip(0), moving + (new - old).clip(0)[self._moved])

    def match_of(self, edges: Ints) -> Ints:
        """The transfer that each edge stands for, or -1."""
        return pick(self._moved, edges - len(self._own_time), -1)

    def _along_ranks(self, times: Ints) -> tuple[Ints, Floats]:
        """For each node, the one before it on its rank and the rank's own time between them."""
        graph, work = self._graph, self._work
        place = graph.axis.place(self.rank, times)
        order = np.argsort(place, kind="stable")
        first = run_starts(self.rank[order])
        previous, own = np.empty(len(order), np.int64), np.empty(len(order))
        previous[order] = np.where(first, len(self.recorded), np.roll(order, 1))
        active = place[order] - graph.replayed_blocks().before(place[order])
        own[order] = np.where(first, times[order] - times.min(), np.diff(active, prepend=0))
        # Pieces end at every node, so each lies on exactly one of these edges.
        node = pick(order, np.searchsorted(place[order], work.end), -1)
        self._edge_of_piece = np.where(pick(self.rank, node) == work.rank, node, -1)
        return previous, own

    def _origins(self, issue: Ints, transfer: Ints) -> tuple[Ints, Ints]:
        """For each awaited row, the node that its end follows, and by how long."""
        graph, rows = self._graph, self._awaited
        later = graph.start[graph.needs[rows]] > graph.start[rows]
        source = issue[np.where(later, graph.needs[rows], rows)]
        origin = np.where(graph.needs_all[rows], transfer[graph.match[rows]], source)
        # Within the clocks' error, an operation may seem to end before it began.
        ended = graph.end[rows].clip(self.recorded[origin])
        given_up = graph.end[rows] - graph.resume[rows]
        return origin, ended - given_up.clip(0) - self.recorded[origin]

    def _training_ns(self, times: Floats) -> float:
        steps = self._graph.steps
        taken = times[self.step_ends] - times[self.step_ends + len(steps.rank)]
        return float((np.bincount(steps.step, taken) / np.bincount(steps.step))[steps.steady].sum())
