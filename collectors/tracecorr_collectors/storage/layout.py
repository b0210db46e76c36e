"""Where each byte of a log lies.

`NAME.tclog` is segment 0, and all there is of a short log. The folder `NAME.tcparts` holds the
later segments, each as a file of its own until its frames are in a pack.
"""

from __future__ import annotations

import os
import re
import struct

from .. import records

PARTS_SUFFIX, SEGMENT_SUFFIX, PACK_SUFFIX = ".tcparts", ".tcseg", ".tcpack"
# These are named by an offset: where the log ends, and where the records that it has kept begin.
END_SUFFIX, HEAD_SUFFIX = ".tcend", ".tchead"

FRAME = 1 << 18
# Readers take a log's segment size from its first one.
SEGMENT = 1 << 22
# A closed segment has one byte more than its records, so its size alone says that the log goes on.
CLOSED_SIZES = frozenset((FRAME << power) + 1 for power in range(9))
# Once all of a log is in packs, its first file is the header and that one byte.
SEALED_SIZE = records.HEADER.size + 1

# At most, and unless the pack's name gives another number.
FRAMES_A_PACK = 4096
# A pack starts with a slot for each frame: its offset, its length, and the CRC-32 of its records.
SLOT = struct.Struct("<QII")

_PACK = re.compile(r"([0-9]{8})(?:-([1-9][0-9]{0,3}))?" + re.escape(PACK_SUFFIX))


def parts(log: str) -> str:
    return os.path.splitext(log)[0] + PARTS_SUFFIX


def numbered(folder: str, number: int, suffix: str) -> str:
    return os.path.join(folder, f"{number:08}{suffix}")


def segment(folder: str, number: int) -> str:
    return numbered(folder, number, SEGMENT_SUFFIX)


def pack(folder: str, frames: range) -> str:
    width = "" if len(frames) == FRAMES_A_PACK else f"-{len(frames)}"
    return numbered(folder, frames.start // len(frames), width + PACK_SUFFIX)


def numbers(names: list[str], suffix: str) -> list[int]:
    """Of the files with that suffix among these names, in order."""
    stems = (name[: -len(suffix)] for name in names if name.endswith(suffix))
    return sorted(int(stem) for stem in stems if re.fullmatch("[0-9]{8}|[1-9][0-9]{8,17}", stem))


def last(names: list[str], suffix: str) -> int:
    return max(numbers(names, suffix), default=0)


def packs(names: list[str]) -> list[range]:
    """The frames that each has slots for."""
    found = filter(None, map(_PACK.fullmatch, names))
    sized = ((int(each[1]), int(each[2] or FRAMES_A_PACK)) for each in found)
    return [range(number * width, (number + 1) * width) for number, width in sized]


def path_of(descriptor: int) -> str:
    """Where an open log is now: its folder may have been renamed. Raises OSError off Linux."""
    return os.readlink(f"/proc/self/fd/{descriptor}")
