"""The figures of one job that a comparison rests on."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.graph import causes
from tracecorr.analysis.graph.work import BLOCKED, OTHER, reported_name
from tracecorr.analysis.measures import samples
from tracecorr.arrays import columns
from tracecorr.arrays.columns import Floats, Ints
from tracecorr.errors import InputError
from tracecorr.model.run import Run

WAITING = "waiting"
PARTS = ("init", "data", "compute", BLOCKED, WAITING, "evaluation", "checkpoint", OTHER)
_PART_OF = {"data_loading": "data", "gc": OTHER, "unknown": OTHER}


def gpus(run: Run) -> int:
    """What is paid for: a GPU for each rank, unless ranks are known to share."""
    known = run.ranks["gpu"].to_pylist()
    return len(set(known)) if None not in known and len(known) == run.world_size else run.world_size


class Measured:
    def __init__(self, run: Run, name: str) -> None:
        self.name, self.run, self.job = name, run, Attribution(run)
        self.ranks, self.gpus = run.world_size, gpus(run)
        self.steps = steps = self.job.graph.steps
        if not steps.steady.any():
            raise InputError(f"{name}: it has no steps after its warm-up, so it cannot be compared")
        self.step_s = steps.mean_s
        batch = samples.by_step(self.job)[steps.steady]
        known = batch[np.isfinite(batch)]
        mostly_known = len(known) > len(batch) / 2 and known.any()
        self.batch = float(np.median(known)) if mostly_known else None
        self.rate = float(known.mean()) / self.step_s if self.batch else None
        self.samples = float(known.mean()) * len(steps.numbers) if self.batch else None
        self.wall_s = float(self.parts.mean(axis=1).sum())

    @cached_property
    def epochs(self) -> float:
        """The last one may be a fraction. A run that marks none is one."""
        epoch = columns.ints(self.run.steps, "epoch")[self.steps.rank == self.steps.rank[0]]
        counts = np.unique(epoch, return_counts=True)[1]
        if len(counts) == 1:
            return 1.0
        return len(counts) - 1 + min(float(counts[-1] / np.median(counts[:-1])), 1.0)

    @cached_property
    def parts(self) -> Floats:
        """Seconds over the whole run, by part and rank."""
        graph, work = self.job.graph, self.job.work
        time = work.by_label()
        found = np.zeros((len(PARTS), len(graph.ranks)))
        for at, label in enumerate(work.label.values):
            found[PARTS.index(_part(label))] += time[:, at]
        waits = graph.by_rank(graph.exposed)
        found[PARTS.index(WAITING)] += waits
        found[PARTS.index(BLOCKED)] -= waits
        return np.clip(found / 1e9, 0, None)

    @cached_property
    def phases(self) -> dict[str, Floats]:
        """Seconds in each training step, as the mean over ranks."""
        graph, work = self.job.graph, self.job.work
        found: dict[str, Floats] = {}
        for code in np.flatnonzero(work.steady_by_label.any(axis=0)).tolist():
            name = reported_name(work.label.values[code])
            found[name] = found.get(name, 0) + self.mean(work.grid(work.label.codes == code))
        if BLOCKED in found:
            waits = self.mean(graph.by_step(graph.exposed))
            found[WAITING], found[BLOCKED] = found.get(WAITING, 0) + waits, found[BLOCKED] - waits
        return found

    @cached_property
    def kinds(self) -> Ints:
        """For each training step: 1 if a rank evaluated or saved, 2 just after that, or else 0."""
        long = self.mean(self.job.work.grid(self.job.pieces("evaluation", "checkpoint"))) > 0
        return np.where(long, 1, 2 * np.append(False, long[:-1]))

    def mean(self, grid: Floats) -> Floats:
        """From nanoseconds by rank and step."""
        seconds: Floats = grid.sum(axis=0) / self.steps.present.sum(axis=0) / 1e9
        return seconds[self.steps.steady]

    def bound(self) -> tuple[str, float]:
        """What takes most of a step, and its share."""
        time = dict.fromkeys(PARTS, 0.0)
        for name, seconds in self.phases.items():
            time[_part(name)] += float(seconds.mean())
        gpu = self.run.gpu
        if total := columns.ints(gpu, "total_ns").sum():
            idle = float(columns.ints(gpu, "idle_host_ns").sum() / total) * self.step_s
            time["kernel_launch"] = min(max(idle - time["data"], 0), time["compute"])
            time["compute"] -= time["kernel_launch"]
        name = max(time, key=lambda name: time[name])
        return name, time[name] / self.step_s


def _part(label: str) -> str:
    if label in ("init", "process_group_init"):
        return "init"
    cause = causes.of(label)
    return label if label in (BLOCKED, WAITING) else _PART_OF.get(cause, cause)
