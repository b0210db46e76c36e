"""The part of a log that tells what is pending. Its size and cost do not grow with the log's."""

from __future__ import annotations

import collections
import copy
import math
import os
import re
from typing import Any, Iterable, Iterator, Tuple

from .. import records
from ..storage import layout
from ..storage.stream import Stream

BLOCK = 1 << 20
LAST_RECORDS = 1024
# A GPU is known to have stopped only a second later, so the end of the log is left unsummarised.
UNSETTLED = 2 << 20
# Every tag of a send is a channel, and some jobs never use one twice.
MAX_CHANNELS = 1 << 15
LAST_NOTES = 16
LAST_FRAMES = 8192

_QUEUED = (records.BEGIN, records.END, records.STEP, records.ISSUE, records.DONE, records.AWAIT)
_UNNEEDED = (0, records.SAMPLE, records.PROBE, records.LENGTHS)

Row = Tuple[int, ...]
MESSAGE_CHANNEL = re.compile(rb'{"note":"name","id":(\d+),"value":{"op":"(?:send|recv)"')
RECURRING_NOTE = re.compile(rb'{"note":"(stacks|writing)"')


class Excerpt:
    """Summarises a log while it grows."""

    def __init__(self, log: int) -> None:
        self.log = log
        self.name = os.path.basename(layout.path_of(log))
        self._stream = Stream(log)
        self._summary = _Summary()
        self._settled = self._followed = records.HEADER.size

    def follow(self) -> None:
        # A mapped log ends in zeros that are yet to be written, which the margin covers too.
        until = self._stream.size() - UNSETTLED
        if self._settled + BLOCK > until or until == self._followed:
            return
        self._followed = until
        latest = self._stream.read(until - until % records.RECORD_SIZE, until + UNSETTLED)
        kinds = latest[records.RECORD_SIZE - 1 :: records.RECORD_SIZE]
        stopped = kinds.rfind(records.BEHIND) > kinds.rfind(records.DEVICE)
        while self._settled + BLOCK <= until and not stopped:
            self._summary.add(_rows(self._stream.read(self._settled, self._settled + BLOCK)))
            self._settled += BLOCK

    def content(self) -> bytes:
        """A log again: its notes, last records and open phases, and each channel's last use."""
        self.follow()
        summary = self._summary.copied()
        rest = self._stream.read(self._settled, self._stream.size())
        summary.add(_reached(list(_rows(rest))))
        return summary.as_log()


class _Summary:
    def __init__(self) -> None:
        self._notes: list[bytes] = []
        self._recurring: collections.deque[bytes] = collections.deque(maxlen=LAST_NOTES)
        self._text = bytearray()
        self._tail: collections.deque[Row] = collections.deque(maxlen=LAST_RECORDS)
        self._step: list[Row] = []
        # What the last samples of stacks refer to.
        self._frames: collections.deque[Row] = collections.deque(maxlen=LAST_FRAMES)
        self._begun: dict[int, Row] = {}
        # By channel and address, oldest first: how often it was used, and by which operation last.
        self._uses: dict[tuple[int, int], tuple[int, int]] = {}
        self._operations: dict[int, tuple[Row, ...]] = {}
        self._ordinals: dict[int, int] = {}
        self._messages: set[int] = set()
        # When the GPU reached each point, by the host's time there.
        self._marks: dict[int, Row] = {}
        # How many operations and marks may gather before the needless ones are forgotten.
        self._room = 2 * LAST_RECORDS

    def copied(self) -> _Summary:
        other = _Summary()
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            kind = row[-1]
            if kind in _UNNEEDED:
                continue
            time, a, b, ref, name, flags, _ = row
            if kind == records.ISSUE:
                self._issue(row, ref, name, b)
            elif kind in (records.DONE, records.AWAIT):
                if ref in self._operations:
                    self._operations[ref] += (row,)
                    if kind == records.AWAIT and b >= 0 and ref not in self._ordinals:
                        self._count(ref, self._operations[ref][0][4], b)  # a receive from any rank
            elif kind == records.DEVICE:
                if not flags & records.TWIN:
                    self._marks[time] = row
            elif kind == records.BEGIN:
                self._begun[time] = row
            elif kind in (records.FRAME, records.WORDS):
                self._frames.append(row)
                while self._frames[0][0] < time - 2 * records.STACK_EPOCH_NS:
                    self._frames.popleft()
            elif kind in (records.TEXT, records.NOTE):
                self._note(row)
            else:
                if kind == records.END:
                    self._begun.pop(a, None)
                elif kind == records.STEP:
                    self._step = [row]
                self._tail.append(row)
            if len(self._operations) + len(self._marks) > self._room:
                self._forget()

    def as_log(self) -> bytes:
        self._forget()
        rows = [*self._frames, *self._rows(), *self._marks.values()]
        return b"".join(
            [
                *(records.header(), *self._notes, *self._recurring),
                *(records.RECORD.pack(*row) for row in rows),
                records.note({"note": "excerpt", "ordinals": list(self._ordinals.items())}),
            ]
        )

    def _rows(self) -> list[Row]:
        step = [row for row in self._step if row not in self._tail]
        operations = (row for rows in self._operations.values() for row in rows)
        return [*self._begun.values(), *step, *self._tail, *operations]

    def _note(self, row: Row) -> None:
        self._text += records.RECORD.pack(*row)
        if row[-1] == records.NOTE:
            note, self._text = bytes(self._text), bytearray()
            text = note.replace(bytes([records.TEXT]), b"")
            if found := MESSAGE_CHANNEL.match(text):
                self._messages.add(int(found[1]))
            (self._recurring if RECURRING_NOTE.match(text) else self._notes).append(note)

    def _issue(self, row: Row, ref: int, name: int, order: int) -> None:
        self._operations[ref] = (row,)
        if name not in self._messages or order >= 0:
            self._count(ref, name, order if name in self._messages else 0)

    def _count(self, ref: int, name: int, address: int) -> None:
        self._ordinals[ref] = uses = self._uses.pop((name, address), (0, 0))[0]
        self._uses[name, address] = uses + 1, ref

    def _forget(self) -> None:
        self._uses = dict(_last(self._uses.items(), MAX_CHANNELS))
        needed = {ref for _, ref in self._uses.values()}.union(_last(self._operations))
        self._operations = {ref: rows for ref, rows in self._operations.items() if ref in needed}
        self._ordinals = {ref: count for ref, count in self._ordinals.items() if ref in needed}
        times = {time for row in self._rows() for time in row[:2]}.union(_last(self._marks))
        self._marks = {time: row for time, row in self._marks.items() if time in times}
        self._room = 2 * (len(self._operations) + len(self._marks)) + LAST_RECORDS


def _last(items: Iterable[Any], count: int | None = None) -> list[Any]:
    return list(items)[-(count or LAST_RECORDS) :]


def _reached(rows: list[Row]) -> list[Row]:
    """Without what the host has queued behind a GPU that stopped, which may be many steps."""
    stuck = math.inf
    for _, a, *_, kind in rows:
        if kind in (records.BEHIND, records.DEVICE):
            stuck = a if kind == records.BEHIND and a else math.inf
    overtaken = {row[0] for row in rows if row[-1] == records.DEVICE}  # on side streams
    overtaken |= {row[0] for row in rows if row[-2] & records.RECALLED}
    return [row for row in rows if row[-1] not in _QUEUED or row[0] < stuck or row[0] in overtaken]


def _rows(block: bytes) -> Iterator[Row]:
    return records.RECORD.iter_unpack(block[: len(block) - len(block) % records.RECORD_SIZE])
