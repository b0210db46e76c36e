"""A reduced process as the cache holds it, and its part of a Run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import pyarrow as pa

from tracecorr.arrays import columns
from tracecorr.errors import InputError
from tracecorr.model import schemas
from tracecorr.model.warnings import RunWarning, warn_each
from tracecorr.readers.io import stored

T = TypeVar("T")
F = TypeVar("F", bound=msgspec.Struct)


def events_path(folder: Path, process: int = 0) -> Path:
    return folder / f"{process}.parquet"


def save(events: Path, facts: msgspec.Struct, tables: Mapping[str, pa.Table]) -> None:
    stored.write_tables(events, tables)
    events.with_suffix(".json").write_bytes(msgspec.json.encode((facts, list(tables))))


class Reduced(Generic[F]):
    """`facts` are of a type that the format chooses."""

    def __init__(self, kind: type[F], path: Path, folder: Path, process: int = 0) -> None:
        self.path, self.events = path, events_path(folder, process)
        facts, names = msgspec.json.decode(self.events.with_suffix(".json").read_bytes())
        self.facts = msgspec.convert(facts, kind)
        self.tables = stored.read_tables(self.events, names)

    def of_rank(self, rank: int) -> dict[str, pa.Table]:
        return {name: columns.replace(table, rank=rank) for name, table in self.tables.items()}

    def rank_row(self, rank: int, **texts: str | None) -> dict[str, pa.Table]:
        row = {name: [text] for name, text in texts.items()}
        return {"ranks": columns.table(schemas.RANKS, 1, rank=rank, source=[str(self.path)], **row)}


def readable(results: Iterable[T | InputError]) -> tuple[list[T], list[RunWarning]]:
    """Those that could be read, and a warning of the others. It is an error if none could."""
    found, errors = [], []
    for each in results:
        if isinstance(each, InputError):
            errors.append(each)
        else:
            found.append(each)
    if errors and not found:
        raise errors[0]
    return found, warn_each("unreadable_file", errors)
