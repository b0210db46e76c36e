"""Analyses a job: whole if it is short, and otherwise a window of steps at a time."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.thresholds.windows import (
    LARGEST_WINDOW_BYTES,
    LEAST_WINDOW_STEPS,
    LIVE_WINDOW_STEPS,
    RANK_BYTES,
    STOPPED_LOG_S,
    WHOLE_WINDOWS,
    WINDOW_BYTES,
)
from tracecorr.errors import InputError
from tracecorr.loading import LEFT_OUT, Opened
from tracecorr.model.report import Prediction, Report
from tracecorr.model.run import Run, warned
from tracecorr.model.warnings import RunWarning, merge, warn
from tracecorr.monitor import keeping, summary
from tracecorr.monitor.archive import form, summaries
from tracecorr.monitor.history import History
from tracecorr.monitor.life import Life, memory
from tracecorr.monitor.locating import located
from tracecorr.monitor.summary import Summary, summarise
from tracecorr.readers.formats.recorded import stored
from tracecorr.readers.formats.recorded.log import Log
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
    # Of a job that was too long to be taken whole.
    life: Life | None = None

    @classmethod
    def of(cls, run: Run, whole: Report) -> Analysis:
        return cls(whole, failures.what_went_wrong(run), {} if run.event_files else run.manifest)


def opening(source: Source) -> Opened:
    """Of a long run's logs, only what is new since it was last analysed is scanned."""
    return Opened(source, shelf.recall(_index_key(source)) or ())


def planned(source: Source, window_steps: int | None = None) -> tuple[Opened, list[range]]:
    opened = opening(source)
    return opened, plan(opened, window_steps)


def plan(opened: Opened, window_steps: int | None = None) -> list[range]:
    """None for a job that is taken whole. With `window_steps`, even a short one has some."""
    if not ((recording := opened.recording) and opened.divisible):
        return []
    windows = cut(recording, opened.chosen(), _width(recording, window_steps))
    if len(windows) <= (1 if window_steps else WHOLE_WINDOWS):
        return []
    _keep_index(opened, recording)
    return windows


def _keep_index(opened: Opened, recording: Recording) -> None:
    # A damaged log may be a copy that is not finished, so it is scanned anew each time.
    shelf.keep(_index_key(opened.source), [log for log in recording.logs if not log.damaged])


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
    found = opening(source).despite_drops(partial(surveyed, window_steps=window_steps))
    return Analysis.of(found, report(Attribution(found))) if isinstance(found, Run) else found


def surveyed(opened: Opened, window_steps: int | None = None) -> Analysis | Run:
    """A long run's analysis. A short one is only loaded."""
    recording, (past, noted) = opened.recording, _past(opened)
    if recording is None or not (past or _is_long(opened, recording, window_steps)):
        return warned(opened.load(), noted)
    width = _width(recording, window_steps)
    analyse = partial(_in_windows, opened, recording, width, past, noted)
    if recording.status == "running":
        return analyse()
    state = keeping.state(recording), width, past and past.stop, noted
    return keeping.once(keeping.key(opened, "analysis"), state, analyse)


def _is_long(opened: Opened, recording: Recording, window_steps: int | None) -> bool:
    if not opened.divisible:
        return False
    width, most = _width(recording, window_steps), 1 if window_steps else WHOLE_WINDOWS
    steps = opened.chosen()
    # Its first windows will mostly do, and cutting reads the logs.
    tries = steps[: (most + 4) * width], steps
    return any(len(cut(recording, each, width)) > most for each in tries)


def _in_windows(
    opened: Opened,
    recording: Recording,
    width: int,
    past: form.Stored | None,
    noted: list[RunWarning],
) -> Analysis:
    history, windows = _history(opened, recording, width, past)

    def speedup_if_fixed(steps: range, ranks: list[int]) -> float | None:
        steps = steps if steps.start >= windows[0].start else windows[len(windows) // 2]
        outcome = predict(Attribution(opened.window(steps)), ranks)
        return outcome.speedup if isinstance(outcome, Prediction) else None

    read, last = range(windows[0].start, windows[-1].stop), windows[-1][-1]
    locate = partial(located, opened, read, max(map(len, windows)))
    whole, spells = history.told(speedup_if_fixed, locate)
    first = recording.steps.start if past else windows[0][0]
    noted = noted + warn(
        "steps_chosen", f"steps {first}-{last}", range(first, last + 1) != recording.steps
    )
    noted += opened.dropped("and the report has their summary" if past else LEFT_OUT)
    whole = replace(whole, warnings=list(merge([*whole.warnings, *noted])))
    manifest = {} if recording.traces else recording.launched.manifest(recording.ranks)
    paces, levels = history.joined()[0].paces, history.joined()[0].levels
    start, earlier = recording.ranks[0].process["wall_ns"], []
    if first == recording.steps.start:
        earlier = keeping.earlier_attempts(opened, recording)
    elif len(paces.start):
        start = int(paces.start[0])
    life = Life(start, paces, memory(levels, paces), earlier, spells, windows)
    return Analysis(whole, history.failure, manifest, life)


def _history(
    opened: Opened, recording: Recording, width: int, past: form.Stored | None
) -> tuple[History, list[range]]:
    """With the windows that have their detail. Those that were joined before are not again."""
    source, steps = opened.source, opened.chosen()
    steps = range(past.stop, steps.stop) if past else steps
    kept = keeping.Joined(opened, recording, steps.start, width)
    history, known = kept.recall()
    rest = range(known[-1].stop, steps.stop) if known else steps
    if known and len(rest) < (width + 1) // 2:  # the last of them would now reach to the end
        history, known, rest = None, [], steps
    new = cut(recording, rest, width) if opened.divisible else [rest]
    settled_stop = min(log.settled_stop for log in still_logging(recording))
    settled = [each for each in new[:-1] if each.stop + 2 < settled_stop]
    later = _summaries(opened, recording, new)

    def extended(history: History | None, more: Iterable[Summary]) -> History:
        if history is None:
            return summaries.joined(past, more, restarts=source.attempt is None)
        history.extend(more)
        return history

    if settled:
        history = extended(history, islice(later, len(settled)))
        kept.keep(history, known + settled)
    history = extended(history, later)
    if settled or not known:
        _keep_index(opened, recording)
        cache.evict()
    return history, known + new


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


def still_logging(recording: Recording) -> list[Log]:
    """A log may stop while its rank goes on, as on a full disk."""
    newest = max(recording.ranks, key=lambda log: log.steps.stop)
    behind = max(LIVE_WINDOW_STEPS, STOPPED_LOG_S * 1e9 / (newest.mean_step_ns or 1))
    return [log for log in recording.ranks if newest.steps.stop - log.steps.stop <= behind]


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


def _width(recording: Recording, wanted: int | None) -> int:
    """Even half a window, as at either end, must hold enough timed steps for a verdict."""
    if wanted is None:
        return steps_a_window(recording)
    period = steps_a_timed_one(recording)
    return max(wanted, LEAST_WINDOW_STEPS * period) if period > 1 else wanted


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
        behind = (w for w in own if w.stop + 2 < recording.shared_steps.stop)
        keys = {w: keeping.of_steps(opened, recording, w) for w in behind}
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


def _of_window(function: Callable[[Run], T], opened: Opened, steps: range) -> T:
    found = function(opened.window(steps))
    gc.collect()  # the command turns collection off, and a window's arrays are held by cycles
    return found
