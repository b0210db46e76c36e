"""The matched communications as edges between ranks: who needed whom, and who waited."""

from __future__ import annotations

import numpy as np

from tracecorr.analysis import thresholds
from tracecorr.analysis.graph.steps import Steps
from tracecorr.analysis.graph.untraced import synchronisations
from tracecorr.arrays import columns, threads
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import (
    among,
    find,
    group_ids,
    group_max,
    group_min,
    group_sum,
    order_by,
    pick,
    search,
    selection,
)
from tracecorr.arrays.intervals import MAX_LENGTH_NS, Axis, Intervals, unshared
from tracecorr.model.coverage import Coverage
from tracecorr.model.run import Run, one_sided


class Graph:
    """Arrays with a row for each communication that is matched and timed on all its ranks.

    `rows` are those of `table`: the run's communications, then the untraced synchronisations.
    `rank` is an index into `ranks`. A row waits from `start` to `wait_end`, for the row `needs`.
    Its rank is blocked on it from `await_start` to `resume`; the wait in there is exposed.
    """

    def __init__(self, run: Run) -> None:
        self.ranks = columns.ints(run.ranks, "rank")
        self.steps = Steps(run, self.ranks)
        self.axis = _axis(run, self.ranks)
        table = run.communications
        if Coverage.OWN_TIMES in run.coverage:
            untraced = synchronisations(run, self.ranks, self.steps, self.axis)
            table = columns.stacked([table, untraced]) if len(untraced) else table
        self.table = table
        rank = find(self.ranks, columns.ints(table, "rank"))
        start, end = columns.ints(table, "start_ns"), columns.ints(table, "end_ns")
        await_start = columns.ints(table, "await_start_ns")
        awaited = (await_start != NULL) & (end != NULL)
        await_end = columns.ints(table, "await_end_ns")
        resume = np.maximum(await_start, np.minimum(end, await_end))
        # Unmatched communications block a rank too, and that time is not its own work.
        self.blocked = self.union(rank[awaited], await_start[awaited], resume[awaited])

        match = columns.ints(table, "match")
        usable = columns.bools(table, "matched")
        rows = selection(usable & ~among(match, match[usable & (end == NULL)]))
        self.rows: Ints = np.arange(len(table))[rows]
        self.rank, self.start, self.end = rank[rows], start[rows], end[rows]
        self.awaited = awaited[rows]
        if not awaited.all():  # otherwise the table's own column serves, with no copy
            await_start = np.where(awaited, await_start, end)
        self.await_start = await_start[rows]
        self.resume = np.where(awaited, resume, end)[rows]
        self.aside = columns.bools(table, "on_side_stream")[rows]
        self.match = group_ids(match[rows])
        self.matches = int(self.match.max(initial=-1)) + 1
        self.last_arrival = group_max(self.match, self.start, self.matches)
        bounded = np.flatnonzero(columns.bools(table, "end_is_bound")[rows] & self.awaited)
        self._tighten_ends(bounded)
        step = columns.ints(table, "step")
        shared = among(step, self.steps.numbers[self.steps.shared & ~self.steps.untimed])
        left_out = awaited & shared
        left_out[rows] = False
        self._left_out = rank[left_out], await_start[left_out], resume[left_out]
        self._all_blocks_replayed = isinstance(rows, slice) and not len(bounded)
        step = step[rows]
        self.step = find(self.steps.numbers, step)
        self.counted = self.steps.counts(step)

        self.op = columns.categorical(table, "op").take(rows)
        self.paired = self.op.among("send", "recv")
        peer = find(self.ranks, columns.ints(table, "peer")[rows])
        # A group, or two ranks that send to each other: what keeps its members in step.
        self.channel = group_ids(
            columns.categorical(table, "group").codes[rows],
            np.where(self.paired, np.minimum(self.rank, peer), -1),
            np.where(self.paired, np.maximum(self.rank, peer), -1),
        )
        is_root = self.ranks[self.rank] == columns.ints(table, "root")[rows]
        self.needs_all, self.needs = self._needs(is_root, one_sided(table)[rows])
        self.wait_end = np.clip(
            self.start[self.needs], self.start, np.maximum(self.start, self.end)
        )
        self.wait, self.exposed = threads.mapped(
            self._once, [(self.start, self.wait_end), self.exposed_span()]
        )

    def waits_outside_steps(self) -> Floats:
        """By rank. They are in neither `wait` nor `exposed`, unless the job has no steps."""
        rows = np.flatnonzero(~self.counted & (self.step < 0) & (self.wait_end > self.start))
        rank = self.rank[rows]
        times = (self.axis.place(rank, time[rows]) for time in (self.start, self.wait_end))
        return group_sum(rank, unshared(*times), len(self.ranks))

    def exposed_span(self) -> tuple[Ints, Ints]:
        start = np.maximum(self.start, self.await_start)
        return start, np.maximum(start, np.minimum(self.wait_end, self.resume))

    def union(self, rank: Ints, start: Ints, end: Ints) -> Intervals:
        return Intervals.union(self.axis.place(rank, start), self.axis.place(rank, end))

    def replayed_blocks(self) -> Intervals:
        """The blocked time that replay must rebuild. What is unmatched in a step that all ranks
        have timed is in it, and cannot be rebuilt: that shows as replay's error."""
        if self._all_blocks_replayed:
            return self.blocked
        own = (each[self.awaited] for each in (self.rank, self.await_start, self.resume))
        return self.union(*map(np.append, own, self._left_out))

    def by_rank(self, values: Ints | Floats) -> Floats:
        return group_sum(self.rank, values, len(self.ranks))

    def totals(self, values: Ints | Floats) -> Floats:
        """By rank, over the whole run."""
        return self.by_rank(self.weighted(values))

    def weighted(self, values: Ints | Floats) -> Ints | Floats:
        """Each row's value, for all the steps that its own stands for."""
        return values * self.steps.weight_of(self.step) if self.steps.sampled else values

    def by_step(self, values: Ints | Floats) -> Floats:
        return self.steps.summed(self.rank, self.step, values)

    def _tighten_ends(self, rows: Ints) -> None:
        """Some ends are known only as the return of a wait, which need not have been for them.

        Of those awaited together, the last to be joined held the wait up; and none did, if it
        returned at once. The others are taken to end as soon after their last arrival as it did.
        """
        if not len(rows):
            return
        self.end = self.end.copy()
        wait = group_ids(self.rank[rows], self.await_start[rows])
        end, joined = (
            self.end[rows],
            np.minimum(self.last_arrival[self.match[rows]], self.end[rows]),
        )
        last = group_max(wait, joined, len(rows))[wait]
        idle = end - self.await_start[rows] < thresholds.PROMPT_NS
        tail = end - np.maximum(last, self.await_start[rows])
        self.end[rows] = np.where((joined < last) | idle, np.minimum(end, joined + tail), end)
        self.resume[rows] = np.clip(self.end[rows], self.await_start[rows], self.resume[rows])

    def _needs(self, is_root: Bools, may_leave: Bools) -> tuple[Bools, Ints]:
        own = np.arange(len(self.rank))
        last, root = np.empty(self.matches, np.int64), np.full(self.matches, -1)
        arrives_last = self.start == self.last_arrival[self.match]
        last[self.match[arrives_last]] = own[arrives_last]
        root[self.match[is_root]] = own[is_root]
        # Some may leave before all have come: a buffered send, a broadcast's root, a reduce's leaf.
        from_root = self.op.among("broadcast", "scatter")
        may_leave = (
            may_leave & ~self.op.among("recv") & ~(self.op.among("reduce", "gather") & is_root)
        )
        left = may_leave & (self.end < self.last_arrival[self.match])
        source = np.where(from_root & (root[self.match] >= 0), root[self.match], own)
        return ~left, np.where(left, source, last[self.match])

    def _once(self, span: tuple[Ints, Ints]) -> Ints:
        """Lengths in which waiting on several operations at once counts once."""
        rows = np.flatnonzero(self.counted & (span[1] > span[0]))
        lengths = np.zeros(len(self.rank), np.int64)
        lengths[rows] = unshared(*(self.axis.place(self.rank[rows], time[rows]) for time in span))
        return lengths

    def previous_on_channel(self, rows: Ints) -> Ints:
        """When each row's rank last resumed from the same channel before it, or NULL."""
        lanes = group_ids(self.rank, self.channel)
        size = int(lanes.max(initial=-1)) + 1
        first, last = group_min(lanes, self.start, size), group_max(lanes, self.resume, size)
        # Lanes outnumber ranks, so on a very long job they fit only in coarser units.
        unit = 1 + int(2 * (last - first).sum(dtype=float) / MAX_LENGTH_NS)
        axis = Axis(first // unit, last // unit)
        resumed = axis.place(lanes, self.resume // unit)
        order = order_by(resumed)
        arrived = axis.place(lanes[rows], self.start[rows] // unit)
        before = pick(order, search(resumed[order], arrived, "right") - 1, -1)
        return np.where(pick(lanes, before) == lanes[rows], pick(self.resume, before), NULL)


def _axis(run: Run, ranks: Ints) -> Axis:
    first, last = np.full(len(ranks), -(NULL + 1)), np.full(len(ranks), NULL)
    for table in (run.steps, run.phases, run.communications):
        rank = find(ranks, columns.ints(table, "rank"))
        np.minimum.at(first, rank, columns.ints(table, "start_ns"))
        for name in {"start_ns", "end_ns", "await_end_ns"}.intersection(table.column_names):
            np.maximum.at(last, rank, columns.ints(table, name))
    empty = last == NULL
    return Axis(np.where(empty, 0, first), np.where(empty, 0, last))
