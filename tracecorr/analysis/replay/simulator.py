"""The one simulator: how long the steps take when work and transfers change their length.

Each event happens as soon as all that it depends on allows. A rank goes on past an asynchronous
operation until it awaits it, so whatever overlapped still does.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph.transfers import Transfers
from tracecorr.analysis.graph.waits import Graph
from tracecorr.analysis.graph.work import Work
from tracecorr.analysis.replay.longest_path import Indices, LongestPaths
from tracecorr.analysis.thresholds.sampling import LEFT_COST_SHARE
from tracecorr.arrays import threads
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import order_by, search

# Single precision will do for a change, and there is one for each of millions of pieces.
Amounts = npt.NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Change:
    """Nanoseconds to add to each piece of work, and to each transfer. Neither gets below none.

    An `optional` change is one that nobody would make at a loss, so it saves nothing at worst.
    """

    work: Amounts | float = 0.0
    transfers: Floats | float = 0.0
    optional: bool = False

    def __add__(self, other: Change) -> Change:
        return Change(_sum(self.work, other.work), _sum(self.transfers, other.transfers))


def _sum(one: Any, other: Any) -> Any:
    """With no copy where one is nothing."""
    if np.isscalar(one) and not one:
        return other
    return one if np.isscalar(other) and not other else one + other


def _narrow(indices: Ints) -> Indices:
    return indices.astype(np.int32)


class Moments(NamedTuple):
    """Points on the ranks: the stop before each, the work since, and how many pieces have ended."""

    stop: Ints
    own: Floats
    pieces: Ints


class Stops(NamedTuple):
    """A stop for each row of the graph that its rank waited for.

    It is left no sooner than `moving` after its transfer begins, or where `sender` is not -1, after
    that row is issued. One that `follows` its transfer depends on nothing else.
    """

    row: Indices
    match: Indices
    sender: Indices
    stop: Ints
    moving: Floats
    follows: Bools


class Schedule(NamedTuple):
    """When each node happens and each stop is left, and the length of each edge."""

    nodes: Floats
    stops: Floats
    lengths: Floats
    # What the change adds to all the pieces of work before each piece.
    added: Floats | None


class Replay:
    """A rank runs freely from one stop to the next: its start, and each wait for an operation.

    Between stops its times are sums, so only transfers and stops need to be nodes. A stop that
    waits from its own issue to the transfer's end is no node either, but follows that transfer.

    Nodes are the transfers, the other stops, and the source. Edges are, in order: from each issue
    to its transfer; along a rank to each such stop; from what that stop waits for; and between
    queued transfers.

    In a sampled run nothing links one timed step to the next, so each has a start of its own. It is
    replayed twice, as if it followed itself, for a delay at its end is waited for in the next step.
    """

    def __init__(self, graph: Graph, work: Work, transfers: Transfers) -> None:
        self._graph, self._work, self._transfers = graph, work, transfers
        steps, axis, ranks = graph.steps, graph.axis, len(graph.ranks)
        rows, sender, moving = self._waits()
        self._alone = alone = np.flatnonzero(steps.steady[steps.step] if steps.sampled else [])
        anew = axis.place(steps.rank[alone], steps.start[alone])
        place = np.concatenate(
            [axis.origin, axis.place(graph.rank[rows], graph.resume[rows]), anew]
        )
        order = order_by(place)
        stop = np.empty(len(order), np.int64)
        stop[order] = np.arange(len(order))
        started, stop, self._anew = np.split(stop, [ranks, ranks + len(rows)])
        self.place = place[order]
        del place, order
        self._pieces, between, (self.issues, self._step_starts, self.step_ends) = self._moments(
            (graph.rank, graph.start), (steps.rank, steps.start), (steps.rank, steps.end)
        )
        if len(alone):  # a step ends before the next one starts
            ends, late = self.step_ends, np.isin(self.step_ends.stop, self._anew)
            ends.stop[late] -= 1
            ends.own[late] += between[ends.stop[late]]

        # An operation that took no time is still issued before its own stop.
        instant = np.flatnonzero(self.issues.stop[rows] >= stop)
        self.issues.stop[rows[instant]] = stop[instant] - 1
        self.issues.own[rows[instant]] = between[stop[instant] - 1]
        follows = (sender < 0) & (graph.await_start[rows] == graph.start[rows])
        follows &= self.issues.stop[rows] == stop - 1
        self.waits_for = Stops(
            _narrow(rows), _narrow(graph.match[rows]), _narrow(sender), stop, moving, follows
        )
        joined, match, sender = (each[~follows] for each in (stop, self.waits_for.match, sender))
        self._ready = Moments(joined - 1, between[joined - 1], self._pieces[joined])
        nodes, source = graph.matches + np.arange(len(joined)), graph.matches + len(joined)
        self.node = np.full(len(self.place), source)
        self.node[joined], self.node[stop[follows]] = nodes, self.waits_for.match[follows]
        first = axis.time(axis.origin)
        zero = first[np.append(graph.rank, steps.rank)].min()
        self._started = started, (first - zero).clip(0)
        self._starts = (steps.start[alone] - zero).astype(float)

        earlier, later, held = transfers.queued
        if len(alone):
            within = transfers.step[earlier] == transfers.step[later]
            earlier, later, held = earlier[within], later[within], held[within]
        self._queued = earlier, held
        origin = np.where(sender < 0, match, self.node[self.issues.stop[sender]])
        tails = np.concatenate(
            [self.node[self.issues.stop], self.node[joined - 1], origin, earlier]
        )
        self.tails = _narrow(tails)
        self.heads: Indices = np.concatenate([graph.match, nodes, nodes, later], dtype=np.int32)
        del tails, origin, between, rows, match, sender, joined, nodes
        self._search = LongestPaths(self.tails, self.heads, source + 1)

        self._unchanged = self._durations(self.schedule(Change()))
        self._measured_ns = float(steps.duration[steps.steady].sum())
        self._replayed_ns = float(self._unchanged[steps.steady].sum())
        self.error = abs(self._replayed_ns / max(self._measured_ns, 1) - 1)
        if len(alone):
            self._unchanged = self._durations(self._settled(Change()))

    @property
    def trusted(self) -> bool:
        return self.error <= thresholds.MAX_REPLAY_ERROR

    def saving_ns(self, change: Change, affected: Bools | None = None) -> float:
        """Of the measured training time.

        A step that some rank did not record has no matched waits, so replay cannot shorten them.
        Among the steps affected, it is taken to gain what the others do.
        """
        steps = self._graph.steps
        saved = self.savings(change)
        affected = steps.steady if affected is None else steps.steady & affected
        if (affected & steps.shared).any():
            saved[affected & ~steps.shared] = saved[affected & steps.shared].mean()
        saved *= steps.weight
        saving = self._measured_ns * float(saved[steps.steady].sum()) / max(self._replayed_ns, 1)
        return max(saving, 0.0) if change.optional else saving

    def savings(self, change: Change) -> Floats:
        """By step. No fix saves an untimed step what timing would have cost it."""
        steps, left = self._graph.steps, self._durations(self._settled(change))
        saved: Floats = self._unchanged - left
        if steps.sampled:
            beyond = (steps.duration - steps.net - LEFT_COST_SHARE * left).clip(0)
            saved -= np.minimum(beyond * (steps.weight > 1), saved.clip(0))
        return saved

    def speedup(self, saving_ns: float) -> float:
        measured = self._graph.steps.training_ns
        return measured / max(measured - saving_ns, 1)

    def speedup_with(self, change: Change) -> float:
        return self.speedup(self.saving_ns(change))

    def waits(self, change: Change) -> Floats:
        """For each row of the graph, how long its rank would be blocked waiting for others."""
        nodes, _, lengths, _ = self._settled(change)
        waits, issues = self.waits_for, len(self._graph.rank)
        along = slice(issues + len(self._ready.stop))
        issued, joined = np.split(nodes[self.tails[along]] + lengths[along], [issues])
        ready = issued[waits.row]
        ready[~waits.follows] = joined
        origin = np.where(waits.sender < 0, nodes[waits.match], issued[waits.sender])
        blocked = np.zeros(len(issued))
        blocked[waits.row] = (origin - ready).clip(0)
        return blocked

    def _settled(self, change: Change) -> Schedule:
        """Ranks begin each timed step of a sampled run as far apart as they end it."""
        schedule = self.schedule(change)
        if not len(self._alone):
            return schedule
        ends = self.times(schedule, self.step_ends)[self._alone]
        step = self._graph.steps.step[self._alone]
        taken = np.bincount(step, ends - self._starts)[step] / np.bincount(step)[step]
        # Times cannot be negative.
        return self.schedule(change, ends - taken + taken.max())

    def schedule(self, change: Change, starts: Floats | None = None) -> Schedule:
        waits, (earlier, held) = self.waits_for, self._queued
        moving = waits.moving
        if np.any(change.transfers):
            old = self._transfers.length
            new = np.maximum(old + change.transfers, 0)
            # Members end at different times. A shorter transfer draws them together.
            scale, extra = np.minimum(new / old, 1), (new - old).clip(0)
            moving = moving * scale[waits.match] + extra[waits.match]
            held = held * scale[earlier] + extra[earlier]
        lag = np.empty(len(self.place))
        lag[waits.stop] = moving * waits.follows
        lag.put(*self._started)
        lag[self._anew] = self._starts if starts is None else starts
        added = self._added(change)

        issued, ready = (lag[at.stop] + self._own(at, added) for at in (self.issues, self._ready))
        sender, moving = waits.sender[~waits.follows], moving[~waits.follows]
        moving[sender >= 0] += issued[sender[sender >= 0]]
        lengths: Floats = np.concatenate([issued, ready, moving, held])
        del issued
        nodes = self._search(lengths)
        return Schedule(nodes, nodes[self.node] + lag, lengths, added)

    def times(self, schedule: Schedule, moments: Moments) -> Floats:
        return schedule.stops[moments.stop] + self._own(moments, schedule.added)

    def _added(self, change: Change) -> Floats | None:
        if not np.any(change.work):
            return None
        added = np.zeros(len(self._work.duration) + 1)
        np.negative(self._work.duration, out=added[1:])
        np.maximum(change.work, added[1:], out=added[1:])
        # An untimed step's work hides waits, so a change to it would only drive the ranks apart.
        if (untimed := self._graph.steps.untimed).any():
            added[1:][self._work.in_steps(untimed)] = 0
        return np.cumsum(added, out=added)

    def _own(self, moments: Moments, added: Floats | None) -> Floats:
        if added is None:
            return moments.own
        own: Floats = added[moments.pieces]
        own -= added[self._pieces[moments.stop]]
        own += moments.own
        return np.maximum(own, 0, out=own)

    def _moments(self, *wanted: tuple[Ints, Ints]) -> tuple[Ints, Floats, list[Moments]]:
        """How many pieces end by each stop, the work until the next, and these ranks' times."""
        axis, blocks, ends = self._graph.axis, self._graph.replayed_blocks(), self._work.end

        def located(at: Ints) -> tuple[Ints, Ints]:
            return at - blocks.before(at), _narrow(search(ends, at, "right"))

        places = [axis.place(*each) for each in wanted]
        (active, pieces), *others = threads.mapped(located, [self.place, *places])
        stops = threads.mapped(lambda at: search(self.place, at, "right") - 1, places)
        found = [
            Moments(stop, (own - active[stop]).astype(float), ended)
            for stop, (own, ended) in zip(stops, others, strict=True)
        ]
        return pieces, np.diff(active).astype(float), found

    def _waits(self) -> tuple[Ints, Ints, Floats]:
        """The row, sender and moving of `Stops`."""
        graph, rows = self._graph, np.flatnonzero(self._graph.awaited)
        needs, end = graph.needs[rows], graph.end[rows]
        sender = np.where(graph.start[needs] > graph.start[rows], needs, rows)
        whole = graph.needs_all[rows]
        origin = np.where(whole, self._transfers.begin[graph.match[rows]], graph.start[sender])
        # Within the clocks' error, an operation may seem to end before it began.
        moving = np.maximum(end, origin) - (end - graph.resume[rows]).clip(0) - origin
        # A wait that returned before its operation began was not for that operation.
        kept = (moving > -thresholds.PROMPT_NS) & (graph.resume[rows] >= graph.start[rows])
        return rows[kept], np.where(whole, -1, sender)[kept], moving[kept].clip(0).astype(float)

    def _durations(self, schedule: Schedule) -> Floats:
        steps = self._graph.steps
        taken = self.times(schedule, self.step_ends) - self.times(schedule, self._step_starts)
        return np.bincount(steps.step, taken) / np.bincount(steps.step)
