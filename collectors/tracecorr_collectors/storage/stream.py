"""A log as one stream of bytes, even while it is being written, rotated and packed."""

from __future__ import annotations

import contextlib
import errno
import io
import os
from typing import Callable, Iterator

from .. import records
from . import frames, layout
from .layout import FRAME, SLOT

# What stands for a lost byte. It makes records of an unknown kind, which readers count as damaged.
LOST = b"\xff"
# A file server says ESTALE of a file that another host has unlinked.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


class Stream:
    """`log` is the open first segment. Without a `path`, it is looked up when it is needed."""

    def __init__(
        self, log: int, path: str = "", decode: Callable[[bytes], bytes] = frames.decode
    ) -> None:
        self._log, self._path, self._decode = log, path, decode

    def size(self) -> int:
        """A log whose last segments are missing ends in one lost record."""
        first = os.fstat(self._log).st_size
        return self._parts(first).end() if goes_on(first) else first

    def read(self, start: int, stop: int) -> bytes:
        """Fewer bytes only where the log ends."""
        first = os.fstat(self._log).st_size
        if not goes_on(first):
            return _pread(self._log, start, min(stop, first))
        own = _segment_size(first)
        pieces, at = [_pread(self._log, start, min(stop, own))], max(start, own)
        if at >= stop:
            return pieces[0]
        parts = self._parts(first)
        stop = min(stop, parts.length or stop)
        while at < stop:
            until = min(stop, at - at % FRAME + FRAME)
            pieces.append(parts.read(at, until))
            if len(pieces[-1]) < until - at:
                break
            at = until
        return b"".join(pieces)

    def _parts(self, first: int) -> _Parts:
        folder = parts_of(self._path or layout.path_of(self._log))
        return _Parts(folder, _segment_size(first), self._decode)


def goes_on(first: int) -> bool:
    """Whether a log whose first file has this size has parts."""
    return first in layout.CLOSED_SIZES or first == layout.SEALED_SIZE


def parts_of(log: str) -> str:
    linked = os.path.islink(log) and not os.path.isdir(layout.parts(log))
    return layout.parts(os.path.realpath(log) if linked else log)


def names_in(folder: str) -> list[str]:
    with _unless_gone():
        return sorted(os.listdir(folder))
    return []


def _segment_size(first: int) -> int:
    """0 for a sealed log, which has no segments."""
    return 0 if first == layout.SEALED_SIZE else first - 1


class _Parts:
    """Relies on three orders: a segment's successor exists before it is closed, its frames are in
    their pack before it is unlinked, and the last one is packed after the length is put down.
    """

    def __init__(self, folder: str, segment_size: int, decode: Callable[[bytes], bytes]) -> None:
        self._folder, self._segment_size, self._decode = folder, segment_size, decode
        self._list()

    def end(self) -> int:
        while not self.length:
            before, last = self._names, layout.last(self._names, layout.SEGMENT_SUFFIX)
            start = last * self._segment_size
            size = _size(layout.segment(self._folder, last)) if start else -1
            # A copy of a live run can hold the start of a segment that has since been packed.
            if 0 <= size <= self._segment_size and not any(self._slots(start // FRAME)):
                return start + size
            self._list()
            if self._names == before:  # so it is no rotation that we ran into
                closed = start + self._segment_size
                return max(closed, self._packed_end()) + records.RECORD_SIZE
        return self.length

    def read(self, start: int, stop: int) -> bytes:
        """From within one frame."""
        found = self._stored(start, stop)
        if len(found) == stop - start:
            return found
        # Bytes are lost only if they are missing once the log is known to go on.
        self._list()
        end = self.end()
        if end <= start + len(found):
            return found
        self._list()
        found = self._stored(start, stop)
        if end < stop + FRAME:  # closing a log cuts its unused space off
            end = min(end, self.end())
        return found.ljust(min(stop, end) - start, LOST)

    def _stored(self, start: int, stop: int) -> bytes:
        if (found := self._packed(start, stop)) or not self._segment_size:
            return found
        number, at = divmod(start, self._segment_size)
        if found := _read(layout.segment(self._folder, number), at, at + stop - start):
            return found
        self._list()
        return self._packed(start, stop)

    def _packed(self, start: int, stop: int) -> bytes:
        number, at = divmod(start, FRAME)
        for pack, offset, length, checksum in self._slots(number):
            if length <= frames.MAX_PACKED:
                frame = self._decode(_read(pack, offset, offset + length))
                if len(frame) == FRAME and frames.checksum(number, frame) == checksum:
                    return frame[at : at + stop - start]
        return b""

    def _slots(self, frame: int) -> Iterator[tuple[str, int, int, int]]:
        """Those that are in use, each after its pack."""
        for held in (each for each in self._packs if frame in each):
            pack, at = layout.pack(self._folder, held), (frame - held.start) * SLOT.size
            slot = _read(pack, at, at + SLOT.size).ljust(SLOT.size, b"\0")
            offset, length, checksum = SLOT.unpack(slot)
            if length:
                yield pack, offset, length, checksum

    def _packed_end(self) -> int:
        ends = [0]
        for held in self._packs:
            table = _read(layout.pack(self._folder, held), 0, len(held) * SLOT.size).rstrip(b"\0")
            if table:
                ends.append(held.start + (len(table) - 1) // SLOT.size + 1)
        return max(ends) * FRAME

    def _list(self) -> None:
        self._names = names_in(self._folder)
        self._packs = layout.packs(self._names)
        # 0 until the log has ended.
        self.length = layout.last(self._names, layout.END_SUFFIX)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            raise


def _size(path: str) -> int:
    """-1 if it is gone."""
    with _unless_gone(), _open(path) as file:
        return os.fstat(file.fileno()).st_size
    return -1


def _read(path: str, start: int, stop: int) -> bytes:
    with _unless_gone(), _open(path) as file:
        return _pread(file.fileno(), start, min(stop, os.fstat(file.fileno()).st_size))
    return b""


def _open(path: str) -> io.FileIO:
    """Each time anew, as only that makes NFS ask its server what has changed."""
    return io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def _pread(file: int, start: int, stop: int) -> bytes:
    pieces = []
    while start < stop and (piece := os.pread(file, stop - start, start)):
        pieces.append(piece)
        start += len(piece)
    return b"".join(pieces)
