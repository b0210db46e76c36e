"""Each rank's own work, cut into pieces: one phase of one step, between two communications."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from tracecorr.analysis.graph.untraced import UNTRACED
from tracecorr.analysis.graph.waits import Graph
from tracecorr.arrays import columns, threads
from tracecorr.arrays.columns import Bools, Categorical, Floats, Ints
from tracecorr.arrays.grouping import find, group_ids, order_by, ordinals, pick, run_starts
from tracecorr.arrays.intervals import Intervals, innermost
from tracecorr.model.run import Run

OTHER = "other"
BLOCKED = "communication"
# Time outside any phase is told apart by the phase that it leads up to.
GAPS = {f"before {name}": name for name in ("data", "forward", "backward", "optimizer")}
# Ranks are cut a block at a time: one of about this many phases stays in the CPU's cache.
BLOCK_PHASES = 48_000

# A long job has tens of millions of pieces.
_COLUMNS = {
    **dict.fromkeys(("start", "duration"), np.int64),
    **dict.fromkeys(("label", "rank", "step", "span", "part", "stretch"), np.int32),
}


def reported_name(label: str) -> str:
    """As reports name it: gaps are told apart only to find delays."""
    return OTHER if label in GAPS else label


class Work:
    """Arrays with a row for each piece, in order of `start`, a place on the graph's axis.

    `step` is -1 outside the steps. A span is one run of a phase in a step, or all its gaps of one
    label; `stretch` counts the communications issued since the phase began, or for a gap the step;
    and a part is what lies in one stretch of one span. `span` and `part` hold the row of their
    first piece. In a sampled run, `beneath` is each one's label if no wait were recorded.
    """

    def __init__(self, run: Run, graph: Graph) -> None:
        self._graph = graph
        cutter = _Cutter(run, graph)
        kinds = {**_COLUMNS, "label": np.int16 if len(cutter.labels) < 1 << 14 else np.int32}
        if graph.steps.sampled:
            kinds["beneath"] = kinds["label"]
        found: dict[str, npt.NDArray[Any]] = {
            name: np.empty(cutter.most_pieces, kind) for name, kind in kinds.items()
        }
        self._blocks: list[slice] = []
        size = 0
        for block in threads.streamed(cutter.pieces, cutter.blocks()):
            rows = slice(size, size + len(block["start"]))
            for name, values in block.items():
                found[name][rows] = values + size if name in ("span", "part") else values
            if rows.stop > size:
                self._blocks.append(rows)
            size = rows.stop
        for column in found.values():
            column.resize(size, refcheck=False)
        self.start: Ints = found["start"]
        self.duration: Ints = found["duration"]
        self.rank: Ints = found["rank"]
        self.step: Ints = found["step"]
        self.span, self.part, self.stretch = found["span"], found["part"], found["stretch"]
        self.label = Categorical(found["label"], cutter.labels)
        self.beneath: Ints = found.get("beneath", found["label"])
        # Each piece's time, with that of its like in the steps that its own stands for.
        self.weighted: Ints | Floats = self.duration

    def weigh(self, kept: Floats) -> None:
        """An untimed step has only this share of a timed one's time, by label."""
        others = self._graph.steps.weight_of(self.step) - 1
        scale = 1 + others * np.where(others > 0, kept[self.label.codes], 1)
        self.weighted = self.duration * scale

    @property
    def end(self) -> Ints:
        return self.start + self.duration

    def grid(self, pieces: Bools) -> Floats:
        """The time in these pieces, by rank and step."""
        return self._by_rank(self.step, self._graph.steps.present.shape[1], pieces, self.duration)

    def by_label(self, pieces: Bools | None = None, weighted: bool = False) -> Floats:
        """The time in these pieces, by rank and label."""
        duration = self.weighted if weighted else self.duration
        return self._by_rank(self.label.codes, len(self.label.values), pieces, duration)

    def _by_rank(
        self, key: Ints, size: int, pieces: Bools | None, duration: Ints | Floats
    ) -> Floats:
        time = np.zeros((len(self._graph.ranks), size))

        def add(block: slice) -> None:
            rank, own = self.rank[block], key[block]
            rows = np.flatnonzero(own >= 0 if pieces is None else pieces[block] & (own >= 0))
            cells = (rank[rows] - rank[0]) * np.int64(size) + own[rows]
            sums = time[rank[0] : rank[-1] + 1]
            sums[:] = np.bincount(cells, duration[block][rows], sums.size).reshape(sums.shape)

        threads.mapped(add, self._blocks)
        return time

    @cached_property
    def steady_by_label(self) -> Floats:
        return self.by_label(self.in_steps(self._graph.steps.steady), weighted=True)

    def in_steps(self, steps: Bools) -> Bools:
        return np.append(steps, False)[self.step]

    def turns(self, rows: Ints) -> Ints:
        """How often each piece's phase had run before in its step. Give a step's label whole."""
        first = rows[self.span[rows] == rows]
        turn = ordinals(group_ids(self.rank[first], self.step[first], self.label.codes[first]))
        return turn[np.searchsorted(first, self.span[rows])]


class _Cutter:
    """Holds the phases, steps, blocked times and issues of all ranks, each in order of place."""

    def __init__(self, run: Run, graph: Graph) -> None:
        self._graph, axis, steps = graph, graph.axis, graph.steps
        rank = find(graph.ranks, columns.ints(run.phases, "rank"))
        start, end = (axis.place(rank, columns.ints(run.phases, t)) for t in ("start_ns", "end_ns"))
        order = order_by(start)
        self._start, self._end = start[order], end[order]
        self._name = columns.categorical(run.phases, "name").take(order)
        self._steps = Intervals(*(axis.place(steps.rank, t) for t in (steps.start, steps.end)))
        self._issued = np.sort(axis.place(graph.rank, graph.start), kind="stable")
        # A side stream reaches its collectives at other points of a slow rank's work than of its
        # peers'. The waits for them are at the same ones.
        # An untraced wait is found only in the steps where it is long, so it is no landmark.
        self._passed = self._issued
        traced = ~graph.op.among(UNTRACED)
        if graph.aside.any() or not traced.all():
            passed = np.where(graph.aside, graph.await_start, graph.start)
            self._passed = np.sort(axis.place(graph.rank, passed)[traced], kind="stable")
            self._issued = np.union1d(self._issued, self._passed)
        self.most_pieces = 2 * (len(start) + len(steps.rank) + len(graph.blocked.start))
        self.most_pieces += len(self._issued)
        self.labels = list(dict.fromkeys([*self._name.values, OTHER, BLOCKED, *GAPS]))
        gap_of = {phase: self.labels.index(gap) for gap, phase in GAPS.items()}
        # A graph may hold any of the passes, so what comes before it is between no two of them.
        gap_of["cuda_graph"] = self.labels.index(OTHER)
        self._gap_before = np.array([gap_of.get(name, -1) for name in self._name.values], np.int64)
        self._is_init = self._name.among("init")

    def blocks(self) -> list[tuple[int, int]]:
        """Stretches of the axis that hold whole ranks."""
        axis = self._graph.axis
        edges = np.unique(axis.origin[axis.rank(self._start[BLOCK_PHASES::BLOCK_PHASES])]).tolist()
        return list(zip([0, *edges], [*edges, axis.length], strict=True))

    def pieces(self, block: tuple[int, int]) -> dict[str, Ints]:
        graph, labels = self._graph, self.labels
        phases, stepped, stopped, issues = (
            slice(*np.searchsorted(each, block))
            for each in (self._start, self._steps.start, graph.blocked.start, self._issued)
        )
        begun, ended, name = self._start[phases], self._end[phases], self._name.codes[phases]
        steps = Intervals(*(each[stepped] for each in self._steps))
        blocked, issued = Intervals(*(t[stopped] for t in graph.blocked)), self._issued[issues]
        edges = np.sort(np.concatenate([begun, ended, *steps, *blocked, issued]), kind="stable")
        edges = edges[run_starts(edges)]
        start, duration = edges[:-1], np.diff(edges)
        phase, row = innermost(begun, ended, start), steps.holding(start)
        kept = np.flatnonzero((row >= 0) | (phase >= 0))
        start, duration, phase, row = start[kept], duration[kept], phase[kept], row[kept]

        label, rank = pick(name, phase, -1), graph.axis.rank(start)
        gaps, leading = np.flatnonzero(label < 0), np.flatnonzero(self._gap_before[name] >= 0)
        following = pick(leading, np.searchsorted(begun[leading], start[gaps]), -1)
        own = graph.axis.rank(pick(begun, following, -1)) == rank[gaps]
        label[gaps] = np.where(own, pick(self._gap_before[name], following), labels.index(OTHER))
        more = {"beneath": label.copy()} if graph.steps.sampled else {}
        label[blocked.holding(start) >= 0] = labels.index(BLOCKED)
        # Start-up is reported whole, with the process group's set-up and whatever else is in it.
        if (init := self._is_init[phases]).any():
            starting = Intervals.union(begun[init], ended[init])
            label[starting.holding(start) >= 0] = labels.index("init")

        order = order_by(row, label, phase)
        passed = self._passed[slice(*np.searchsorted(self._passed, block))]
        count = np.searchsorted(passed, start, "right")
        opens = run_starts(row[order], label[order], phase[order])
        span, part = _firsts(order, opens), _firsts(order, opens | run_starts(count[order]))
        step = pick(graph.steps.step[stepped], row, -1)
        # Whether a step has a gap before its first communication is up to chance.
        since = np.where(phase < 0, pick(np.searchsorted(passed, steps.start), row), count[span])
        found = start, duration, label, rank, step, span, part, count - since
        return dict(zip(_COLUMNS, found, strict=True)) | more


def _firsts(order: Ints, opens: Bools) -> Ints:
    """For each row, the one that opens its run in this order."""
    first = np.empty(len(order), np.int64)
    first[order] = order[np.maximum.accumulate(np.arange(len(order)) * opens)]
    return first
