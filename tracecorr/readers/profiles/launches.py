"""Ties each GPU event to the call, operator, phase and step that launched it, slice by slice."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracecorr.arrays.columns import NULL, Ints
from tracecorr.arrays.grouping import find, pick
from tracecorr.arrays.intervals import Axis, depths
from tracecorr.readers.profiles.events import Events
from tracecorr.readers.profiles.spill import Slice
from tracecorr.readers.profiles.vocabulary import Kind

CALL = np.dtype([("correlation", "i8"), ("start", "i8"), ("track", "i8"), ("operator", "i8")])
# Far more calls than a host can make while one kernel waits in the GPU's queue.
MAX_PENDING_CALLS = 200_000


class Origins(NamedTuple):
    """For each event of a slice. For a host event, `launch` is its own start."""

    parent: Ints
    operator: Ints
    launch: Ints
    launch_track: Ints


class OriginFinder:
    def __init__(self) -> None:
        self._calls = np.empty(0, CALL)

    def find(self, piece: Slice) -> Origins:
        events = piece.events
        kind = events["kind"]
        parent = _parents(events)
        operator = pick(events["name"], parent, -1).astype(np.int64)
        # A driver call may sit inside a runtime call.
        operator = np.where(pick(kind, parent, 0) == Kind.RUNTIME, pick(operator, parent), operator)

        rows = np.flatnonzero(piece.fresh & (kind == Kind.RUNTIME) & (events["correlation"] > 0))
        calls = np.empty(len(rows), CALL)
        for field in ("correlation", "start", "track"):
            calls[field] = events[field][rows]
        calls["operator"] = operator[rows]
        calls = np.concatenate([self._calls, calls])
        self._calls = calls[-MAX_PENDING_CALLS:].copy()

        gpu = np.flatnonzero(kind >= Kind.KERNEL)
        order = np.argsort(calls["correlation"], kind="stable")
        call = pick(order, find(calls["correlation"][order], events["correlation"][gpu]), -1)
        launch, track = events["start"].copy(), events["track"].astype(np.int64)
        launch[gpu], track[gpu] = pick(calls["start"], call, NULL), pick(calls["track"], call, -1)
        operator[gpu] = pick(calls["operator"], call, -1)
        return Origins(parent, operator, launch, track)


def _parents(events: Events) -> Ints:
    """The operator or runtime call that directly holds each one of those, or -1."""
    parent = np.full(len(events), -1)
    rows = np.flatnonzero((events["kind"] == Kind.OPERATOR) | (events["kind"] == Kind.RUNTIME))
    if not len(rows):
        return parent
    rows = rows[np.argsort(events["track"][rows], kind="stable")]
    start, end = events["start"][rows], events["end"][rows]
    thread = np.unique(events["track"][rows], return_inverse=True)[1]
    axis = Axis(np.full(thread[-1] + 1, start.min()), np.full(thread[-1] + 1, end.max() + 1))
    start, end = axis.place(thread, start), axis.place(thread, np.maximum(end, start + 1))
    position = np.arange(len(rows))
    depth = depths(start, end)
    # The parent is the last span, one level up, that began earlier.
    levels = np.sort(depth * len(rows) + position)
    above = pick(levels, np.searchsorted(levels, (depth - 1) * len(rows) + position) - 1, 0)
    above %= len(rows)
    holds = (depth > 0) & (above < position) & (end[above] > start)
    parent[rows[holds]] = rows[above[holds]]
    return parent
