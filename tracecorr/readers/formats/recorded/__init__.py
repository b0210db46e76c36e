"""Reads what `tracecorr run` recorded. docs/recording.md describes the files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tracecorr.model.run import Run
from tracecorr.readers.formats.recorded import launches, stored
from tracecorr.readers.formats.recorded.log import Log, is_log
from tracecorr.readers.formats.recorded.recording import Recording
from tracecorr.readers.source import Source
from tracecorr_collectors import records


def recognise(path: Path) -> bool:
    if stored.is_part(path) or path.name == records.ALERT_LOG:
        return True
    return is_log(path) or launches.is_manifest(path) or launches.is_exit_file(path)


def claim(own: Sequence[Path], others: Sequence[Path]) -> list[Path]:
    """A run may have captured traces itself. One that recorded no rank must hide no other file."""
    from tracecorr.readers.formats import kineto

    return [*own, *filter(kineto.recognise, others)] if any(map(is_log, own)) else []


def read(given: Sequence[Path], source: Source) -> Run:
    return opened(given, source).read(source)


def opened(given: Sequence[Path], source: Source, known: Sequence[Log] = ()) -> Recording:
    files = list(filter(recognise, given))
    return Recording.of(files, sorted(set(given).difference(files)), source, known)
