"""The wrapper's part in a hang: it waits for an agent's alarm, and has another process diagnose."""

from __future__ import annotations

import math
import signal
import threading
import time

from tracecorr.cli import aside
from tracecorr_collectors import launch
from tracecorr_collectors.alarms import Alarms
from tracecorr_collectors.recorder import complain
from tracecorr_collectors.settings import Settings

PERIOD_S = 0.5
# Long enough for the other hosts' agents to hear of a kill before ours ends.
SPREAD_S = 2.0
DIAGNOSIS_S = 120
RETRY_S = 60.0
# What the diagnosing process exits with. Only the first two allow a kill.
HUNG, HUNG_ON_MANY_HOSTS, UNSURE, NOT_HUNG, EARLY = 10, 11, 12, 13, 14


class Watch:
    def __init__(self, settings: Settings, kill: bool) -> None:
        self._settings, self._kill, self._alarms = settings, kill, Alarms(settings)
        self._over = self._diagnosing = False
        self._thread: threading.Thread | None = None
        self.killed = False

    def start(self, job: int) -> None:
        if not self._settings.hang_timeout:
            return
        thread = threading.Thread(target=self._watch, args=[job], daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # under a limit on memory or on processes
            complain(f"a hang will not be reported or ended ({error}); the job runs on")
        else:
            self._thread = thread

    def stop(self) -> None:
        self._over = True
        if self._thread is not None:
            # A launcher may end before its ranks do. Otherwise it has only a diagnosis to stop.
            self._thread.join(None if self.killed else 2 if self._diagnosing else 0)
        self._alarms.clear()

    def _watch(self, job: int) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, launch.RELAYED)  # they must wake the main thread
        heard: set[tuple[str, int]] = set()
        answer, retry_at = None, math.inf
        while self._lasts(PERIOD_S):
            if self._kill and self._alarms.kill_ordered():
                self._end(job)
                return
            sounding = self._alarms.sounding()
            if not sounding & heard:
                if answer in (HUNG, HUNG_ON_MANY_HOSTS, UNSURE, EARLY) and self._lasts(SPREAD_S):
                    complain("the silence is over: ranks advance again, or are ending")
                answer = None
            fresh, heard = sounding - heard, sounding
            due = fresh or (sounding and time.monotonic() > retry_at)
            if not due or answer in (HUNG, HUNG_ON_MANY_HOSTS):
                continue
            try:
                answer, retry_at = self._diagnose(quietly=answer == UNSURE), math.inf
            except aside.StoppedError as cause:
                answer = None if self._over else self._judge_without_diagnosis(job, cause)
                retry_at = time.monotonic() + RETRY_S
            # The job may have gone on while we looked at it.
            stands = answer in (HUNG, HUNG_ON_MANY_HOSTS) and heard <= self._alarms.sounding()
            if self._kill and stands:
                self._alarms.order_kill()
                time.sleep(SPREAD_S if answer == HUNG_ON_MANY_HOSTS else 0)

    def _lasts(self, seconds: float) -> bool:
        time.sleep(seconds)
        return not self._over

    def _diagnose(self, quietly: bool) -> int:
        arguments = [self._settings.folder, self._settings.launch]
        arguments += [name for name, on in (("kill", self._kill), ("quiet", quietly)) if on]
        deadline = time.monotonic() + DIAGNOSIS_S

        def why_stop() -> str | None:
            return "it took too long" if self._over or time.monotonic() > deadline else None

        self._diagnosing = True
        try:
            return aside.run("tracecorr.cli.stuck", arguments, why_stop, niceness=0)
        finally:
            self._diagnosing = False

    def _judge_without_diagnosis(self, job: int, cause: aside.StoppedError) -> int | None:
        from tracecorr.cli import evident, processes

        if self._alarms.overdue() and evident.is_hung(self._alarms.shared(), processes.of(job)):
            complain(f"no rank advances. There is no diagnosis, as {cause}")
            return HUNG_ON_MANY_HOSTS
        complain(f"some ranks do not advance. The diagnosis will be tried again, as {cause}")
        return None

    def _end(self, job: int) -> None:
        from tracecorr.cli import processes

        if family := processes.of(job):
            self.killed = True
            complain("ending the hung job (--kill-on-hang)")
            processes.end(family)
