"""A reduced process's files: its dense events as Parquet, and its small tables beside them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tracecorr.model import schemas


def events_writer(events: Path) -> pq.ParquetWriter:
    """The statistics let a view read only the row groups in its window."""
    times = schemas.TIME_COLUMNS["events"]
    file = _created(events)
    writer = pq.ParquetWriter(
        file,
        schemas.EVENTS,
        compression="zstd",
        use_dictionary=[name for name in schemas.EVENTS.names if name not in times],
        column_encoding=dict.fromkeys(times, "DELTA_BINARY_PACKED"),
        write_statistics=["start_ns", "end_ns"],
    )
    writer.file_handle = file  # it then closes the file too
    return writer


def write_tables(events: Path, tables: Mapping[str, pa.Table]) -> None:
    for name, table in tables.items():
        with _created(_beside(events, name)) as sink, pa.ipc.new_file(sink, table.schema) as file:
            file.write_table(table.unify_dictionaries().combine_chunks())


def read_tables(events: Path, names: Iterable[str]) -> dict[str, pa.Table]:
    return {
        name: pa.ipc.open_file(pa.py_buffer(_beside(events, name).read_bytes())).read_all()
        for name in names
    }


def _created(path: Path) -> pa.NativeFile:
    """By bytes, as Arrow takes a name only if it is UTF-8 and the locale agrees."""
    return pa.OSFile(os.fsencode(path), "w")


def _beside(events: Path, table: str) -> Path:
    return events.with_suffix(f".{table}.arrow")
