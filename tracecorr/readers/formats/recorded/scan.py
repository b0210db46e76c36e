"""Indexes a log that may still be written, and later takes up only what has been added."""

from __future__ import annotations

import contextlib
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tracecorr.errors import InputError
from tracecorr.readers.formats.recorded.index import BLOCK, Index
from tracecorr.readers.formats.recorded.log_file import LogFile
from tracecorr.readers.formats.recorded.stored import DroppedError
from tracecorr_collectors import records

# In records: how many are scanned at once, and how many of the last may be half written.
CHUNK, UNSETTLED = 64 * BLOCK, 128
# A job may yet write to this many of the zeros at its log's end.
RESERVED = (256 << 10) // records.RECORD_SIZE


class NewerFormatError(InputError):
    def __init__(self, path: Path, version: int) -> None:
        self._given = path, version
        super().__init__(
            f"{path}: run format version {version} is newer than this tracecorr reads "
            f"(up to {records.FORMAT_VERSION}); upgrade tracecorr"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._given


class Scan(NamedTuple):
    """`whole` is of all the log, and `settled` of the blocks that will not change any more."""

    file: LogFile
    version: int
    whole: Index
    settled: Index


def scan(path: Path, earlier: Scan | None) -> Scan:
    while True:
        with contextlib.suppress(DroppedError):
            return _scan(LogFile.of(path), earlier)


def _scan(file: LogFile, earlier: Scan | None) -> Scan:
    length, head = file.size(), file.header()
    if len(head) < records.HEADER.size or not head.startswith(records.MAGIC):
        raise InputError(f"{file.path}: the log is empty or its header is damaged")
    version = records.HEADER.unpack(head)[1]
    if version > records.FORMAT_VERSION:
        raise NewerFormatError(file.path, version)
    known = earlier and _still_kept(file, earlier)
    settled = known.copied() if known and _begins_with(file, known) else Index()
    count = length // records.RECORD_SIZE
    while (at := len(settled.blocks) * BLOCK) + CHUNK + RESERVED + UNSETTLED <= count:
        settled.add(file.rows(at, at + CHUNK))
        if len(settled.blocks) * BLOCK == at:  # the file has shrunk
            break
    rows = file.rows(at, count)
    written = np.flatnonzero(rows["kind"]).max(initial=0)
    until = max(int(written) - UNSETTLED, 0) // BLOCK * BLOCK
    settled.add(rows[:until])
    whole = settled.copied()
    whole.add(rows[until:])
    whole.torn |= length % records.RECORD_SIZE > 0
    return Scan(file, version, whole, settled)


def _still_kept(file: LogFile, earlier: Scan) -> Index | None:
    """What was settled, less the records that have been dropped since."""
    view, before = file.view, earlier.file.view
    if view.cut == before.cut:
        return earlier.settled
    gone = (view.cut - before.shift) // (BLOCK * records.RECORD_SIZE)
    if view.cut < before.cut or gone >= len(earlier.settled.blocks):
        return None
    return earlier.settled.after(file.rows(0, view.head_size // records.RECORD_SIZE), gone)


def _begins_with(file: LogFile, scanned: Index) -> bool:
    """A log only gains records, so its first block and the last that was scanned will do."""
    sums = scanned.blocks["sum"]
    return all(
        zlib.crc32(file.rows(at * BLOCK, (at + 1) * BLOCK).data) == sums[at]
        for at in ({0, len(sums) - 1} if len(sums) else ())
    )
