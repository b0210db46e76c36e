"""The run folder's record of its alerts. Each line has all that were open from then on, so a
monitor that takes over, or a later job, leaves none open by mistake."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from tracecorr.model.report import Finding
from tracecorr_collectors import records

# Only so much of its end is read.
MOST_BYTES = 1 << 20
# The year 5000 or so, which every system can print.
_LATEST_S = 1e11


class Told(msgspec.Struct):
    kind: str
    cause: str
    ranks: list[int]
    summary: str

    @property
    def identity(self) -> object:
        return self.kind, self.cause, tuple(self.ranks)


class _Line(msgspec.Struct):
    time_s: float
    launch: str
    open: list[Told]


class Logged(NamedTuple):
    """Times are seconds since 1970. `launch` is the wrapper that last had it open."""

    told: Told
    launch: str
    opened_s: float
    closed_s: float | None = None


def note(folder: Path, launch: str, findings: Sequence[Finding]) -> None:
    """These are open now. A job that never has an alert leaves no file."""
    told = [Told(e.kind, e.cause, list(map(int, e.ranks)), e.summary) for e in findings]
    flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK | (os.O_CREAT if told else 0)
    with contextlib.suppress(OSError, UnicodeError):
        line = msgspec.json.encode(_Line(time.time(), launch, told))
        with open(os.open(folder / records.ALERT_LOG, flags, 0o666), "wb") as file:
            file.write(line + b"\n")


def read(folder: Path) -> list[Logged]:
    """The latest first."""
    closed: list[Logged] = []
    still: dict[object, Logged] = {}
    for line in _lines(folder / records.ALERT_LOG):
        now = {each.identity: each for each in line.open}
        closed += [old._replace(closed_s=line.time_s) for at, old in still.items() if at not in now]
        still = {
            at: Logged(told, line.launch, still[at].opened_s if at in still else line.time_s)
            for at, told in now.items()
        }
    return sorted([*closed, *still.values()], key=lambda each: -each.opened_s)


def _lines(path: Path) -> Iterator[_Line]:
    content = b""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - MOST_BYTES, 0))
                content = file.read(MOST_BYTES)
    for text in content.splitlines():
        with contextlib.suppress(ValueError, RecursionError):  # one may be half written
            if 0 < (line := msgspec.json.decode(text, type=_Line)).time_s < _LATEST_S:
                yield line
