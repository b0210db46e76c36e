"""Refuses the files of a run folder that are too large, before any is read whole."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.readers.io import limits

MAX_LOG_BYTES = 32 << 30
MAX_JSON_BYTES = 16 << 20
# A log reserves space a fraction of a MiB at a time.
MAX_UNUSED_BYTES = 64 << 20
_BLOCK = 1 << 16
_ADVICE = "move it out of the folder to read the rest"


def check(path: Path) -> None:
    with contextlib.suppress(OSError):  # its reader will say why
        size = path.stat().st_size
        most = MAX_JSON_BYTES if path.suffix == ".json" else MAX_LOG_BYTES
        limits.check_size(path, size, most, _ADVICE)
        if size > MAX_UNUSED_BYTES and _ends_unused(path):
            raise InputError(f"{path}: its last {MAX_UNUSED_BYTES >> 20} MiB are zeros; {_ADVICE}")


def _ends_unused(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-MAX_UNUSED_BYTES, os.SEEK_END)
        return all(file.read(_BLOCK) == bytes(_BLOCK) for _ in range(MAX_UNUSED_BYTES // _BLOCK))
