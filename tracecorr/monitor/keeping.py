"""What the cache keeps of a long run as a whole, so that asking again costs only what is new."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from tracecorr.loading import Opened
from tracecorr.monitor import summary
from tracecorr.monitor.history import History
from tracecorr.monitor.life import Earlier
from tracecorr.readers.formats.recorded import restarts
from tracecorr.readers.formats.recorded.log import Log
from tracecorr.readers.formats.recorded.recording import Recording
from tracecorr.readers.io import shelf

T = TypeVar("T")


def key(opened: Opened, *what: object) -> object:
    source = opened.source
    paths = [str(path.resolve()) for path in source.paths]
    return summary.VERSION, paths, source.attempt, source.steps, source.last, *what


def once(key: object, state: object, make: Callable[[], T]) -> T:
    """It is made anew whenever `state`, which tells all that it is made from, has changed."""
    if (known := shelf.recall(key)) and known[0] == state:
        found: T = known[1]
        return found
    found = make()
    shelf.keep(key, (state, found))
    return found


def state(recording: Recording, samples: bool = True) -> object:
    """It changes with any of the run's files. Without `samples`, only agents' notes count."""
    logs = [log for log in recording.logs if samples or not log.is_agent]
    notes = [len(log.notes[kind]) for log in recording.agents for kind in ("stacks", "exited")]
    traces = [(str(each), each.stat().st_size) for each in recording.traces if each.exists()]
    launched = recording.launched.exits, recording.launched.manifest(recording.ranks)
    said = [*recording.warnings, *recording.launched.warnings]
    return recording.status, _digests(logs), notes, traces, repr(launched), said


def of_steps(opened: Opened, recording: Recording, steps: range) -> object:
    """It changes with whatever the summary of these steps is made from."""
    around = range(steps.start - 2, steps.stop + 1)
    ranks = [(log.rank, log.checksum(around)) for log in recording.ranks]
    others = [(str(log.path.absolute()), log.process["wall_ns"]) for log in recording.agents]
    # The first window also holds the earlier attempts.
    attempts = (opened.source.attempt, len(recording.logs)) if steps.start == 0 else None
    return summary.VERSION, steps, ranks, others, attempts, sorted(map(str, recording.traces))


class Joined:
    """The history of the windows from step `first` that the job has left behind."""

    def __init__(self, opened: Opened, recording: Recording, first: int, width: int) -> None:
        self._opened, self._recording, self._first = opened, recording, first
        self._key, self._width = key(opened, "joined"), width

    def recall(self) -> tuple[History | None, list[range]]:
        """With those windows."""
        if known := shelf.recall(self._key):
            made_from, windows, (whole, parts) = known
            if made_from == self._state(windows):
                return History([whole], parts), windows
        return None, []

    def keep(self, history: History, windows: list[range]) -> None:
        shelf.keep(self._key, (self._state(windows), windows, history.joined()))

    def _state(self, windows: list[range]) -> object:
        steps = range(self._first, windows[-1].stop)
        return self._width, of_steps(self._opened, self._recording, steps)


def earlier_attempts(opened: Opened, recording: Recording) -> list[Earlier]:
    def read() -> list[Earlier]:
        attempts = restarts.earlier(recording.ranks, recording.logs, recording.launched)
        return list(map(Earlier.of, attempts))

    own = set(recording.ranks)
    others = [log for log in recording.logs if not log.is_agent and log not in own]
    if not others or opened.source.attempt is not None:
        return []
    return once(key(opened, "attempts"), _digests(others), read)


def _digests(logs: Iterable[Log]) -> list[object]:
    return [(str(log.path), log.size, log.view.cut, log.digest) for log in logs]
