"""A run's tables as Parquet or CSV files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from tracecorr.analysis.attribution import Attribution
from tracecorr.analysis.measures.critical_path import paths
from tracecorr.arrays import columns
from tracecorr.model.run import Run, event_blocks
from tracecorr.model.schemas import SCHEMAS
from tracecorr.reports.files import writing

# A spreadsheet would run a cell that starts like this.
_FORMULA = r"^(\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r\n])"


def files(folder: Path, suffix: str) -> dict[str, Path]:
    return {name: folder / f"{name}.{suffix}" for name in (*SCHEMAS, "critical_path", "events")}


def write(job: Attribution, folder: Path, suffix: str) -> None:
    for name, path in files(folder, suffix).items():
        if name == "events":
            parts = _events(job.run)
        else:
            parts = iter([paths(job) if name == "critical_path" else getattr(job.run, name)])
        parts = map(_as_text, parts) if suffix == "csv" else parts
        first = next(parts)
        writer = csv.CSVWriter if suffix == "csv" else pq.ParquetWriter
        with writing(path) as file, writer(file, first.schema) as out:
            out.write_table(first)
            for part in parts:
                out.write_table(part)


def _events(run: Run) -> Iterator[pa.Table]:
    """A block at a time, as all of them need not fit in memory. The first is empty."""

    def ranked(table: pa.Table, rank: int) -> pa.Table:
        return table.add_column(0, "rank", columns.to_arrow(rank, pa.int32(), len(table)))

    yield ranked(run.events(-1), 0)
    for rank in run.ranks["rank"].to_pylist():
        yield from (ranked(block.read(), rank) for block in event_blocks(run, rank))


def _as_text(table: pa.Table) -> pa.Table:
    def cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_list(column.type):
            return pc.binary_join(column.cast(pa.list_(pa.string())), " ")
        if pa.types.is_dictionary(column.type) or pa.types.is_string(column.type):
            return pc.replace_substring_regex(column.cast(pa.string()), _FORMULA, r"'\1")
        return column

    return pa.table(list(map(cells, table.columns)), table.column_names)
