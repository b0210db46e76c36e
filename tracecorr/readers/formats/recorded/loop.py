"""The ranks' steps, phases and metrics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL, Bools, Floats, Ints
from tracecorr.arrays.grouping import among, distinct, find, group_sum, pick, run_starts
from tracecorr.arrays.intervals import Intervals
from tracecorr.infer import phases
from tracecorr.infer.names import TRAINING
from tracecorr.infer.steps import Steps
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning, warn
from tracecorr.readers.formats.recorded import lengths
from tracecorr.readers.formats.recorded.device import DeviceTime
from tracecorr.readers.formats.recorded.log import BATCH
from tracecorr.readers.formats.recorded.spans import recorded_spans
from tracecorr.readers.formats.recorded.timelines import Timelines
from tracecorr_collectors import records


class Training:
    """Steps tile the time: each runs from the end of the one before to its last optimizer's end."""

    def __init__(
        self,
        lines: Timelines,
        gpu: DeviceTime,
        inferred: Sequence[Steps],
        warnings: list[RunWarning],
    ) -> None:
        """`inferred` has each rank's steps if the logs mark none, and is otherwise empty."""
        self._lines, self._gpu, axis = lines, gpu, lines.axis
        self._recorded = recorded = gpu.records
        numbers, ends = _step_ends(lines, recorded[records.STEP])
        if inferred:
            numbers = np.concatenate([own.numbers for own in inferred])
            ends = np.concatenate(
                [_placed(lines, at, e.spans.end) for at, e in enumerate(inferred)]
            )
        self._owner = axis.rank(ends)
        # Each rank's steps are those from `_first` to before `_stop`.
        counts = np.bincount(self._owner, minlength=lines.size)
        self._stop = np.cumsum(counts)
        self._first = self._stop - counts
        spans = phases.with_evaluation(recorded_spans(lines, recorded), axis, counts)
        if inferred:
            first = axis.place(
                np.arange(lines.size), np.array([e.spans.start[0] for e in inferred])
            )
        else:
            first = phases.first_step_start(spans, axis, ends, lines.started)
        self._opens = run_starts(self._owner)
        starts = np.where(self._opens, first[self._owner], np.roll(ends, 1))
        self.steps = Steps(numbers, Intervals(starts, ends))
        self._numbers, self._steps = self.steps
        forward = phases.inferred_forward(spans, axis, first)
        warnings += warn("forward_inferred", count=len(forward.start))
        self.spans = spans.plus("forward", *forward).plus("init", lines.started, first)
        self._evaluation = self.spans.named("eval").intervals()

    def tables(self) -> dict[str, pa.Table]:
        lines, spans = self._lines, self.spans
        metrics = self._recorded[records.METRIC]
        names, values = lines.names(metrics), metrics["a"].view("<f8")
        manual = metrics["flags"] & records.MANUAL > 0
        at = np.where(
            manual, self._logged_in(metrics["time"]), self._steps.holding(metrics["time"])
        )

        def per_step(name: str, automatic: Floats | None = None) -> Floats:
            """What the script logged under this name, or else what the probes saw."""
            rows = names.among(name) & (at >= 0)
            logs_it = lines.any_of(self._owner[at[rows & manual]])[self._owner]
            rows &= manual | ~pick(logs_it, at, False)
            last = np.full(len(self._numbers), np.nan)
            last[at[rows]] = values[rows]
            return last if automatic is None else np.where(logs_it, last, automatic)

        seen = names.among("loss") & ~manual
        restarts = names.among("worker_restart_ns") & ~manual
        counts = names.among("loader_workers") & ~manual & (at >= 0)
        counts[counts] = self._evaluation.holding(metrics["time"][counts]) < 0
        workers = np.full(len(self._numbers), np.nan)
        workers[at[counts]] = values[counts]
        samples, shapes = self._batches()
        batches, of_step = lengths.read(lines, self._recorded, self._numbers, self._trained_in)
        # A padded batch may have time, not samples, as its first dimension.
        counted = self._summed(of_step, columns.flattened(batches, "lengths")[0])
        samples = per_step("samples", np.where(np.isnan(counted), samples, counted))
        epochs = per_step("epoch", self._epochs())
        return {
            "steps": Steps(self._numbers, Intervals(*map(lines.time, self._steps))).table(
                rank=lines.rank(self._owner),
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
                rank=lines.rank(lines.axis.rank(spans.start)),
                step=self.steps.at(spans.start),
                name=spans.name,
                start_ns=lines.time(spans.start),
                end_ns=lines.time(spans.end),
                finished=spans.flags & phases.UNFINISHED == 0,
            ),
            "counters": columns.table(
                schemas.COUNTERS,
                int(manual.sum()),
                rank=lines.rank(lines.owner(metrics)[manual]),
                step=pick(self._numbers, at[manual]),
                name=names.take(manual),
                time_ns=lines.time(metrics["time"][manual]),
                value=values[manual],
                logged=True,
            ),
        }

    def _trained_in(self, time: Ints, logged: Bools) -> Ints:
        at = np.where(logged, self._logged_in(time), self._steps.holding(time))
        return np.where(self._evaluation.holding(time) < 0, at, -1)

    def _logged_in(self, time: Ints) -> Ints:
        """A value logged after the optimizer, before the next step's work, is the last step's."""
        work, rank_of = self.spans.named(*TRAINING, "train_step").start, self._lines.axis.rank
        at, owner = np.searchsorted(self._steps.end, time), rank_of(time)
        after = np.searchsorted(work, pick(self._steps.end, at - 1))
        trailing = (at > self._first[owner]) & (pick(work, after, -(NULL + 1)) > time)
        trailing &= self._lines.any_of(rank_of(work))[owner] | (at == self._stop[owner])
        at -= trailing
        return np.where(at < self._stop[owner], at, -1)

    def _summed(self, at: Ints, values: npt.NDArray[Any]) -> Floats:
        steps = len(self._numbers)
        seen = group_sum(at, np.ones(len(at)), steps) > 0
        return np.where(seen, group_sum(at, values, steps), np.nan)

    def _batches(self) -> tuple[Floats, pa.Array]:
        """Samples and first shape of each step: the loader's, or else the model's input."""
        batches = self._recorded[records.BATCH].view(BATCH)
        at = self._steps.holding(batches["time"])
        at[self._evaluation.holding(batches["time"]) >= 0] = -1
        from_loader = batches["flags"] & records.FROM_LOADER > 0
        kept = (at >= 0) & (from_loader | ~among(at, at[from_loader]))
        batches, at = batches[kept], at[kept]
        stepped, first = np.unique(at, return_index=True)
        lengths = np.zeros(len(self._numbers), np.int64)
        lengths[stepped] = np.minimum(batches["dimensions"][first], records.BATCH_DIMENSIONS)
        used = np.arange(records.BATCH_DIMENSIONS) < lengths[stepped, None]
        shapes = columns.lists(lengths, batches["shape"][first][used])
        return self._summed(at, batches["shape"][:, 0]), shapes

    def _epochs(self) -> Floats:
        data = self.spans.named("data")
        owner = self._lines.axis.rank(data.start)
        passes = np.searchsorted(self._steps.end, data.start)
        begins = (passes > self._first[owner]) & (passes < self._stop[owner])
        begun = distinct(passes[begins & (data.flags & phases.NEW_PASS > 0)])
        epochs = np.searchsorted(begun, np.arange(len(self._numbers)), "right")
        epochs -= epochs[self._first[self._owner]]
        return np.where(self._lines.any_of(owner)[self._owner], epochs, np.nan)

    def _profiled(self) -> Bools:
        """The steps of each window, and the one after, which pays for writing the trace."""
        windows = [np.empty((2, 0), np.int64)]
        for at, log in enumerate(self._lines.logs):
            if log.notes["profile_start"]:
                starts, ends = (_times(log.notes[k]) for k in ("profile_start", "profile_end"))
                ends = pick(ends, np.arange(len(starts)), 1 << 62)
                windows.append(_placed(self._lines, at, np.stack([starts, ends])))
        return Intervals.union(*np.hstack(windows)).within(*self._steps) > 0

    def _untimed(self) -> dict[str, Bools | Ints]:
        rows, size = self._recorded[records.UNTIMED], len(self._numbers)
        at = self._by_end(rows)
        rested = among(np.arange(size), at[rows["time"] <= pick(self._steps.end, at)])
        issues = self._recorded[records.ISSUE]
        recalled = self._by_end(issues.compress(issues["flags"] & records.RECALLED > 0))
        counts = group_sum(at, rows["a"].clip(0, 2**31), size)
        counts -= group_sum(recalled, np.ones(len(recalled)), size)
        return {
            "untimed": rested | self._gpu.untimed(self._steps),
            "unrecorded_collectives": counts.astype(np.int64),
        }

    def _by_end(self, rows: npt.NDArray[Any]) -> Ints:
        """The first of its rank's steps to end at or after each, or else the last; or -1."""
        owner = self._lines.owner(rows)
        at = np.minimum(np.searchsorted(self._steps.end, rows["time"]), self._stop[owner] - 1)
        return np.where(at >= self._first[owner], at, -1)

    def _costs(self) -> dict[str, Ints]:
        costs = self._recorded[records.COST]
        rows = find(costs["time"], self._steps.end)
        known = (rows >= 0) & (self._opens | (np.roll(rows, 1) >= 0))
        totals = (pick(costs[field], rows, 0) for field in ("a", "b"))
        training, collectives = (each - np.roll(each, 1) * ~self._opens for each in totals)
        share, on_gpu = self._gpu.felt(self._steps)
        total, collectives = (training + collectives) * share + on_gpu, collectives * share
        return {
            "collector_ns": np.where(known, total.astype(np.int64), NULL),
            "collector_collectives_ns": np.where(known, collectives.astype(np.int64), NULL),
        }


def _placed(lines: Timelines, owner: int, times: Ints) -> Ints:
    return lines.axis.place(np.full(times.shape, owner), times)


def _times(notes: list[dict[str, Any]]) -> Ints:
    times = (note.get("time_ns") for note in notes)
    return np.array([t for t in times if isinstance(t, int) and 0 <= t < 1 << 62], np.int64)


def _whole(values: Floats, limit: int) -> Ints:
    known = np.abs(values) < limit
    return np.where(known, np.where(known, values, 0).astype(np.int64), NULL)


def _step_ends(lines: Timelines, marks: npt.NDArray[Any]) -> tuple[Ints, Ints]:
    manual, owner = marks["flags"] & records.MANUAL > 0, lines.owner(marks)
    own = manual == lines.any_of(owner[manual])[owner]
    marks = marks.compress(own)
    marks = marks.compress(np.roll(run_starts(owner[own], marks["a"]), -1))
    return marks["a"].copy(), marks["time"].copy()
