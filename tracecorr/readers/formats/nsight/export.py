"""A reduced export, as the cache holds it."""

from __future__ import annotations

from pathlib import Path

import msgspec

from tracecorr.model.warnings import RunWarning
from tracecorr.readers.formats.nsight.nccl import Place
from tracecorr.readers.formats.nsight.session import Session
from tracecorr.readers.io import stored
from tracecorr.readers.profiles.facts import Facts
from tracecorr.readers.profiles.sweep import TABLES

CONTENTS = "contents.json"


class Profile(msgspec.Struct):
    """One rank's part of an export."""

    facts: Facts
    pid: int
    device: int | None
    places: dict[str, Place]
    # Its process drives other ranks' GPUs too.
    shared: bool
    # The capture holds MPI_Init, so counting its calls gives the same numbers as on its peers.
    from_start: bool
    gpu: str | None = None


class Contents(msgspec.Struct):
    session: Session
    profiles: list[Profile]
    warnings: list[RunWarning]


def events_of(folder: Path, profile: int) -> Path:
    return folder / f"{profile}.parquet"


class Export:
    def __init__(self, path: Path, folder: Path) -> None:
        contents = msgspec.json.decode((folder / CONTENTS).read_bytes(), type=Contents)
        self.path, self.session = path, contents.session
        self.profiles, self.warnings = contents.profiles, contents.warnings
        self.events = [events_of(folder, at) for at in range(len(self.profiles))]
        self.tables = [stored.read_tables(events, TABLES) for events in self.events]
        self.first_ns = min(profile.facts.first_ns for profile in self.profiles)
        self.last_ns = max(profile.facts.last_ns for profile in self.profiles)
