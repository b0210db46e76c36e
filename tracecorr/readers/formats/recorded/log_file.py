"""A log's records as they lie in its file, by position."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tracecorr.errors import InputError
from tracecorr.readers.formats.recorded import stored
from tracecorr.readers.formats.recorded.index import BLOCK, RECORD, Rows
from tracecorr_collectors import records

T = TypeVar("T")


class LogFile(NamedTuple):
    """`path` names it in errors. It is opened for each read, as a job may have thousands."""

    path: Path
    view: stored.View

    @classmethod
    def of(cls, path: Path) -> LogFile:
        """Its positions stay as they are now, whatever the log drops later."""
        unopened = cls(path, stored.View(os.fspath(path.absolute())))
        return cls(path, unopened._attempt(stored.View.of, unopened.view.log))

    def size(self) -> int:
        return self._attempt(self.view.size)

    def header(self) -> bytes:
        return self._attempt(self.view.read, 0, records.HEADER.size)

    def rows(self, first: int, stop: int) -> Rows:
        """The header, which takes the place of the first record, reads as an unused one."""
        size = records.RECORD_SIZE
        content = self._attempt(self.view.read, first * size, max(first, stop) * size)
        if content and not first:
            content = b"".join([bytes(size), memoryview(content)[size:]])
        return np.frombuffer(content, RECORD, len(content) // size)

    def blocks(self, numbers: list[int], used: int) -> Rows:
        """Of the first `used` records, those in these blocks, which are in order."""
        runs: list[list[int]] = []
        for number in numbers:
            if not runs or runs[-1][1] != number:
                runs.append([number, number])
            runs[-1][1] += 1
        parts = [self.rows(first * BLOCK, min(stop * BLOCK, used)) for first, stop in runs]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, RECORD), *parts])

    def _attempt(self, action: Callable[..., T], *arguments: object) -> T:
        try:
            return action(*arguments)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from error
