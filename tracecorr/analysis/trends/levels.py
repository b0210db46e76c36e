"""A long run's memory as a bounded number of samples, and the leaks that those show."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.detectors import memory
from tracecorr.analysis.detectors.slowdowns import Growth, Slowdown
from tracecorr.analysis.hardware.allocator import retries_explain
from tracecorr.analysis.search.pricing import Loss
from tracecorr.analysis.thresholds.windows import ALL_LEVEL_SAMPLES, LEVEL_SAMPLES
from tracecorr.analysis.trends.paces import STEPS, Paces
from tracecorr.arrays import columns
from tracecorr.arrays.grouping import group_ids, group_max, split_by
from tracecorr.model import schemas
from tracecorr.model.counters import RETRIES
from tracecorr.model.run import Run, assemble


@dataclass(frozen=True)
class Levels:
    """The last sample of each rank's counter in every `width_ns`, and what tells their limits."""

    samples: pa.Table
    width_ns: int
    ranks: pa.Table
    hardware: object

    @classmethod
    def of(cls, run: Run) -> Levels:
        table = run.counters
        own = columns.categorical(table, "name").among(*memory.NEEDED, RETRIES)
        table = columns.take(table, own & ~columns.bools(table, "logged"))
        samples = table.select(schemas.COUNTERS.names)
        return cls(samples, 1, run.ranks, run.manifest.get("hardware"))._bounded()

    def __add__(self, later: Levels) -> Levels:
        samples = columns.stacked([self.samples, later.samples])
        return replace(later, samples=samples, width_ns=self.width_ns)._bounded()

    def _bounded(self) -> Levels:
        if not len(self.samples):
            return self
        rank, time = columns.ints_of(self.samples, "rank", "time_ns")
        series = group_ids(rank, columns.categorical(self.samples, "name").codes)
        most, width = (
            np.clip(ALL_LEVEL_SAMPLES // (series.max() + 1), *LEVEL_SAMPLES),
            self.width_ns,
        )
        while np.ptp(time) // width >= most:
            width *= 2
        cell = group_ids(series, time // width)
        last = group_max(cell, np.arange(len(cell)), int(cell.max()) + 1)
        return replace(self, samples=columns.take(self.samples, np.sort(last)), width_ns=width)


def leaks(levels: Levels, paces: Paces, world_size: int) -> list[Loss]:
    """The usual detector finds them, in a run that has a step for each block."""
    if not len(levels.samples) or not len(paces.first):
        return []
    steps = columns.table(
        schemas.STEPS,
        len(paces.first),
        rank=columns.ints(levels.ranks, "rank")[0],
        step=paces.first,
        start_ns=np.append(paces.start[0], paces.end[:-1]),
        end_ns=paces.end,
    )
    run = assemble(
        [{"ranks": levels.ranks, "steps": steps, "counters": levels.samples}],
        world_size=world_size,
        manifest={"hardware": levels.hardware},
        cut_before=True,
    )
    step_s = float(np.average(paces.durations(), weights=paces.sums[STEPS])) / 1e9
    return [
        replace(loss, evidence=replace(loss.evidence, step_s=step_s))
        for loss in memory.detect(Attribution(run))
        if isinstance(loss.evidence, memory.Leak)
    ]


def with_retries(loss: Loss, levels: Levels, paces: Paces) -> Loss:
    """A slowdown that no window saw begin gets the allocator's retries, if those explain it."""
    evidence, table = loss.evidence, levels.samples
    if not isinstance(evidence, Slowdown) or evidence.cause not in ("compute", "unknown"):
        return loss
    rows = np.flatnonzero(columns.categorical(table, "name").among(RETRIES))
    slow = np.any([(paces.last >= a) & (paces.first <= z) for a, z in loss.spells.ends], axis=0)
    if not len(rows) or slow.all() or not slow.any():
        return loss
    rank, time = columns.ints_of(table, "rank", "time_ns")
    value, rates = columns.floats(table, "value"), []
    for own in split_by(rows[np.argsort(time[rows], kind="stable")], rank):
        start, end = (np.interp(edge, time[own], value[own]) for edge in (paces.start, paces.end))
        steps = paces.last - paces.first + 1
        rates.append(
            [(end - start)[blocks].sum() / steps[blocks].sum() for blocks in (~slow, slow)]
        )
    retries = Growth(*np.median(rates, axis=0).tolist())
    if not retries_explain(retries.after, retries.before, evidence.step.rise):
        return loss
    explained = replace(evidence, cause="allocator_retries", signs={"retries": retries})
    return replace(loss, evidence=explained)
