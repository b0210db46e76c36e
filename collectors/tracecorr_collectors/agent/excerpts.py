"""The part of a log that tells what is pending, small enough to send to another host."""

from __future__ import annotations

import collections
import math
import os
import re
from typing import Iterator, Tuple

from .. import records

BLOCK = 1 << 20
LAST_RECORDS = 1024

_QUEUED = (records.BEGIN, records.END, records.STEP, records.ISSUE, records.DONE, records.AWAIT)

Row = Tuple[int, ...]
_MESSAGE_CHANNEL = re.compile(rb'{"note":"name","id":(\d+),"value":{"op":"(?:send|recv)"')


def of(log: int) -> bytes:
    """A log again: its notes, last records and open phases, and each channel's last use."""
    notes: list[Row] = []
    text = b""
    tail: collections.deque[Row] = collections.deque(maxlen=LAST_RECORDS)
    step: list[Row] = []
    begun: dict[int, Row] = {}
    # By channel and address: how often it was used, and by which operation last.
    uses: collections.Counter[tuple[int, int]] = collections.Counter()
    last: dict[tuple[int, int], int] = {}
    kept: dict[int, list[Row]] = {}
    ordinals: dict[int, int] = {}
    messages: set[int] = set()
    recent: collections.deque[int] = collections.deque()
    # When the GPU reached each point, by the host's time there.
    marks: dict[int, Row] = {}
    stuck, overtaken = _stuck_gpu(log)

    def count(ref: int, name: int, address: int) -> None:
        ordinals[ref] = uses[name, address]
        uses[name, address] += 1
        last[name, address] = ref

    for row in _rows(log):
        time, a, b, ref, name, flags, kind = row
        if kind in (records.TEXT, records.NOTE):
            notes.append(row)
            text += records.RECORD.pack(*row)[:-1]
            if kind == records.NOTE:
                if found := _MESSAGE_CHANNEL.match(text):
                    messages.add(int(found[1]))
                text = b""
        elif kind == records.DEVICE:
            if not flags & records.TWIN:
                marks[time] = row
            if len(marks) >= 16 * LAST_RECORDS:
                marks = _needed(marks, [*begun.values(), *step, *tail], kept)
        elif kind in _QUEUED and time >= stuck and time not in overtaken:
            continue  # the host may be many steps ahead, and they would push the rest out
        elif kind == records.ISSUE:
            kept[ref] = [row]
            recent.append(ref)
            if name not in messages or b >= 0:
                count(ref, name, b if name in messages else 0)
            if len(recent) >= 4 * LAST_RECORDS:
                needed = {*last.values(), *list(recent)[-LAST_RECORDS:]}
                kept = {ref: rows for ref, rows in kept.items() if ref in needed}
                ordinals = {ref: ordinals[ref] for ref in needed if ref in ordinals}
                recent.clear()
        elif kind in (records.DONE, records.AWAIT):
            if ref in kept:
                kept[ref].append(row)
                if kind == records.AWAIT and b >= 0 and ref not in ordinals:
                    count(ref, kept[ref][0][4], b)  # a receive from any rank
        elif kind == records.BEGIN:
            begun[time] = row
        elif kind and kind not in (records.SAMPLE, records.PROBE, records.LENGTHS):
            if kind == records.END:
                begun.pop(a, None)
            if kind == records.STEP:
                step = [row]
            tail.append(row)
    rows = [*notes, *begun.values(), *(row for row in step if row not in tail), *tail]
    rows += [row for each in kept.values() for row in each]
    rows += _needed(marks, rows, {}).values()
    return b"".join(
        [
            records.header(),
            *(records.RECORD.pack(*row) for row in rows),
            records.note({"note": "excerpt", "ordinals": list(ordinals.items())}),
        ]
    )


def _stuck_gpu(log: int) -> tuple[float, set[int]]:
    """The first point that a stopped GPU has not reached, and later ones that side streams have."""
    stuck = math.inf
    reached: collections.deque[int] = collections.deque(maxlen=4 * LAST_RECORDS)
    for time, a, *_, kind in _rows(log):
        if kind == records.BEHIND:
            stuck = a or math.inf
        elif kind == records.DEVICE:
            stuck = math.inf
            reached.append(time)
    return stuck, set(reached)


def _needed(marks: dict[int, Row], rows: list[Row], kept: dict[int, list[Row]]) -> dict[int, Row]:
    """The marks of these rows' times, and the latest ones."""
    rows = [*rows, *(row for each in kept.values() for row in each)]
    times = {time for row in rows for time in row[:2]}.union(list(marks)[-LAST_RECORDS:])
    return {time: row for time, row in marks.items() if time in times}


def _rows(log: int) -> Iterator[Row]:
    size = records.RECORD_SIZE
    for at in range(records.HEADER.size, os.fstat(log).st_size, BLOCK):
        block = os.pread(log, BLOCK, at)
        yield from records.RECORD.iter_unpack(block[: len(block) // size * size])
