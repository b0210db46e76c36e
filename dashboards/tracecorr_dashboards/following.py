"""Reads a source again as it changes. The cost does not grow with the run."""

from __future__ import annotations

from typing import NamedTuple

from tracecorr.errors import InputError
from tracecorr.loading import Opened
from tracecorr.model.run import Run
from tracecorr.monitor import asking, keeping, windows
from tracecorr.monitor.present import Lookout, Present
from tracecorr.readers.source import Source
from tracecorr_dashboards.long_run import LongRun


class Seen(NamedTuple):
    """There is no `job` while no rank has reported."""

    job: Run | LongRun | None
    present: Present


class Following:
    def __init__(self, source: Source, waits: bool = False) -> None:
        """One that `waits` takes a job with no rank yet for no error."""
        self._source, self._waits, self._lookout = source, waits, Lookout()
        self._opened: Opened | None = None
        self._job: Run | LongRun | None = None
        self._state: object = None

    def look(self) -> Seen:
        """Its job is the same object as before unless the files have changed."""
        try:
            opened = self._opened.again() if self._opened else windows.opening(self._source)
            return opened.despite_drops(self._read)
        except InputError:
            starting = self._waits and self._job is None
            if starting and any(map(asking.has_wrapper, self._source.paths)):
                return Seen(None, Present(under_way=True))
            raise
        finally:
            self._source = self._source.for_worker()

    def _read(self, opened: Opened) -> Seen:
        recording = opened.recording
        present = (
            self._lookout.look(recording, opened.source.attempt is None) if recording else None
        )
        state = recording and keeping.state(recording, samples=not self._is_hung)
        if self._job is None or state != self._state:
            found = windows.surveyed(opened)
            before = self._job if isinstance(self._job, LongRun) else None
            self._job = found if isinstance(found, Run) else LongRun(opened, found, before)
        # A stuck job's counters go on, and there is no need to read it again for those.
        self._state = recording and keeping.state(recording, samples=not self._is_hung)
        self._opened = opened.for_worker()
        return Seen(self._job, present or Present())

    @property
    def _is_hung(self) -> bool:
        job = self._job.report.job if isinstance(self._job, LongRun) else self._job
        return job is not None and job.status == "hung"
