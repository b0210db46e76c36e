"""Writing that is on the disk before whatever it replaces is deleted."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

DRAFT_SUFFIX = ".tcdraft"


def write(path: str, content: bytes, drafts: str = "") -> None:
    """A reader finds all of it or nothing, even after a crash. It is drafted in `drafts`."""
    folder = os.path.dirname(path)
    draft = os.path.join(drafts or folder, os.urandom(4).hex() + DRAFT_SUFFIX)
    try:
        with opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
            write_at(file, 0, content)
            os.fsync(file)
        os.replace(draft, path)
    finally:
        remove(draft)
    sync_folder(folder)


def write_at(file: int, at: int, content: bytes) -> None:
    while content:
        written = os.pwrite(file, content, at)
        at, content = at + written, content[written:]


def sync_folder(folder: str) -> None:
    # Not every file system can.
    with contextlib.suppress(OSError), opened(folder or ".", os.O_RDONLY) as directory:
        os.fsync(directory)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


@contextlib.contextmanager
def opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
