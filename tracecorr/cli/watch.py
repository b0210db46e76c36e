"""The wrapper's part in a hang: it waits for an agent's alarm, and has another process diagnose."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

from tracecorr_collectors import launch
from tracecorr_collectors.alarms import Alarms
from tracecorr_collectors.recorder import complain
from tracecorr_collectors.settings import Settings

PERIOD_S = 0.5
# Long enough for the other hosts' agents to hear of a kill before ours ends.
SPREAD_S = 2.0
GRACE_S = 10.0
# What the diagnosing process exits with. Only the first two allow a kill.
HUNG, HUNG_ON_MANY_HOSTS, UNSURE, NOT_HUNG, EARLY = 10, 11, 12, 13, 14


class Watch:
    def __init__(self, settings: Settings, kill: bool) -> None:
        self._settings, self._kill, self._alarms = settings, kill, Alarms(settings)
        self._over = False
        self._diagnosis: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None
        self.killed = False

    def start(self, job: int) -> None:
        if self._settings.hang_timeout:
            self._thread = threading.Thread(target=self._watch, args=[job], daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._over = True
        if self._diagnosis is not None:
            self._diagnosis.kill()
        if self.killed and self._thread is not None:
            self._thread.join()  # a launcher may end before its ranks do
        self._alarms.clear()

    def _watch(self, job: int) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, launch.RELAYED)  # they must wake the main thread
        heard: set[tuple[str, int]] = set()
        answer = None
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
            if not fresh or answer in (HUNG, HUNG_ON_MANY_HOSTS):
                continue
            answer = self._diagnose(quietly=answer == UNSURE)
            # The job may have gone on while we looked at it.
            stands = answer in (HUNG, HUNG_ON_MANY_HOSTS) and heard <= self._alarms.sounding()
            if self._kill and stands:
                self._alarms.order_kill()
                time.sleep(SPREAD_S if answer == HUNG_ON_MANY_HOSTS else 0)

    def _lasts(self, seconds: float) -> bool:
        time.sleep(seconds)
        return not self._over

    def _diagnose(self, quietly: bool) -> int | None:
        """In another process, so that this one never holds the analysis and its libraries."""
        arguments = [self._settings.folder, self._settings.launch]
        arguments += [name for name, on in (("kill", self._kill), ("quiet", quietly)) if on]
        try:
            self._diagnosis = subprocess.Popen(
                [sys.executable, "-m", "tracecorr.cli.stuck", *arguments],
                # Not in the job's folder, whose modules could shadow ours.
                cwd="/",
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            complain(f"no rank advances, and the diagnosis cannot start ({error.strerror})")
            return None
        return self._diagnosis.wait()

    def _end(self, job: int) -> None:
        """The command and its descendants, and nothing else. psutil sees when an id is reused."""
        import psutil

        try:
            root = psutil.Process(job)
            processes = [root, *root.children(recursive=True)] if root.ppid() == os.getpid() else []
        except psutil.Error:
            return
        self.killed = True
        complain("ending the hung job (--kill-on-hang)")
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.terminate()
                process.resume()  # a stopped process would never act on it

        def lives(process: psutil.Process) -> bool:
            with contextlib.suppress(psutil.Error):
                return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
            return False

        # Not psutil's wait, which would take the command's exit status from the main thread.
        deadline = time.monotonic() + GRACE_S
        while any(map(lives, processes)) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in filter(lives, processes):
            with contextlib.suppress(psutil.Error):
                for each in (*process.children(recursive=True), process):
                    with contextlib.suppress(psutil.Error):
                        each.kill()
