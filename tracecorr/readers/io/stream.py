"""A file's content, piece by piece, however it was compressed or encoded."""

from __future__ import annotations

import bz2
import lzma
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip_lib

from tracecorr.errors import InputError, memory
from tracecorr.readers.io import decoding, limits

# `xz -9` needs 65 MiB, and a header may ask for 4 GiB.
MAX_XZ_WINDOW = 256 << 20
BLOCK = 1 << 18

_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lambda: lzma.LZMADecompressor(memlimit=MAX_XZ_WINDOW),
}
_DAMAGE: tuple[Any, ...] = (igzip_lib.IsalError, OSError, lzma.LZMAError, EOFError)


class Stream:
    """Iterates over UTF-8. `damaged` says afterwards whether the compression broke off.

    Content of more than `most_bytes` is refused, with the advice.
    """

    def __init__(self, path: Path, most_bytes: int | None = None, advice: str = "") -> None:
        self.path, self._most_bytes, self._advice = path, most_bytes, advice
        self.damaged = False

    def __iter__(self) -> Iterator[bytes]:
        return decoding.as_utf8(self._blocks())

    def whole(self) -> bytearray:
        for _ in self._blocks():  # what is refused must not fill the memory first
            pass
        content = bytearray()
        for block in self:
            content += block
        return content

    def _blocks(self) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                size, stored = 0, os.fstat(file.fileno()).st_size
                for block in self._inflated(file):
                    size += len(block)
                    if self._most_bytes is not None:
                        limits.check_size(
                            self.path, max(size, stored), self._most_bytes, self._advice
                        )
                    yield block
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from error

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
            limits.check_expansion(self.path, inflated, file.tell())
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
    except InputError as error:
        if memory.exhausted(error):
            raise
        return b""
