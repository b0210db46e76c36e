"""Keeps what was read of growing logs, so that following a job reads only what is new."""

from __future__ import annotations

from pathlib import Path

from tracecorr_collectors.records import RECORD_SIZE

# The last records may have been caught in the middle of being written, so they are read again.
UNSETTLED = 128 * RECORD_SIZE


class Tails:
    def __init__(self) -> None:
        self._content: dict[Path, bytes] = {}

    def content(self, path: Path, length: int) -> bytes:
        """With a length, as much of what the last call gave."""
        known = self._content.get(path, b"")
        if length >= 0:
            return known[:length]
        # A mapped log ends in zeros that are yet to be written.
        used = len(known.rstrip(b"\0")) // RECORD_SIZE * RECORD_SIZE
        settled = max(used - UNSETTLED, 0)
        with path.open("rb") as file:
            file.seek(settled)
            self._content[path] = known[:settled] + file.read()
        return self._content[path]
