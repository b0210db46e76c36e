"""Follows a rank's log for its step and phase, so that a question costs the same at any time."""

from __future__ import annotations

import bisect
import collections
import contextlib
import json
import os
from typing import Any

from .. import records
from ..storage.stream import Stream
from ..windows import OUTCOME, Window
from .excerpts import BLOCK
from .recent import of_kinds, written_end

CHANGES_KEPT, STEPS_KEPT, OUTCOMES_KEPT, MAX_OPEN_PHASES = 1 << 14, 32, 8, 64
_FOLLOWED = records.TEXT, records.NOTE, records.BEGIN, records.END, records.STEP


class Position:
    def __init__(self, log: int) -> None:
        self._log, self._stream = log, Stream(log)
        self._read = self._written = records.HEADER.size
        self._text = bytearray()
        self._names: dict[int, str] = {}
        # The process's description, and what it joined.
        self.identity: dict[str, Any] = {}
        self.outcomes: dict[Window, dict[str, Any]] = {}
        self.profiled_ns: int | None = None
        # The phases that are under way, by their start; and each time that the innermost changed.
        self._open: dict[int, int] = {}
        self._changes: collections.deque[tuple[int, int]] = collections.deque(maxlen=CHANGES_KEPT)
        # When the last steps ended, and their numbers. A script's own marks overrule the probes.
        self._steps: collections.deque[tuple[int, int]] = collections.deque(maxlen=STEPS_KEPT)
        self._marked = 0

    def close(self) -> None:
        os.close(self._log)

    def follow(self) -> None:
        """It keeps one look behind, as a record that has just appeared may be half written."""
        while block := self._stream.read(self._read, min(self._written, self._read + BLOCK)):
            self._read += len(block)
            for record in of_kinds(block, *_FOLLOWED):
                self._add(record)
        self._written = written_end(self._stream, self._written)

    def phases_at(self, times: list[int]) -> list[str | None]:
        changes = sorted(self._changes)
        found = (bisect.bisect(changes, (time, records.MAX_NAMES)) for time in times)
        return [self._names.get(changes[at - 1][1]) if at else None for at in found]

    def pace(self, now: int) -> dict[str, Any]:
        """`step` is the one under way. `still_s` is since a step or a phase began or ended."""
        started = self.identity["started_ns"]
        ended, last = self._steps[-1] if self._steps else (started, -1)
        changed = self._changes[-1][0] if self._changes else started
        ends = [time for time, _ in self._steps]
        lengths = sorted(later - earlier for earlier, later in zip(ends, ends[1:]))
        return {
            "step": last + 1,
            "step_s": lengths[(len(lengths) - 1) // 2] / 1e9 if lengths else None,
            "in_step_s": max(now - ended, 0) / 1e9,
            "still_s": max(now - max(ended, changed), 0) / 1e9,
            "phase": self._names.get(self._changes[-1][1]) if self._changes else None,
        }

    def _add(self, record: bytes) -> None:
        kind = record[-1]
        if kind in (records.TEXT, records.NOTE):
            self._text += record[:-1]
            if kind == records.NOTE:
                with contextlib.suppress(ValueError, LookupError, TypeError):
                    self._note(json.loads(self._text))
                self._text.clear()
            return
        time, a, _, _, name, flags, _ = records.RECORD.unpack(record)
        if kind == records.STEP:
            self._step(time, a, flags & records.MANUAL)
        elif kind == records.BEGIN:
            self._open[time] = name
            self._changes.append((time, name))
            if len(self._open) > MAX_OPEN_PHASES:
                del self._open[min(self._open)]
        elif self._open.pop(a, None) is not None:
            self._changes.append((time, next(reversed(self._open.values()), 0)))

    def _step(self, time: int, number: int, marked: int) -> None:
        if marked > self._marked:
            self._marked = marked
            self._steps.clear()
        if marked == self._marked:
            if self._steps and self._steps[-1][1] == number:  # another optimizer moved its end
                self._steps.pop()
            self._steps.append((time, number))

    def _note(self, note: dict[str, Any]) -> None:
        kind = note.pop("note")
        if kind == "name" and isinstance(note["value"], str):
            self._names[note["id"]] = note["value"]
        elif kind == "process":
            self.identity = {name: note[name] for name in ("rank", "wall_ns", "started_ns")}
            self.identity.update(world_size=records.claimed_size(note["environment"]), job=None)
        elif kind == "joined":
            self.identity.update({name: note[name] for name in ("rank", "world_size", "job")})
        elif kind == "profile_start":
            self.profiled_ns = note["time_ns"]
        elif kind == OUTCOME:
            self.outcomes[note["window"][0], note["window"][1]] = note
            self.outcomes = dict(list(self.outcomes.items())[-OUTCOMES_KEPT:])
