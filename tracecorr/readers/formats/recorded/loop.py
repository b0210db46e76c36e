"""One rank's steps, phases and metrics."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import find, group_sum, pick, run_starts
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer import phases
from tracecorr.infer.names import TRAINING
from tracecorr.infer.steps import Steps
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.recorded import lengths
from tracecorr.readers.formats.recorded.device import DeviceTime
from tracecorr.readers.formats.recorded.log import BATCH, Log
from tracecorr.readers.formats.recorded.spans import name_column, recorded_spans
from tracecorr_collectors import records


class Training:
    """Steps tile the time: each runs from the end of the one before to its last optimizer's end."""

    def __init__(
        self, log: Log, gpu: DeviceTime, inferred: Steps | None, warnings: list[RunWarning]
    ) -> None:
        self._log, self._gpu = log, gpu
        self._recorded = recorded = gpu.records
        numbers, ends = _step_ends(recorded[records.STEP])
        spans, started = recorded_spans(log, recorded), log.process["started_ns"]
        spans = phases.with_evaluation(spans, len(inferred.numbers if inferred else numbers))
        first = (
            inferred.spans.start[0] if inferred else phases.first_step_start(spans, ends, started)
        )
        self.steps = inferred or Steps(numbers, Steps.between(np.append(first, ends)).spans)
        self._numbers, self._steps = self.steps
        forward = phases.inferred_forward(spans, first)
        warnings += warn("forward_inferred", count=len(forward.start))
        self.spans = spans.plus("forward", *forward).plus(
            "init", np.array([started]), np.array([first])
        )

    def tables(self) -> dict[str, pa.Table]:
        rank, spans = self._log.rank, self.spans
        metrics = self._recorded[records.METRIC]
        names, values = name_column(self._log, metrics["name"]), metrics["a"].view("<f8")
        manual = metrics["flags"] & records.MANUAL > 0
        at = np.where(
            manual, self._logged_in(metrics["time"]), self._steps.holding(metrics["time"])
        )

        def per_step(name: str, automatic: Floats | None = None) -> Floats:
            """What the script logged under this name, or else what the probes saw."""
            rows = names.among(name) & (at >= 0)
            if (rows & manual).any():
                rows &= manual
            elif automatic is not None:
                return automatic
            last = np.full(len(self._numbers), np.nan)
            last[at[rows]] = values[rows]
            return last

        seen = names.among("loss") & ~manual
        restarts = names.among("worker_restart_ns") & ~manual
        counts = names.among("loader_workers") & ~manual & (at >= 0)
        counts[counts] = spans.named("eval").intervals().holding(metrics["time"][counts]) < 0
        workers = np.full(len(self._numbers), np.nan)
        workers[at[counts]] = values[counts]
        samples, shapes = self._batches()
        batches = lengths.read(rank, self._recorded, self._trained_in)
        # A padded batch may have time, not samples, as its first dimension.
        counted = self._summed(
            find(self._numbers, columns.ints(batches, "step")),
            columns.flattened(batches, "lengths")[0],
        )
        samples = per_step("samples", np.where(np.isnan(counted), samples, counted))
        epochs = per_step("epoch", self._epochs())
        return {
            "steps": self.steps.table(
                rank=rank,
                epoch=_whole(epochs, 2**31),
                loss=per_step("loss", self._summed(at[seen], values[seen])),
                lr=per_step("lr"),
                samples=_whole(samples, 2**62),
                batch_shape=shapes,
                profiled=self._profiled(),
                **self._untimed(),
                loader_workers=_whole(workers, 2**31),
                worker_restart_ns=_whole(self._summed(at[restarts], values[restarts]), 2**62),
                **self._costs(),
            ),
            "batches": batches,
            "phases": columns.table(
                schemas.PHASES,
                len(spans.start),
                rank=rank,
                step=self.steps.at(spans.start),
                name=spans.name,
                start_ns=spans.start,
                end_ns=spans.end,
                finished=spans.flags & phases.UNFINISHED == 0,
            ),
            "counters": columns.table(
                schemas.COUNTERS,
                int(manual.sum()),
                rank=rank,
                step=pick(self._numbers, at[manual]),
                name=names.take(manual),
                time_ns=metrics["time"][manual],
                value=values[manual],
                logged=True,
            ),
        }

    def _trained_in(self, time: Ints, logged: Bools) -> Ints:
        step = np.where(logged, pick(self._numbers, self._logged_in(time)), self.steps.at(time))
        return np.where(self.spans.named("eval").intervals().holding(time) < 0, step, NULL)

    def _logged_in(self, time: Ints) -> Ints:
        """A value logged after the optimizer, before the next step's work, is the last step's."""
        work = self.spans.named(*TRAINING, "train_step").start
        at = np.searchsorted(self._steps.end, time)
        after = np.searchsorted(work, pick(self._steps.end, at - 1))
        trailing = (at > 0) & (pick(work, after, -(NULL + 1)) > time)
        trailing &= (len(work) > 0) | (at == len(self._numbers))
        at -= trailing
        return np.where(at < len(self._numbers), at, -1)

    def _summed(self, at: Ints, values: npt.NDArray[Any]) -> Floats:
        steps = len(self._numbers)
        seen = group_sum(at, np.ones(len(at)), steps) > 0
        return np.where(seen, group_sum(at, values, steps), np.nan)

    def _batches(self) -> tuple[Floats, pa.Array]:
        """Samples and first shape of each step: the loader's, or else the model's input."""
        batches = self._recorded[records.BATCH].view(BATCH)
        at = self._steps.holding(batches["time"])
        at[self.spans.named("eval").intervals().holding(batches["time"]) >= 0] = -1
        from_loader = batches["flags"] & records.FROM_LOADER > 0
        kept = (at >= 0) & (from_loader | ~np.isin(at, at[from_loader]))
        batches, at = batches[kept], at[kept]
        stepped, first = np.unique(at, return_index=True)
        lengths = np.zeros(len(self._numbers), np.int64)
        lengths[stepped] = np.minimum(batches["dimensions"][first], records.BATCH_DIMENSIONS)
        used = np.arange(records.BATCH_DIMENSIONS) < lengths[stepped, None]
        shapes = columns.lists(lengths, batches["shape"][first][used])
        return self._summed(at, batches["shape"][:, 0]), shapes

    def _epochs(self) -> Floats:
        data = self.spans.named("data")
        if not len(data.start):
            return np.full(len(self._numbers), np.nan)
        passes = np.searchsorted(self._steps.end, data.start[data.flags & phases.NEW_PASS > 0])
        begun = np.unique(passes[passes > 0])
        return np.searchsorted(begun, np.arange(len(self._numbers)), "right").astype(float)

    def _profiled(self) -> Bools:
        """The steps of each window, and the one after, which pays for writing the trace."""
        starts, ends = (_times(self._log.notes[kind]) for kind in ("profile_start", "profile_end"))
        windows = Intervals.union(starts, pick(ends, np.arange(len(starts)), 1 << 62))
        return windows.within(*self._steps) > 0

    def _untimed(self) -> dict[str, Bools | Ints]:
        rows, size = self._recorded[records.UNTIMED], len(self._numbers)
        at = np.searchsorted(self._steps.end, rows["time"])
        rested = np.isin(np.arange(size), at)
        counts = group_sum(np.minimum(at, size - 1), rows["a"].clip(0, 2**31), size)
        issues = self._recorded[records.ISSUE]
        recalled = issues["time"][issues["flags"] & records.RECALLED > 0]
        at = np.minimum(np.searchsorted(self._steps.end, recalled), size - 1)
        counts -= group_sum(at, np.ones(len(at)), size)
        return {
            "untimed": rested | self._gpu.untimed(self._steps),
            "unrecorded_collectives": counts.astype(np.int64),
        }

    def _costs(self) -> dict[str, Ints]:
        costs = self._recorded[records.COST]
        rows = find(costs["time"], self._steps.end)
        known = (rows >= 0) & (pick(rows, np.arange(len(rows)) - 1, 0) >= 0)
        training, collectives = (np.diff(pick(costs[f], rows, 0), prepend=0) for f in ("a", "b"))
        share, on_gpu = self._gpu.felt(self._steps)
        total, collectives = (training + collectives) * share + on_gpu, collectives * share
        return {
            "collector_ns": np.where(known, total.astype(np.int64), NULL),
            "collector_collectives_ns": np.where(known, collectives.astype(np.int64), NULL),
        }


def _times(notes: list[dict[str, Any]]) -> Ints:
    times = (note.get("time_ns") for note in notes)
    return np.array([t for t in times if isinstance(t, int) and 0 <= t < 1 << 62], np.int64)


def _whole(values: Floats, limit: int) -> Ints:
    known = np.abs(values) < limit
    return np.where(known, np.where(known, values, 0).astype(np.int64), NULL)


def _step_ends(marks: npt.NDArray[Any]) -> tuple[Ints, Ints]:
    manual = marks["flags"] & records.MANUAL > 0
    marks = marks.compress(manual) if manual.any() else marks
    marks = marks.compress(np.roll(run_starts(marks["a"]), -1))
    return marks["a"], marks["time"]
