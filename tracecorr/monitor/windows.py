"""Analyses a job: whole if it is short, and otherwise a window of steps at a time."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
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
from tracecorr.loading import LEFT_OUT, Opened
from tracecorr.model.report import Prediction, Report
from tracecorr.model.run import Run, warned
from tracecorr.model.warnings import RunWarning, merge, warn
from tracecorr.monitor import summary
from tracecorr.monitor.archive import form, summaries
from tracecorr.monitor.locating import located
from tracecorr.monitor.summary import Summary, summarise
from tracecorr.readers.formats.recorded import stored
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
    # Those before it have lost their detail.
    first_kept_step: int = 0

    @classmethod
    def of(cls, run: Run, whole: Report) -> Analysis:
        return cls(whole, failures.what_went_wrong(run), {} if run.event_files else run.manifest)


def planned(source: Source, window_steps: int | None = None) -> tuple[Opened, list[range]]:
    opened = Opened(source, shelf.recall(_index_key(source)) or ())
    return opened, plan(opened, window_steps)


def plan(opened: Opened, window_steps: int | None = None) -> list[range]:
    """None for a job that is taken whole. With `window_steps`, even a short one has some."""
    if not ((recording := opened.recording) and opened.divisible):
        return []
    windows = cut(recording, opened.chosen(), window_steps or steps_a_window(recording))
    if len(windows) <= (1 if window_steps else WHOLE_WINDOWS):
        return []
    # A damaged log may be a copy that is not finished, so it is scanned anew each time.
    shelf.keep(_index_key(opened.source), [log for log in recording.logs if not log.damaged])
    return windows


def _index_key(source: Source) -> object:
    return summary.VERSION, [str(path.resolve()) for path in source.paths]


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
    opened = Opened(source, shelf.recall(_index_key(source)) or ())
    return opened.despite_drops(lambda latest: _analysed(latest, window_steps))


def _analysed(opened: Opened, window_steps: int | None) -> Analysis:
    recording, windows, (past, noted) = opened.recording, plan(opened, window_steps), _past(opened)
    if recording and past:
        windows = [range(past.stop, opened.chosen().stop)]
        if opened.divisible:
            windows = cut(recording, windows[0], window_steps or steps_a_window(recording))
    if not windows or recording is None:
        run = warned(opened.load(), noted)
        return Analysis.of(run, report(Attribution(run)))
    later = _summaries(opened, recording, windows)
    history = summaries.joined(past, later, restarts=opened.source.attempt is None)
    cache.evict()

    def speedup_if_fixed(steps: range, ranks: list[int]) -> float | None:
        steps = steps if steps.start >= windows[0].start else windows[len(windows) // 2]
        outcome = predict(Attribution(opened.window(steps)), ranks)
        return outcome.speedup if isinstance(outcome, Prediction) else None

    read, last = range(windows[0].start, windows[-1].stop), windows[-1][-1]
    whole = history.report(speedup_if_fixed, partial(located, opened, read, max(map(len, windows))))
    first = recording.steps.start if past else windows[0][0]
    noted += warn(
        "steps_chosen", f"steps {first}-{last}", range(first, last + 1) != recording.steps
    )
    noted += opened.dropped("and the report has their summary" if past else LEFT_OUT)
    whole = replace(whole, warnings=list(merge([*whole.warnings, *noted])))
    manifest = {} if recording.traces else recording.launched.manifest(recording.ranks)
    width, kept = len(windows[:2][-1]), recording.first_kept_step
    return Analysis(whole, history.failure, manifest, width, last, kept)


def _past(opened: Opened) -> tuple[form.Stored | None, list[RunWarning]]:
    """The summary of the steps that have lost their detail, if all that it holds are asked for."""
    recording = opened.recording
    if not (recording and opened.dropped("")) or opened.asked().start > recording.steps.start:
        return None, []
    try:
        past = form.read(recording.ranks[0])
    except form.NewerSummaryError:
        raise
    except InputError as error:
        return None, warn("unreadable_file", str(error))
    where = stored.parts(recording.ranks[0].path)
    if past is None or past.stop < recording.first_kept_step:
        return None, warn("unreadable_file", f"{where}: the summary of the first steps is missing")
    if past.stop >= recording.steps.stop:
        raise stored.DroppedError(f"{where}: its summary is of steps that the logs do not reach")
    return past if past.stop < opened.chosen().stop else None, []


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


def cut(recording: Recording, steps: range, width: int) -> list[range]:
    """Steps are missing where logs are damaged. Such a window joins the one before it."""
    windows = split(steps, width, recording.shared_steps.stop)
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
