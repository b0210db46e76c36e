"""A reduced export, as the cache holds it."""

from __future__ import annotations

from pathlib import Path

import msgspec

from tracecorr.model.warnings import RunWarning
from tracecorr.readers.formats.nsight.nccl import Place
from tracecorr.readers.formats.nsight.session import Session
from tracecorr.readers.profiles.facts import Facts
from tracecorr.readers.profiles.reduced import Reduced

CONTENTS = "contents.json"


class Profile(Facts, kw_only=True):
    """One rank's part of an export."""

    process_id: int
    device: int | None
    gpu: str | None
    places: dict[str, Place]
    # The capture holds MPI_Init, so counting its calls gives the same numbers as on its peers.
    from_start: bool


class Contents(msgspec.Struct):
    session: Session
    processes: int
    warnings: list[RunWarning]


class Export:
    def __init__(self, path: Path, folder: Path) -> None:
        contents = msgspec.json.decode((folder / CONTENTS).read_bytes(), type=Contents)
        self.path, self.session, self.warnings = path, contents.session, contents.warnings
        self.processes = [Reduced(Profile, path, folder, at) for at in range(contents.processes)]
        self.first_ns = min(process.facts.first_ns for process in self.processes)
        self.last_ns = max(process.facts.last_ns for process in self.processes)
