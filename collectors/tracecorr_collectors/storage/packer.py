"""The process that packs closed segments. Its agent names a log on each line, in JSON.

It may be killed at any moment. A segment is unlinked only once its frames are on the disk, and one
that is still there is packed anew.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import sys
from typing import Iterator

from .. import records
from ..launch import tie_to_parent
from . import files, frames, layout
from .layout import FRAME, FRAMES_A_PACK, SLOT

NICENESS = 10
# Old records go a pack at a time. So under a limit each log has about this many packs, if records
# shrink by this factor.
PACKS_A_LOG, SHRINKING = 32, 8


def pack_closed(log: str, max_disk: int = 0) -> None:
    """Raises OSError, as on a full disk. What is not packed then stays as it is."""
    closed_size, folder = os.stat(log).st_size, layout.parts(log)
    if closed_size not in layout.CLOSED_SIZES:
        return
    with locked(folder):
        for number in layout.numbers(os.listdir(folder), layout.SEGMENT_SUFFIX):
            if os.stat(layout.segment(folder, number)).st_size == closed_size:
                pack_segment(folder, number, closed_size - 1, _frames_a_pack(log, max_disk))


@contextlib.contextmanager
def locked(folder: str, wait: bool = False) -> Iterator[None]:
    """A rank that joins a second job has a second agent."""
    with files.opened(folder, os.O_RDONLY) as directory:
        fcntl.flock(directory, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def pack_segment(folder: str, number: int, size: int, width: int) -> None:
    """`size` is that of a whole segment's records, and `width` the frames of a new pack."""
    with open(layout.segment(folder, number), "rb") as file:
        content = file.read(size)
    if append(folder, number * size // FRAME, content, max(width, size // FRAME)):
        os.unlink(layout.segment(folder, number))


def append(folder: str, first: int, content: bytes, width: int) -> bool:
    """`first` is the number of its first frame. False if they would not come back the same."""
    plain = [content[at : at + FRAME].ljust(FRAME, b"\0") for at in range(0, len(content), FRAME)]
    packed = list(map(frames.encode, plain))
    if list(map(frames.decode, packed)) != plain:
        return False
    new = range(first - first % width, first - first % width + width)
    there = layout.packs(os.listdir(folder))
    held = next((each for each in there if each.start <= first <= each.stop - len(plain)), new)
    with files.opened(layout.pack(folder, held), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW) as pack:
        size = os.fstat(pack).st_size
        start = offset = max(size, len(held) * SLOT.size)
        slots = b""
        for frame, (before, after) in enumerate(zip(plain, packed), first):
            slots += SLOT.pack(offset, len(after), frames.checksum(frame, before))
            offset += len(after)
        try:
            files.write_at(pack, start, b"".join(packed))
            files.write_at(pack, (first - held.start) * SLOT.size, slots)
            os.fsync(pack)
        except OSError:
            os.ftruncate(pack, size)  # the job needs that room more
            raise
    files.sync_folder(folder)
    return True


def _frames_a_pack(log: str, max_disk: int) -> int:
    """A power of two."""
    if not max_disk:
        return FRAMES_A_PACK
    logs = sum(name.endswith(records.LOG_SUFFIX) for name in os.listdir(os.path.dirname(log)))
    fitting = SHRINKING * max_disk // (max(logs, 1) * PACKS_A_LOG * FRAME)
    return min(1 << max(fitting.bit_length() - 1, 0), FRAMES_A_PACK)


if __name__ == "__main__":
    tie_to_parent()
    os.nice(NICENESS)
    for line in sys.stdin:
        with contextlib.suppress(OSError):  # it is tried again when the next segment closes
            pack_closed(json.loads(line), *map(int, sys.argv[1:]))
