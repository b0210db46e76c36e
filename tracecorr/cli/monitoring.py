"""The wrapper's part in following a job: it keeps the monitor's process going, if it speaks."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tracecorr.cli import aside
from tracecorr.cli.speaker import Speaker
from tracecorr.monitor.outlets import Wishes
from tracecorr_collectors.recorder import complain

PERIOD_S = 0.5
# A shorter job gets only its closing report, unless alerts were asked for.
QUIET_START_S = 30.0
RETRY_S = 60.0


class Monitoring:
    def __init__(self, folder: Path, name: str, wishes: Wishes) -> None:
        self._folder, self._name, self._wishes = folder, name, wishes
        self._speaker, self._ended = Speaker(folder, name), threading.Event()
        self._deadline = math.inf
        self._thread = threading.Thread()

    def start(self) -> None:
        self._thread = aside.in_thread(self._keep_going, "there will be no alerts")

    def end(self, patience_s: float, failed: bool) -> None:
        """The job has ended. The monitor may take that long over its last word."""
        self._deadline = time.monotonic() + (patience_s if self._wishes else 0)
        if failed:
            self._speaker.job_failed()
        self._ended.set()

    def join(self, hurried: Callable[[], bool]) -> None:
        while self._thread.is_alive() and time.monotonic() < self._deadline + PERIOD_S:
            if hurried():
                self._deadline = min(self._deadline, time.monotonic())
            self._thread.join(PERIOD_S / 10)

    def _keep_going(self) -> None:
        while not self._speaker.has_ranks and not self._ended.wait(2 * PERIOD_S):
            pass
        due, told, last = time.monotonic() + (0 if self._wishes else QUIET_START_S), False, False
        while not last:
            last = self._ended.is_set()
            in_time = due <= time.monotonic() < self._deadline
            if in_time and self._speaker.is_us():
                try:
                    self._run_monitor()
                    break
                except aside.StoppedError as cause:
                    if self._speaker.is_us() and not self._ended.is_set():
                        self._speaker.step_down()
                        due = time.monotonic() + RETRY_S
                        if not told:
                            complain(f"this host's alerts pause, as {cause}; the job runs on")
                        told = True
            if last and in_time and self._speaker.awaits_word:
                last = False
                time.sleep(PERIOD_S / 2)
            self._ended.wait(PERIOD_S)
        self._speaker.leave(self._deadline)

    def _run_monitor(self) -> None:
        def why_stop() -> str | None:
            if time.monotonic() > self._deadline:
                return "the job has ended"
            return None if self._speaker.is_us() else "another host has taken over"

        arguments, talk = (
            [str(self._folder), self._name],
            aside.Talk(self._wishes.to_json(), self._ended),
        )
        aside.run("tracecorr.cli.alerting", arguments, why_stop, talk=talk)
