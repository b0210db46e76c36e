"""Each rank's own work, cut into pieces: one phase of one step, between two communications."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tracecorr.analysis.graph import Graph
from tracecorr.model import columns
from tracecorr.model.arrays import find, group_ids, group_min, group_sum, ordinals, pick
from tracecorr.model.columns import Bools, Floats, Ints, Names
from tracecorr.model.intervals import Intervals, innermost
from tracecorr.model.run import Run

OTHER = "other"
BLOCKED = "communication"
# Time outside any phase is told apart by the phase that it leads up to.
GAPS = {f"before {name}": name for name in ("data", "forward", "backward", "optimizer")}


def phase_of(label: str) -> str:
    """As reports name it: gaps are told apart only to find delays."""
    return OTHER if label in GAPS else label


class Work:
    """`start` and `end` are places on the graph's axis; `step` is -1 outside the steps."""

    def __init__(self, run: Run, graph: Graph) -> None:
        self._graph = graph
        axis, steps = graph.axis, graph.steps
        rank = find(graph.ranks, columns.ints(run.phases, "rank"))
        start, end = (axis.place(rank, columns.ints(run.phases, t)) for t in ("start_ns", "end_ns"))
        stepping = Intervals(axis.place(steps.rank, steps.start), axis.place(steps.rank, steps.end))
        issued = np.sort(axis.place(graph.rank, graph.start))
        edges = np.sort(np.concatenate([start, end, *stepping, *graph.blocked, issued]))
        self.start, self.end = edges[:-1][edges[1:] > edges[:-1]], edges[1:][edges[1:] > edges[:-1]]

        name = columns.names(run.phases, "name")
        values = list(dict.fromkeys([*name.values, OTHER, BLOCKED, *GAPS]))
        phase = innermost(start, end, self.start)
        label = pick(name.codes, phase, -1)
        blocked = graph.blocked.holding(self.start) >= 0
        # Start-up is reported whole, with the process group's set-up and whatever else is in it.
        starting = Intervals.union(start[name.among("init")], end[name.among("init")])
        in_init = starting.holding(self.start) >= 0
        row = stepping.holding(self.start)
        kept = (row >= 0) | (label >= 0)
        label = np.where(label < 0, self._gap_labels(name, start, values), label)
        label[blocked] = values.index(BLOCKED)
        if in_init.any():
            label[in_init] = values.index("init")

        self.start, self.end, row = self.start[kept], self.end[kept], row[kept]
        self.label = Names(label[kept], values)
        self.rank = axis.rank(self.start)
        self.step = pick(steps.step, row, -1)
        self.duration = self.end - self.start
        self._issued, self._phase = issued, phase[kept]

    def _gap_labels(self, name: Names, start: Ints, values: list[str]) -> Ints:
        leading = np.flatnonzero(name.among(*GAPS.values()))
        leading = leading[np.argsort(start[leading], kind="stable")]
        gap_of = {phase: values.index(gap) for gap, phase in GAPS.items()}
        gaps = np.array([gap_of.get(value, -1) for value in name.values], np.int64)
        following = np.searchsorted(start[leading], self.start)
        return pick(gaps[name.codes[leading]], following, values.index(OTHER))

    def grid(self, pieces: Bools) -> Floats:
        """The time in these pieces, by rank and step."""
        ranks, steps = self._graph.steps.present.shape
        rows = np.flatnonzero(pieces & (self.step >= 0))
        cells = self.rank[rows] * steps + self.step[rows]
        return group_sum(cells, self.duration[rows], ranks * steps).reshape(ranks, steps)

    def by_label(self, pieces: Bools | None = None) -> Floats:
        """The time in these pieces, by rank and label."""
        ranks, labels = len(self._graph.ranks), len(self.label.values)
        weights = self.duration if pieces is None else self.duration * pieces
        cells = self.rank * labels + self.label.codes
        return group_sum(cells, weights, ranks * labels).reshape(ranks, labels)

    def in_steps(self, steps: Bools) -> Bools:
        return pick(steps, self.step, False)

    @cached_property
    def span(self) -> Ints:
        """Numbers each run of a phase. The gaps of one label in a step make one."""
        return group_ids(self.rank, self.step, self.label.codes, self._phase)

    @cached_property
    def turn(self) -> Ints:
        """How often the phase had run before in the step."""
        first = self._first_of_span
        order = np.argsort(first)
        turns = np.empty(len(first), np.int64)
        turns[order] = ordinals(
            group_ids(*(key[first[order]] for key in (self.rank, self.step, self.label.codes)))
        )
        return turns[self.span]

    @cached_property
    def stretch(self) -> Ints:
        """How many communications the rank had issued since the span began."""
        issued = np.searchsorted(self._issued, self.start, "right")
        return issued - issued[self._first_of_span[self.span]]

    @cached_property
    def _first_of_span(self) -> Ints:
        return group_min(self.span, np.arange(len(self.span)), int(self.span.max(initial=-1)) + 1)
