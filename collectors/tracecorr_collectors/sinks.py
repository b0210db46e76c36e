"""How records reach a file, by the kind of file system that holds it."""

from __future__ import annotations

import collections
import contextlib
import errno
import mmap
import os
import threading
import time
from typing import Callable

CHUNK = 1 << 18
FLUSH_PERIOD_S = 0.2
MAX_BACKLOG = 500_000

# A store into a mapping raises SIGBUS when no block is free. Only these file systems promise that
# fallocate has reserved one; copy-on-write ones do not.
MAPPABLE = {"ext4", "xfs", "tmpfs"}
LOCAL = {"ext2", "ext3", "btrfs", "zfs", "f2fs", "bcachefs", "overlay", "ramfs", "unknown"}


def file_system(path: str) -> str:
    path = os.path.realpath(path) + "/"
    mount_point, kind = "", "unknown"
    with contextlib.suppress(OSError), open("/proc/self/mounts", errors="replace") as mounts:
        for line in mounts:
            fields = line.split()
            point = fields[1].replace("\\040", " ").rstrip("/") + "/"
            if path.startswith(point) and len(point) >= len(mount_point):
                mount_point, kind = point, fields[2]
    return kind


def is_local(path: str) -> bool:
    return file_system(path) in MAPPABLE | LOCAL


class Sink:
    """One system call a write: it survives SIGKILL on any local disk."""

    def __init__(self, path: str, on_error: Callable[[OSError], None]) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        self._on_error = on_error
        self._open = True

    def descriptor(self) -> int | None:
        """None once it has stopped."""
        return self._fd if self._open else None

    def write(self, data: bytes) -> None:
        self._append(data)

    def flush(self) -> None:
        """Waits briefly until a kill would lose nothing of what was written."""

    def drain(self) -> None:
        """Gets all that was written to the file. Nothing may be written afterwards."""

    def close(self) -> None:
        # The descriptor stays open: a thread still writing must not meet its number reused.
        self._open = False

    def _append(self, data: bytes) -> None:
        try:
            while data and self._open:
                data = data[os.write(self._fd, data) :]
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        self._open = False
        self._on_error(error)


class MappedSink(Sink):
    """Copies into a mapped window of the file: it survives SIGKILL and needs no system call."""

    def __init__(self, path: str, on_error: Callable[[OSError], None]) -> None:
        super().__init__(path, on_error)
        self._waiting: collections.deque[bytes] = collections.deque()
        self._growing = threading.Lock()
        self._offset = self._size = 0
        self._window = self._map(CHUNK)

    def write(self, data: bytes) -> None:
        try:
            self._window.write(data)  # atomic under the GIL
        except ValueError:
            if self._open:
                self._waiting.append(data)
                self._grow()

    def close(self) -> None:
        super().close()
        with self._growing:
            if not self._window.closed:
                used = self._offset + self._window.tell()
                self._window.close()
                os.ftruncate(self._fd, used)

    def _grow(self) -> None:
        # Never blocks: a GC callback can write from inside this very method.
        while self._waiting and self._open and self._growing.acquire(blocking=False):
            try:
                data = self._waiting.popleft()
                try:
                    self._window.write(data)
                except ValueError:
                    self._window.close()
                    window = self._map(CHUNK * (len(data) // CHUNK + 1))
                    window.write(data)
                    self._window = window
            except OSError as error:
                self._fail(error)
            finally:
                self._growing.release()

    def _map(self, length: int) -> mmap.mmap:
        os.posix_fallocate(self._fd, self._size, length)
        self._offset, self._size = self._size, self._size + length
        return mmap.mmap(self._fd, length, offset=self._offset)


class BackgroundSink(Sink):
    """Writes from a thread, so that a slow or hung file server never holds the job up."""

    def __init__(self, path: str, on_error: Callable[[OSError], None]) -> None:
        super().__init__(path, on_error)
        self._waiting: collections.deque[bytes] = collections.deque()
        self._writing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._flush, name="tracecorr", daemon=True)
        self._thread.start()

    def write(self, data: bytes) -> None:
        if len(self._waiting) < MAX_BACKLOG:
            self._waiting.append(data)
        elif self._open:
            self._fail(OSError(errno.ETIMEDOUT, "the file system does not keep up"))

    def flush(self) -> None:
        deadline = time.monotonic() + 5 * FLUSH_PERIOD_S
        while self._open and (self._waiting or self._writing) and time.monotonic() < deadline:
            time.sleep(0.005)

    def drain(self) -> None:
        self._closing.set()
        self._thread.join(timeout=5)

    def close(self) -> None:
        self.drain()
        super().close()

    def _flush(self) -> None:
        last = False
        while self._open and not last:
            last = self._closing.wait(FLUSH_PERIOD_S)
            if self._waiting:
                self._writing = True
                self._append(b"".join([self._waiting.popleft() for _ in range(len(self._waiting))]))
                self._writing = False
                try:
                    os.fsync(self._fd)  # or it stays in this host's cache, unseen by the others
                except OSError as error:
                    self._fail(error)


def open_sink(path: str, on_error: Callable[[OSError], None]) -> Sink:
    kind = file_system(os.path.dirname(path))
    if kind in MAPPABLE:
        return MappedSink(path, on_error)
    return Sink(path, on_error) if kind in LOCAL else BackgroundSink(path, on_error)
