"""A run taken apart into work, waits and transfers. Each part is computed when first asked for."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.blame import blame
from tracecorr.analysis.graph.labels import without_step_numbers
from tracecorr.analysis.graph.replicas import Replicas
from tracecorr.analysis.graph.stand_ins import StandIns
from tracecorr.analysis.graph.transfers import Transfers
from tracecorr.analysis.graph.waits import Graph
from tracecorr.analysis.graph.work import BLOCKED, Work
from tracecorr.analysis.replay.balance import balanced
from tracecorr.analysis.replay.simulator import Change, Replay
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Bools, Floats, Ints
from tracecorr.arrays.grouping import group_ids
from tracecorr.model.run import Run


class Attribution:
    def __init__(self, run: Run) -> None:
        self.run = run
        plain = without_step_numbers(run)
        # Named as the work's labels are.
        self.phases = plain.phases
        self.graph = Graph(plain)
        self.work = Work(plain, self.graph)
        sampled = self.graph.steps.sampled
        self.stand_ins = StandIns(plain, self.graph, self.work) if sampled else None
        trains = bool(causes.with_meaning(self.work.label.values, "backward"))
        self.replicas = Replicas(self.graph, trains)

    @cached_property
    def transfers(self) -> Transfers:
        return Transfers(self.run, self.graph)

    @cached_property
    def replay(self) -> Replay:
        """Needs a step that is not warm-up."""
        return Replay(self.graph, self.work, self.transfers)

    @cached_property
    def balance(self) -> Change:
        return balanced(self.graph, self.work, self.transfers)

    @cached_property
    def avoidable(self) -> Floats:
        """For each row of the graph, its exposed wait less the bubble of a well-built pipeline."""
        graph = self.graph
        if not self.replicas.pipeline:
            return graph.exposed.astype(float)
        asides = self.pieces("data_loading", "gc", "checkpoint", "evaluation")
        ideal = Change(np.where(asides, -np.inf, self.balance.work), self.balance.transfers)
        # Operations that are awaited together have one wait between them.
        block = graph.blocked.holding(graph.axis.place(graph.rank, graph.await_start))
        block = group_ids(graph.rank, block)
        bubble = np.bincount(block, self.replay.waits(ideal))
        share = 1 - bubble / np.bincount(block, graph.exposed).clip(1)
        waits: Floats = graph.exposed * share.clip(0)[block]
        return waits

    @cached_property
    def blame(self) -> Floats:
        """For each row of the graph, the waiting of others that its rank's own lateness caused."""
        return blame(self.run, self.graph, self.avoidable)

    @cached_property
    def training_by_label(self) -> Floats:
        """By rank and label."""
        return self.stand_ins.by_label() if self.stand_ins else self.work.steady_by_label

    @cached_property
    def overstated_ns(self) -> float:
        """Of a mean rank's avoidable waits and transfers, what only timed steps have."""
        if (sample := self.stand_ins) is None:
            return 0
        if not self.replicas.pipeline:
            return sample.overstated_ns
        # A pipeline's bubbles grow with its work, and so with what timing adds to that.
        bubbles = self.graph.totals(self.graph.exposed - self.avoidable).sum()
        own = ~self.work.label.among(BLOCKED) & self.work.in_steps(self.graph.steps.steady)
        work = (self.work.duration * self.graph.steps.weight_of(self.work.step))[own].sum()
        return float(max(sample.overstated_ns - sample.overworked_ns * bubbles / max(work, 1), 0))

    def blame_by_rank(self) -> Floats:
        blamed = self.graph.totals(self.blame)
        return blamed + self.stand_ins.unmatched_waits()[1] if self.stand_ins else blamed

    def waits_by_rank(self, waits: Ints | Floats) -> Floats:
        """Over the whole run, from one of the graph's kinds of wait."""
        seen = self.graph.totals(waits)
        return seen + self.stand_ins.unmatched_waits()[0] if self.stand_ins else seen

    @cached_property
    def batch_elements(self) -> Floats:
        """By rank and step, the number of elements in the batch; NaN where it is not known."""
        dimensions, sizes = columns.flattened(self.run.steps, "batch_shape")
        of = np.repeat(np.arange(len(dimensions)), dimensions)
        product = np.exp(np.bincount(of, np.log(sizes.clip(1)), len(dimensions))).round()
        return self.graph.steps.grid(np.where(dimensions > 0, product, np.nan))

    def step_column(self, name: str) -> Floats:
        """A column of the steps table, by rank and step."""
        return self.graph.steps.grid(columns.floats(self.run.steps, name))

    def pieces(self, *names: str) -> Bools:
        """The work whose phase points to one of these causes."""
        labels = self.work.label
        return labels.among(*(label for label in labels.values if causes.of(label) in names))
