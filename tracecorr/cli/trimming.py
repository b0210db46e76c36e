"""The process that keeps a run folder under `--max-disk`, beside the job."""

from __future__ import annotations

import gc
import math
import select
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tracecorr.cli import answer, limiting
from tracecorr.errors import InputError
from tracecorr.text.wording import count, printable, size
from tracecorr_collectors.recorder import complain

if TYPE_CHECKING:
    from tracecorr.readers.formats.recorded.recording import Recording

# Between two looks. It is short where the folder could soon be full.
PERIOD_S = 0.5, 60.0
# Ranks join one by one, and a file server shows their logs late. An obstacle must last this long.
SETTLING_S = 120.0


def main(path: str, limit: str) -> int:
    """Standard input ends when the job has."""
    answer.prepare_libraries()
    sys.stdin.readline()
    keeping, wait_s = _Keeping(Path(path), int(limit)), 0.0
    gc.freeze()
    while not select.select([0], [], [], wait_s)[0]:
        wait_s = keeping.look()
    return 0


class _Keeping:
    def __init__(self, folder: Path, limit: int) -> None:
        from tracecorr.monitor.trimming import Trimmer

        self._trimmer, self._folder, self._limit = Trimmer(folder, limit), folder, limit
        self._told: set[str] = set()
        self._began = self._looked = time.monotonic()
        self._used, self._trims, self._blocked_since = 0, False, math.inf

    def look(self) -> float:
        """Gives the time until the next."""
        from tracecorr.monitor.trimming import HIGH, LOW

        began, wait_s, more = time.monotonic(), PERIOD_S[0], False
        try:
            used = self._trimmer.used()
            rate = max(used - self._used, 1) / max(began - self._looked, 1e-3)
            # A job's pace may change, and most of all at its start.
            wait_s = min((HIGH * self._limit - used) / rate / 2, began - self._began, PERIOD_S[1])
            self._trims = used > (LOW if self._trims else HIGH) * self._limit
            self._used, self._looked = used, began
            more = self._trims and self._trimmer.trim()
            self._judge(self._trimmer.open(), stuck=self._trims and not more)
        except (InputError, OSError) as error:
            if self._trims:
                self._tell("failed", f"no more detail can go, as {printable(str(error))}")
        # Looking must not keep a core or a file server busy.
        return 0 if more else max(wait_s, PERIOD_S[0], 4 * (time.monotonic() - began))

    def _judge(self, recording: Recording, stuck: bool) -> None:
        from tracecorr.monitor.trimming import obstacle

        now, why = time.monotonic(), obstacle(recording)
        # A job may take long to come to its first step.
        begun = any(log.has_steps for log in recording.ranks) or self._used > self._limit / 2
        self._blocked_since = min(self._blocked_since, now) if why and begun else math.inf
        least = limiting.least(logs := len(recording.ranks) + len(recording.agents))
        if why and (stuck or now > self._blocked_since + SETTLING_S):
            self._tell("obstacle", f"nothing of this job will be deleted, as {why}")
        elif self._limit < least:
            self._tell("small", f"{count(logs, 'log')} may need up to {size(least)}")
        if self._used > self._limit:
            cause = "no more detail can go" if stuck else "summarising is behind the job"
            self._tell("over", f"{self._folder} has grown to {size(self._used)}, and {cause}")

    def _tell(self, topic: str, text: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            complain(f"--max-disk {size(self._limit)}: {text}; the job runs on")
