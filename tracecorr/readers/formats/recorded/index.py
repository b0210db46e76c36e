"""One pass over a log: its notes, its damage, and which block holds which times and steps.

A pass can be taken up again where it stopped, so following a job costs only what is new.
"""

from __future__ import annotations

import copy
import json
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
import numpy.typing as npt

from tracecorr.arrays.columns import FAR, Bools, Ints
from tracecorr.arrays.grouping import among
from tracecorr.readers.formats.recorded.routes import DROPPED, Placed, Routes
from tracecorr_collectors import records

RECORD = np.dtype(
    [
        *[("time", "<i8"), ("a", "<i8"), ("b", "<i8")],
        *[("ref", "<u4"), ("name", "<u2"), ("flags", "u1"), ("kind", "u1")],
    ]
)
# In records.
BLOCK = 2048
# The earliest and latest time that a block's records touch; its lowest and highest step, first as
# the probes saw them and then as the script marked them; and the checksum of its bytes.
BLOCKS = np.dtype(
    [("first_ns", "<i8"), ("last_ns", "<i8"), ("low", "<i8", 2), ("high", "<i8", 2), ("sum", "<u4")]
)
# No record lies further than this after the start of its process, or before it.
MAX_AGE_NS, EARLY_NS = 5 * 366 * 86_400 * 10**9, 10**9
# Of the notes that recur, a log keeps this many when it drops their records.
LAST_NOTES = 16

Rows = npt.NDArray[Any]


class Index:
    def __init__(self) -> None:
        self.notes: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.blocks: Rows = np.empty(0, BLOCKS)
        self.routes = Routes()
        # Whether it has dropped receives from any rank, whose routes are then not known.
        self.lost_count = False
        # If the log lacks its older records: their bytes, and the last step of each kind in them.
        self.dropped_bytes, self.dropped_steps = 0, [-1, -1]
        # The records up to the last that is in use.
        self.used = 0
        self.damaged, self.torn = 0, False
        self.call_failed = False
        self.exit_flags: int | None = None
        # The first and the last of each.
        self.anchors: Rows = np.empty(0, RECORD)
        self.steps: list[Rows] = [self.anchors, self.anchors]
        # The phases that have begun and not ended.
        self.unfinished: Rows = self.anchors
        self.last_sample_ns = -FAR
        # When the host passed the last point that its GPU was seen to reach.
        self.last_mark_ns = -FAR
        self._text = b""
        self._last_is_blank = False

    def copied(self) -> Index:
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        other.notes.update({kind: list(notes) for kind, notes in self.notes.items()})
        return other

    def after(self, head: Rows, gone: int) -> Index:
        """Once `head` has taken the place of so many of its first blocks."""
        start, other = Index(), self.copied()
        start.add(head)
        moved = len(start.blocks) - gone
        other.blocks = np.concatenate([start.blocks, self.blocks[gone:]])
        other.routes = self.routes.after(gone, moved)
        other.used += moved * BLOCK
        other.dropped_bytes, other.dropped_steps = start.dropped_bytes, start.dropped_steps
        other.notes.update({kind: start.notes[kind] for kind in ("dropped", "outline")})
        return other

    def as_head(self, offset: int, more: Rows) -> bytes:
        """What a log needs of these records, which end at that offset, once they are dropped."""
        dropped = {
            "note": "dropped",
            "bytes": offset,
            "steps": np.concatenate(self.steps)[["time", "a", "flags"]].tolist(),
            "messages": [[*route, n] for route, n in self.routes.carried.items() if route[1] >= 0],
            "pending": [[ref, name] for ref, (_, name) in self.routes.pending.items()],
        }
        kept = {kind: own for kind, own in self.notes.items() if kind != "dropped"}
        kept |= {kind: self.notes[kind][-LAST_NOTES:] for kind in ("stacks", "writing")}
        notes = [*self.notes["process"], *(n for k in kept if k != "process" for n in kept[k])]
        rows, width = (
            np.concatenate([self.anchors[:1], self.unfinished, more]),
            records.RECORD_SIZE - 1,
        )
        begun = (self._text[at : at + width] for at in range(0, len(self._text), width))
        return b"".join(
            [
                *map(records.note, [*notes, dropped]),
                rows.tobytes(),
                *(text + bytes([records.TEXT]) for text in begun),
            ]
        )

    @property
    def started_ns(self) -> int:
        started = next(iter(self.notes["process"]), {}).get("started_ns")
        return started if isinstance(started, int) and abs(started) < FAR else 0

    @property
    def damaged_records(self) -> int:
        """A last record with no kind was being written, which is no damage."""
        return self.damaged - self._last_is_blank

    def add(self, rows: Rows) -> None:
        """The records that follow. Only the last that are added may end within a block."""
        if not len(rows):
            return
        offset, kind = len(self.blocks) * BLOCK, rows["kind"].copy()
        is_text = (kind == records.TEXT) | (kind == records.NOTE)
        self._read_notes(rows.compress(is_text))
        good = sound(rows, self.started_ns)
        # Zeros are space that was reserved and never used.
        words = rows.view(np.uint64).reshape(-1, 4).T
        used = np.flatnonzero(words[0] | words[1] | words[2] | words[3])
        if len(used):
            self.used = offset + int(used[-1]) + 1
            self.damaged += len(used) - int(good.sum()) - int(is_text.sum())
            self.torn = kind[used[-1]] in (0, records.TEXT)
            self._last_is_blank = bool(kind[used[-1]] == 0)
        kind[~good] = 0
        self._note_ends(rows, kind)
        if self.routes.channels:
            numbers = len(self.blocks) + np.arange(len(rows) // BLOCK + 1)
            self.routes.add(*communications(rows, kind, numbers))
        self.blocks = np.concatenate([self.blocks, _blocks(rows, kind)])

    def _read_notes(self, text: Rows) -> None:
        pieces, first = text.view(np.uint8).reshape(-1, records.RECORD_SIZE)[:, :-1], 0
        for last in np.flatnonzero(text["kind"] == records.NOTE).tolist():
            content, self._text = self._text + pieces[first : last + 1].tobytes(), b""
            first = last + 1
            try:
                note = json.loads(content)
                self.notes[note["note"]].append(note)
                if note["note"] == "dropped":
                    self._resume(note)
            except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
                self.damaged += 1
                continue
            named = note.get("value") if type(note.get("id")) is int else None
            if isinstance(named, dict) and named.get("op") in ("send", "recv"):
                self.routes.channels.append(note["id"] & records.MAX_NAMES)
        self._text += pieces[first:].tobytes()

    def _resume(self, dropped: dict[str, Any]) -> None:
        """All records before this note are gone, but for notes. It says what they added up to."""
        self.dropped_bytes = max(int(dropped["bytes"]), 1)
        carried = {(int(name), int(to)): int(n) for name, to, n in dropped["messages"]}
        self.routes.carried = carried
        for ref, name in dropped.get("pending", ()):
            self.routes.pending[int(ref) % (1 << 32)] = DROPPED, int(name)
            self.routes.before.setdefault(DROPPED, {})
        self.lost_count |= any(to < 0 for _, to in carried)
        ends = [
            (time, step, 0, 0, 0, flags, records.STEP) for time, step, flags in dropped["steps"]
        ]
        rows = np.array(ends, RECORD)
        self._note_ends(rows, np.where(sound(rows, self.started_ns), rows["kind"], 0))
        self.dropped_steps = [int(own["a"].max(initial=-1)) for own in self.steps]

    def _note_ends(self, rows: Rows, kind: Ints) -> None:
        if len(exits := rows["flags"][kind == records.EXIT]):
            self.exit_flags = int(exits[-1])
        ends = (kind == records.DONE) | (kind == records.AWAIT)
        self.call_failed |= bool((ends & (rows["flags"] & records.FAILED > 0)).any())
        self.anchors = _ends(self.anchors, rows.compress(kind == records.CLOCK))
        steps = rows.compress(kind == records.STEP)
        marked = steps["flags"] & records.MANUAL
        self.steps = [_ends(own, steps.compress(marked == at)) for at, own in enumerate(self.steps)]
        begun = np.concatenate([self.unfinished, rows.compress(kind == records.BEGIN)])
        self.unfinished = begun.compress(~among(begun["time"], rows["a"][kind == records.END]))
        samples = rows["time"][kind == records.SAMPLE]
        self.last_sample_ns = int(samples.max(initial=self.last_sample_ns))
        self.last_mark_ns = int(rows["time"][kind == records.DEVICE].max(initial=self.last_mark_ns))


def communications(rows: Rows, kind: Ints, blocks: Ints) -> tuple[Placed, Placed]:
    """The issues and the waits among the records of these blocks."""
    issues, awaits = ((kind == each).nonzero()[0] for each in (records.ISSUE, records.AWAIT))
    return (
        Placed(rows.take(issues), blocks[issues // BLOCK]),
        Placed(rows.take(awaits), blocks[awaits // BLOCK]),
    )


def sound(rows: Rows, started_ns: int) -> Bools:
    """The records, other than text, that can be what they claim."""
    kind, time, a = (rows[field].copy() for field in ("kind", "time", "a"))
    earliest = started_ns - EARLY_NS
    timely = (time >= earliest) & (time < started_ns + MAX_AGE_NS)
    timely &= ~is_span(kind) | ((a >= earliest) & (a <= time))
    timely &= (kind != records.STEP) | ((a >= 0) & (a < 1 << 40))
    found: Bools = (kind >= records.CLOCK) & (kind <= records.LAST_KIND) & timely
    return found


def begin(rows: Rows, kind: Ints) -> Ints:
    """The earliest time that each record touches."""
    return np.where(is_span(kind), rows["a"], rows["time"])


def is_span(kind: Ints) -> Bools:
    found: Bools = (kind == records.END) | (kind == records.AWAIT)
    return found


def _ends(known: Rows, more: Rows) -> Rows:
    return (
        np.concatenate([known[:1] if len(known) else more[:1], more[-1:]]) if len(more) else known
    )


def _blocks(rows: Rows, kind: Ints) -> Rows:
    edges = np.arange(0, len(rows), BLOCK)
    blocks = np.empty(len(edges), BLOCKS)
    blocks["first_ns"] = np.minimum.reduceat(np.where(kind > 0, begin(rows, kind), FAR), edges)
    blocks["last_ns"] = np.maximum.reduceat(np.where(kind > 0, rows["time"], -FAR), edges)
    blocks["sum"] = [zlib.crc32(rows[at : at + BLOCK].data) for at in edges.tolist()]
    blocks["low"], blocks["high"] = FAR, -FAR
    steps = np.flatnonzero(kind == records.STEP)
    cells = steps // BLOCK, rows["flags"][steps] & records.MANUAL
    np.minimum.at(blocks["low"], cells, rows["a"][steps])
    np.maximum.at(blocks["high"], cells, rows["a"][steps])
    return blocks
