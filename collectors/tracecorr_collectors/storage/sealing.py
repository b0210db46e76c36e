"""Packs what is left of a log that has ended: its first and its last segment.

It may be killed at any moment, and readers may be at work. The log's length is put down first, as
no segment will tell it afterwards. The first segment goes last.
"""

from __future__ import annotations

import contextlib
import json
import os

from .. import host, records
from . import files, layout, packer
from .layout import FRAME
from .stream import Stream

# A shorter log is not worth the wait, nor a folder of its own.
LEAST_SIZE = 1 << 20


def main(*logs: str) -> int:
    for log in logs:
        with contextlib.suppress(OSError):  # as on a full disk; the log is read all the same
            if has_ended(log):
                seal(log)
    return 0


def is_due(log: str) -> bool:
    size = os.stat(log).st_size
    return size >= LEAST_SIZE or size in layout.CLOSED_SIZES


def has_ended(log: str) -> bool:
    """Whether its process has closed it, or ran on this host and is gone."""
    with files.opened(log, os.O_RDONLY) as file:
        stream, width = Stream(file, log), records.RECORD_SIZE
        end = stream.size() // width * width
        kinds = stream.read(max(end - 2 * FRAME, 0), end)[width - 1 :: width]
        start = stream.read(records.HEADER.size, FRAME)
    if kinds.rstrip(b"\0")[-1:] == bytes([records.EXIT]):
        return True
    try:
        text = start.partition(bytes([records.NOTE]))[0].replace(bytes([records.TEXT]), b"")
        process = json.loads(text)
        here = host.clock_id(), host.pid_namespace()
        if here[1] and here == (process["clock"], process["pid_namespace"]):
            os.kill(process["pid"], 0)
    except (ValueError, KeyError, TypeError, OverflowError, OSError) as error:
        return isinstance(error, ProcessLookupError)
    return False


def seal(log: str) -> None:
    """Nothing may write to the log any more. Raises OSError."""
    folder = layout.parts(log)
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)
    with packer.locked(folder, wait=True), files.opened(log, os.O_RDONLY) as file:
        first, stream = os.fstat(file).st_size, Stream(file, log)
        if first == layout.SEALED_SIZE:
            return
        length, size = stream.size(), first - (first in layout.CLOSED_SIZES)
        files.write(layout.numbered(folder, length, layout.END_SUFFIX), b"\n")
        for number in layout.numbers(os.listdir(folder), layout.SEGMENT_SUFFIX):
            # One that was cut short would be filled with zeros, which would hide the damage.
            if os.stat(layout.segment(folder, number)).st_size >= min(size, length - number * size):
                packer.pack_segment(folder, number, size, 1)
        names = os.listdir(folder)
        if layout.numbers(names, layout.SEGMENT_SUFFIX):
            return
        dropped = layout.last(names, layout.HEAD_SUFFIX) >= size
        if dropped or packer.append(folder, 0, stream.read(0, size), -(-size // FRAME)):
            files.write(log, stream.read(0, records.HEADER.size) + b"\0", drafts=folder)
