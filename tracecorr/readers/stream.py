"""A file's content, piece by piece, however it was compressed or encoded."""

from __future__ import annotations

import bz2
import codecs
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip_lib

from tracecorr.model.errors import InputError

# Real traces shrink 10 to 25 times.
MAX_EXPANSION = 250
EXPANSION_GRACE = 64 << 20
BLOCK = 1 << 18

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lzma.LZMADecompressor,
}
_DAMAGE: tuple[Any, ...] = (igzip_lib.IsalError, OSError, lzma.LZMAError, EOFError)


class Stream:
    """Iterates over UTF-8. `damaged` says afterwards whether the compression broke off."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = False

    def __iter__(self) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                yield from _as_utf8(self._inflated(file))
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from error

    def whole(self, most_bytes: int) -> bytearray | None:
        """None if there is more."""
        content = bytearray()
        for block in self:
            content += block
            if len(content) > most_bytes:
                return None
        return content

    def _inflated(self, file: BinaryIO) -> Iterator[bytes]:
        data = file.read(BLOCK)
        magic = next((magic for magic in _DECOMPRESSORS if data.startswith(magic)), None)
        if magic is None:
            yield data
            yield from iter(lambda: file.read(BLOCK), b"")
            return
        inflater, inflated = _DECOMPRESSORS[magic](), 0
        while True:
            try:
                text = inflater.decompress(data, BLOCK)
            except _DAMAGE:
                self.damaged = True
                return
            inflated += len(text)
            if inflated > max(EXPANSION_GRACE, MAX_EXPANSION * file.tell()):
                raise InputError(f"{self.path}: it expands more than {MAX_EXPANSION} times")
            if text:
                yield text
            data = b""
            if inflater.eof:  # another member may follow
                data = inflater.unused_data + file.read(len(magic))
                if not data.startswith(magic):
                    return
                inflater = _DECOMPRESSORS[magic]()
            elif inflater.needs_input:
                data = file.read(BLOCK)
                if not data and not text:
                    self.damaged = True
                    return


def head(path: Path) -> bytes:
    """The start, by which a format is known. Empty if the file cannot be read."""
    try:
        return next(iter(Stream(path)), b"")
    except InputError:
        return b""


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks, b"")
    if not first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder("utf-16")(errors="replace")
    yield decoder.decode(first).encode()
    for block in blocks:
        yield decoder.decode(block).encode()
