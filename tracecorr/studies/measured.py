"""The figures of one job that a comparison rests on."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from tracecorr.analysis import ledger
from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph.work import BLOCKED, OTHER, reported_name
from tracecorr.analysis.ledger.wall import in_attempt
from tracecorr.analysis.measures import samples
from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.errors import InputError
from tracecorr.model.run import Run
from tracecorr.studies.noise import is_long

WAITING = "waiting"
# The ledger's entries in each part. "other" also takes whatever is not listed.
PARTS = {
    "init": ("startup", "warmup", "restart", "shutdown"),
    "data": ("data",),
    "compute": ("productive",),
    BLOCKED: ("transfer",),
    WAITING: ("waiting", "bubbles"),
    "evaluation": ("evaluation",),
    "checkpoint": ("checkpoint",),
    OTHER: (),
}


def gpus(run: Run) -> int:
    """What is paid for: a GPU for each rank, unless ranks are known to share."""
    known = run.ranks["gpu"].to_pylist()
    return len(set(known)) if None not in known and len(known) == run.world_size else run.world_size


class Measured:
    def __init__(self, run: Run, name: str) -> None:
        self.name, self.run, self.job = name, run, Attribution(run)
        self.ranks, self.gpus = run.world_size, gpus(run)
        self.steps = steps = self.job.graph.steps
        account = ledger.account(self.job)
        if account is None:
            raise InputError(f"{name}: it has no steps after its warm-up, so it cannot be compared")
        self.ledger = account
        self.step_s = steps.mean_s
        # For each training step.
        self.numbers: Ints = steps.numbers[steps.training]
        self.durations: Floats = steps.duration[steps.training].clip(1) / 1e9
        # For each rank that has one.
        self._rows = np.flatnonzero(steps.steady_by_rank)
        self.trained: Ints = self.job.graph.ranks[self._rows]
        self.stage: Ints = self.job.replicas.role[self._rows] * self.job.replicas.pipeline
        self.stages = int(self.stage.max()) + 1
        batch = samples.by_step(self.job)[steps.training]
        known = batch[np.isfinite(batch)]
        mostly_known = len(known) > len(batch) / 2 and known.any()
        self.batch = float(np.median(known)) if mostly_known else None
        self.rate = float(known.mean()) / self.step_s if self.batch else None
        self.samples = float(known.mean()) * len(steps.numbers) if self.batch else None
        # Seconds over this attempt, for each rank.
        self.parts = self._parts(in_attempt(self.job))
        self.wall_s = float(sum(each.mean() for each in self.parts.values()))

    @cached_property
    def epochs(self) -> float | None:
        """The first and last may be fractions. None unless one is seen to begin and to end."""
        epoch = np.full(len(self.steps.numbers), NULL)
        np.maximum.at(epoch, self.steps.step, columns.ints(self.run.steps, "epoch"))
        # A script may log its epoch in only some steps.
        epoch = np.maximum.accumulate(epoch)
        numbers, counts = np.unique(epoch, return_counts=True)
        if numbers[0] == NULL and len(numbers) > 1:
            numbers, counts = numbers[1:], np.append(counts[:2].sum(), counts[2:])
        # Scripts count from 0 or from 1. A later one was resumed, perhaps midway.
        whole = counts[int(numbers[0] > 1) : -1]
        if not len(whole):
            return None
        ends = np.minimum(counts[[0, -1]] / np.median(whole), 1)
        return len(counts) - 2 + float(ends.sum())

    def per_epoch(self, amount: float | None) -> float | None:
        return None if amount is None or self.epochs is None else amount / self.epochs

    def _parts(self, entries: Mapping[str, Floats]) -> dict[str, Floats]:
        """From the ledger's nanoseconds."""
        part_of = {entry: part for part, own in PARTS.items() for entry in own}
        found = {part: np.zeros(len(self.job.graph.ranks)) for part in PARTS}
        for entry, time in entries.items():
            found[part_of.get(entry, OTHER)] += time / 1e9
        found[BLOCKED] += self._unsplit
        found[OTHER] = (found[OTHER] - self._unsplit).clip(0)
        return found

    @cached_property
    def _unsplit(self) -> Floats:
        """What may be a wait or a transfer is unaccounted in the ledger, but is communication."""
        time = ledger.in_training(self.job)
        blocked = self.job.work.grid(ledger.pieces(self.job, "blocked")) * self.steps.weight
        blocked = blocked[:, self.steps.steady]
        split = time["waiting"] + time["bubbles"] + time["transfer"]
        seconds: Floats = (blocked.sum(axis=1) - split).round().clip(0) / 1e9
        return seconds

    @cached_property
    def phases(self) -> dict[str, Floats]:
        """Seconds a training step, for each rank."""
        graph, work = self.job.graph, self.job.work
        time = self.job.training_by_label
        found: dict[str, Floats] = {}
        for code in np.flatnonzero(time.any(axis=0)).tolist():
            name = reported_name(work.label.values[code])
            found[name] = found.get(name, 0) + time[:, code]
        if BLOCKED in found:
            waits = graph.by_step(graph.weighted(graph.exposed))[:, self.steps.steady].sum(axis=1)
            waits += self.job.stand_ins.unmatched_waits()[0] if self.job.stand_ins else 0
            found[WAITING], found[BLOCKED] = found.get(WAITING, 0) + waits, found[BLOCKED] - waits
        steps = self.steps.steady_by_rank[self._rows]
        return {name: time[self._rows] / steps / 1e9 for name, time in found.items()}

    def phase(self, name: str) -> Floats:
        """Seconds by rank and training step. A step that a rank lacks is taken as its mean."""
        graph, work = self.job.graph, self.job.work
        labels = (label for label in work.label.values if reported_name(label) == name)
        time = work.grid(work.label.among(*labels))
        if name in (BLOCKED, WAITING):
            time += graph.by_step(graph.exposed) * (1 if name == WAITING else -1)
        cells = self._rows[:, None], self.steps.stand_in[self.steps.training]
        means = self.phases.get(name, np.zeros(1))[:, None]
        seconds = np.where(self.steps.present[cells], time[cells] / 1e9, means)
        if self.steps.sampled:  # stand-ins hold the cost of timing, and may lack rare phases
            seconds += means - seconds.mean(axis=1, keepdims=True)
        return seconds

    @cached_property
    def aside(self) -> Bools:
        """The training steps in which a rank evaluated or saved."""
        time = self.job.work.grid(self.job.pieces("evaluation", "checkpoint"))
        aside: Bools = time.sum(axis=0)[self.steps.training] > 0
        return aside

    @cached_property
    def ordinary(self) -> Floats:
        """The durations of the training steps that are not long."""
        return self.durations[~is_long(self.durations)]

    def bound(self) -> tuple[str, float]:
        """What takes most of a step, and its share."""
        parts, steps = self._parts(ledger.in_training(self.job)), self.steps.steady_by_rank.sum()
        time = {name: float(seconds.sum() / steps) for name, seconds in parts.items()}
        gpu = self.run.gpu
        if total := columns.ints(gpu, "total_ns").sum():
            idle = float(columns.ints(gpu, "idle_host_ns").sum() / total) * self.step_s
            time["kernel_launch"] = min(max(idle - time["data"], 0), time["compute"])
            time["compute"] -= time["kernel_launch"]
        name = max(time, key=lambda name: time[name])
        return name, time[name] / self.step_s
