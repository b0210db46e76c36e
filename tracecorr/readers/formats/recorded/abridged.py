"""Short stand-ins for a run's logs, so that diagnosing a hang costs the same on day three."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tracecorr.errors import InputError
from tracecorr.readers.formats.recorded import stored
from tracecorr.readers.formats.recorded.log import RECORD, Log
from tracecorr_collectors import records

END_BYTES = 1 << 20


def gather(folder: Path, launch: str, excerpts: Sequence[Path], into: Path) -> None:
    """For the launch's jobs: the agents' excerpts, and the two ends of each log that has none."""
    for file in (*folder.glob(f"{records.EXIT_PREFIX}*.json"), *excerpts):
        with contextlib.suppress(FileNotFoundError):  # it was withdrawn
            shutil.copyfile(file, into / file.name)
    jobs = set()
    for log in sorted(folder.glob("*" + records.LOG_SUFFIX), key=lambda f: launch not in f.name):
        short = into / log.name
        with contextlib.suppress(FileNotFoundError, PermissionError, InputError):
            if not short.exists():
                short.write_bytes(_ends(log))
            if launch in log.name:
                jobs.add(Log(short).job)
            elif Log(short).job not in jobs:
                short.unlink()


def _ends(log: Path) -> bytes:
    kept = stored.View.of(log)
    if (size := kept.size()) <= 2 * END_BYTES:
        return kept.read(0, size)
    head, end = kept.read(0, END_BYTES), size - size % records.RECORD_SIZE
    tail = kept.read(end - END_BYTES, end)
    # Of the start only the notes, as its phases and operations may end in the part left out.
    rows = np.frombuffer(head, RECORD)
    notes = rows[np.isin(rows["kind"], (records.TEXT, records.NOTE))]
    notes = notes[: np.flatnonzero(notes["kind"] == records.NOTE).max(initial=-1) + 1]
    excerpt = records.note({"note": "excerpt", "ordinals": []})
    return b"".join([head[: records.HEADER.size], notes.tobytes(), excerpt, tail])
