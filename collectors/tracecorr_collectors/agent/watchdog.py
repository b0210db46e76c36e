"""Notices that no rank of this host advances, notes their stacks, and alerts the wrapper."""

from __future__ import annotations

import collections
import os
import select
import threading
import time
from typing import Callable

from .. import alarms, sinks
from ..guard import Guard
from ..recorder import Recorder
from . import excerpts
from .sharing import Follower, Leader
from .watched import Watched, dumps

SHORTEST_PERIOD_S, LONGEST_PERIOD_S = 0.1, 10.0
SILENT_PERIOD_S = 0.5


class Watchdog:
    """All its work is on one thread, since reading a log can block on a file server."""

    def __init__(self, recorder: Recorder, team: Leader | Follower | None) -> None:
        self._recorder, self._settings, self._team = recorder, recorder.settings, team
        self._alarms = alarms.Alarms(self._settings)
        self._name = os.path.basename(recorder.path)
        self._news: collections.deque[Callable[[], object]] = collections.deque()
        # A pipe, since a lock's timeout never ends where the clock is faked, as by libfaketime.
        self._bell, self._ring = os.pipe()
        # None for a rank whose progress cannot be seen.
        self._ranks: dict[int, Watched | None] = {}
        self._armed = self._silent = self._alarmed = self._failing = False
        self._quiet_s = 0.0
        shorter = min(self._settings.hang_timeout, self._settings.startup_timeout)
        self._period_s = min(max(shorter / 10, SHORTEST_PERIOD_S), LONGEST_PERIOD_S)
        guard = Guard(recorder, "hang", warning="watchdog_off")
        threading.Thread(target=guard.attempt, args=[self._watch], daemon=True).start()

    def add(self, pid: int, rank: Watched | None) -> None:
        self._tell(lambda: self._replace(pid, rank))

    def remove(self, pid: int) -> None:
        self._tell(lambda: self._drop(pid))

    def failing(self) -> None:
        self._tell(self._dump_once)

    def close(self) -> None:
        self._alarms.withdraw(self._name)

    def _tell(self, news: Callable[[], object]) -> None:
        self._news.append(news)
        os.write(self._ring, b"!")

    def _replace(self, pid: int, rank: Watched | None) -> None:
        self._drop(pid)
        self._ranks[pid], self._quiet_s = rank, 0.0

    def _drop(self, pid: int) -> None:
        rank = self._ranks.pop(pid, None)
        if rank is not None:
            rank.close()

    def _dump_once(self) -> None:
        """If that rank timed out, this is the last chance to see where the others are."""
        if not self._failing and not self._silent:
            self._failing = True
            self._note_stacks(silence=False)

    def _watch(self) -> None:
        before = time.monotonic()
        try:
            while True:
                period = min(self._period_s, SILENT_PERIOD_S) if self._silent else self._period_s
                if select.select([self._bell], [], [], period)[0]:
                    os.read(self._bell, 1)
                    self._news.popleft()()
                now = time.monotonic()
                # Capped, so that the time for which a scheduler suspended us all does not count.
                self._quiet_s += min(now - before, 2 * period)
                before = now
                self._look()
        finally:
            self.close()

    def _look(self) -> None:
        limit = self._settings.hang_timeout if self._armed else self._settings.startup_timeout
        if self._advanced():
            self._quiet_s, self._silent, self._failing = 0.0, False, False
        elif self._quiet_s >= limit and not self._silent:
            self._silent = True
            self._note_stacks(silence=True)
            if not sinks.is_local(self._settings.folder):
                time.sleep(5 * sinks.FLUSH_PERIOD_S)
            return  # look once more before anyone is told
        alarmed = self._silent
        if self._team is not None:
            alarmed = self._team.confer(self._excerpts if self._silent else None)
        if alarmed and not self._alarmed:
            self._alarms.sound(self._name)
        elif self._alarmed and not alarmed:
            self._alarms.withdraw(self._name)
        self._alarmed = alarmed

    def _advanced(self) -> bool:
        seen = self._seen()
        moved = [rank.advanced() for rank in seen]
        self._armed |= any(rank.stepped for rank in seen)
        return any(moved) or not seen or len(seen) < len(self._ranks)

    def _seen(self) -> list[Watched]:
        return [rank for rank in self._ranks.values() if rank is not None]

    def _note_stacks(self, silence: bool) -> None:
        now = time.monotonic_ns()
        self._recorder.note("stacks", time_ns=now, silence=silence, ranks=dumps(self._seen()))

    def _excerpts(self) -> dict[str, bytes]:
        logs = [self._recorder.descriptor(), *(rank.log for rank in self._seen())]
        return {
            os.path.basename(os.readlink(f"/proc/self/fd/{log}")): excerpts.of(log)
            for log in logs
            if log is not None
        }
