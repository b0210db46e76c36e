"""The recent part of a host's logs, for the speaker's mirror. Its cost does not grow with them."""

from __future__ import annotations

import base64
import collections
import copy
import os
import re
import threading
import time
from pathlib import Path
from typing import Any, Iterator

from .. import host, records
from ..storage import layout
from ..storage.stream import Stream
from .calls import Message
from .excerpts import BLOCK, LAST_NOTES, MAX_CHANNELS, MESSAGE_CHANNEL, RECURRING_NOTE

# A copy starts this many stretches back. One ends when it has both its seconds and its steps, or
# else its part of the host's share of bytes.
STRETCHES, STRETCH_S, STRETCH_STEPS = 4, 30.0, 10
MOST_SHARE = 32 << 20
# Of records in one answer.
PIECE = 2 << 20
_SIZE = records.RECORD_SIZE


class Past:
    """What a reader needs of a log's records before `end`, if they are dropped."""

    def __init__(self) -> None:
        self.end, self.steps = records.HEADER.size, 0
        self._notes: list[bytes] = []
        self._recurring: collections.deque[bytes] = collections.deque(maxlen=LAST_NOTES)
        self._text = bytearray()
        self._channels: set[int] = set()
        # By channel and address, the one used longest ago first.
        self._messages: dict[tuple[int, int], int] = {}
        # Each as its time, number and flags, by those flags.
        self._first_steps: dict[int, tuple[int, int, int]] = {}
        self._last_steps: dict[int, tuple[int, int, int]] = {}

    def copied(self) -> Past:
        other = Past()
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def add(self, block: bytes) -> None:
        self.end += len(block)
        for record in of_kinds(block, records.TEXT, records.NOTE):
            self._text += record
            if record[-1] == records.NOTE:
                self._add_note(bytes(self._text))
                self._text.clear()
        for record in of_kinds(block, records.STEP):
            time_ns, number, _, _, _, flags, _ = records.RECORD.unpack(record)
            marked = flags & records.MANUAL
            self._last_steps[marked] = time_ns, number, marked
            self._first_steps.setdefault(marked, self._last_steps[marked])
            self.steps += 1
        for record in of_kinds(block, records.ISSUE) if self._channels else ():
            _, _, address, _, name, _, _ = records.RECORD.unpack(record)
            if name in self._channels:
                self._messages[name, address] = self._messages.pop((name, address), 0) + 1
        if len(self._messages) > 2 * MAX_CHANNELS:
            self._messages = dict(list(self._messages.items())[-MAX_CHANNELS:])

    def head(self) -> bytes:
        """With the records from `end` on, it is a log again."""
        if self.end == records.HEADER.size:
            return records.header()
        dropped = {
            "note": "dropped",
            "bytes": self.end,
            "steps": [*self._first_steps.values(), *self._last_steps.values()],
            "messages": [[*route, count] for route, count in self._messages.items()],
        }
        notes = [*self._notes, *self._recurring, records.note(dropped)]
        return b"".join([records.header(), *notes, self._text])

    def _add_note(self, note: bytes) -> None:
        text = note.replace(bytes([records.TEXT]), b"")
        if found := MESSAGE_CHANNEL.match(text):
            self._channels.add(int(found[1]))
        (self._recurring if RECURRING_NOTE.match(text) else self._notes).append(note)


class _Followed:
    def __init__(self, log: int) -> None:
        self.stream, self.past = Stream(log), Past()
        # Where each of the latest stretches began.
        self.cuts = collections.deque([Past()], maxlen=STRETCHES + 1)
        self.written = self.past.end

    def follow(self) -> None:
        """It keeps one look behind, as a record that has just appeared may be half written."""
        while block := self.stream.read(self.past.end, min(self.written, self.past.end + BLOCK)):
            self.past.add(block)
        self.written = written_end(self.stream, self.written)


class Recent:
    """Any thread may call it."""

    def __init__(self, exit_file: Path) -> None:
        self._exit_file, self._share = exit_file, MOST_SHARE
        self._added: collections.deque[int] = collections.deque()
        self._logs: dict[str, _Followed] = {}
        self._cut_at = time.monotonic()
        self._lock = threading.Lock()
        self.steps = 0

    def add(self, log: int) -> None:
        """It never waits. The agent's own log comes first."""
        self._added.append(log)

    def follow(self) -> None:
        with self._lock:
            self._follow()

    def since(self, offsets: dict[str, int] | None, share: int) -> Message:
        """What follows those offsets, or a fresh start if there are none or they are too old."""
        with self._lock:
            self._share, ending = share, host.read(str(self._exit_file))
            self._follow()
            logs, known = self._logs, offsets or {}
            fresh = offsets is None or any(
                known[name] < log.cuts[0].end for name, log in logs.items() if name in known
            )
            pieces: dict[str, Any] = {}
            room, more = PIECE, False
            # The agent's log and the exit file go last, or a rank would seem to die without a word.
            for name, log in reversed(list(logs.items())):
                anew = fresh or name not in known
                start = log.cuts[0].end if anew else known[name]
                content = log.stream.read(start, min(log.past.end, start + room))
                room, stop = room - len(content), start + len(content)
                more |= stop < log.past.end
                if anew or content:
                    content = log.cuts[0].head() + content if anew else content
                    pieces[name] = stop, base64.b64encode(content).decode()
            whole = not more and all(log.past.end == log.written for log in logs.values())
            exits = {self._exit_file.name: ending} if ending and whole else {}
            return {"fresh": fresh, "logs": pieces, "exits": exits, "more": more, "whole": whole}

    def _follow(self) -> None:
        while self._added:
            added = self._added.popleft()
            name = os.path.basename(layout.path_of(added))
            if name in self._logs:
                os.close(added)
            else:
                self._logs[name] = _Followed(added)
        logs = self._logs.values()
        for log in logs:
            log.follow()
        self.steps = max((log.past.steps for log in logs), default=0)
        steps = max((log.past.steps - log.cuts[-1].steps for log in logs), default=0)
        long = steps >= STRETCH_STEPS and time.monotonic() >= self._cut_at + STRETCH_S
        if long or sum(log.past.end - log.cuts[-1].end for log in logs) > self._share / STRETCHES:
            self._cut_at = time.monotonic()
            for log in logs:
                log.cuts.append(log.past.copied())
        # After a burst, or if the share has shrunk.
        while sum(log.past.end - log.cuts[0].end for log in logs) > 1.5 * self._share:
            for log in logs:
                if len(log.cuts) > 1:
                    log.cuts.popleft()


def written_end(stream: Stream, known: int) -> int:
    """A mapped log ends in zeros that are yet to be written. Up to `known`, it has none."""
    size = stream.size() // _SIZE * _SIZE
    start = max(known, size - 2 * layout.FRAME)
    kinds = stream.read(start, size)[_SIZE - 1 :: _SIZE]
    return start + len(kinds.rstrip(b"\0")) * _SIZE


def of_kinds(block: bytes, *kinds: int) -> Iterator[bytes]:
    for found in re.finditer(b"[%b]" % re.escape(bytes(kinds)), block[_SIZE - 1 :: _SIZE]):
        yield block[found.start() * _SIZE : found.end() * _SIZE]
