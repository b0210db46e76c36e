"""Turns files into a Run. Each format has one module, which knows its files by their content."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tracecorr.errors import InputError
from tracecorr.model.run import Run, missing_ranks, warned
from tracecorr.model.warnings import warn, warn_each
from tracecorr.readers.source import Source
from tracecorr.text import wording

MAX_FILES = 200_000


class Format(NamedTuple):
    """A module with `recognise(path)` and `read(files, source)`.

    One that can join another format's job also has `add(run, files, source)`.
    """

    module: str
    name: str

    @property
    def reader(self) -> Any:
        # Late, since most inputs need few of the readers' libraries.
        return importlib.import_module(f"{__package__}.formats.{self.module}")


RECORDED = Format("recorded", "a folder from `tracecorr run`")
KINETO = Format("kineto", "PyTorch profiler traces")
NVIDIA_SMI = Format("nvidia_smi", "logs of nvidia-smi --query-gpu or dmon")
# The first one present gives the job, and the others join it if they can.
FORMATS = (
    RECORDED,
    KINETO,
    Format("otf2", "an OTF2 archive from Score-P or EZTrace"),
    Format("nsight", "Nsight Systems SQLite exports"),
    Format("horovod", "a Horovod timeline"),
    Format("timings", "a timings table with the columns rank, name, start_s and duration_s"),
    Format("flight_recorder", "PyTorch flight-recorder dumps"),
    NVIDIA_SMI,
    Format("nccl_tests", "the output of nccl-tests"),
)


def read(source: Source) -> Run:
    files = _files(source.paths)
    found = _by_format(files)
    if not found:
        names = "; ".join(each.name for each in FORMATS)
        cause = f"nothing here is in a format that tracecorr reads: {names}"
        where = ", ".join(map(str, source.paths))
        if len(files) == 1 and not files[0].stat().st_size:
            raise InputError(f"{files[0]}: the file is empty")
        raise InputError(f"{where}: {cause if files else 'the folder is empty'}")
    if len(found) > 1 and not any(map(RECORDED.reader.is_log, found.get(RECORDED, []))):
        found.pop(RECORDED, None)  # a launch that recorded no rank must not hide the other files
    if RECORDED in found:  # it may have captured those traces itself
        found[RECORDED] += found.pop(KINETO, [])
    if NVIDIA_SMI not in found:
        for option in ("time_zone", "smi_columns", "gpu_ranks"):
            if getattr(source, option) is not None:
                flag = "--" + option.replace("_", "-")
                raise InputError(f"{flag} is for nvidia-smi logs, and the input holds none")
    first, *others = found
    run: Run = first.reader.read(found[first], source)
    for other in others:
        if hasattr(other.reader, "add"):
            run = other.reader.add(run, found[other], source)
        else:
            run = warned(run, warn_each("files_left_out", found[other]))
    # A folder may hold anything, but a file that was named was meant to be read.
    unknown = set(files).intersection(source.paths).difference(*found.values())
    run = warned(run, warn_each("unknown_format", sorted(unknown)))
    missing = missing_ranks(run)
    return warned(run, warn("missing_ranks", wording.numbered("rank", missing), len(missing)))


def recognise(file: Path) -> bool:
    return bool(_by_format([file]))


def _by_format(files: Sequence[Path]) -> dict[Format, list[Path]]:
    found: dict[Format, list[Path]] = {each: [] for each in FORMATS}
    for file in files:
        if known := next((each for each in FORMATS if each.reader.recognise(file)), None):
            found[known].append(file)
    return {each: own for each, own in found.items() if own}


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
