"""The files of an archive: NAME.otf2, NAME.def, and NAME/LOCATION.evt and .def."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

_CHUNK_HEAD = re.compile(rb"\x03[B#]")
_HEAD_BYTES = 18
_LITTLE_ENDIAN = ord("B")
_END = b"\x02\x01"
_END_OF_FILE, _TIMESTAMP, _ATTRIBUTES, _LONG = 2, 5, 6, 0xFF
# These events are one compressed number, where _LONG stands for "undefined" and not for a length.
_BARE = frozenset((12, 13, 16, 17, 20, 21, 24, 28, 29, 30))


def anchor_of(path: Path) -> Path | None:
    """Where the anchor of this file's archive belongs; None if it is no part of one."""
    try:
        with open(path, "rb") as file:
            head = file.read(7)
    except OSError:
        head = b""
    if not _CHUNK_HEAD.match(head):  # so that an emptied or unreadable anchor is reported
        return path if path.suffix == ".otf2" and not head.strip(b"\0") else None
    if head[2:] == b"OTF2\0":
        return path
    if path.suffix in (".evt", ".def") and path.stem.isdigit():
        folder = path.parent if path.parent.name not in ("", "..") else path.parent.resolve()
        return Path(f"{folder}.otf2")
    return path.with_suffix(".otf2") if path.suffix == ".def" else None


def of_location(anchor: Path, location: int, suffix: str) -> Path:
    return anchor.with_suffix("") / f"{location}{suffix}"


def size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except OSError:
        return None


def identity(*paths: Path) -> str:
    """It changes when any of the files does."""
    digest = hashlib.sha256()
    for path in paths:
        with contextlib.suppress(OSError):
            s = path.stat()
            digest.update(ascii((path.name, s.st_size, s.st_mtime_ns, s.st_ctime_ns)).encode())
    return digest.hexdigest()


def is_whole(path: Path) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(-len(_END), os.SEEK_END)
        return file.read() == _END
    return False


def events_before_cut(path: Path, chunk_size: int) -> int | None:
    """How many events of a cut-off file are whole; None if it is not cut off.

    The library takes no notice of a cut, and makes events of whatever its buffer held before.
    """
    with open(path, "rb") as file:
        length = file.seek(0, os.SEEK_END)
        for begin in range((length - 1) // chunk_size * chunk_size, -1, -chunk_size):
            file.seek(begin)
            chunk = file.read(chunk_size)
            if len(chunk) < _HEAD_BYTES or not _CHUNK_HEAD.match(chunk):
                continue
            first, last = (_number(chunk, at) for at in (2, 10))
            whole = first - 1 + _count(chunk)
            return None if whole == last and chunk.endswith(_END) else max(min(whole, last), 0)
    return 0


def _number(chunk: bytes, at: int) -> int:
    return int.from_bytes(chunk[at : at + 8], "little" if chunk[1] == _LITTLE_ENDIAN else "big")


def _count(chunk: bytes) -> int:
    at, count, end = _HEAD_BYTES, 0, len(chunk)
    while at + 1 < end and (kind := chunk[at]) > _END_OF_FILE:
        if kind == _TIMESTAMP:
            at += 9
            continue
        if (length := chunk[at + 1]) == _LONG:
            length = 0 if kind in _BARE else 8 + _number(chunk, at + 2)
        at += 2 + length
        count += kind != _ATTRIBUTES and at <= end
    return count
