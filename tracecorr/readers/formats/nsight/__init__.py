"""Reads Nsight Systems' SQLite exports. docs/formats.md says what is taken from them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tracecorr.model.run import Run
from tracecorr.readers.formats.nsight.files import is_database, is_report
from tracecorr.readers.source import Source


def recognise(path: Path) -> bool:
    return is_report(path) or is_database(path)


def read(files: Sequence[Path], source: Source) -> Run:
    from tracecorr.readers.formats.nsight import assembly  # every input is asked, and few need it

    return assembly.read(files, source)
