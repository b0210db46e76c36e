"""The wrapper has the rest of each log packed once its process has ended."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tracecorr.cli import aside
from tracecorr_collectors.records import LOG_SUFFIX
from tracecorr_collectors.storage import sealing

# For the attempts that end while the job goes on.
PERIOD_S = 60.0
# After the job, which keeps its allocation meanwhile. What is not packed by then stays as it is.
PATIENCE_S, POLL_S = 3.0, 0.02
MOST_PROCESSES = 16


class Sealing:
    def __init__(self, folder: Path, launch: str) -> None:
        self._folder, self._launch = folder, launch
        self._ended, self._deadline = threading.Event(), math.inf
        self._thread = threading.Thread()

    def start(self) -> None:
        self._thread = aside.in_thread(self._keep_going)

    def end(self, hurried: bool) -> None:
        self._deadline = 0 if hurried else math.inf
        self._ended.set()

    def join(self, since: float, hurried: Callable[[], bool]) -> None:
        """The job ended at `since`. Until now, the closing report kept us anyway."""
        self._deadline = min(self._deadline, since + PATIENCE_S)
        while self._thread.is_alive() and time.monotonic() < self._deadline and not hurried():
            self._thread.join(POLL_S)
        self._deadline = 0
        if self._thread.is_alive():
            self._thread.join(1)  # for its processes to be killed

    def _keep_going(self) -> None:
        while not self._ended.wait(PERIOD_S):
            self._seal(self._logs(sealing.has_ended))
        # The agent's log goes last, as it is closed a moment after the ranks'.
        logs = sorted(self._logs(bool), reverse=True)
        count = min(len(logs), os.cpu_count() or 1, MOST_PROCESSES)
        for thread in [
            aside.in_thread(partial(self._seal, logs[at::count])) for at in range(count)
        ]:
            if thread.is_alive():
                thread.join()

    def _logs(self, wanted: Callable[[str], bool]) -> list[str]:
        found = []
        with contextlib.suppress(OSError):
            for log in map(str, self._folder.absolute().glob(f"*-{self._launch}-*{LOG_SUFFIX}")):
                if sealing.is_due(log) and wanted(log):
                    found.append(log)
        return found

    def _seal(self, logs: list[str]) -> None:
        if logs and not self._why_stop():
            with contextlib.suppress(aside.StoppedError):
                # Once the job has ended, it is we who are waited for.
                niceness = 0 if self._ended.is_set() else aside.NICENESS
                aside.run(sealing.__name__, logs, self._why_stop, niceness)

    def _why_stop(self) -> str | None:
        return "time is up" if time.monotonic() > self._deadline else None
