"""Refuses the files of a run folder that are too large, before any is read whole."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.readers.formats.recorded import stored
from tracecorr.readers.io import limits
from tracecorr_collectors.storage import layout, stream

MAX_LOG_BYTES = 32 << 30
MAX_JSON_BYTES = 16 << 20
# A log reserves space a fraction of a MiB at a time.
MAX_UNUSED_BYTES = 64 << 20
# Room for a log to have lost two packs, however little is left of it.
MAX_LOST_BYTES = 2 * layout.FRAMES_A_PACK * layout.FRAME
_BLOCK = 1 << 16
_ADVICE = "move it out of the folder to read the rest"


def check(path: Path) -> None:
    if stored.is_part(path):
        return
    with contextlib.suppress(OSError):  # its reader will say why
        size = path.stat().st_size
        most = MAX_JSON_BYTES if path.suffix == ".json" else MAX_LOG_BYTES
        limits.check_size(path, size, most, _ADVICE)
        if stream.goes_on(size):
            _check_parts(path)
        elif size > MAX_UNUSED_BYTES and _ends_unused(path):
            raise InputError(f"{path}: its last {MAX_UNUSED_BYTES >> 20} MiB are zeros; {_ADVICE}")


def _check_parts(log: Path) -> None:
    """A segment's name alone could make the log as long as it likes."""
    length, kept, folder = stored.View.of(log).size(), 0, stored.parts(log)
    if length <= MAX_LOST_BYTES:
        return
    for part in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # it has just been packed
            kept += part.stat().st_size
    if length > MAX_LOST_BYTES + limits.MAX_EXPANSION * kept:
        raise InputError(
            f"{log}: the files in {folder.name} hold almost none of its {length >> 30:,} GiB; "
            + _ADVICE
        )


def _ends_unused(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-MAX_UNUSED_BYTES, os.SEEK_END)
        return all(file.read(_BLOCK) == bytes(_BLOCK) for _ in range(MAX_UNUSED_BYTES // _BLOCK))
