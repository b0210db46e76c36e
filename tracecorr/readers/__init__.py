"""Turns files into a Run. Each format has one module, which knows its files by their content."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tracecorr.model import wording
from tracecorr.model.errors import InputError
from tracecorr.model.progress import Progress
from tracecorr.model.run import Run, missing_ranks, warned
from tracecorr.model.warnings import warn
from tracecorr.readers import recorded, timings
from tracecorr.readers.tails import Tails

MAX_FILES = 200_000
FORMATS = (
    "a folder from `tracecorr run`, PyTorch profiler traces (.json, .json.gz), or a timings table "
    "(CSV or Parquet with the columns rank, name, start_s and duration_s)"
)


def read(
    paths: Sequence[Path],
    attempt: int | None = None,
    progress: Progress | None = None,
    tails: Tails | None = None,
) -> Run:
    files = _files(paths)
    ours, traces = list(filter(recorded.recognise, files)), []
    if others := sorted(set(files).difference(ours)):
        from tracecorr.readers import kineto  # a recorded run needs none of its libraries

        traces = list(filter(kineto.recognise, others))
    tables = list(filter(timings.recognise, sorted(set(others).difference(traces))))
    if ours:
        run = recorded.read(ours, traces, attempt, progress, tails)
    elif traces:
        run = kineto.read(traces, attempt, progress)
    elif tables:
        run, tables = timings.read(tables, attempt), []
    else:
        cause = f"nothing here is in a format that tracecorr reads: {FORMATS}"
        raise InputError(
            f"{', '.join(map(str, paths))}: {cause if files else 'the folder is empty'}"
        )
    missing = missing_ranks(run)
    warnings = warn("missing_ranks", wording.numbered("rank", missing), len(missing))
    for table in tables:
        warnings += warn("timings_left_out", str(table))
    return warned(run, warnings)


def recognise(file: Path) -> bool:
    from tracecorr.readers import kineto

    return any(reader.recognise(file) for reader in (recorded, kineto, timings))


def _files(paths: Sequence[Path]) -> list[Path]:
    files: dict[str, Path] = {}
    for path in paths:
        for file in _walk(path):
            files.setdefault(os.path.realpath(file), file)
            if len(files) > MAX_FILES:
                raise InputError(
                    f"{path}: more than {MAX_FILES:,} files; name the job's own folder"
                )
    return list(files.values())


def _walk(path: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    if os.path.isfile(path):
        yield path
        return
    for folder, subfolders, names in os.walk(path, onerror=refuse):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, files)
