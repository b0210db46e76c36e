"""A log's bytes, wherever and however they are stored. A record's offset never changes."""

from __future__ import annotations

import errno
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from tracecorr.errors import InputError
from tracecorr.readers.formats.recorded import frames
from tracecorr_collectors import records
from tracecorr_collectors.storage import files, layout, stream
from tracecorr_collectors.storage.stream import Stream

T = TypeVar("T")
Name = str | Path

SUMMARY_SUFFIX = ".tcsum"
MAX_HEAD_BYTES = 64 << 20
# A head is padded to a multiple of this, so that the index's blocks stay whole.
HEAD_UNIT = 1 << 16
_PART_SUFFIXES = (
    *(layout.PARTS_SUFFIX, layout.SEGMENT_SUFFIX, layout.PACK_SUFFIX, layout.END_SUFFIX),
    *(layout.HEAD_SUFFIX, SUMMARY_SUFFIX, files.DRAFT_SUFFIX),
)


class DroppedError(InputError):
    """Records went while they were being read. The run can be opened again without them."""


class View(NamedTuple):
    """What is left of a log: a head that stands for all before the offset `cut`, and the rest."""

    log: str
    cut: int = 0
    head_size: int = 0

    @classmethod
    def of(cls, log: Name) -> View:
        """As it stands. Raises OSError."""
        while cut := _cut(log):
            if head := _head(log, cut):
                return cls(os.fspath(log), cut, len(head))
        return cls(os.fspath(log))

    @property
    def shift(self) -> int:
        """What to add to an offset past the head for that in the whole log."""
        return self.cut - self.head_size

    def size(self) -> int:
        return size(self.log) - self.shift

    def read(self, start: int, stop: int) -> bytes:
        """Raises OSError, or DroppedError."""
        head = _head(self.log, self.cut) if start < self.head_size else b""
        first = max(start, self.head_size) + self.shift
        rest = read(self.log, first, stop + self.shift)
        # A frame is lost whole, so it shows at the start of one, or at ours.
        edges = rest[:1] + rest[-first % layout.FRAME :: layout.FRAME]
        if head is None or (stream.LOST in edges and first < _cut(self.log)):
            raise DroppedError(f"{self.log}: its older records were dropped while they were read")
        return head[start:stop] + rest if head else rest


def size(log: Name) -> int:
    """At most the last 256 KiB are zeros that the job may yet write to. Raises OSError."""
    if os.stat(log).st_size == layout.SEALED_SIZE and not parts(log).is_dir():
        raise OSError(errno.ENOENT, f"its records are in {parts(log).name}, which is missing")
    return _through(log, Stream.size)


def read(log: Name, start: int, stop: int) -> bytes:
    """Fewer bytes only where the log ends. Raises OSError.

    Whatever is missing or damaged in its parts comes as records of an unknown kind.
    """
    return _through(log, lambda whole: whole.read(start, stop))


def is_part(path: Path) -> bool:
    """Whether it is the folder in which a long log goes on, or one of the files there.

    It goes by the name alone, since such a file may be unlinked at any moment.
    """
    return path.name.endswith(_PART_SUFFIXES)


def parts(log: Name) -> Path:
    """The folder that must stay with the log. A short log has none."""
    return Path(stream.parts_of(os.fspath(log)))


def inflated(file: Path, most: int) -> bytes:
    """Of a gzip file. Raises OSError, also if it is damaged or holds over `most` bytes."""
    inflate = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        content = inflate.decompress(file.read_bytes() if file.is_file() else b"", most)
    except zlib.error:
        content = b""
    if not inflate.eof or not content:
        file.stat()  # it may only have been replaced
        raise OSError(errno.EIO, f"{file.name} is damaged")
    return content


def _through(log: Name, action: Callable[[Stream], T], again: bool = True) -> T:
    try:
        with files.opened(os.fspath(log), os.O_RDONLY) as file:
            return action(Stream(file, os.fspath(log), frames.decode))
    except OSError as error:
        if error.errno != errno.ESTALE or not again:
            raise
    return _through(log, action, again=False)  # another host has just sealed it


def _cut(log: Name) -> int:
    if not stream.goes_on(os.stat(log).st_size):
        return 0
    return layout.last(stream.names_in(os.fspath(parts(log))), layout.HEAD_SUFFIX)


def _head(log: Name, cut: int) -> bytes | None:
    """None if a later one has taken its place."""
    try:
        head = inflated(
            Path(layout.numbered(str(parts(log)), cut, layout.HEAD_SUFFIX)), MAX_HEAD_BYTES
        )
    except OSError:
        if _cut(log) > cut:
            return None
        raise
    # After the header, as the head may end within a note.
    unused = bytes(-len(head) % HEAD_UNIT)
    return head[: records.HEADER.size] + unused + head[records.HEADER.size :]
