"""Tells exports from Nsight's own reports and from other databases, and says what to do then."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from tracecorr.errors import InputError
from tracecorr.readers.io import limits

_SQLITE = b"SQLite format 3\0"
_REPORT = b"NVIDIA Tegra Profiler Report"
_REPORT_SUFFIXES = (".nsys-rep", ".qdrep", ".qdstrm")
_HEAD = 1 << 18


def is_report(path: Path) -> bool:
    return path.suffix in _REPORT_SUFFIXES or _head(path, len(_REPORT)) == _REPORT


def is_database(path: Path) -> bool:
    """Also one of nvprof's, or one too damaged to tell, so that it is reported."""
    start = _head(path, len(_SQLITE))
    if start != _SQLITE:
        return path.suffix == ".sqlite" and _SQLITE.startswith(start.rstrip(b"\0"))
    from tracecorr.readers.formats.nsight.database import opened

    try:
        with opened(path) as database:
            return any(map(_is_nvidias, database.tables))
    except InputError:
        return path.suffix == ".sqlite" or b"TABLE StringIds" in _head(path, _HEAD)


def export_beside(report: Path) -> Path | None:
    export = report.with_suffix(".sqlite")
    return export if os.path.isfile(export) else None


def how_to_export(report: Path) -> str:
    first = ""
    source = report
    if report.suffix == ".qdstrm":  # the stream of a capture whose last stage did not run
        source = report.with_suffix(".nsys-rep")
        first = f"{shlex.join(['QdstrmImporter', '-i', str(report), '-o', str(source)])} && "
    command = ["nsys", "export", "--type=sqlite", "--include-json=true"]
    command += ["-o", str(report.with_suffix(".sqlite")), str(source)]
    return f"{report}: only nsys reads its own reports, so run: {first}{shlex.join(command)}"


def check_whole(path: Path) -> None:
    """SQLite notices a missing end only when a query reaches it."""
    try:
        with path.open("rb") as file:
            head, size = file.read(100), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    limits.check_size(path, size, limits.MAX_STREAMED_BYTES, "capture fewer steps")
    page, pages = int.from_bytes(head[16:18], "big"), int.from_bytes(head[28:32], "big")
    # The count of pages is valid if the two counts of changes agree.
    expected = pages * (1 << 16 if page == 1 else page) if head[24:28] == head[92:96] else 0
    if size < max(expected, 100):
        held = f"cut off at {size:,} of {expected:,} bytes" if size >= 100 else "empty or cut off"
        raise InputError(f"{path}: the database is {held}; copy or export it again")


def _is_nvidias(table: str) -> bool:
    return table == "StringIds" or table.startswith(("CUPTI_ACTIVITY_KIND_", "NVTX_EVENTS"))


def _head(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""
