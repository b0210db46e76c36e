"""The text of a log that a tool printed."""

from __future__ import annotations

import re
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.readers.io import decoding, stream

MAX_BYTES = 1 << 28
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def head(path: Path) -> str:
    """Empty for what cannot be read, or is plainly no log."""
    data = stream.head(path)
    no_log = data[:1024].lstrip(b"\0").count(0) > 8 or data.lstrip().startswith(b"{")
    return "" if no_log else _decoded(data)


def whole(path: Path) -> str:
    blocks = stream.Stream(path, MAX_BYTES, "give only the job's part")
    data = blocks.whole()
    if blocks.damaged:
        raise InputError(f"{path}: it cannot be read, as its compression is cut off or damaged")
    return _decoded(data)


def _decoded(data: bytes | bytearray) -> str:
    text = "".join(decoding.as_text([data])).replace("\r\n", "\n").replace("\r", "\n")
    return _COLOUR.sub("", text).strip("\0\x1a")
