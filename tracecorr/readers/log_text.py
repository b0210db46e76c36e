"""The text of a log that a tool printed, gzipped or not."""

from __future__ import annotations

import codecs
import gzip
import re
import zlib
from pathlib import Path

from tracecorr.model.errors import InputError

HEAD_BYTES = 1 << 18
MAX_BYTES = 1 << 28
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def head(path: Path) -> str:
    """Empty for what cannot be read, or is plainly no log."""
    try:
        text = _decoded(_bytes(path, HEAD_BYTES))
    except InputError:
        return ""
    return "" if text[:1024].count("\0") > 8 or text.lstrip().startswith("{") else text


def whole(path: Path) -> str:
    data = _bytes(path, MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: it is over {MAX_BYTES >> 20} MiB; give only the job's part")
    return _decoded(data)


def _bytes(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            return (gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(most)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: it cannot be read ({error})") from error


def _decoded(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # PowerShell's ">"
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    return _COLOUR.sub("", text.replace("\r\n", "\n").replace("\r", "\n")).strip("\0\x1a")
