"""Sampled stacks as frames, and whose code a frame is."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import chain

import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.arrays.columns import NULL
from tracecorr.arrays.grouping import find
from tracecorr.model.histories import Frame

# The outermost frame first.
Stack = tuple[Frame, ...]

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(?=([^/]+))")
_PYTHON = re.compile(r"/lib(64)?/python\d|^<frozen")
_OURS = re.compile(r"/tracecorr/training/|/tracecorr_collectors/")
_GENERATED = re.compile(r"/torchinductor_|^<eval_with_key>")
# The script that pip writes for a package's command.
_COMMAND = re.compile(r"/bin/[^/.]+ <module>$")
_QUEUEING = re.compile(
    r"/python[\d.t]+/(threading|queue|selectors|multiprocessing/\w+|concurrent/futures/\w+)\.py$"
)


class Stacks:
    """Looks the `stack` of a sample up in `stack_frames`, which is in order of that."""

    def __init__(self, frames: pa.Table) -> None:
        self._ids, caller, self._line = columns.ints_of(frames, "stack", "caller", "line")
        self._caller = find(self._ids, caller)
        self._file, self._function = (columns.categorical(frames, n) for n in ("file", "function"))
        self._known: dict[int, Stack] = {-1: ()}

    def __getitem__(self, stack: int) -> Stack:
        row, rows = int(self._ids.searchsorted(stack)), []
        if row == len(self._ids) or self._ids[row] != stack:
            return ()
        while row not in self._known:
            rows.append(row)
            row = int(self._caller[row])
        found = self._known[row]
        for row in reversed(rows):
            file, function = (each.values[each.codes[row]] for each in (self._file, self._function))
            line = None if self._line[row] in (0, NULL) else int(self._line[row])
            found = self._known[row] = (*found, Frame(file, line, function))
        return found


@lru_cache(4096)
def package(file: str) -> str | None:
    """The library that a file belongs to, or None for the user's own."""
    if _OURS.search(file):
        return "tracecorr"
    if installed := _INSTALLED.match(file):
        return installed[1]
    return "python" if _PYTHON.search(file) else "torch" if _GENERATED.search(file) else None


def is_plumbing(file: str) -> bool:
    """Code that every job runs, which says nothing of what this one does."""
    return package(file) in ("python", "torch", "tracecorr")


def own_frame(stack: Stack) -> Frame | None:
    """The innermost frame of the user's; or else of installed training code, or of any."""
    inner = [e for e in reversed(stack) if not _COMMAND.search(f"{e.file} {e.function}")]
    own = (each for each in inner if not package(each.file))
    installed = (each for each in inner if not is_plumbing(each.file))
    return next(chain(own, installed, reversed(stack)), None)


def is_queueing(stack: Stack) -> bool:
    """Whether it waits for another thread or process."""
    return bool(stack and _QUEUEING.search(stack[-1].file))


def short_name(file: str) -> str:
    """An installed file's path from its package on, and any other's name alone."""
    return _INSTALLED.sub("", file) if _INSTALLED.match(file) else file.rpartition("/")[2]
