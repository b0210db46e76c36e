"""One location's events as arrays. The library hands them over one call at a time."""

from __future__ import annotations

import enum
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from tracecorr.readers.formats.otf2 import files, library
from tracecorr.readers.formats.otf2.definitions import STREAM, Definitions, Location

BATCH = 1 << 16
# In place of a region, for a copy on an accelerator's stream.
COPY = 1 << 32
_NO_MESSAGE = (1 << 64) - 1
_DOUBLE, _INT64, _MEASUREMENT_OFF = 10, 8, 2

# How a region ended: by its Leave, by an outer region's, or not before the events did.
LEFT, SKIPPED, OPEN = range(3)
Mark = enum.IntEnum(
    "Mark",
    "SEND RECV COLLECTIVE ISEND IRECV ICOLLECTIVE SENT RECEIVED COLLECTED CANCELLED "
    "OFF ON FLUSH STRAY_LEAVE CUT",
)
# `id` counts the Enters from 1, and `parent` and `call` are such ids, or 0.
_FIELDS = {
    "spans": "id parent region start end ending",
    "marks": "kind time call request comm peer tag sent received op since",
    "samples": "time metric member type bits",
}
_TYPES = {name: np.dtype([(f, "i8") for f in own.split()]) for name, own in _FIELDS.items()}
Rows = npt.NDArray[Any]
NONE = tuple(np.empty(0, kind) for kind in _TYPES.values())


def read(anchor: Path, location: Location, definitions: Definitions, scratch: Path) -> str | None:
    """Leaves the events in `scratch`. Returns why the reading stopped early, if it did."""
    path = files.of_location(anchor, location.ref, ".evt")
    size = files.size(path) or 0

    def work(otf2: Any, reader: Any) -> None:
        otf2.Reader_SelectLocation(reader, location.ref)
        otf2.Reader_OpenEvtFiles(reader)
        own = otf2.Reader_GetEvtReader(reader, location.ref)
        if path.with_suffix(".def").exists():  # they map its numbers and correct its clock
            otf2.Reader_OpenDefFiles(reader)
            local = otf2.Reader_GetDefReader(reader, location.ref)
            otf2.Reader_ReadAllLocalDefinitions(reader, local)
        listener = _Listener(definitions.contexts, location.type == STREAM, scratch)
        handle = library.listen(otf2, "Evt", listener.callbacks)
        otf2.Reader_RegisterEvtCallbacks(reader, own, handle, None)
        whole = files.events_before_cut(path, otf2.Reader_GetChunkSize(reader)[0])
        left = size if whole is None else min(whole, size)
        try:
            while left and otf2.Reader_ReadLocalEvents(reader, own, min(left, BATCH)) == BATCH:
                left -= BATCH
                listener.flush()
        finally:
            listener.close(cut=whole is not None)

    return library.isolated(anchor, size, work)


def collect(scratch: Path) -> tuple[Rows, Rows, Rows]:
    """The spans, marks and samples that `read` left. Times are still in ticks."""
    spans, marks, samples = (_taken(scratch / name, own) for name, own in _TYPES.items())
    return spans[np.argsort(spans["id"])], marks, samples


def _taken(path: Path, kind: np.dtype[Any]) -> Rows:
    rows = np.fromfile(path, kind) if path.exists() else np.empty(0, kind)
    path.unlink(missing_ok=True)
    return rows


class _Listener:
    """Each callback gets the location, time, position, user data and attributes first."""

    def __init__(self, contexts: dict[int, int], on_stream: bool, scratch: Path) -> None:
        self._scratch, self._rows = scratch, {name: array("Q") for name in _FIELDS}
        self._spans, self._marks, self._samples = self._rows.values()
        self._stack: list[tuple[int, int, int, int]] = [(0, 0, -1, 0)]
        self._entered = self._time = self._begun = 0
        self._probed: dict[int, tuple[int, int, int]] = {}
        self._claimed: dict[int, tuple[int, int, int]] = {}
        self._copies: dict[int, int] = {}
        mark = self._mark
        self.callbacks: dict[str, Callable[..., None]] = {
            "Enter": self._enter,
            "Leave": self._leave,
            "CallingContextEnter": lambda *a: self._enter(*a[:5], contexts.get(a[5], COPY + 1)),
            "CallingContextLeave": lambda *a: self._leave(*a[:5], contexts.get(a[5], COPY + 1)),
            "MpiSend": lambda *a: self._message(Mark.SEND, a[1], *a[5:]),
            "MpiRecv": lambda *a: self._message(Mark.RECV, a[1], *a[5:]),
            "MpiIsend": lambda *a: self._message(Mark.ISEND, a[1], *a[5:]),
            "MpiIrecv": lambda *a: self._message(Mark.RECEIVED, a[1], *a[5:]),
            "MpiIsendComplete": lambda *a: mark(Mark.SENT, a[1], a[5]),
            "MpiIrecvRequest": lambda *a: mark(Mark.IRECV, a[1], a[5]),
            "MpiRequestCancelled": lambda *a: mark(Mark.CANCELLED, a[1], a[5]),
            "MpiProbe": self._probe,
            "MpiMrecv": lambda *a: self._claim(self._probed, Mark.RECV, a[1], *a[5:]),
            "MpiImrecvRequest": self._claim_later,
            "MpiImrecv": lambda *a: self._claim(self._claimed, Mark.RECEIVED, a[1], *a[5:]),
            "MpiCollectiveBegin": self._begin,
            "MpiCollectiveEnd": lambda *a: self._collective(Mark.COLLECTIVE, a[1], *a[5:]),
            "NonBlockingCollectiveRequest": lambda *a: mark(Mark.ICOLLECTIVE, a[1], a[5]),
            "NonBlockingCollectiveComplete": lambda *a: self._collective(
                Mark.COLLECTED, a[1], *a[5:]
            ),
            "MeasurementOnOff": lambda *a: mark(
                Mark.OFF if a[5].value == _MEASUREMENT_OFF else Mark.ON, a[1]
            ),
            "BufferFlush": lambda *a: mark(Mark.FLUSH, a[5], since=a[1]),
            "Metric": self._metric,
        }
        if on_stream:  # Score-P writes a copy as a one-sided transfer
            self.callbacks["RmaPut"] = lambda *a: self._copies.update({a[-1]: a[1]})
            self.callbacks["RmaGet"] = lambda *a: self._copies.update({a[-1]: a[1]})
            self.callbacks["RmaOpCompleteBlocking"] = self._copied

    def flush(self) -> None:
        for name, rows in self._rows.items():
            with open(self._scratch / name, "ab") as file:
                rows.tofile(file)
            del rows[:]

    def close(self, cut: bool) -> None:
        while len(self._stack) > 1:
            self._spans.extend((*self._stack.pop(), self._time, OPEN))
        if cut:
            self._mark(Mark.CUT, self._time)
        self.flush()

    def _enter(self, *event: Any) -> None:
        self._entered += 1
        self._time = event[1]
        self._stack.append((self._entered, self._stack[-1][0], event[5], event[1]))

    def _leave(self, *event: Any) -> None:
        stack, region = self._stack, event[5]
        self._time = time = event[1]
        if stack[-1][2] != region:
            if all(each[2] != region for each in stack):
                self._mark(Mark.STRAY_LEAVE, time)
                return
            while stack[-1][2] != region:
                self._spans.extend((*stack.pop(), time, SKIPPED))
        self._spans.extend((*stack.pop(), time, LEFT))

    def _mark(self, kind: int, time: int, request: int = 0, *fields: int, since: int = 0) -> None:
        self._time = time
        row = (kind, time, self._stack[-1][0], request, *(fields or (0,) * 6), since or time)
        self._marks.extend(row)

    def _message(
        self, kind: int, time: int, peer: int, comm: int, tag: int, size: int, request: int = 0
    ) -> None:
        self._mark(kind, time, request, comm, peer, tag, size, size, 0)

    def _begin(self, *event: Any) -> None:
        self._begun = event[1]

    def _collective(self, kind: int, time: int, op: Any, *fields: int) -> None:
        comm, root, sent, received, request = (*fields, 0)[:5]
        since, self._begun = self._begun, 0
        self._mark(kind, time, request, comm, root, 0, sent, received, op.value, since=since)

    def _probe(self, *event: Any) -> None:
        if event[8] != _NO_MESSAGE:
            self._probed[event[8]] = event[5:8]

    def _claim_later(self, *event: Any) -> None:
        if event[5] in self._probed:
            self._claimed[event[6]] = self._probed.pop(event[5])
        self._mark(Mark.IRECV, event[1], event[6])

    def _claim(
        self, known: dict[int, tuple[int, int, int]], kind: int, time: int, key: int, size: int
    ) -> None:
        if key in known:
            self._message(kind, time, *known.pop(key), size, key)

    def _copied(self, *event: Any) -> None:
        if event[-1] in self._copies:
            self._entered += 1
            self._spans.extend((self._entered, 0, COPY, self._copies.pop(event[-1]), event[1], 0))

    def _metric(self, *event: Any) -> None:
        for member, (kind, value) in enumerate(zip(event[6], event[7], strict=True)):
            self._samples.extend((event[1], event[5], member, kind.value, value.unsigned_int))


def values(samples: Rows) -> npt.NDArray[np.float64]:
    bits, kind = np.ascontiguousarray(samples["bits"]), samples["type"]
    whole = np.where(kind == _INT64, bits, bits.view(np.uint64))
    return np.where(kind == _DOUBLE, bits.view(np.float64), whole)
