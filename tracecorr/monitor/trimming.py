"""Keeps a run folder under a limit: its oldest steps are summarised, and then lose their detail."""

from __future__ import annotations

import contextlib
import copy
import gc
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tracecorr.analysis.thresholds.windows import LEAST_WINDOW_STEPS
from tracecorr.errors import InputError
from tracecorr.loading import Opened
from tracecorr.monitor import windows
from tracecorr.monitor.archive import form, summaries
from tracecorr.monitor.summary import summarise
from tracecorr.readers.formats.recorded import attempts, dropping, outline, restarts, stored
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.recording import Recording
from tracecorr.readers.source import Source
from tracecorr.text import wording

# Above the first share of the limit, detail goes until the folder is down to the second.
HIGH, LOW = 0.9, 0.8
# The work is saved, and room is made, after at most this many windows.
WINDOWS_A_ROUND = 8
# Whatever else the user keeps in the folder, or below it, neither counts nor goes.
_OURS = re.compile(
    r".+\.tc(log|parts)|manifest-\w+\.json|exit-[0-9a-f]{12}\.json|rank.+\.steps-\d+-\d+\.json(\.\w+)?"
)


class Trimmer:
    """The limit is in bytes. Any number of them may work on one folder, though one is enough."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._opened: Opened | None = None

    def used(self) -> int:
        return sum(map(_size, self._files()))

    def open(self) -> Recording:
        """Raises InputError while there is nothing to read."""
        source = Source([f for f in self._files() if not stored.is_part(f)], may_fork=False)
        known = self._opened and self._opened.recording
        self._opened = Opened(source, known.logs if known else ())
        if self._opened.recording is None:
            raise InputError(f"{self._folder}: no rank has reported")
        return self._opened.recording

    def trim(self) -> bool:
        """One round, in the oldest attempt that has detail to spare. False if none has."""
        latest, trouble = self.open(), None
        for logs in attempts.split([log for log in latest.logs if not log.is_agent]):
            try:
                if not obstacle(recording := latest.of_ranks(logs)) and self._trim(recording):
                    return True
            except stored.DroppedError:  # another host is at it too
                return True
            except InputError as error:  # a later attempt may still be sound
                trouble = error
        if trouble:
            raise trouble
        return False

    def _trim(self, recording: Recording) -> bool:
        past = form.read(recording.ranks[0])
        if recording.first_kept_step > (past.stop if past else 0):
            raise InputError(f"{recording.ranks[0].path}: the summary of its first steps is gone")
        # Some may be left from a round that was cut short.
        if past and _drop_before(recording, past.stop):
            return True
        if not (due := self._due(recording, past.stop if past else recording.steps.start)):
            return False
        past = self._summarised(recording, past, due)
        form.write(recording.ranks[0], past)
        _drop_before(recording, past.stop)
        return True

    def _due(self, recording: Recording, first: int) -> list[range]:
        """The windows that should bring the folder down far enough. The last always stays."""
        step_bytes = recording.size / len(recording.steps)
        least = LEAST_WINDOW_STEPS * windows.steps_a_timed_one(recording)
        width = min(windows.steps_a_window(recording), max(int(self._limit / step_bytes), least))
        stop = recording.steps.stop
        if recording.status == "running":
            stop = min(log.timed_stop() for log in windows.still_logging(recording))
        if first + width >= stop:
            return []
        own = windows.cut(recording, range(first, stop), width)[:-1]
        kept_steps = max(recording.steps.stop - recording.first_kept_step, 1)
        used = self.used()
        wanted = kept_steps * (used - LOW * self._limit) / used
        return [each for each in own[:WINDOWS_A_ROUND] if each.start <= first + max(wanted, 0)]

    def _summarised(
        self, recording: Recording, past: form.Stored | None, due: Sequence[range]
    ) -> form.Stored:
        assert self._opened is not None
        opened, found, restarted = copy.copy(self._opened), [], past.restarts if past else None
        opened.recording = recording
        for steps in due:
            run = opened.window(steps)
            found.append(summarise(replace(run, earlier_attempts=())))
            if run.earlier_attempts:  # `--attempt` leaves them out
                restarted = summaries.restarts_of(found[-1], summarise(run))
            del run
            gc.collect()
        summary = summaries.stored(summaries.joined(past, found), restarted)
        # Damage may have taken the last steps, and the next window must begin after them.
        summary.steps = summary.steps[0], due[-1][-1]
        return summary

    def _files(self) -> list[Path]:
        """A link may lead to another run."""
        named = (self._folder / n for n in sorted(os.listdir(self._folder)) if _OURS.fullmatch(n))
        return [file for file in named if not file.is_symlink()]


def obstacle(recording: Recording) -> str | None:
    """Why no summary can be made of it, as a clause."""
    size = max(log.world_size for log in recording.ranks)
    if (seen := len({log.rank for log in recording.ranks})) < size:
        return (
            f"this folder has the logs of only {seen:,} of {wording.count(size, 'rank')}, and a "
            "summary needs a folder that all hosts share"
        )
    if not all(log.has_steps for log in recording.ranks):
        return "not all ranks have marked steps, which tracecorr.step() would do"
    if not recording.divisible:
        return "its ranks count steps differently"
    return None


def _drop_before(recording: Recording, step: int) -> bool:
    """Whether anything went."""
    needed = recording.around(range(step - 1, recording.steps.stop))
    telling, dropped = restarts.telling(recording.ranks), []
    for log, part in zip(recording.ranks, needed.ranks, strict=True):
        noted = partial(_outline, log, step) if log in telling else dict
        dropped.append(dropping.drop(part, noted))
    dropped += [dropping.drop(*each) for each in _agents(recording, needed, step)]
    return any(dropped)


def _outline(log: Log, step: int) -> dict[str, Any]:
    around = log.around(range(log.steps.start, step))
    return outline.extended(log, restarts.of_rank(around), step)


def _agents(
    recording: Recording, needed: Recording, step: int
) -> Iterator[tuple[Log, Callable[[], dict[str, Any]]]]:
    """Those that lived while no other attempt did on their host."""
    ranks = [log for log in recording.logs if not log.is_agent]
    for agent in needed.agents:
        served = [
            log
            for log in ranks
            if agent.job in log.jobs
            and log.process["clock"] == agent.process["clock"]
            and agent.process["wall_ns"] <= log.last_wall_ns
            and (log.process["wall_ns"] <= agent.last_wall_ns or not agent.last_wall_ns)
        ]
        if served and all(log in recording.ranks for log in served):
            yield agent, partial(dict, step=step, of=served[0].process["wall_ns"])


def _size(path: Path) -> int:
    with contextlib.suppress(FileNotFoundError):  # it has just been packed
        return sum(map(_size, path.iterdir())) if path.is_dir() else path.stat().st_size
    return 0
