"""The start of a file, by which its format is known."""

from __future__ import annotations

from pathlib import Path

from tracecorr.model.errors import InputError
from tracecorr.readers.kineto.stream import Stream

HEAD_BYTES = 1 << 16


def head(path: Path) -> bytes:
    """Unpacked, and empty if the file cannot be read."""
    try:
        return bytes(next(iter(Stream(path)), b"")[:HEAD_BYTES])
    except InputError:
        return b""
