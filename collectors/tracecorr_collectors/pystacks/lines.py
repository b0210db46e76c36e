"""The line of an instruction, from a code object's table in any Python's encoding."""

from __future__ import annotations

import struct
from typing import Iterator, Sequence

# In the table of Python 3.10, this stands for no line.
_GAP = -128
# In the table of Python 3.11 and later, each entry begins with a byte that holds one of these.
_ONE_LINE, _NO_COLUMNS, _LONG, _NO_LINE = 10, 13, 14, 15


def line_of(version: Sequence[int], table: bytes, first_line: int, offset: int) -> int:
    """`offset` is in bytes. An instruction with no line of its own gets the one before it."""
    line, end = first_line, 0
    spans = _locations(table) if version[1] >= 11 else _pairs(table, version[1] == 10)
    for length, change in spans:
        # Up to Python 3.9, a pair says where the next line begins.
        if version[1] < 10 and end + length > offset:
            break
        line, end = line + change, end + length
        if end > offset:
            break
    return line


def _pairs(table: bytes, has_gaps: bool) -> Iterator[tuple[int, int]]:
    for length, change in struct.iter_unpack("Bb", table):
        yield length, 0 if has_gaps and change == _GAP else change


def _locations(table: bytes) -> Iterator[tuple[int, int]]:
    for at, head in enumerate(table):
        if head & 128:
            form, change = head >> 3 & 15, 0
            if form in (_NO_COLUMNS, _LONG):
                change = _signed(table, at + 1)
            elif _ONE_LINE <= form < _NO_LINE:
                change = form - _ONE_LINE
            yield 2 * ((head & 7) + 1), change


def _signed(table: bytes, at: int) -> int:
    value = 0
    for shift, byte in enumerate(table[at : at + 6]):
        value |= (byte & 63) << 6 * shift
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
