"""Deletes a log's older records. It may be killed at any moment, and readers may be at work.

A head stands for all before its cut, so the latest is the only one that counts, and it is on the
disk before anything goes. Two processes that drop from one log thus do each other no harm.
"""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracecorr.readers.formats.recorded import stored
from tracecorr.readers.formats.recorded.index import RECORD, Index
from tracecorr.readers.formats.recorded.log import Log
from tracecorr_collectors import records
from tracecorr_collectors.storage import files, layout, stream

PIECE = 4 << 20


def drop(needed: Log, outline: Callable[[], dict[str, Any]] = dict) -> bool:
    """The whole files before that part of the log, if any. Raises OSError, or InputError."""
    view, folder = needed.view, os.fspath(stored.parts(needed.view.log))
    stops = dict(_files(view))
    # The agent may still be reading the last segment's worth, and the end tells how a rank ended.
    margin = max(os.stat(view.log).st_size, layout.FRAME)
    most = min(needed.first_offset(), stored.size(view.log) - margin)
    cut = max([view.cut, *(stop for stop in stops.values() if stop <= most)])
    if cut > view.cut:
        head = gzip.compress(_head(view, cut, outline()), mtime=0)
        files.write(layout.numbered(folder, cut, layout.HEAD_SUFFIX), head)
    for older in layout.numbers(stream.names_in(folder), layout.HEAD_SUFFIX):
        stops[layout.numbered(folder, older, layout.HEAD_SUFFIX)] = older + 1
    gone = [file for file, stop in stops.items() if stop <= cut]
    for file in gone:
        files.remove(file)
    return bool(gone)


def _files(view: stored.View) -> Iterator[tuple[str, int]]:
    """Each pack and segment, and the offset that it has room up to."""
    folder, first = os.fspath(stored.parts(view.log)), os.stat(view.log).st_size
    names = stream.names_in(folder) if stream.goes_on(first) else []
    for frames in layout.packs(names):
        yield layout.pack(folder, frames), frames.stop * layout.FRAME
    if first in layout.CLOSED_SIZES:
        for number in layout.numbers(names, layout.SEGMENT_SUFFIX):
            yield layout.segment(folder, number), (number + 1) * (first - 1)


def _head(view: stored.View, cut: int, outline: dict[str, Any]) -> bytes:
    scanned, header, stop = Index(), view.read(0, records.HEADER.size), cut - view.shift
    frames = np.empty(0, RECORD)
    for at in range(0, stop, PIECE):
        rows = np.frombuffer(view.read(at, min(at + PIECE, stop)), RECORD).copy()
        if not at:
            rows[:1] = 0
        scanned.add(rows)
        # The stacks that follow are made of these.
        frames = np.append(frames, rows[np.isin(rows["kind"], (records.FRAME, records.WORDS))])
        frames = frames[frames["time"] >= scanned.blocks["last_ns"].max() - records.STACK_EPOCH_NS]
    if outline:
        scanned.notes["outline"] = [{"note": "outline", **outline}]
    return header + scanned.as_head(cut, frames)
