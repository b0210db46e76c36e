"""Analyses a job: whole if it is short, and otherwise a window of steps at a time."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.thresholds.windows import (
    LARGEST_WINDOW_BYTES,
    LEAST_WINDOW_STEPS,
    RANK_BYTES,
    WHOLE_WINDOWS,
    WINDOW_BYTES,
)
from tracecorr.errors import InputError
from tracecorr.loading import Opened
from tracecorr.model.report import Prediction, Report
from tracecorr.model.run import Run
from tracecorr.model.warnings import merge, warn
from tracecorr.monitor import summary
from tracecorr.monitor.history import History
from tracecorr.monitor.summary import Summary, summarise
from tracecorr.readers.formats.recorded.recording import Recording
from tracecorr.readers.io import cache, shelf, workers
from tracecorr.readers.source import Source
from tracecorr.reports import failures
from tracecorr.reports.diagnosis import report
from tracecorr.studies.whatif import predict

T = TypeVar("T")

# Summaries that wait for an earlier one take memory, so only so many are asked for at a time.
AT_ONCE = 256
# Analysing a window takes this many times the memory of its records.
ANALYSIS_FACTOR = 16


class Analysis(NamedTuple):
    report: Report
    # As a predicate, what went wrong with the job as a whole.
    failure: str | None
    # Empty if the job has been profiled already.
    manifest: Mapping[str, Any]
    # The steps in a window, if the job was too long to be taken whole.
    window_steps: int | None = None
    last_step: int = 0

    @classmethod
    def of(cls, run: Run, whole: Report) -> Analysis:
        return cls(whole, failures.what_went_wrong(run), {} if run.event_files else run.manifest)


def planned(source: Source, window_steps: int | None = None) -> tuple[Opened, list[range]]:
    """No windows for a job that is taken whole. With `window_steps`, even a short one has some."""
    key = summary.VERSION, [str(path.resolve()) for path in source.paths]
    opened = Opened(source, shelf.recall(key) or ())
    if not (opened.recording and opened.divisible):
        return opened, []
    width = window_steps or steps_a_window(opened.recording)
    windows = split(opened.chosen(), width, opened.recording.shared_steps.stop)
    windows = _with_steps(windows, opened.recording)
    if len(windows) <= (1 if window_steps else WHOLE_WINDOWS):
        return opened, []
    # A damaged log may be a copy that is not finished, so it is scanned anew each time.
    shelf.keep(key, [log for log in opened.recording.logs if not log.damaged])
    return opened, windows


def each_window(
    function: Callable[[Run], T], opened: Opened, windows: Sequence[range]
) -> Generator[tuple[range, T]]:
    """On workers, as they finish."""
    assert opened.recording is not None
    alone, size = opened.for_worker(), opened.recording.size // len(opened.recording.steps)
    first = opened.recording.ranks[0].path
    tasks = [workers.Task(first, (function, alone, each), size * len(each)) for each in windows]
    needed = ANALYSIS_FACTOR * max((task.size for task in tasks), default=0)
    done = workers.each(_of_window, tasks, opened.source, worker_bytes=needed)
    with contextlib.closing(done):
        for at, found in done:
            if isinstance(found, InputError):
                raise found
            yield windows[at], found


def analysed(source: Source, window_steps: int | None = None) -> Analysis:
    opened, windows = planned(source, window_steps)
    if not windows or (recording := opened.recording) is None:
        run = opened.load()
        return Analysis.of(run, report(Attribution(run)))
    history = History(_summaries(opened, recording, windows))
    cache.evict()

    def speedup_if_fixed(steps: range, ranks: list[int]) -> float | None:
        outcome = predict(Attribution(opened.window(steps)), ranks)
        return outcome.speedup if isinstance(outcome, Prediction) else None

    whole, first, last = history.report(speedup_if_fixed), windows[0][0], windows[-1][-1]
    some = warn("steps_chosen", f"steps {first}-{last}", opened.chosen() != recording.steps)
    whole = replace(whole, warnings=list(merge([*whole.warnings, *some])))
    manifest = {} if recording.traces else recording.launched.manifest(recording.ranks)
    return Analysis(whole, history.failure, manifest, len(windows[1]), last)


def steps_a_timed_one(recording: Recording) -> int:
    return max(log.period for log in recording.ranks)


def steps_a_window(recording: Recording) -> int:
    """Rounded down to 2 or 3 times a power of two, so that it stays the same as the run grows."""
    size = max(WINDOW_BYTES, min(RANK_BYTES * len(recording.ranks), LARGEST_WINDOW_BYTES))
    fitting = max(
        size * len(recording.steps) // recording.size,
        LEAST_WINDOW_STEPS * steps_a_timed_one(recording),
    )
    unit = 1 << (fitting.bit_length() - 2)
    return fitting // unit * unit


def split(steps: range, width: int, shared_stop: int) -> list[range]:
    """At multiples of the width. A short piece at either end joins its neighbour."""
    first = -(-(steps.start + (width + 1) // 2) // width) * width
    edges = range(first, steps.stop - (width + 1) // 2 + 1, width)
    # Ranks stop a few steps apart, and what became of them must be seen in one piece.
    cuts = [at for at in edges if not shared_stop - 2 <= at < shared_stop + width]
    return list(map(range, [steps.start, *cuts], [*cuts, steps.stop]))


def _with_steps(windows: list[range], recording: Recording) -> list[range]:
    """Steps are missing where logs are damaged. Such a window joins the one before it."""
    starts = [w.start for w in windows if any(log.has_any(w) for log in recording.ranks)]
    cuts = starts[1:]
    return list(map(range, [windows[0].start, *cuts], [*cuts, windows[-1].stop]))


def _summaries(opened: Opened, recording: Recording, windows: Sequence[range]) -> Iterator[Summary]:
    """In order. A window that the job has left behind is analysed only once."""
    for at in range(0, len(windows), AT_ONCE):
        own = windows[at : at + AT_ONCE]
        keys = {
            w: _key(opened, recording, w) for w in own if w.stop + 2 < recording.shared_steps.stop
        }
        ready: dict[range, Summary | None] = {w: None for w in keys if shelf.holds(keys[w])}
        done = each_window(summarise, opened, [w for w in own if w not in ready])
        with contextlib.closing(done):
            for window in own:
                while window not in ready:
                    finished, ready[finished] = next(done)
                    if finished in keys:
                        shelf.keep(keys[finished], ready[finished])
                found = ready.pop(window) or shelf.recall(keys[window])
                yield found or _of_window(summarise, opened, window)


def _key(opened: Opened, recording: Recording, steps: range) -> object:
    around = range(steps.start - 2, steps.stop + 1)
    ranks = [(log.rank, log.checksum(around)) for log in recording.ranks]
    others = [(str(log.path.absolute()), log.process["wall_ns"]) for log in recording.agents]
    # The first window also holds the earlier attempts.
    attempts = (opened.source.attempt, len(recording.logs)) if steps.start == 0 else None
    return summary.VERSION, steps, ranks, others, attempts, sorted(map(str, recording.traces))


def _of_window(function: Callable[[Run], T], opened: Opened, steps: range) -> T:
    found = function(opened.window(steps))
    gc.collect()  # the command turns collection off, and a window's arrays are held by cycles
    return found
