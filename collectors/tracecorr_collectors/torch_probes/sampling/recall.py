"""Gives a hang in an untimed step its collectives, from the backends' flight recorders."""

from __future__ import annotations

import collections
import math
import os
import time
from _thread import start_new_thread
from time import monotonic_ns
from typing import Iterator, NamedTuple

from ... import host, records
from ...failures import fatal_error
from ...guard import Guard
from ...loop import Loop
from ..gpu.device import Device
from . import backends
from .backends import Entry
from .tallies import Run, Tallies

# Reading a flight recorder holds the job up for some 50 ms, so it waits for a silence this long.
PATIENCE_S = 5.0
# Looks in one such silence. The watchdog sees progress only as often.
LOOKS, SHORTEST_LOOK_S = 4, 0.01


class Recalled(NamedTuple):
    run: Run
    number: int
    entry: Entry


class Recall:
    def __init__(self, loop: Loop, guard: Guard, device: Device, tallies: Tallies) -> None:
        self._loop, self._recorder = loop, loop.recorder
        self._device, self._tallies, self._look = device, tallies, guard(self._looked)
        # By group and number: those that the log has, and the ids of the pending ones.
        self._told: set[tuple[str, int]] = set()
        self._pending: dict[tuple[str, int], int] = {}
        self._steps = self._quiet_looks = self._moved_ns = 0
        # Whether a call has been recorded since the last look.
        self.recorded = False
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        loop.recorder.before_close.append(guard(self._close))

    def _forget(self) -> None:
        self._watching = self._open = False

    def watch(self) -> None:
        self._open = True
        if not self._watching:
            self._watching = True
            with host.signals_blocked():
                start_new_thread(self._watch, ())

    def leaving(self, now: int, failing: bool) -> None:
        """A group is about to go, or the rank."""
        with self._tallies.lock:
            moved = self._has_moved(now)
            self._tallies.write(now, always=False)
            if self._open and (failing or self._pending):
                self._tell(now, failing, moved=moved and not failing)

    def _close(self, now: int) -> None:
        with self._tallies.lock:
            self.leaving(now, fatal_error() is not None)
            self._open = False  # a thread that is in torch as Python shuts down would abort

    def _watch(self) -> None:
        hang_timeout = self._recorder.settings.hang_timeout or math.inf
        while True:
            # Well before the watchdog reports, which may be at half of the job's own timeout.
            patience_s = min(PATIENCE_S, hang_timeout / 4, self._loop.lifeline.timeout_s / 8)
            time.sleep(max(patience_s / LOOKS, SHORTEST_LOOK_S))
            with self._tallies.lock:
                if self._open:
                    self._look()

    def _looked(self, now: int) -> None:
        """In a long step, collectives show progress. In a silence, the pending ones show a hang."""
        # A recorded call ends a silence, but may be only the clean-up after a failure.
        quiet_looks, self.recorded = 1 if self.recorded else self._quiet_looks + 1, False
        self._quiet_looks = 0 if self._has_moved(now) else quiet_looks
        # A host may have run on, even into a timed step, while its GPU is stuck in an untimed one.
        if self._quiet_looks == LOOKS or (self._pending and self._quiet_looks == 0):
            self._device.await_driver()
            self._tell(now, failing=False, moved=self._quiet_looks == 0)

    def _has_moved(self, now: int) -> bool:
        """Since the last call."""
        before, self._steps = self._steps, self._loop.steps + self._loop.manual_steps
        if moved := before != self._steps or self._tallies.write(now, always=False):
            self._moved_ns = now
        return moved

    def _tell(self, now: int, failing: bool, moved: bool = False) -> None:
        """Records the pending collectives, and how far the rank has come in each group. If it has
        `moved` on, only the ends of those that were pending."""
        to_monotonic, found = monotonic_ns() - time.time_ns(), list(self._recalled())
        last = {each.run.name: each.number for each in found if each.entry.reached}
        unreached = [each.entry.wall_ns for each in found if not each.entry.reached]
        unfinished = set()
        # Such as a lost peer.
        by_gloo = failing and backends.GLOO in str(fatal_error())
        raised_in = found[-1].entry if found and by_gloo and self._tallies.ends_unrecorded else None
        for run, number, entry in found:
            key, start = (run.name, number), min(entry.wall_ns + to_monotonic, now)
            # In gloo, one that failed is over too, so only what follows shows that it went well.
            doubtful = entry.backend == backends.GLOO and number == last.get(run.name)
            failed = entry is raised_in or (failing and now - start >= entry.timeout_ns)
            if not entry.over or (doubtful and not moved and (failed or key in self._pending)):
                unfinished.add(key)
            # Without its last one, the rank would seem absent from what others are still in.
            overtaken = run.numbers.stop < run.group.count and not unreached
            latest = number == last.get(run.name) and not overtaken
            wanted = entry.reached and (key in unfinished or latest)
            if wanted and not moved and key not in self._told:
                self._told.add(key)
                self._pending[key] = run.group.recalled(start, entry.op, number)
        for key in [key for key in self._pending if key not in unfinished]:
            ref = self._pending.pop(key)
            self._recorder.emit(records.DONE, self._moved_ns, ref=ref, flags=records.RECALLED)
        if unreached and not moved:
            self._device.has_not_reached(min(unreached) + to_monotonic)

    def _recalled(self) -> Iterator[Recalled]:
        """The unrecorded collectives that the flight recorders still hold, oldest first."""
        runs = list(self._tallies.runs)
        used = {name for run in runs for name, positions in run.positions.items() if positions}
        entries: dict[tuple[str, str], dict[int, Entry]] = collections.defaultdict(dict)
        for entry in (each for name in used for each in backends.flight_recorder(name)):
            entries[entry.group, entry.backend][entry.position] = entry
        oldest = {key: min(own) for key, own in entries.items()}
        for run in runs:
            own = [
                entries[run.name, name][position]
                for name, positions in run.positions.items()
                if positions.stop > oldest.get((run.name, name), math.inf)
                for position in positions
                if position in entries[run.name, name]
            ]
            own.sort(key=lambda each: each.wall_ns)
            for number, entry in zip(run.numbers[len(run.numbers) - len(own) :], own):
                yield Recalled(run, number, entry)

    def start_over(self) -> None:
        """The rank has joined another job."""
        self._tallies.runs.clear()
        self._told.clear()
        self._pending.clear()
