"""A frame of records to its packed form and back, for any bytes at all, with no NumPy.

Records that are alike form a series. Sorted by series, each field differs little from the one
before, so the differences are kept, a byte of each at a time. Most times occur twice, as in a
phase's BEGIN and END, so they are kept once, in order, and the fields hold their places.
"""

from __future__ import annotations

import itertools
import struct
import zlib
from typing import Sequence

from .. import records
from .layout import FRAME

ROWS = FRAME // records.RECORD_SIZE
# Added to each difference, so that the high bytes of a small one are the same for either sign.
BIAS = 0x8080_8080_8080_8080
# The kinds whose `a` is a time too, and what it is XORed with. That keeps the GPU's times apart
# from the host's, whose places would otherwise be irregular.
TIMED = {records.END: 0, records.DONE: 0, records.AWAIT: 0, records.DEVICE: 1 << 62}
# Each record's series, its four words, and the times.
FIXED_SIZE = ROWS * (2 + records.RECORD_SIZE)
MAX_SIZE = FIXED_SIZE + 2 * ROWS * 8
MAX_PACKED = 2 * MAX_SIZE

_MASK = (1 << 64) - 1


def checksum(number: int, frame: bytes) -> int:
    """It starts from the frame's number, so that a frame in the wrong place fails too."""
    return zlib.crc32(frame, number & 0xFFFF_FFFF)


def encode(frame: bytes) -> bytes:
    words = struct.unpack(f"<{4 * ROWS}Q", frame)
    # The last word is ref, name, flags and kind. Only in a sample does `ref` tell series apart.
    keys = [last if last >> 56 == records.SAMPLE else last >> 32 for last in words[3::4]]
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    series = [numbers[key] for key in keys]
    order = sorted(range(ROWS), key=series.__getitem__)
    time, a, b, last = ([words[4 * row + field] for row in order] for field in range(4))
    timed = {at: a[at] ^ TIMED[each >> 56] for at, each in enumerate(last) if each >> 56 in TIMED}
    times = sorted({*time, *timed.values()})
    places = {each: place for place, each in enumerate(times)}
    for at, each in timed.items():
        a[at] = places[each]
    planes = _planes(series, "H")
    for column in ([places[each] for each in time], a, b, last, times):
        planes += _planes([(new - old + BIAS) & _MASK for old, new in zip([0, *column], column)])
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    # The times' low bytes are noise, each plane with its own frequencies, so each gets a block.
    pieces = [b"".join(planes[:-8]), *planes[-8:-5], b"".join(planes[-5:])]
    blocks = [deflate.compress(piece) + deflate.flush(zlib.Z_BLOCK) for piece in pieces]
    return b"".join([*blocks, deflate.flush()])


def decode(packed: bytes) -> bytes:
    """Gives nothing if it is malformed. Other damage is for the checksum to find."""
    try:
        content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, MAX_SIZE)
        series = _values(content[: 2 * ROWS], "H")
        starts = range(2 * ROWS, FIXED_SIZE, 8 * ROWS)
        time, a, b, last = (_sums(content[at : at + 8 * ROWS]) for at in starts)
        times = _sums(content[FIXED_SIZE:])
        words = [0] * (4 * ROWS)
        for at, row in enumerate(sorted(range(ROWS), key=series.__getitem__)):
            if (kind := last[at] >> 56) in TIMED:
                a[at] = times[a[at]] ^ TIMED[kind]
            words[4 * row : 4 * row + 4] = times[time[at]], a[at], b[at], last[at]
    except (zlib.error, struct.error, IndexError):
        return b""
    return struct.pack(f"<{4 * ROWS}Q", *words)


def _planes(values: Sequence[int], code: str = "Q") -> list[bytes]:
    content, width = struct.pack(f"<{len(values)}{code}", *values), struct.calcsize(code)
    return [content[byte::width] for byte in range(width)]


def _values(planes: bytes, code: str) -> tuple[int, ...]:
    width = struct.calcsize(code)
    count = len(planes) // width
    content = bytearray(count * width)
    for byte in range(width):
        content[byte::width] = planes[byte * count : (byte + 1) * count]
    return struct.unpack(f"<{count}{code}", content)


def _sums(planes: bytes) -> list[int]:
    differences = [each - BIAS for each in _values(planes, "Q")]
    return [each & _MASK for each in itertools.accumulate(differences)]
